"""Jobs with a suspend field: how Muster reads, resumes, resizes, suspends and restores them.

Resuming edits the pod templates. An annotation on the job records how to undo each edit exactly.
"""

import sys
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from admission.jobs.children import ChildJob, apply_children
from admission.jobs.compression import JobCompressor
from admission.jobs.description import KindDescription
from admission.jobs.job import (
    DELETED,
    LEFT_TO_KUEUE,
    UNQUEUED,
    GenericJob,
    outcome_of,
    pod_edits,
    subject_of,
    workload_name_of,
)
from admission.jobs.kueue import POD_SET, Kueue
from admission.jobs.options import job_options, queue_of
from admission.jobs.pods import has_required_pod_affinity, last_checkpoint_of
from admission.jobs.roles import DEFAULT_RANK_RULE, InvalidJob, JobRole, read_roles
from admission.jobs.unstructured import (
    Pointer,
    annotations_of,
    clone,
    labels_of,
    locate,
    read,
    value_at,
    write,
)
from admission.jobs.workload_spec import keeps_finished_ranks
from admission.jobs.writes import patch_job, patch_job_status
from admission.policy.effects import DesiredJob
from admission.policy.reasons import FinishCause
from kube import keys
from kube.interning import NOTHING, interned
from kube.resources import Json
from kube.runtime.client import Client

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_RECORD_AT = ("metadata", "annotations", keys.RELEASE)
_RESUME_REQUESTED_AT = ("metadata", "annotations", keys.RESUME_REQUESTED)
_Edit = tuple[Pointer, Any]


class ResumeRecord(Struct, frozen=True, omit_defaults=True):
    """The value of a resumed job's annotation `keys.RELEASE`."""

    attempt: int
    reservation: str
    undo: list[_Edit]
    """The earlier value of each field that was set; null where there was none."""
    stopping: bool = False
    """It was Muster that suspended the job again, not its owner."""
    started_with: list[_Edit] = []
    """The replicas of its autoscaled roles. No autoscaler would lower them while it is suspended."""


_decode_record = msgspec.json.Decoder(ResumeRecord).decode


class JobSource(NamedTuple):
    """What all jobs of one kind share."""

    client: Client
    kind: KindDescription
    kueue: Kueue
    gate_above: int
    compressor: JobCompressor


class SuspendableJob(GenericJob, frozen=True, kw_only=True):
    source: JobSource
    compressed: bytes
    """The object itself."""
    runs_at_fixed_size: bool
    children: tuple[ChildJob, ...] = ()

    def describe(self) -> tuple[Json, list[JobRole]]:
        original = restored(self.source.compressor.decompress(self.compressed))
        roles = read_roles(self.source.kind, original)
        if described := self.source.kind.children:
            apply_children(roles, described, self.children, self.reservation)
        return original, roles

    def with_children(self, children: Collection[ChildJob]) -> GenericJob:
        if not (self.source.kind.children and (children or self.children)):
            return self
        job = msgspec.structs.replace(self, children=tuple(children))
        original, roles = job.describe()
        needed, kept = (
            {role.name: role.needed for role in roles},
            _kept_roles(self.source.kind, original, roles),
        )
        return msgspec.structs.replace(job, needed=needed, kept_roles=kept)

    async def apply(self, desired: DesiredJob | None) -> GenericJob:
        if desired and desired.reservation == self.reservation and self.runs_at_fixed_size:
            return self
        client, kind, _, gate_above, _ = self.source
        path = kind.clear_before_restore
        old = new = self.source.compressor.decompress(self.compressed)
        record = resume_record_of(old)
        if not is_suspended(kind, old):
            keeps_running = desired and record and record.reservation == desired.reservation
            new = resized(kind, old, desired) if desired and keeps_running else suspended(kind, old)
        elif kind.on_suspend and kind.on_suspend.applies(old):
            await patch_job_status(client, kind.resource, old, kind.on_suspend.path, kind.on_suspend.value)
        elif _is_concluding(kind, old):
            # A job whose last pods ended as it was stopped can never finish without the field that was unset.
            if path and read(old, path) is None:
                await patch_job_status(client, kind.resource, old, path, old["metadata"]["creationTimestamp"])
        elif record and not self.active_pods:
            if path and read(old, path) is not None:
                await patch_job_status(client, kind.resource, old, path, None)
            new = _scaled_back(restored(old), record)
        elif desired and not record:
            new = resumed(kind, old, desired, self.workload_name, gate_above)
        stored = await patch_job(client, kind.resource, old, new)
        return self if stored is old else parse_job(self.source, stored) or self


