"""The one parsed record of a queued job, whether a suspend field or a scheduling gate holds its pods back."""

import hashlib
import sys
from collections.abc import Collection, Mapping

import msgspec
from msgspec import UNSET, Struct, UnsetType

from admission.jobs.children import ChildJob
from admission.jobs.description import KindDescription
from admission.jobs.roles import JobRole
from admission.jobs.unstructured import Pointer, read
from admission.policy.effects import DesiredJob
from admission.policy.reasons import FinishCause, FinishReason, PendingCause
from kube import keys
from kube.api.meta import ObjectReference, OwnerReference
from kube.interning import NOTHING
from kube.resources import Json

DELETED = FinishCause("OwnerNotFound", "the job was deleted")
ORPHANED = FinishCause("OwnerNotFound", "the job was deleted without its pods")
UNQUEUED = FinishCause("OwnerNotFound", "the job's queue label was removed")
LEFT_TO_KUEUE = FinishCause("OwnerNotFound", "Kueue is installed, so the job is left to it")

_NAME_LENGTH = 63
"""A Workload's name is also a label value."""


class GenericJob(Struct, frozen=True, kw_only=True):
    """One version of a job, as in Kueue's jobframework. Each change makes a new one."""

    subject: ObjectReference
    """The object that receives the Workload's Events."""
    workload_name: str
    revision: int
    """Rises with each change, so that a late watch event can be told from a fresh one."""
    fingerprint: int
    """Changes whenever the result of `describe` does."""
    needed: dict[str, int]
    """By role, the pods that it still has work for."""
    stages: Mapping[str, int] = NOTHING
    """The roles whose pods are created only after others, with their stages."""
    kept_roles: frozenset[str] = frozenset()
    """The roles whose finished pods do not give back their slots."""
    min_counts: Mapping[str, int] = NOTHING
    """The roles whose count Muster may lower, with their minimums."""
    elastic: bool = False
    """Its Workload follows `needed` while it runs."""
    size: Mapping[str, int] = NOTHING
    """For the roles in `min_counts` of a running elastic job, the pods that it is told to run now."""
    spare_nodes: int | UnsetType | None = UNSET
    """Its Workload follows this while it runs, unless it is UNSET."""
    orphaning: bool = False
    """It is being deleted, and its pods are to run on."""
    attempt: int | None = None
    """The attempt under which it was resumed; None once it is suspended and restored."""
    reservation: str = ""
    paused_by_owner: bool = False
    resume_requested: bool = False
    finished: FinishCause | None = None
    pending_cause: PendingCause | None = None
    """Why its pods could not start yet, even if it were admitted."""
    active_pods: int = 0
    replaceable: bool = True
    movable: bool = True
    remakes_pods: bool = False
    predecessor: tuple[str, str] | None = None
    """These four are as in `ObservedJob`."""
    starts_inactive: bool = False
    workload_annotations: Mapping[str, str] = NOTHING
    """Like `starts_inactive`, they apply when its Workload is created."""
    acknowledged: str = ""
    last_checkpoint: float | None = None
    owns_workload: bool = True
    """Whether the Workload is garbage-collected with the subject."""
    pod_tracking_finalizer: str | None = None

    @property
    def key(self) -> str:
        """The `namespace/name` of its Workload."""
        return sys.intern(f"{self.subject.namespace}/{self.workload_name}")

    @property
    def uid(self) -> str:
        return self.subject.uid

    def describe(self) -> tuple[Json, list[JobRole]]:
        """The object with the user's labels and annotations, and its roles, as the user wrote them."""
        raise NotImplementedError

    def with_children(self, children: Collection[ChildJob]) -> "GenericJob":
        """The job with what its child jobs say of its progress or size."""
        return self

    async def apply(self, desired: DesiredJob | None) -> "GenericJob":
        """Makes the next writes towards `desired`, or towards a stop if it is None. Returns the result."""
        raise NotImplementedError


def subject_of(kind: KindDescription, job: Json) -> ObjectReference:
    metadata = job["metadata"]
    identity = map(sys.intern, (metadata["namespace"], metadata["name"], metadata["uid"]))
    return ObjectReference(kind.api_version, kind.kind, *identity)


def owner_reference(subject: ObjectReference) -> OwnerReference:
    return OwnerReference(subject.api_version, subject.kind, subject.name, subject.uid, controller=True)


def workload_name(kind: str, name: str, uid: str) -> str:
    digest = hashlib.sha256(uid.encode()).hexdigest()[:8]
    stem = f"{kind.lower()}-{name}"[: _NAME_LENGTH - len(digest) - 1]
    return sys.intern(f"{stem.rstrip('.-')}-{digest}")


def workload_name_of(kind: KindDescription, job: Json) -> str:
    return workload_name(kind.kind, job["metadata"]["name"], job["metadata"]["uid"])


def outcome_of(kind: KindDescription, job: Json) -> FinishCause | None:
    """Whether the job has succeeded or failed, with its own message if it has one."""
    reason: FinishReason
    for reason in ("Succeeded", "Failed"):
        for match in kind.succeeded if reason == "Succeeded" else kind.failed:
            if match.holds(job):
                message = str(read(job, match.message) or "")[:500] if match.message else ""
                return FinishCause(reason, message or f"the job has {reason.lower()}")
    return None


def pod_edits(desired: DesiredJob, workload: str, role: str, spec: Json) -> dict[Pointer, object]:
    """What an admission sets on a pod or template with this spec, like Kueue's PodSetInfo."""
    edits: dict[Pointer, object] = {}
    tolerations, added = spec.get("tolerations") or [], []
    for update in (update for update in desired.updates if update.name == role):
        edits |= {("metadata", "labels", key): value for key, value in update.labels.items()}
        edits |= {("metadata", "annotations", key): value for key, value in update.annotations.items()}
        edits |= {("spec", "nodeSelector", key): value for key, value in update.node_selector.items()}
        added += [one for one in map(msgspec.to_builtins, update.tolerations) if one not in tolerations]
    if added:
        edits["spec", "tolerations"] = tolerations + added
    return edits | {
        ("metadata", "labels", keys.WORKLOAD): workload,
        ("metadata", "annotations", keys.RESERVATION): desired.reservation,
        ("metadata", "annotations", keys.ATTEMPT): str(desired.attempt),
        ("metadata", "annotations", keys.POD_SET): role,
    }
