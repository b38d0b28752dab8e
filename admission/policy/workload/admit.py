"""Admission: reserve quota, persist the nodes, pass the checks, confirm, store, and then resume the job."""

import sys
from contextlib import suppress

from msgspec.structs import replace

from admission.policy.effects import CallPlacer, DesiredJob
from admission.policy.reasons import AdmissionReason, Conclusion, rollback
from admission.policy.verdicts import ReserveQuota
from admission.policy.workload import checks, nominations, pending
from admission.policy.workload.cache import WorkloadCache
from admission.policy.workload.effective_spec import PodSetUpdateConflict, check_selectors, merged_updates
from admission.policy.workload.info import QuotaUsage, StartState, WorkloadInfo
from kube.api.meta import Time
from kube.api.workload import (
    ADMITTED,
    EVICTED,
    PODS_READY,
    PREEMPTED,
    QUOTA_RESERVED,
    CheckState,
    admitted_counts,
)
from kube.interning import intern_admission, interned
from placement.model.constraints import Record
from placement.model.outcome import Plan
from placement.protocol import Persist

_CONFIRMATION_SECONDS = 1.0
"""With quotas unchanged, only an approaching maintenance window can undo a confirmation."""


class AdmissionInputs(Record, frozen=True, tag="Readiness", tag_field="ruling"):
    """Decides whether a Workload that has quota may be admitted."""

    checks: dict[str, CheckState] = {}
    nodes_pending: bool = False
    refusal: str = ""
    """Why the scheduler no longer confirms its quota."""

    def decide(self) -> Conclusion[AdmissionReason]:
        if self.refusal:
            return Conclusion("NoReservation", self.refusal)
        if open_checks := [name for name, state in self.checks.items() if state != "Ready"]:
            return Conclusion("UnsatisfiedAdmissionChecks", f"Waiting for {', '.join(open_checks)}")
        if self.nodes_pending:
            return Conclusion("PendingDelayedTopologyRequests", "Waiting for new nodes to join")
        return Conclusion("Admitted", "Quota, nodes and checks are confirmed")


def reserve_quota(cache: WorkloadCache, info: WorkloadInfo, verdict: ReserveQuota) -> None:
    """It is called a second time, with the plan, for a Workload that had quota while nodes were pending."""
    status, plan, first = info.status, verdict.plan, info.phase == "Pending"
    earlier = status.admission
    if not first and not (info.phase == "Reserved" and earlier and earlier.nodes_pending):
        return
    admission = status.admission = replace(
        verdict.admission,
        reserved_at=earlier.reserved_at if earlier else Time(cache.now),
        epoch=cache.epoch,
        check_selectors=check_selectors(info.workload) if plan else {},
    )
    intern_admission(admission)
    cache.set_quota_usage(info, QuotaUsage(admission.cluster_queue, tuple(admission.pod_set_assignments)))
    status.last_capacity_reservation = admission.capacity_reservation or status.last_capacity_reservation
    if first:
        info.attempt.start.quota_confirmed = cache.quota_generation, cache.now
        pending.end(info)
        status.preempted_while_idle = False
        if status.nomination:
            nominations.end(cache, info)
        if cache.has_checks(info):
            checks.open_late_checks(cache, info)
    message = f"Quota reserved in ClusterQueue {admission.cluster_queue}"
    waited = cache.now - info.waiting_since if first else None
    cache.record(info, "QuotaReserved", "QuotaReserved", message, verdict.inputs, seconds=waited)
    if plan:
        cache.add_reservation(info, status.attempt)
        cache.set_plan(info, plan, plan.counts)
        _persist_reservation(cache, info, commit=info.checks_ready)
    else:
        if first:
            info.transition("Reserved")
        _persist_quota_reserved(cache, info)
    cache.enqueue(info)


def _persist_reservation(cache: WorkloadCache, info: WorkloadInfo, *, commit: bool) -> None:
    info.transition("Persisting")
    request = info.attempt.start.persist_request = Persist(info.ref(), commit)
    cache.effects.append(CallPlacer(request))


def _persist_quota_reserved(cache: WorkloadCache, info: WorkloadInfo) -> None:
    message = sys.intern(f"In ClusterQueue {cache.queue_name(info)}")
    cache.set_condition(info, QUOTA_RESERVED, True, "QuotaReserved", message)
    for kind in (EVICTED, PREEMPTED):
        if info.has_condition(kind):
            cache.set_condition(info, kind, False, "QuotaReserved")
    cache.persist_status(info)


def reservation_persisted(cache: WorkloadCache, info: WorkloadInfo, plan: Plan, *, committed: bool) -> None:
    cache.set_plan(info, plan)
    _persist_quota_reserved(cache, info)
    if not committed or info.attempt.failure or (inputs := _confirm(cache, info)) is None:
        info.transition("Reserved")
        return
    info.transition("Admitted")
    info.attempt.start.admitted_at = cache.now
    cache.set_condition(info, ADMITTED, True, "Admitted")
    cache.set_condition(info, PODS_READY, False, "WaitForStart")
    waited = cache.now - info.waiting_since
    cache.record(info, "Admitted", "Admitted", inputs.decide().message, inputs, seconds=waited)


def _confirm(cache: WorkloadCache, info: WorkloadInfo) -> AdmissionInputs | None:
    """Admit now or roll back. A committed Reservation neither expires nor refuses pods, so it cannot wait."""
    inputs = _admission_inputs(cache, info)
    conclusion = inputs.decide()
    if conclusion.reason == "Admitted":
        return inputs
    cache.fail_attempt(info, rollback(conclusion.message))
    return None


