"""A Workload that has no quota: whether it may compete for some, why it waits, and for how long it may."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from admission.policy.reasons import Conclusion, PendingCause, timestamp
from admission.policy.verdicts import Reject, Wait
from admission.policy.workload import checks, members, nominations, replacement, requeue
from admission.policy.workload.cache import WorkloadCache
from admission.policy.workload.eviction_causes import EvictionInputs
from admission.policy.workload.info import WorkloadInfo
from kube.api.workload import DEACTIVATION_TARGET, EVICTED, QUOTA_RESERVED, REQUEUED, Waiting
from kube.backoff import backoff_seconds
from placement.model.constraints import Record
from placement.protocol import FIRST_REFUSAL_SECONDS, FORGET_REFUSALS_SECONDS


class WaitLimitInputs(Record, frozen=True, tag="Patience", tag_field="ruling"):
    """Decides whether a Workload has waited too long, or nearly so."""

    now: float
    since: float
    limit: int
    alert_fraction: float

    @property
    def alert_at(self) -> float:
        return self.since + self.limit * self.alert_fraction

    def decide(self) -> Conclusion[Literal["DeactivatedDueToMaximumWaitExceeded", "MaximumWaitNear"]] | None:
        ends_at = self.since + self.limit
        if self.now >= ends_at:
            message = f"It has waited for its queue's limit of {self.limit} s"
            return Conclusion("DeactivatedDueToMaximumWaitExceeded", message)
        if self.now >= self.alert_at:
            message = f"It is deactivated unless it starts by {timestamp(ends_at)}"
            return Conclusion("MaximumWaitNear", message)
        return None


def reconcile(cache: WorkloadCache, info: WorkloadInfo) -> None:
    if info.deactivated and info.workload.spec.active and not info.has_condition(DEACTIVATION_TARGET):
        requeue.reactivate(cache, info)
    if not info.deactivated:
        if cache.has_checks(info):
            checks.reconcile(cache, info)
        _deactivate_if_due(cache, info)
    if info.deactivated:
        info.eligible = False
        nominations.drop(cache, info, "The job is deactivated")
        return
    replacement.take_over_quota(cache, info)
    cause, nomination, state = _why_ineligible(cache, info), info.status.nomination, info.pending
    info.eligible = cause is None
    if cause:
        # A Workload that was moved keeps the nodes that it was promised while its early checks run again.
        moving = nomination and (nomination.kind, cause.reason) == ("Moving", "AdmissionGated")
        if nomination and not (moving or nomination.replacing):
            nominations.drop(cache, info, cause.message)
        info.status.waiting = None
        _set_reason(cache, info, cause)
    if state.refused_nodes and info.eligible:
        waits = FIRST_REFUSAL_SECONDS, cache.settings.refusal_memory_seconds
        state.refused_until = state.refused_until or cache.now + backoff_seconds(state.times_refused, *waits)
        if cache.is_due(state.refused_until):
            state.refused_nodes = {}
            cache.scheduler.cluster_changed(cache.now)
    if state.message_due_at is not None and cache.is_due(state.message_due_at):
        state.message_due_at, state.message_written_at = None, cache.now
        cache.update_status(info)


def end(info: WorkloadInfo) -> None:
    info.status.waiting = info.pending.message_due_at = None


def avoid_nodes(cache: WorkloadCache, info: WorkloadInfo, refused: Mapping[str, Sequence[str]]) -> None:
    """For a while, keep the next attempts off the nodes that have refused this one's pods."""
    state = info.pending
    if cache.now > state.last_refused_at + cache.settings.refusal_memory_seconds + FORGET_REFUSALS_SECONDS:
        state.recently_refused, state.times_refused = {}, 0
    known = state.recently_refused
    added = {role: tuple(sorted({*nodes, *known.get(role, ())})) for role, nodes in refused.items()}
    state.refused_nodes = state.recently_refused = {**known, **added}
    state.refused_until, state.last_refused_at = None, cache.now
    state.times_refused += 1