def parse_job(source: JobSource, raw: Json) -> SuspendableJob | None:
    """None unless Muster has resumed the job, or the webhook has prepared it for admission."""
    kind, record = source.kind, resume_record_of(raw)
    if record is None and why_not_queued(source.kueue, raw):
        return None
    roles = read_roles(kind, _undone(raw, record))
    if record is None and not awaits_admission(roles):
        return None
    metadata, annotations, retries = raw["metadata"], annotations_of(raw), kind.retries
    metadata.pop("managedFields", None)
    if _LAST_APPLIED in annotations:
        annotations[_LAST_APPLIED] = ""  # It is large and never read. The key stays, so no patch drops it.
    needed, is_stopped = {role.name: role.needed for role in roles}, is_suspended(kind, raw)
    states = _is_concluding(kind, raw), kind.on_suspend and kind.on_suspend.applies(raw)
    described = metadata.get("generation"), labels_of(raw), annotations, needed, states
    options, deleted = job_options(raw), bool(metadata.get("deletionTimestamp"))
    min_counts = {role.name: least for role in roles if (least := options.min_count_of(role))}
    resized_by_muster = options.is_elastic(roles) and bool(min_counts)
    told = read_roles(kind, raw) if resized_by_muster and record else []
    orphaning = deleted and not is_stopped and "orphan" in (metadata.get("finalizers") or ())
    out_of_retries = retries and _number(raw, retries.used) >= _number(raw, retries.limit)
    return SuspendableJob(
        subject=subject_of(kind, raw),
        workload_name=workload_name_of(kind, raw),
        revision=int(metadata["resourceVersion"]),
        fingerprint=hash(msgspec.json.encode(described)),
        needed=interned(needed),
        stages={role.name: role.stage for role in roles if role.stage} or NOTHING,
        kept_roles=interned(_kept_roles(kind, raw, roles)),
        min_counts=min_counts or NOTHING,
        elastic=options.is_elastic(roles),
        size={role.name: role.needed for role in told if role.name in min_counts} or NOTHING,
        spare_nodes=options.spare_nodes,
        orphaning=orphaning,
        attempt=record.attempt if record else None,
        reservation=sys.intern(record.reservation) if record else "",
        paused_by_owner=bool(record and not record.stopping and (is_stopped or _asks_to_pause(raw, record))),
        resume_requested=keys.RESUME_REQUESTED in annotations,
        finished=outcome_of(kind, raw) or (DELETED if deleted and not orphaning else None),
        active_pods=_number(raw, kind.active_pods),
        replaceable=kind.replaces_pods and not out_of_retries,
        acknowledged=annotations.get(keys.NOTICE_ACKNOWLEDGED, ""),
        last_checkpoint=last_checkpoint_of(annotations),
        pod_tracking_finalizer=kind.pod_tracking_finalizer,
        source=source,
        compressed=source.compressor.compress(raw, resumed=record is not None),
        runs_at_fixed_size=not is_stopped and not resized_by_muster,
    )


def _kept_roles(kind: KindDescription, job: Json, roles: list[JobRole]) -> frozenset[str]:
    may_restart = kind.restarts and (
        _number(job, kind.restarts.used) < _number(job, kind.restarts.limit)
        or any(match.holds(job) for match in kind.restarts.unlimited_when)
    )
    return frozenset(role.name for role in roles if may_restart or keeps_finished_ranks(role))


def _asks_to_pause(job: Json, record: ResumeRecord) -> bool:
    """Unlike suspending the job, asking leaves time for a notice."""
    return annotations_of(job).get(keys.PAUSE_REQUESTED) == record.reservation


def why_not_queued(kueue: Kueue, job: Json) -> FinishCause | None:
    return UNQUEUED if queue_of(job) is None else LEFT_TO_KUEUE if kueue.admits(job) else None


def awaits_admission(roles: list[JobRole]) -> bool:
    """False for a job that the webhook never saw, and for one that runs under another job's admission."""
    return bool(roles) and all(
        role.template["spec"].get("schedulerName") == keys.SCHEDULER_NAME
        and not labels_of(role.template).keys() & {keys.WORKLOAD, keys.POD_GROUP, POD_SET}
        for role in roles
    )


def resume_record_of(job: Json) -> ResumeRecord | None:
    text = annotations_of(job).get(keys.RELEASE)
    try:
        return None if text is None else _decode_record(text)
    except msgspec.DecodeError:
        raise InvalidJob(f"the annotation {keys.RELEASE} is Muster's own; remove it") from None


def is_suspended(kind: KindDescription, job: Json) -> bool:
    return bool(read(job, kind.suspend))


def suspended(kind: KindDescription, job: Json) -> Json:
    record = resume_record_of(job)
    stopping = [_recorded(msgspec.structs.replace(record, stopping=True))] if record else []
    return _edited(kind, job, stopping, suspend=True)


def with_resume_request(kind: KindDescription, job: Json) -> Json:
    """What becomes of an owner's `suspend: false`: the job stays suspended, and an annotation records it."""
    return _edited(kind, job, [(_RESUME_REQUESTED_AT, "true")], suspend=True)


def restored(job: Json) -> Json:
    """The job as its owner wrote it, except for its suspend field."""
    return _undone(job, resume_record_of(job))


def _undone(job: Json, record: ResumeRecord | None) -> Json:
    if record is None:
        return job
    job = clone(job)
    try:
        for pointer, value in [*record.undo, (_RECORD_AT, None)]:
            write(job, pointer, value)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InvalidJob(f"the annotation {keys.RELEASE} does not fit this job; remove it") from None
    return job


