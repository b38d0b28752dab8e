"""The planner's input: nodes, the pods assigned to them, and the gang to place."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

from placement.model.cards import CARD_SETTINGS, Card, CardUse, share_of
from placement.model.constraints import (
    Constraints,
    HostPort,
    Labels,
    LocalVolumes,
    PodAffinityTerm,
    Record,
    Taint,
)
from placement.model.devices import DeviceClaims, NodeDevices

Resources = dict[str, int]
"""Amounts by resource name, in kube-scheduler's units: millicores for `cpu`, else bytes or items."""

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
HOSTNAME = "kubernetes.io/hostname"
MAX_MEMBERS = 1_000_000


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    """Whether a resource is a GPU or the like: any extended resource but network and host devices."""
    vendor, slash, name = resource.partition("/")
    if not slash or vendor.endswith(("kubernetes.io", "kubevirt.io", "vpc.amazonaws.com")):
        return False
    if resource in CARD_SETTINGS:
        return False
    others = ("rdma", "sriov", "mlnx", "mellanox", "/roce", "networking", "hostdev", "fuse", "compute-domain")
    return not any(word in f"{vendor}/{name}" for word in others)


def count_accelerators(resources: Mapping[str, int]) -> int:
    """The number of GPUs and other accelerators in `resources`, of all vendors together.

    A share counts as the cards that it is on. `charged_requests` gives its fraction.
    """
    return sum(amount for name, amount in resources.items() if is_accelerator(name))


class Node(Record, frozen=True):
    name: str
    allocatable: Resources
    """Includes `pods`, the number of pod slots."""
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = True
    cards: tuple[Card, ...] = ()
    """Only where GPUs can be shared. `nvidia.com/gpu` in `allocatable` is then their number."""
    devices: NodeDevices | None = None
    """Those that DRA publishes."""
    fault: str = ""
    """The condition by which a health monitor reports a fatal fault. The kubelet may still be ready."""

    @property
    def healthy(self) -> bool:
        return self.ready and not self.fault


class Exclusivity(Record, frozen=True):
    """A slice has its domain of the node label `key` to itself. It never shares it with an exclusive one."""

    key: str
    among: str = ""
    """It keeps out the pods that have this label; if empty, those that request accelerators."""

    def keeps_out(self, requests: Resources, labels: Mapping[str, str]) -> bool:
        return self.among in labels if self.among else count_accelerators(requests) > 0


class AssignedPod(Record, frozen=True):
    """A bound pod, or a slot reserved for one. Besides its requests, it takes one of the node's `pods`."""

    key: str
    node: str
    requests: Resources
    namespace: str = ""
    labels: Mapping[str, str] = {}
    host_ports: tuple[HostPort, ...] = ()
    pod_anti_affinity: tuple[PodAffinityTerm, ...] = ()
    owner: str = ""
    """The UID of its gang; empty for a pod outside any gang."""
    role: str = ""
    rank: int = 0
    terminating: bool = False
    local_volumes: tuple[LocalVolumes, ...] = ()
    """What a reserved slot is yet to take."""
    exclusivity: Exclusivity | None = None
    cards: tuple[CardUse, ...] = ()
    """On a node that has cards, these count in place of its request for `nvidia.com/gpu`."""
    device_claims: DeviceClaims = ()


class Slice(Record, frozen=True):
    """Every `size` consecutive ranks share one domain of the label `key`."""

    key: str
    size: int
    spread: bool = False
    """No two slices of the role share a domain. This and the fields below are for the widest slices only."""
    exclusive: bool = False
    """They are spread, and their domains are closed to other roles and jobs too."""
    among: str = ""
    """As in `Exclusivity`."""
    leader_first: bool = False
    """A slice's other members are created only once its first is bound."""

    @property
    def one_per_domain(self) -> bool:
        return self.spread or self.exclusive


