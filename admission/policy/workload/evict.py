"""Ends an attempt: give notice, spend budgets, store, suspend the job, wait for its pods, store, and release.

Every stop goes through `_proceed`. The scheduler's victims get there by `order`, and every other cause by
`evict_if_due`, including a failure that another module has left with `cache.fail_attempt`.
"""

from msgspec.structs import replace

from admission.policy.effects import SyncJob
from admission.policy.reasons import PREEMPTION_REASONS, EvictionCause, FinishCause, timestamp
from admission.policy.workload import checks, disruption_budgets, maintenance, replacement, requeue, resizing
from admission.policy.workload.cache import WorkloadCache
from admission.policy.workload.effective_spec import run_limit
from admission.policy.workload.eviction_causes import (
    RUN_TIME_OVER,
    EvictionInputs,
    actor_of,
    eviction_inputs,
    ordered_cause,
    run_ends_at,
)
from admission.policy.workload.info import EVICTABLE, WorkloadInfo
from kube.api.meta import Condition, Time
from kube.api.workload import (
    ADMITTED,
    EVICTED,
    FINISHED,
    GROWTH_PENDING,
    PODS_READY,
    PREEMPTED,
    QUOTA_RESERVED,
    Notice,
    PendingEviction,
    PlannedEviction,
    admitted_counts,
)

_USUAL_STOP_SECONDS = 60


def evict_if_due(cache: WorkloadCache, info: WorkloadInfo) -> None:
    if (stop_at := _reserved_by(info)) is not None and not _is_drained_by(cache, info, stop_at):
        cancel_order(cache, info, "The capacity reservation no longer needs its quota")
    inputs, notice = eviction_inputs(cache, info), info.status.notice
    if cause := inputs.decide():
        _proceed(cache, info, cause, inputs)
        return
    disruption_budgets.end_wait(cache, info)
    ends_at = inputs.run_ends_at if inputs.run_ends_at and _run_time_is_nearly_over(cache, info) else None
    if notice and notice.deadline != ends_at:
        withdraw_notice(cache, info, "The cause has passed")
    elif ends_at and not notice:
        cause = EvictionCause(RUN_TIME_OVER, f"Its run time of {inputs.run_limit} s is nearly over")
        _give_notice(cache, info, cause, ends_at, None)


def order(
    cache: WorkloadCache, info: WorkloadInfo, planned: PlannedEviction, preemptor: str, inputs: object
) -> None:
    """The scheduler wants the Workload evicted or shrunk. That stays in its status while it has to wait."""
    status, earlier = info.status, info.status.pending_eviction
    keep = planned.keep if info.phase == "Admitted" else {}
    if keep and not _is_larger_than(info, keep):
        return
    preemption = planned.reason if preemptor or planned.reason in PREEMPTION_REASONS else ""
    reason = "Preempted" if preemption else planned.reason
    pending = PendingEviction(reason, planned.message, preemption, preemptor, keep, planned.budget_deadline)
    if earlier and not earlier.keep:
        deadlines = (each.budget_deadline for each in (earlier, pending))
        kept = pending if preemptor and not earlier.preemptor and not keep else earlier
        pending = replace(kept, budget_deadline=min(filter(None, deadlines), default=None))
    if pending != earlier:
        status.pending_eviction = pending
        cache.persist_status(info)
        cache.enqueue(info)
        _proceed(cache, info, ordered_cause(pending), None if earlier else inputs)


def cancel_order(cache: WorkloadCache, info: WorkloadInfo, why: str) -> None:
    pending, notice, info.status.pending_eviction = info.status.pending_eviction, info.status.notice, None
    if pending and notice and notice.reason == pending.reason:
        withdraw_notice(cache, info, why)
    cache.persist_status(info)


def _is_larger_than(info: WorkloadInfo, keep: dict[str, int]) -> bool:
    change = info.status.resizing
    shrunk = change.counts if change and change.kind == "Shrinking" else admitted_counts(info.status)
    return any(count > keep.get(role, count) for role, count in shrunk.items())


