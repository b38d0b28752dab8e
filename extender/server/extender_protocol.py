"""kube-scheduler's extender protocol, read strictly: what is malformed is refused before anything changes."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from extender.core.scheduling import FilterResult
from kube.api.meta import Name
from kube.nesting import is_nested_deeper
from kube.resources import Json
from placement.model.constraints import Labels
from placement.protocol import PlacerRequest

MAX_BODY_BYTES = 128 * 2**20
"""Enough for 5,000 full Node objects of 25 KiB each."""
MAX_NESTING = 64

T = TypeVar("T")
Uid = Annotated[str, Meta(min_length=1, max_length=128)]
UNREADABLE = ValueError, TypeError, AttributeError, LookupError
"""What reading a pod raises if it has a value of the wrong kind."""


class Malformed(Exception):
    pass


class _Identity(Struct, rename="camel"):
    name: Name
    namespace: Name
    uid: Uid
    resource_version: str = ""


class _Metadata(_Identity):
    labels: Labels | None = None
    annotations: Labels | None = None


class _Port(Struct, rename="camel"):
    host_port: int | None = None
    container_port: int | None = None
    protocol: str | None = None
    host_ip: str | None = msgspec.field(name="hostIP", default=None)


class _Container(Struct):
    ports: list[_Port] | None = None


class _VolumeClaimSource(Struct, rename="camel"):
    claim_name: str


class _Volume(Struct, rename="camel"):
    persistent_volume_claim: _VolumeClaimSource | None = None


class _SchedulingGroup(Struct, rename="camel"):
    pod_group_name: str | None = None


class _Spec(Struct, rename="camel"):
    """The fields that reach the ledger as they are. Reading the others checks them."""

    node_selector: Labels | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[_Volume] | None = None
    scheduling_group: _SchedulingGroup | None = None


class _Condition(Struct):
    message: str = ""


class _Status(Struct):
    conditions: list[_Condition] | None = None


class _PodHead(Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status | None = None


class _NodeName(Struct):
    name: str


class _NodeHead(Struct):
    metadata: _NodeName


class _NodeList(Struct):
    items: list[Raw] | None = None


class FilterArgs(Struct, rename="pascal"):
    """Also prioritize's. Whole nodes come instead of names without `nodeCacheCapable`."""

    pod: Json
    node_names: list[str] | None = None
    nodes: _NodeList | None = None

    def offered(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        if self.nodes is None:
            raise Malformed("the request has neither NodeNames nor Nodes")
        return [decode(item, _NodeHead).metadata.name for item in self.nodes.items or ()]


class BindArgs(Struct, rename="pascal"):
    pod_name: Name
    pod_namespace: Name
    pod_uid: Uid = msgspec.field(name="PodUID")
    node: Name


class _VictimId(Struct):
    uid: str


class _Victim(Struct):
    uid: str = msgspec.field(name="UID", default="")
    metadata: _VictimId | None = None


class Victims(Struct, rename="pascal"):
    pods: list[_Victim] | None = None
    violations: int = msgspec.field(name="NumPDBViolations", default=0)

    def uids(self) -> list[str]:
        return [pod.metadata.uid if pod.metadata else pod.uid for pod in self.pods or ()]


class PreemptArgs(Struct, rename="pascal"):
    pod: Json
    node_name_to_victims: dict[str, Victims] | None = None
    node_name_to_meta_victims: dict[str, Victims] | None = None


_placer_requests: msgspec.json.Decoder[PlacerRequest] = msgspec.json.Decoder(PlacerRequest)


def decode(body: bytes | Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _malformed(error) from None


def placer_request(body: bytes) -> PlacerRequest:
    try:
        request = _placer_requests.decode(body)
        if ref := getattr(request, "ref", None):
            identity = {"name": ref.reservation_name, "namespace": ref.namespace, "uid": ref.uid}
            msgspec.convert(identity, _Identity)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _malformed(error) from None
    return request


def checked_pod(pod: Json, body: bytes) -> Json:
    """`body` is the request that it came in."""
    try:
        msgspec.convert(pod, _PodHead)
    except msgspec.ValidationError as error:
        raise Malformed(f"Pod: {error}") from None
    if is_nested_deeper(MAX_NESTING, pod, body):
        raise _malformed(RecursionError())
    return pod


def filter_result(args: FilterArgs, offered: Sequence[str], result: FilterResult) -> Json:
    response: Json = {"FailedAndUnresolvableNodes": result.rejected, "Error": ""}
    if args.node_names is not None or args.nodes is None:
        return response | {"NodeNames": result.nodes}
    kept = set(result.nodes)
    items = [item for name, item in zip(offered, args.nodes.items or (), strict=True) if name in kept]
    return response | {"Nodes": {"items": items}}


def _malformed(error: Exception) -> Malformed:
    deep = isinstance(error, RecursionError)
    return Malformed(f"the JSON is nested more than {MAX_NESTING} levels deep" if deep else str(error))
