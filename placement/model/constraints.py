"""A pod's scheduling constraints, in Kubernetes' own JSON shapes as a pod spec has them."""

from collections.abc import Mapping

import msgspec

from placement.model.devices import DeviceClaims

Labels = dict[str, str]


class Record(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """An immutable value with a compact camelCase JSON form."""


def tag_of(value: object) -> str:
    """The name under which a tagged record is written, whatever its class is called; else empty."""
    return str(value.__struct_config__.tag or "") if isinstance(value, Record) else ""


class Requirement(Record, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                try:
                    difference = int(value) - int(self.values[0])
                except ValueError:
                    return False
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class LabelSelector(Record, frozen=True):
    """An empty selector matches everything; where a selector may be absent, None matches nothing."""

    match_labels: Labels = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class NodeSelectorTerm(Record, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        if not self.match_expressions and not self.match_fields:
            return False
        return all(requirement.matches(labels) for requirement in self.match_expressions) and all(
            requirement.matches({"metadata.name": name}) for requirement in self.match_fields
        )


NodeSelector = tuple[NodeSelectorTerm, ...]
"""Terms of which a node must match at least one."""


class Taint(Record, frozen=True):
    key: str
    effect: str
    value: str = ""


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Toleration(Record, frozen=True):
    key: str = ""
    operator: str = ""
    """Exists, or Equal, which is also what the empty string means."""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or self.value == taint.value


class HostPort(Record, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = "0.0.0.0"

    def conflicts_with(self, other: "HostPort") -> bool:
        same_address = self.ip == other.ip or "0.0.0.0" in (self.ip, other.ip)
        return self.port == other.port and self.protocol == other.protocol and same_address


class PodAffinityTerm(Record, frozen=True):
    """With neither `namespaces` nor a `namespace_selector`, the term means the pod's own namespace."""

    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class Spread(Record, frozen=True):
    """A topology spread constraint."""

    topology_key: str
    max_skew: int
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class PreferredNodes(Record, frozen=True):
    weight: int
    preference: NodeSelectorTerm


class PreferredPods(Record, frozen=True):
    weight: int
    """Negative for anti-affinity."""
    pod_affinity_term: PodAffinityTerm


class Preferences(Record, frozen=True):
    """Preferred affinity, and spread with `whenUnsatisfiable: ScheduleAnyway`."""

    nodes: tuple[PreferredNodes, ...] = ()
    pods: tuple[PreferredPods, ...] = ()
    spread: tuple[Spread, ...] = ()


class LocalVolumes(Record, frozen=True):
    """The pod has claims of its own that each wait for one of its node's local volumes."""

    storage_class: str
    per_pod: int
    free: dict[str, int]
    """The volumes that would do, by hostname."""


class Constraints(Record, frozen=True):
    """What decides the node of one pod, besides its requests."""

    labels: Labels = {}
    """The pod's own labels, which affinity and spread terms select on."""
    node_selector: Labels = {}
    node_affinity: NodeSelector = ()
    volume_affinity: tuple[NodeSelector, ...] = ()
    """One selector for each volume that ties the pod to some nodes; all must match."""
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    pod_affinity: tuple[PodAffinityTerm, ...] = ()
    pod_anti_affinity: tuple[PodAffinityTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    local_volumes: tuple[LocalVolumes, ...] = ()
    device_claims: DeviceClaims = ()
    """Empty if its DRA claims are all plain counts."""
    preferences: Preferences | None = msgspec.field(default=None, name="tieBreakers")
    """They only break ties. All else here is required."""

    @property
    def selects_pods(self) -> bool:
        """Whether some term looks at the labels of pods."""
        soft = self.preferences and (self.preferences.pods or self.preferences.spread)
        return bool(self.pod_affinity or self.pod_anti_affinity or self.spread or soft)

    def tolerates(self, taint: Taint) -> bool:
        return taint.effect == "PreferNoSchedule" or any(each.tolerates(taint) for each in self.tolerations)