def _admission_inputs(cache: WorkloadCache, info: WorkloadInfo) -> AdmissionInputs:
    """The quota is confirmed only once nothing else stands in the way."""
    status, admission = info.status, info.status.admission
    assert admission
    if status.admission_checks and info.checks_ready:
        try:
            merged_updates(info.workload, cache.config)
        except PodSetUpdateConflict as conflict:
            checks.override(cache, info, conflict.check, "Rejected", str(conflict))
    # The plan is outdated if the checks ask for node labels that its nodes were not chosen for.
    nodes_pending = admission.nodes_pending or any(
        not selector.items() <= admission.check_selectors.get(role, {}).items()
        for role, selector in check_selectors(info.workload).items()
    )
    refusal = _quota_refusal(cache, info) if info.checks_ready and not nodes_pending else ""
    states = {each.name: each.state for each in status.admission_checks}
    return AdmissionInputs(states, nodes_pending, refusal)


def _quota_refusal(cache: WorkloadCache, info: WorkloadInfo) -> str:
    generation, moment = info.attempt.start.quota_confirmed
    if generation == cache.quota_generation and cache.now - moment < _CONFIRMATION_SECONDS:
        return ""
    refusal = cache.scheduler.confirm(info)
    if refusal is None:
        info.attempt.start.quota_confirmed = cache.quota_generation, cache.now
    return refusal or ""


def await_checks(cache: WorkloadCache, info: WorkloadInfo) -> None:
    conclusion = _admission_inputs(cache, info).decide()
    if conclusion.reason == "Admitted":
        _persist_reservation(cache, info, commit=True)
    elif conclusion.reason == "NoReservation":
        cache.fail_attempt(info, rollback(conclusion.message))
    else:
        unanswered = checks.in_state(info, "Pending")
        owners = ", ".join(dict.fromkeys(checks.owner_of(cache, each.name) for each in unanswered))
        message = conclusion.message + (f" (ask {owners})" if owners else "")
        if info.checks_ready and (selectors := check_selectors(info.workload).values()):
            labels = ", ".join(sorted({"=".join(label) for each in selectors for label in each.items()}))
            message = f"Waiting for room on nodes with {labels}, which a check asks for"
            _plan_again(cache, info, labels)
        if cache.set_condition(info, ADMITTED, False, conclusion.reason, message):
            cache.update_status(info)


def _plan_again(cache: WorkloadCache, info: WorkloadInfo, labels: str) -> None:
    """It keeps its quota, its attempt and its checks' results. A new Reservation replaces the old one."""
    admission = info.status.admission
    if admission and not admission.nodes_pending:
        info.status.admission = replace(admission, nodes_pending=True, domain={})
        cache.set_plan(info, None)
        cache.record(info, "Replanning", "AdmissionCheck", f"Its nodes must have {labels}")
        cache.update_status(info)


def sync_job(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """Make the desired job follow the stored status. Before the job is resumed, confirm everything again."""
    start = info.attempt.start
    if not start.resumed:
        if _confirm(cache, info) is None:
            return
        start.resumed, start.applied_updates = True, interned(merged_updates(info.workload, cache.config))
    cache.set_desired_job(info, desired_job_of(info))


def desired_job_of(info: WorkloadInfo) -> DesiredJob:
    status = info.status
    return DesiredJob(
        status.attempt,
        sys.intern(info.ref().reservation_name),
        status.resizing.counts if status.resizing else interned(admitted_counts(status)),
        info.attempt.start.applied_updates,
        status.notice.deadline if status.notice else None,
        info.attempt.members.lost_nodes if info.checks_ready else (),
    )


def observe_start(info: WorkloadInfo) -> None:
    """Note whether members of this attempt have been bound."""
    start, job = info.attempt.start, info.observed
    if start.resumed and job.running_attempt in (info.status.attempt, None) and (job.bound or job.ready):
        start.ran = True


def sync_pods_ready(cache: WorkloadCache, info: WorkloadInfo) -> None:
    status, job, condition = info.status, info.observed, info.condition(PODS_READY)
    ready = job.ready and job.running_attempt == status.attempt and not job.unreachable_nodes
    if ready == (condition is not None and condition.status == "True"):
        return
    if ready:
        reason = "Recovered" if condition and condition.reason == "WaitForRecovery" else "Started"
        since = (condition.last_transition_time if condition else info.started_at) or cache.now
        cache.record(info, "PodsReady", reason, "Every member is ready", seconds=cache.now - since)
        cache.set_condition(info, PODS_READY, True, reason)
        if status.requeue_state:
            status.requeue_state = replace(status.requeue_state, rollbacks=0)
    else:
        cache.set_condition(info, PODS_READY, False, "WaitForRecovery")
    cache.update_status(info)


def recover(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """After a restart, an admission that was stored but never acted on is confirmed again like a new one."""
    if info.phase != "Admitted":
        return
    start = info.attempt.start
    start.ran = info.was_ready
    start.resumed = start.ran or info.observed.running_attempt == info.status.attempt
    if start.resumed:
        with suppress(PodSetUpdateConflict):  # The running job has its updates, and is not given new ones.
            start.applied_updates = interned(merged_updates(info.workload, cache.config))
    cache.set_desired_job(info, desired_job_of(info) if start.resumed else None, sync=False)


def adopt_running_job(cache: WorkloadCache, info: WorkloadInfo) -> None:
    info.transition("Admitted")
    info.attempt.start = StartState(admitted_at=cache.now, resumed=True, ran=True)
