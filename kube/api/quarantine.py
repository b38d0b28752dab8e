"""The record that keeps new gangs off a suspect node."""

from msgspec import field

from kube.api.meta import Column, Object, Part, muster_resource


class NodeQuarantineSpec(Part):
    reason: str = ""


class NodeQuarantine(Object):
    """Keeps queued jobs off the node of the same name until it is deleted, as `muster release` does."""

    resource = muster_resource("NodeQuarantine", "nodequarantines", namespaced=False)
    short_names = ("mnq",)
    columns = (Column("Reason", ".spec.reason"),)

    spec: NodeQuarantineSpec = field(default_factory=NodeQuarantineSpec)