def _proceed(cache: WorkloadCache, info: WorkloadInfo, cause: EvictionCause, inputs: object) -> None:
    """Take the eviction as far as its notice and its disruption budgets allow."""
    status, grace = info.status, cache.notice_seconds(info) if cause.graceful else 0
    keep = status.pending_eviction.keep if status.pending_eviction and cause.voluntary else {}
    # A budget or a pod may be newer than what was observed, so the API is asked even if none is known.
    budgets = info.observed.disruption_budgets
    may_be_covered = cause.voluntary and (info.attempt.start.resumed or bool(budgets))
    deadline = _budget_deadline(cache, info, cause) if may_be_covered else None
    protected = may_be_covered and not (deadline is not None and cache.is_due(deadline))
    # A notice is given only for a stop that can be expected to follow it.
    unsure = protected and not (deadline is not None and cache.is_due(deadline - grace))
    if grace:
        if unsure and not status.notice and (budget := disruption_budgets.blocking_budget(cache, info, keep)):
            disruption_budgets.report_blocked(cache, info, cause, budget, deadline)
            return
        notice = _give_notice(cache, info, cause, _notice_deadline(cache, info, grace), inputs)
        if not _is_acknowledged(info) and not cache.is_due(notice.deadline):
            return
    if may_be_covered and not (state := disruption_budgets.spend(cache, info, keep, (cause, inputs))).spent:
        if not state.refused_by and not cache.is_due(state.respond_by):
            return
        if protected:
            disruption_budgets.report_blocked(cache, info, cause, state.refused_by, deadline)
            if status.notice and unsure and state.refused_by:
                withdraw_notice(cache, info, "Its disruption budget no longer allows the eviction")
            return
        if budget := state.refused_by or next((known.name for known, _ in budgets), ""):
            message = f"The PodDisruptionBudget {budget} could delay the eviction no longer"
            cache.record(info, "BudgetOverridden", cause.reason, message, warning=True)
    if (asked_for := info.attempt.budgets.asked_for) and asked_for[0] == cause:
        inputs = asked_for[1] or inputs
    if keep:
        _shrink(cache, info, cause, keep, inputs)
    else:
        _evict(cache, info, cause, inputs)
    cache.persist_status(info)
    cache.enqueue(info)


def _budget_deadline(cache: WorkloadCache, info: WorkloadInfo, cause: EvictionCause) -> float | None:
    """When the first of the present causes stops waiting for a budget."""
    pending, ends_at = info.status.pending_eviction, run_ends_at(cache, info)
    window = maintenance.due_window(cache, info, ends_at)
    starts_at = maintenance.budget_deadline(cache, info, window) if window else None
    drained_at = disruption_budgets.queue_drain_deadline(cache, info, cause)
    deadlines = pending.budget_deadline if pending else None, starts_at, ends_at, drained_at
    return min((float(each) for each in deadlines if each is not None), default=None)


def _run_time_is_nearly_over(cache: WorkloadCache, info: WorkloadInfo) -> bool:
    """A short run is not under notice from its start."""
    ends_at, limit = run_ends_at(cache, info), run_limit(info.workload, cache.queue(info))
    lead = min(cache.notice_seconds(info), (limit or 0) / 2)
    return ends_at is not None and lead > 0 and cache.is_due(ends_at - lead)


def _notice_deadline(cache: WorkloadCache, info: WorkloadInfo, grace: int) -> float:
    """A second cause does not extend a notice, and no notice outlasts the run time or a window's start."""
    notice, ends_at = info.status.notice, run_ends_at(cache, info)
    window = maintenance.due_window(cache, info, ends_at)
    limits = (
        each
        for each in (ends_at, window.start if window else None, _reserved_by(info))
        if each and each > cache.now
    )
    return min([notice.deadline if notice else cache.now + grace, *limits])


def _reserved_by(info: WorkloadInfo) -> float | None:
    """When it must stop, if it was ordered to free quota for a capacity reservation."""
    pending = info.status.pending_eviction
    return pending.budget_deadline if pending and pending.reason == "CapacityReservation" else None