def _deactivate_if_due(cache: WorkloadCache, info: WorkloadInfo) -> None:
    status, active = info.status, info.workload.spec.active
    if status.admission_checks or not active:
        inputs = EvictionInputs(cache.now, active=active, rejection=checks.describe(cache, info, "Rejected"))
        if cause := inputs.decide():
            requeue.deactivate(cache, info, cause.reason, cause.message, inputs)
            return
    limit = cache.queue(info).max_wait_seconds
    # Once others have been evicted for it, the nomination's own deadline applies instead.
    if not limit or nominations.has_reservation(info):
        return
    reservation = cache.config.capacity_reservations.get(info.workload.spec.capacity_reservation)
    since = max(info.waiting_since, reservation.spec.start if reservation else 0.0)
    wait = WaitLimitInputs(cache.now, float(since), limit, cache.settings.wait_alert_fraction)
    cache.is_due(wait.alert_at)
    over, found = cache.is_due(wait.since + limit), wait.decide()
    if found and over:
        cache.scheduler.note_incident("WaitLimit", cache.now)
        requeue.deactivate(cache, info, found.reason, found.message, wait)
    elif found and not status.wait_alerted:
        status.wait_alerted, waited = True, cache.now - wait.since
        cache.record(info, "WaitAlert", found.reason, found.message, wait, warning=True, seconds=waited)
        cache.update_status(info, urgent=True)


def _why_ineligible(cache: WorkloadCache, info: WorkloadInfo) -> PendingCause | None:
    status, job = info.status, info.observed
    check_retry = checks.describe(cache, info, "Retry") if status.admission_checks else ""
    if check_retry and not (status.requeue_state and status.requeue_state.requeue_at):
        requeue.back_off_for_checks(cache, info)
    if status.stranded_pods:
        return PendingCause("PodsStranded", members.describe_stranded(info.workload))
    if status.requeue_state and requeue.in_backoff(cache, info, status.requeue_state):
        evicted, requeued = (c.message if c else "" for c in map(info.condition, (EVICTED, REQUEUED)))
        return PendingCause("Pending", f"{check_retry or evicted}. {requeued}")
    if job.pods or job.running_attempt is not None:
        return PendingCause("Pending", "Waiting for the job to be suspended and its earlier pods to go")
    if job.pending_cause or not status.admission_checks:
        return job.pending_cause
    early = checks.early_names(cache, info)
    names = [each.name for each in checks.in_state(info, "Pending") if each.name in early]
    awaited = ", ".join(f"{name} (ask {checks.owner_of(cache, name)})" for name in names)
    return PendingCause("AdmissionGated", f"Waiting for {awaited}") if names else None


def apply_verdict(cache: WorkloadCache, info: WorkloadInfo, verdict: Wait | Reject) -> None:
    if info.phase != "Pending":
        return
    waiting = info.status.waiting
    if isinstance(verdict, Reject):
        info.status.waiting = None
    elif (closest := list(verdict.closest_domains)) != (waiting.closest_domains if waiting else []):
        info.status.waiting = replace(waiting or Waiting(), closest_domains=closest)
    _set_reason(cache, info, verdict, verdict.inputs)


def _set_reason(
    cache: WorkloadCache, info: WorkloadInfo, cause: PendingCause | Wait | Reject, inputs: object = None
) -> None:
    """A new reason is a decision, and is written at once. A new message for the same one is rate-limited."""
    state, before, rejected = info.pending, info.condition(QUOTA_RESERVED), isinstance(cause, Reject)
    new_reason = before is None or before.reason != cause.reason
    was_blocked = info.status.blocked_by_job
    changed = cache.set_condition(info, QUOTA_RESERVED, False, cause.reason, cause.message)
    info.status.blocked_by_job = cause is info.observed.pending_cause
    if not changed and was_blocked == info.status.blocked_by_job:
        return
    if new_reason:
        action = "Rejected" if rejected else "Waiting"
        cache.record(info, action, cause.reason, cause.message, inputs, warning=rejected)
    allowed_at = state.message_written_at + cache.settings.message_interval_seconds
    if rejected or new_reason or cache.now >= allowed_at:
        state.message_written_at, state.message_due_at = cache.now, None
        cache.update_status(info, urgent=rejected)
    elif state.message_due_at is None:
        state.message_due_at = allowed_at
        cache.enqueue(info)
