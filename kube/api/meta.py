"""What every typed API object shares: metadata, conditions, times, quantities and the JSON codec."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from kube import keys, quantity
from kube.resources import Json, Resource
from placement.model.cards import Amount
from placement.model.constraints import Labels

Name = Annotated[str, Meta(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
LabelKey = Annotated[
    str, Meta(max_length=317, pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$")
]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]

OPAQUE = Meta(extra={"opaque": True})
"""Marks a field that only Muster writes and whose schema would slow every write: the CRD leaves it open."""
ATOMIC = Meta(extra_json_schema={"x-kubernetes-map-type": "atomic"})
"""Marks a field that one writer sets whole, so that `managedFields` need not list all that is in it."""


class Time(float):
    """Seconds since the epoch; RFC 3339 in JSON."""

    __slots__ = ()

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> "Time":
        return Time(datetime.fromisoformat(text.upper()).timestamp())

    def text(self, timespec: str = "auto") -> str:
        return datetime.fromtimestamp(self, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


class Quantity(str):
    """A Kubernetes quantity as it was spelled. `kube.quantity.amount` gives its value."""

    __slots__ = ()


@lru_cache(maxsize=1024, typed=True)
def _quantity(spelling: quantity.Spelling) -> Quantity:
    quantity.parse(spelling)
    return Quantity(spelling)


def quantities(resources: Mapping[str, Amount]) -> dict[str, Quantity]:
    return {name: _quantity(quantity.spell(name, value)) for name, value in resources.items()}


class Rule(NamedTuple):
    """A CEL validation rule of the CRD."""

    expression: str
    message: str


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


class Part(msgspec.Struct, omit_defaults=True, rename="camel", gc=False):
    """A nested struct of an API object. Its docstring and its fields' become the CRD's descriptions."""

    rules: ClassVar[tuple[Rule, ...]] = ()


class OwnerReference(Part):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: Labels = {}
    annotations: Labels = {}
    owner_references: list[OwnerReference] = []
    finalizers: list[str] = []


class Condition(Part):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None
    observed_generation: int = 0


def keyed_by(key: str) -> Meta:
    """Marks a list whose entries are unique in, and merged by, one field."""
    return Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})


Conditions = Annotated[list[Condition], keyed_by("type")]


def find_condition(conditions: list[Condition], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


def is_true(conditions: list[Condition], kind: str) -> bool:
    condition = find_condition(conditions, kind)
    return condition is not None and condition.status == "True"


def set_condition(
    conditions: list[Condition], kind: str, true: bool, reason: str, message: str, now: float
) -> bool:
    """Returns whether anything changed. The transition time moves only with the status."""
    status: Literal["True", "False"] = "True" if true else "False"
    current = find_condition(conditions, kind)
    if current is None:
        conditions.append(Condition(kind, status, reason, message, Time(now)))
        return True
    if (current.status, current.reason, current.message) == (status, reason, message):
        return False
    if current.status != status:
        current.last_transition_time = Time(now)
    current.status, current.reason, current.message = status, reason, message
    return True


class Object(Part):
    """A whole object of the group muster.dev."""

    resource: ClassVar[Resource]
    short_names: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[Column, ...]] = ()
    status_subresource: ClassVar[bool] = True

    metadata: ObjectMeta

    @property
    def key(self) -> str:
        return object_key(self.metadata.namespace, self.metadata.name)


class ObjectReference(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, subject: Object) -> "ObjectReference":
        resource, metadata = subject.resource, subject.metadata
        return cls(resource.api_version, resource.kind, metadata.namespace, metadata.name, metadata.uid)


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def key_of(raw: Json) -> str:
    return object_key(raw["metadata"].get("namespace", ""), raw["metadata"]["name"])


def muster_resource(kind: str, plural: str, *, namespaced: bool) -> Resource:
    return Resource(keys.GROUP, keys.VERSION, plural, kind, namespaced)


T = TypeVar("T")


def decode(raw: Mapping[str, Any], kind: type[T]) -> T:
    """Raises msgspec.ValidationError, a ValueError that names the field."""
    return msgspec.convert(raw, kind, dec_hook=decode_scalar)


def encode(value: msgspec.Struct) -> Json:
    raw: Json = msgspec.to_builtins(value, enc_hook=encode_scalar)
    if isinstance(value, Object):
        return {"apiVersion": value.resource.api_version, "kind": value.resource.kind, **raw}
    return raw


def decode_scalar(kind: type, raw: Any) -> Any:
    if kind is Time:
        return Time.parse(str(raw))
    if kind is Quantity:
        return _quantity(raw if isinstance(raw, str | int | float) else str(raw))
    raise NotImplementedError(kind)


def encode_scalar(value: Any) -> Any:
    if isinstance(value, Time):
        return value.text()
    if isinstance(value, Quantity):
        return str(value)
    raise NotImplementedError(type(value))