def resumed(kind: KindDescription, job: Json, desired: DesiredJob, workload: str, gate_above: int) -> Json:
    roles, is_large = read_roles(kind, job), sum(desired.counts.values()) > gate_above
    edits: list[_Edit] = []
    for role in roles:
        spec, gate = role.template["spec"], {"name": keys.GANG_GATE}
        changes, gates = pod_edits(desired, workload, role.name, spec), spec.get("schedulingGates") or []
        if role.rank_rule and role.rank_rule != DEFAULT_RANK_RULE:
            changes["metadata", "annotations", keys.RANK_FROM] = msgspec.json.encode(role.rank_rule).decode()
        if (is_large or has_required_pod_affinity(spec)) and gate not in gates:
            changes["spec", "schedulingGates"] = [*gates, gate]
        if kind.children and kind.children.tell == "progress":
            added = (pointer[2] for pointer in changes if pointer[:2] == ("spec", "nodeSelector"))
            selector_keys = sorted(map(str, {*(spec.get("nodeSelector") or ()), *added}))
            changes["metadata", "annotations", keys.SELECTOR_KEYS] = ",".join(selector_keys)
        edits += [(role.edit_at(pointer), value) for pointer, value in changes.items()]
    replicas = [(at, value_at(job, at)) for role in roles if role.autoscaled and (at := role.scale_at)]
    return _running_with(kind, job, desired, edits + _lowered_counts(job, roles, desired), replicas)


def resized(kind: KindDescription, job: Json, desired: DesiredJob) -> Json:
    """A running job with the desired counts. Its templates stay as they were when it was resumed."""
    record, original = resume_record_of(job), restored(job)
    roles = read_roles(kind, original)
    if record is None or not job_options(job).is_elastic(roles):
        return job
    counts = {pointer for role in roles for pointer in (role.count_at, role.cap_at)}
    kept = [(pointer, value_at(job, pointer)) for pointer, _ in record.undo if pointer not in counts]
    return _running_with(
        kind, original, desired, kept + _lowered_counts(job, roles, desired), record.started_with
    )


def with_owners_counts(kind: KindDescription, old: Json, new: Json) -> Json:
    """An owner's edit of a count that Muster had lowered is the job's new request, and is not undone."""
    if (record := resume_record_of(old)) is None:
        return new
    new, edited = clone(new), set[Pointer | None]()
    for role in read_roles(kind, new):
        edited |= {at for at in (role.count_at, role.cap_at) if at and value_at(old, at) != value_at(new, at)}
        lowered = role.cap_at in dict(record.undo)
        if (
            role.count_at
            and role.cap_at
            and lowered
            and role.count_at in edited
            and role.cap_at not in edited
        ):
            write(new, role.cap_at, value_at(new, role.count_at))  # The two are kept equal.
            edited.add(role.cap_at)
    if (undo := [edit for edit in record.undo if edit[0] not in edited]) != record.undo:
        write(new, *_recorded(msgspec.structs.replace(record, undo=undo)))
    return new


def _scaled_back(job: Json, record: ResumeRecord) -> Json:
    """A stopped job queues at no more than the size that it started with, which its queue could admit."""
    for pointer, replicas in record.started_with:
        if (value_at(job, pointer) or 0) > (replicas or 0):
            write(job, pointer, replicas)
    return job


def _running_with(
    kind: KindDescription, original: Json, desired: DesiredJob, edits: list[_Edit], started_with: list[_Edit]
) -> Json:
    undo = [(pointer, value_at(original, pointer)) for pointer, _ in edits]
    record = _recorded(ResumeRecord(desired.attempt, desired.reservation, undo, started_with=started_with))
    return _edited(kind, original, [*edits, (_RESUME_REQUESTED_AT, None), record], suspend=False)


def _lowered_counts(job: Json, roles: list[JobRole], desired: DesiredJob) -> list[_Edit]:
    """A job without a minimum keeps its counts. The pods that it is not admitted for wait."""
    options = job_options(job)
    return [
        (pointer, desired.counts[role.name])
        for role in roles
        if options.min_count_of(role) and desired.counts.get(role.name, role.needed) < role.needed
        for pointer in (role.count_at, role.cap_at if options.completions_follow else None)
        if pointer
    ]


def _edited(kind: KindDescription, job: Json, edits: list[_Edit], *, suspend: bool) -> Json:
    job = clone(job)
    for pointer, value in [*edits, (locate(job, kind.suspend) or (), suspend)]:
        write(job, pointer, value)
    return job


def _recorded(record: ResumeRecord) -> _Edit:
    return _RECORD_AT, msgspec.json.encode(record).decode()


def _is_concluding(kind: KindDescription, job: Json) -> bool:
    return any(match.holds(job) for match in kind.concluding)


def _number(job: Json, path: str | None) -> int:
    return int(read(job, path) or 0) if path else 0