def _is_drained_by(cache: WorkloadCache, info: WorkloadInfo, stop_at: float) -> bool:
    """Whether a capacity reservation still needs it gone by then. A stored time is rounded."""
    drains = cache.scheduler.reservation_drains(info, cache.now)
    return any(each.closes_at <= cache.now and each.start <= stop_at + 1 for each in drains)


def _give_notice(
    cache: WorkloadCache, info: WorkloadInfo, cause: EvictionCause, deadline: float, inputs: object
) -> Notice:
    notice = info.status.notice
    if notice is None or (notice.deadline, notice.reason) != (deadline, cause.reason):
        pending = info.status.pending_eviction if cause.voluntary else None
        preemptor, verb = (
            pending.preemptor if pending else "",
            "shrunk" if pending and pending.keep else "stopped",
        )
        notice = Notice(Time(deadline), cause.reason, cause.message, cause.preemption, preemptor)
        message = f"{cause.message}. It is {verb} at {timestamp(deadline)}"
        message += ", or once it acknowledges" if cause.graceful else ""
        actor, info.status.notice = actor_of(cache, info, cause), notice
        cache.record(info, "Notice", cause.reason, message, inputs, actor=actor, warning=True)
        cache.persist_status(info)
        cache.enqueue(info)
    return notice


def _is_acknowledged(info: WorkloadInfo) -> bool:
    desired = info.attempt.desired_job
    return info.observed.notice_acknowledged and desired is not None and desired.notice_deadline is not None


def _shrink(
    cache: WorkloadCache, info: WorkloadInfo, cause: EvictionCause, keep: dict[str, int], inputs: object
) -> None:
    planned = PlannedEviction(
        info.uid, info.status.attempt, cause.preemption or cause.reason, cause.message, keep
    )
    # Eviction inputs would replay as the reason of a whole eviction, which a shrinking does not record.
    logged = None if isinstance(inputs, EvictionInputs) else inputs
    resizing.shrink(cache, info, planned, logged, actor=actor_of(cache, info, cause))
    _end_waiting(cache, info)


def _evict(cache: WorkloadCache, info: WorkloadInfo, cause: EvictionCause, inputs: object) -> None:
    cache.set_condition(info, EVICTED, True, cause.reason, cause.message)
    if cause.preemption:
        cache.set_condition(info, PREEMPTED, True, cause.preemption, cause.message)
        info.status.last_preempted_at = Time(cache.now)
        info.status.preempted_while_idle = info.status.idle is not None
    actor = actor_of(cache, info, cause)
    cache.record(info, "Evicted", cause.reason, cause.message, inputs, actor=actor, warning=True)
    _stop(cache, info)
    requeue.after_eviction(cache, info, cause)


def _end_waiting(cache: WorkloadCache, info: WorkloadInfo) -> None:
    info.status.notice = info.status.pending_eviction = None
    disruption_budgets.end_wait(cache, info)


def withdraw_notice(cache: WorkloadCache, info: WorkloadInfo, why: str) -> None:
    assert info.status.notice
    cache.record(info, "NoticeWithdrawn", info.status.notice.reason, why)
    info.status.notice = None
    cache.persist_status(info)
    cache.enqueue(info)


def finish(cache: WorkloadCache, info: WorkloadInfo, cause: FinishCause) -> None:
    """The job's own object records that it has ended, so its pods need not wait for the Workload's write."""
    cache.set_condition(info, FINISHED, True, cause.reason, cause.message)
    seconds = None if info.started_at is None else cache.now - info.started_at
    cache.record(info, "Finished", cause.reason, cause.message, seconds=seconds)
    info.status.waiting = None
    cache.set_desired_job(info, None)
    if info.phase in EVICTABLE:
        _stop(cache, info)
    elif info.phase == "Pending":
        info.transition("Releasing")
    info.status.stranded_pods = {}
    if info.phase == "Stopping":
        cache.update_status(info)
    else:
        cache.set_condition(info, QUOTA_RESERVED, False, FINISHED)
        cache.persist_status(info)


def _stop(cache: WorkloadCache, info: WorkloadInfo) -> None:
    info.transition("Stopping")
    info.status.idle = None
    _end_waiting(cache, info)
    if info.started_at is not None:
        info.status.accumulated_past_execution_time_seconds += max(round(cache.now - info.started_at), 0)


