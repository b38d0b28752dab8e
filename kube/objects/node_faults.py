"""The node conditions that report a fatal fault while the kubelet, and so the node, stays Ready."""

from collections import defaultdict

from kube import keys
from kube.resources import Json
from placement.model.constraints import Labels
from placement.model.gang import Node, count_accelerators

_NVSENTINEL = (
    "GpuDriverWatch",
    "GpuInforomWatch",
    "GpuMcuWatch",
    "GpuMemWatch",
    "GpuNvlinkWatch",
    "GpuNvswitchFatalWatch",
    "GpuPcieWatch",
    "GpuPmuWatch",
    "GpuPowerWatch",
    "GpuSmWatch",
    "GpuThermalWatch",
    "SysLogsGPUFallenOff",
    "SysLogsSXIDError",
    "SysLogsXIDError",
)
"""It sets these only for a fatal error, and reports a lesser one as an Event. GpuDcgmConnectivityFailure is
left out, because it says that the monitor is blind, which can happen on all nodes at once."""
_NODE_PROBLEM_DETECTOR = ("CperHardwareErrorFatal", "KernelDeadlock", "ReadonlyFilesystem", "XfsShutdown")
"""Those of its kernel and file system monitors. Its others, such as FrequentKubeletRestart, stop no pod."""
FATAL_CONDITIONS = frozenset((*_NVSENTINEL, *_NODE_PROBLEM_DETECTOR))
CONFIRM_FAULT_SECONDS = 5.0
"""How long a fault lasts before members count as lost. By then it shows whether it is widespread."""
_WIDESPREAD_ABOVE_NODES, _WIDESPREAD_ABOVE_PERCENT = 3, 10


def fault_of(status: Json, labels: Labels) -> str:
    """The first fatal condition that is True. One of the whole node comes before one of its GPUs.

    The node's own labels add and remove conditions, so every process and command sees the same ones.
    """
    true = (each["type"] for each in status.get("conditions") or () if each.get("status") == "True")
    fatal = (kind for kind in true if kind != "Ready" and _is_fatal(kind, labels))
    return min(fatal, key=lambda kind: (kind in _NVSENTINEL, kind), default="")


def fault_affects(fault: str, *, uses_gpus: bool) -> bool:
    """Whether a running pod is lost to its node's fault. A launcher outlives the failure of a GPU."""
    return bool(fault) and (uses_gpus or fault not in _NVSENTINEL)


def _is_fatal(kind: str, labels: Labels) -> bool:
    # A label's name cannot contain the prefix that a condition's type may have.
    chosen = labels.get(keys.FATAL_CONDITION_PREFIX + kind.rpartition("/")[2])
    return kind in FATAL_CONDITIONS if chosen is None else chosen.lower() != "false"


class FaultTracker:
    """Finds the conditions that so many nodes have that the monitor is a likelier cause than the hardware."""

    def __init__(self) -> None:
        self.by_node: dict[str, str] = {}
        self.widespread: set[str] = set()
        """Their members go on running. A node stays here until its condition clears, even as the last one."""
        self._by_fault: defaultdict[str, set[str]] = defaultdict(set)
        self._gpu_nodes: dict[str, None] = {}

    def observe(self, name: str, node: Node | None) -> set[str]:
        """Returns the nodes that have entered or left `widespread`."""
        if node and count_accelerators(node.allocatable):
            self._gpu_nodes[name] = None
        else:
            self._gpu_nodes.pop(name, None)
        fault, changed = node.fault if node else "", set[str]()
        if fault == self.by_node.get(name, ""):
            return changed
        if before := self.by_node.pop(name, ""):
            self._by_fault[before].remove(name)
            changed = self.widespread & {name}
            self.widespread -= changed
        if fault:
            self.by_node[name], alike = fault, self._by_fault[fault]
            alike.add(name)
            most = max(_WIDESPREAD_ABOVE_NODES, len(self._gpu_nodes) * _WIDESPREAD_ABOVE_PERCENT // 100)
            if len(alike) > most:
                changed ^= alike - self.widespread
                self.widespread |= alike
        return changed