class TopologyRequest(Record, frozen=True):
    """Node label keys; an empty one asks for nothing."""

    required: str = ""
    """All members share one domain of this label, or wait."""
    preferred: str = ""
    """Members span the fewest and nearest domains of this label."""
    slices: tuple[Slice, ...] = ()
    """Widest first. Only roles have slices."""
    group: str = ""
    """Roles that name the same group share their required or preferred domain."""


class Role(Record, frozen=True):
    """Interchangeable members. Pods that differ in anything that matters here are separate roles."""

    name: str
    count: int
    requests: Resources
    """Of one member, without its pod slot."""
    min_count: int | None = None
    """The fewest members that may run; None means all."""
    constraints: Constraints = Constraints()
    topology: TopologyRequest = TopologyRequest()
    stage: int = 0
    """Members of a later stage are created only once the earlier stages run."""
    refused_nodes: tuple[str, ...] = ()
    """Nodes that kube-scheduler or a kubelet refused. If only they would fit, the gang is undecided."""
    admitted: int | None = None
    """While a running gang grows, only this many of the role's slots take pods. None means all."""
    finished_ranks: tuple[int, ...] = ()
    """Their work was done before this attempt, so no pod is awaited in their slots."""

    @property
    def min_members(self) -> int:
        return self.count if self.min_count is None else self.min_count

    @property
    def exclusivity(self) -> Exclusivity | None:
        slices = self.topology.slices
        return Exclusivity(slices[0].key, slices[0].among) if slices and slices[0].exclusive else None

    def assigned_pod(
        self, key: str, node: str, namespace: str, owner: str = "", rank: int = 0, cards: tuple[str, ...] = ()
    ) -> AssignedPod:
        """One member of this role, on a node and, if it has a share, on these cards."""
        rules = self.constraints
        traits = self.requests, namespace, rules.labels, rules.host_ports, rules.pod_anti_affinity
        place = owner, self.name, rank
        uses = tuple(map(share.use_of, cards)) if cards and (share := share_of(self.requests)) else ()
        return AssignedPod(
            key,
            node,
            *traits,
            *place,
            False,
            rules.local_volumes,
            self.exclusivity,
            uses,
            rules.device_claims,
        )


class Gang(Record, frozen=True):
    """As many members as fit are placed, provided that `min_count` and each role's minimum are met."""

    roles: tuple[Role, ...]
    namespace: str = ""
    min_count: int = 0
    """The fewest members over all roles together."""
    topology: TopologyRequest = TopologyRequest()
    levels: tuple[str, ...] = ()
    """The known topology levels, widest first. A requested key that is not among them stands alone."""
    avoid: dict[str, tuple[str, ...]] = {}
    """Nodes that are off limits, by the cause to quote, such as "maintenance window firmware"."""

    def malformed(self) -> str:
        """What makes the gang impossible to place on any cluster, or an empty string."""
        if len({role.name for role in self.roles}) < len(self.roles):
            return "two roles have the same name"
        if self.min_count > (total := sum(role.count for role in self.roles)):
            return f"the gang needs at least {self.min_count} members but has only {total}"
        if total > MAX_MEMBERS:
            return f"the gang has {total} members, more than {MAX_MEMBERS}"
        for role in self.roles:
            if not 0 <= role.min_members <= role.count:
                return f"role {role.name} needs at least {role.min_members} members but has {role.count}"
            if negative := [resource for resource, amount in role.requests.items() if amount < 0]:
                return f"role {role.name} requests a negative amount of {negative[0]}"
            sizes = [layer.size for layer in role.topology.slices]
            if any(size < 1 for size in sizes):
                return f"role {role.name} has a slice size below 1"
            if any(layer.one_per_domain for layer in role.topology.slices[1:]):
                return f"role {role.name} spreads slices that are not its widest"
            for wide, narrow in pairwise(sizes):
                if wide % narrow:
                    return f"role {role.name} has slices of {narrow} that do not divide its slices of {wide}"
        return ""
