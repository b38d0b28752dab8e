"""Converts between a Workload as the API stores it and its WorkloadInfo: loading, edits and status writes."""

from copy import copy

from msgspec.structs import replace

from admission.policy.effects import StatusUpdate
from admission.policy.reasons import EvictionCause
from admission.policy.workload import admit, check_results, checks, nominations, requeue, resizing
from admission.policy.workload.cache import WorkloadCache
from admission.policy.workload.effective_spec import priority_of
from admission.policy.workload.info import (
    EVICTABLE,
    Attempt,
    SpareState,
    StartState,
    StoredChecks,
    WorkloadInfo,
    WorkloadPhase,
)
from kube import keys
from kube.api.meta import find_condition, is_true
from kube.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    QUOTA_RESERVED,
    PendingEviction,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from kube.interning import NOTHING, intern_status


def load(cache: WorkloadCache, stored: Workload) -> WorkloadInfo:
    """Everything durable is in the status, so a new Workload and one found after a restart are read alike."""
    accepted = stored.status.accepted_checks
    status = replace(
        stored.status,
        conditions=[copy(condition) for condition in stored.status.conditions],
        admission_checks=check_results.as_accepted(stored.status) if accepted else [],
        accepted_checks=[],
    )
    intern_status(status)
    notice = status.notice
    if notice and notice.reason in ("Preempted", "QuotaLowered") and not status.pending_eviction:
        # An older sidecar stored the scheduler's decision only in the notice.
        status.pending_eviction = PendingEviction(
            notice.reason, notice.message, notice.preemption, notice.preemptor
        )
    phase, attempt = _load_attempt(status, cache.now)
    created = stored.metadata.creation_timestamp
    info = WorkloadInfo(
        Workload(stored.metadata, stored.spec, status),
        job_observed=attempt.quota_usage is None and not status.stranded_pods,
        created_at=cache.now if created is None else created,
        phase=phase,
        attempt=attempt,
        opened_versions={each.name: each.version for each in status.admission_checks} or NOTHING,
        stored_checks=StoredChecks((status.attempt, accepted) if accepted else None),
        evictions_due=bool(status.evictions),
    )
    if info.has_condition(DEACTIVATION_TARGET):
        cache.persist_status(info)
    if phase == "Admitted":
        cache.set_desired_job(info, admit.desired_job_of(info), sync=False)
    elif phase == "Pending":
        status.admission = None
        # Deleting a Workload must neither lower the pods' fencing token nor rerun what must not run twice.
        last = stored.metadata.annotations.get(keys.LAST_ATTEMPT, "")
        if last.isdecimal() and len(last) < 10 and int(last) >= status.attempt:
            status.attempt = int(last) + 1
            requeue.forbid_rerun(cache, info)
    return info


def _load_attempt(status: WorkloadStatus, now: float) -> tuple[WorkloadPhase, Attempt]:
    finished = is_true(status.conditions, FINISHED)
    if not status.admission or not is_true(status.conditions, QUOTA_RESERVED):
        return "Finished" if finished else "Pending", Attempt()
    stopping = finished or is_true(status.conditions, EVICTED)
    admitted = find_condition(status.conditions, ADMITTED)
    start, counts = StartState(), resizing.needed_counts(status)
    if admitted and admitted.status == "True":
        # Nothing says whether the pods of a stopping Workload did any work, so assume that they did.
        start = StartState(admitted_at=admitted.last_transition_time or now, resumed=True, ran=stopping)
    attempt = Attempt(
        resizing.usage_for(status, counts),
        reserved_counts=counts,
        start=start,
        spares=SpareState(status.spares),
    )
    return "Stopping" if stopping else "Admitted" if start.resumed else "Reserved", attempt


def sync_priority(cache: WorkloadCache, info: WorkloadInfo) -> None:
    if (priority := priority_of(info.workload, cache.config)) != info.priority:
        info.priority = priority
        cache.enqueue(info)


def is_stale(info: WorkloadInfo, stored: Workload) -> bool:
    known, offered = info.workload.metadata.resource_version, stored.metadata.resource_version
    return known.isdecimal() and offered.isdecimal() and int(offered) < int(known)


def update(cache: WorkloadCache, info: WorkloadInfo, stored: Workload) -> None:
    """Take in the spec, the metadata and the checks' results. The rest of the status is the engine's own."""
    before, status = info.workload.spec, info.status
    info.workload = Workload(stored.metadata, stored.spec, status)
    if _is_reshaped(before, stored.spec) and not resizing.is_rescaled(info, before):
        kept = status.nomination and status.nomination.replacing
        if not kept or before.queue_name != stored.spec.queue_name:
            nominations.drop(cache, info, "The job was edited")
        if info.phase in EVICTABLE:
            cache.fail_attempt(info, EvictionCause("RolledBack", "The job was edited"))
        for check in checks.in_state(info, "Ready", "Pending"):
            checks.reopen(cache, info, check)
            cache.update_status(info, urgent=True)
    if not stored.spec.active and info.has_condition(DEACTIVATION_TARGET):
        status.conditions = [each for each in status.conditions if each.type != DEACTIVATION_TARGET]
        cache.persist_status(info)
    if status.admission_checks or info.stored_checks.last_accepted:
        check_results.observe(cache, info, stored.status)
    sync_priority(cache, info)


def _is_reshaped(before: WorkloadSpec, after: WorkloadSpec) -> bool:
    """Whether it is no longer the job that quota was reserved for, or that the checks have passed."""
    if after == before:
        return False
    return (
        replace(after, active=before.active, priority=before.priority, spare_nodes=before.spare_nodes)
        != before
    )


def overwrite_foreign_status(cache: WorkloadCache, info: WorkloadInfo, stored: Workload) -> None:
    """An admission that is not the engine's comes from a deposed leader's late write, or from a user."""
    if info.all_written and _outline(stored.status) != _outline(info.status):
        cache.update_status(info, urgent=True)


def _outline(status: WorkloadStatus) -> tuple[int, int, bool, int]:
    return status.epoch, status.attempt, status.admission is None, len(status.admission_checks)


def status_update(cache: WorkloadCache, info: WorkloadInfo) -> StatusUpdate:
    """Only conditions and checks are changed in place, so only they are copied."""
    status = info.status
    status.epoch = cache.epoch
    return StatusUpdate(
        info.writes.revision,
        replace(
            status,
            conditions=[copy(condition) for condition in status.conditions],
            admission_checks=[copy(check) for check in status.admission_checks],
            accepted_checks=[check_results.accepted_copy(check) for check in status.admission_checks],
        ),
        info.workload.spec.active and not info.has_condition(DEACTIVATION_TARGET),
        info.workload.metadata.resource_version,
        info.phase != "Stopping" and info.finished,
    )