def await_pods(cache: WorkloadCache, info: WorkloadInfo) -> None:
    job, finished = info.observed, info.finished
    evicted = info.condition(EVICTED)
    rolling = job.remakes_pods and evicted is not None and evicted.reason == "RolledBack"
    if not finished and info.attempt.start.ran and not rolling:
        requeue.forbid_rerun(cache, info)
    if info.status_persisted:
        cache.set_desired_job(info, None)
    cause = info.condition(FINISHED if finished else EVICTED)
    assert cause
    slow_at = (cause.last_transition_time or cache.now) + _USUAL_STOP_SECONDS
    suspended = job.running_attempt is None or job.finished is not None
    # A job that is held back by gates counts as running for as long as one of its pods exists.
    stranded = 0 < len(info.status.stranded_pods) == job.pods and (suspended or cache.is_due(slow_at))
    if stranded and info.gives_up_pods:
        # Fenced pods are about to be removed, unless a finalizer keeps them.
        stranded = cache.is_due(max(info.status.unknown_nodes.values()) + _give_up_seconds(cache, info))
        stranded &= cache.is_due(slow_at)
    if replacement.awaits_recall(info) and not cache.is_due(slow_at):
        return
    if info.attempt.desired_job is None and ((suspended and not job.pods) or stranded):
        _release(cache, info, cause)
    elif cache.is_due(slow_at) and info.has_condition(QUOTA_RESERVED):
        message = "Held until the job is suspended and its pods are gone"
        if cache.set_condition(info, QUOTA_RESERVED, True, "QuotaReserved", message):
            cache.update_status(info)


def _give_up_seconds(cache: WorkloadCache, info: WorkloadInfo) -> float:
    return cache.queue(info).lifecycle.lost_node_grace_seconds + _USUAL_STOP_SECONDS


def shorten_grace_period(cache: WorkloadCache, info: WorkloadInfo) -> None:
    info.attempt.grace_shortened_in = info.phase, info.status.resizing
    message = "Its pods are deleted with a short grace period, since their quota is reclaimed by its owner"
    reason, preempted = "InCohortReclamation", info.condition(PREEMPTED)
    if preempted and preempted.reason == "SpareRecalled":
        reason, message = (
            preempted.reason,
            "Its pods are deleted with a short grace period, to free a spare node",
        )
    cache.record(info, "GracePeriodShortened", reason, message, warning=True)
    cache.effects.append(SyncJob(info.uid))
    cache.update_status(info)
    cache.enqueue(info)


def _release(cache: WorkloadCache, info: WorkloadInfo, cause: Condition) -> None:
    status = info.status
    if status.attempt in info.reservations.live:
        cache.release_reservation(info, status.attempt)
    replacement.keep_quota(cache, info, cause.reason)
    status.reclaimable_pods, status.resizing, status.spares = [], None, None
    status.idle_spares_changed_at = None
    status.conditions = [each for each in status.conditions if each.type != GROWTH_PENDING]
    if cause.type == FINISHED or not status.stranded_pods:
        status.unknown_nodes, status.stranded_pods = {}, {}
    if cause.type == FINISHED:
        cache.set_condition(info, QUOTA_RESERVED, False, FINISHED)
    else:
        message = "Only stranded pods are left" if status.stranded_pods else "Its pods are gone"
        cache.record(info, "QuotaReturned", cause.reason, message)
        cache.set_condition(info, QUOTA_RESERVED, False, "Pending", cause.message)
        cache.set_condition(info, ADMITTED, False, "NoReservation")
        status.conditions = [each for each in status.conditions if each.type != PODS_READY]
        status.admission = None
        if info.attempt.start.ran:
            status.waiting_since, status.wait_alerted = Time(cache.now), False
        checks.next_attempt(cache, info)
    info.transition("Releasing")
    cache.persist_status(info)


def await_release(cache: WorkloadCache, info: WorkloadInfo) -> None:
    if info.status_persisted and not info.reservations.releasing:
        info.transition("Finished" if info.finished else "Pending")
        if info.phase == "Pending":
            cache.enqueue(info)
