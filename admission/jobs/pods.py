"""The one parsed record of a pod that belongs to a queued job."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from admission.jobs.real_pod import unbound_spec
from admission.jobs.unstructured import annotations_of, labels_of, value_at
from kube import keys
from kube.api.meta import Time, decode
from kube.api.workload import DrainRequest
from kube.interning import NOTHING, interned_labels
from kube.objects.hami import card_uses
from kube.objects.membership import Membership, membership_of
from kube.objects.pods import REQUIRED, condition_of, ended_at, has_ended
from kube.resources import Json
from placement.model.cards import CARD_SETTINGS
from placement.model.constraints import Labels
from placement.model.gang import is_accelerator

MEMBER_ANNOTATIONS = (keys.RESERVATION, keys.ATTEMPT, keys.POD_SET, keys.RANK)
"""Only Muster may set these."""
_STOP_ANNOTATIONS = frozenset(
    {keys.NOTICE, keys.NOTICE_ACKNOWLEDGED, keys.LAST_CHECKPOINT, keys.DRAIN_REQUESTED, keys.FENCED}
)


class PodStop(Struct, frozen=True, gc=False):
    """What a pod shows of its end, or of getting ready for one. Most pods have none of it, and share one."""

    grace_seconds: int | None = None
    grace_ends_at: float = 0.0
    """These two are set once it is being deleted."""
    notice: str = ""
    acknowledged: str = ""
    last_checkpoint: float | None = None
    drain: DrainRequest | None = None
    evicted_by: str = ""
    fenced: bool = False
    disrupted: bool = False
    """Kubernetes has stopped it: by an eviction, a preemption, a taint or its kubelet."""
    ended_at: float | None = None
    """When its last container stopped, once the pod has ended."""


_NO_STOP = PodStop()


class JobPod(Struct, frozen=True, gc=False):
    workload: str
    """`namespace/name`; empty while the pod waits behind the admission gate."""
    uid: str
    name: str
    role: str
    reservation: str
    rank: int | None
    node: str
    phase: str
    ready: bool
    terminating: bool
    labels: Labels
    index_labels: Mapping[str, str] = NOTHING
    """Where they are kept apart, so that siblings share the other labels."""
    stop: PodStop = _NO_STOP
    started_at: float | None = None
    unbound_spec: bytes = b""
    """What decides its node, while it is admitted and waits for one."""
    termination_seconds: int = 0
    """The grace period that it asks for."""
    cards: tuple[str, ...] = ()
    """The UUIDs of those that HAMi's device plugin gave it."""
    uses_gpus: bool = True

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_starting(self) -> bool:
        return self.stop is _NO_STOP and not self.ready


P = TypeVar("P", bound=JobPod)


def job_pod_of(raw: Json) -> JobPod | None:
    """None unless the pod has been admitted."""
    if not (labels := labels_of(raw)).get(keys.WORKLOAD):
        return None
    shared, indexes = interned_labels(labels)
    return read_pod(JobPod, raw, shared, index_labels=indexes)


def read_pod(record: type[P], raw: Json, labels: Labels, **more: Any) -> P:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    member, node = membership_of(raw) or Membership(), sys.intern(spec.get("nodeName") or "")
    terminating, ended = "deletionTimestamp" in metadata, has_ended(raw)
    waits = member.reservation and not (node or terminating or ended)
    stops = terminating or ended or not _STOP_ANNOTATIONS.isdisjoint(metadata.get("annotations") or ())
    return record(
        workload=member.workload and sys.intern(f"{metadata['namespace']}/{member.workload}"),
        uid=metadata["uid"],
        name=metadata["name"],
        role=member.role,
        reservation=member.workload and member.reservation,
        rank=member.rank,
        node=node,
        phase=sys.intern(status.get("phase") or "Pending"),
        ready=condition_of(raw, "Ready").get("status") == "True",
        terminating=terminating,
        labels=labels,
        stop=_stop_of(raw) if stops else _NO_STOP,
        started_at=Time.parse(start) if (start := status.get("startTime")) else None,
        unbound_spec=unbound_spec(spec) if waits else b"",
        termination_seconds=spec.get("terminationGracePeriodSeconds") or 0,
        cards=tuple({use.card: None for use in uses}) if (uses := card_uses(raw)) else (),
        uses_gpus=_uses_gpus(spec),
        **more,
    )


def _stop_of(raw: Json) -> PodStop:
    metadata, annotations, drain = raw["metadata"], annotations_of(raw), drain_request_of(raw)
    deleted, ended = metadata.get("deletionTimestamp"), has_ended(raw)
    return PodStop(
        grace_seconds=metadata.get("deletionGracePeriodSeconds"),
        grace_ends_at=Time.parse(deleted) if deleted else 0.0,
        notice=annotations.get(keys.NOTICE, ""),
        acknowledged=annotations.get(keys.NOTICE_ACKNOWLEDGED, ""),
        last_checkpoint=last_checkpoint_of(annotations),
        drain=drain if drain and drain.whole else None,
        evicted_by=drain.actor if drain and _was_evicted(raw) else "",
        fenced=annotations.get(keys.FENCED) == "true",
        disrupted=bool(deleted or ended) and condition_of(raw, "DisruptionTarget").get("status") == "True",
        ended_at=ended_at(raw["status"]) if ended else None,
    )


def _uses_gpus(spec: Json) -> bool:
    """Any device claim may be for one, and so may any setting of a shared card."""
    for container in (*(spec.get("containers") or ()), *(spec.get("initContainers") or ())):
        for name, amount in ((container.get("resources") or {}).get("limits") or {}).items():
            if amount not in (0, "0") and (is_accelerator(name) or name in CARD_SETTINGS):
                return True
    return bool(spec.get("resourceClaims"))


def drain_request_of(pod: Json) -> DrainRequest | None:
    if (text := annotations_of(pod).get(keys.DRAIN_REQUESTED)) is None:
        return None
    try:
        return decode(msgspec.json.decode(text), DrainRequest)
    except (msgspec.DecodeError, ValueError):
        return DrainRequest()  # An older sidecar wrote "true".


def _was_evicted(pod: Json) -> bool:
    return condition_of(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"


def is_assigned(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName")) and not has_ended(pod)


def has_required_pod_affinity(spec: Json) -> bool:
    """Such a pod keeps the gang gate until the member that it must follow is on its node."""
    return bool(value_at(spec, ("affinity", "podAffinity", REQUIRED)))


def last_checkpoint_of(annotations: Labels) -> float | None:
    """None for anything that is not a time, since the job itself writes the annotation."""
    try:
        return float(Time.parse(text)) if (text := annotations.get(keys.LAST_CHECKPOINT)) else None
    except (ValueError, OverflowError):
        return None
