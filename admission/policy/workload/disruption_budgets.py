"""Has a Workload's PodDisruptionBudgets spent before it is evicted, and says on it when they refuse.

The budgets that were observed only tell when it is worth trying again. The write to the budget decides.
"""

from admission.policy.effects import SpendBudgets
from admission.policy.reasons import EvictionCause, timestamp
from admission.policy.workload.cache import WorkloadCache
from admission.policy.workload.info import BudgetRenewal, BudgetState, WorkloadInfo
from kube.api.workload import EVICTED, EVICTION_BLOCKED, admitted_counts

_RESPONSE_SECONDS = 5.0
_RETRY_SECONDS = 30.0
"""For a refusal that ends with no change to what is observed, as when a budget's status was out of date."""
_RENEW_SECONDS = 45.0
"""The disruption controller gives a payment back if the pod has not been deleted within two minutes."""


def blocking_budget(cache: WorkloadCache, info: WorkloadInfo, keep: dict[str, int]) -> str:
    """The budget that would refuse now, as far as is known."""
    state, budgets = info.attempt.budgets, info.observed.disruption_budgets
    if budgets != state.at_request:
        state.at_request = None
    if state.refused_by and state.at_request is not None and not cache.is_due(state.retry_at):
        return state.refused_by
    counts = admitted_counts(info.status)
    leaving = sum(max(count - keep.get(role, count if keep else 0), 0) for role, count in counts.items())
    return next((budget.name for budget, pods in budgets if budget.allowed < min(pods, leaving)), "")


def spend(
    cache: WorkloadCache, info: WorkloadInfo, keep: dict[str, int], asked_for: tuple[EvictionCause, object]
) -> BudgetState:
    """Sends the request if that is due. The caller is reconciled again when the response comes."""
    state, request = info.attempt.budgets, SpendBudgets(info.ref(), keep)
    may_allow = not blocking_budget(cache, info, keep)
    retry = state.refused_by and (cache.is_due(state.retry_at) or may_allow)
    if state.request != request or retry:
        state = BudgetState(
            request, info.observed.disruption_budgets, cache.now + _RESPONSE_SECONDS, asked_for
        )
        info.attempt.budgets = state
        cache.effects.append(request)
    return state


def renew(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """Keeps the budgets spent while the job's controller is slow to delete the pods that have to go."""
    status, evicted = info.status, info.condition(EVICTED)
    stopping = info.phase == "Stopping"
    since = evicted.last_transition_time if stopping and evicted else status.last_preempted_at
    if cache.is_due(max((since or 0) + _RENEW_SECONDS, info.attempt.budget_renewal.retry_at)):
        request = SpendBudgets(info.ref(), status.resizing.counts if status.resizing and not stopping else {})
        info.attempt.budget_renewal = BudgetRenewal(request, cache.now + _RENEW_SECONDS)
        cache.is_due(info.attempt.budget_renewal.retry_at)
        cache.effects.append(request)


def queue_drain_deadline(cache: WorkloadCache, info: WorkloadInfo, cause: EvictionCause) -> float | None:
    """A stopped queue admits no replacements, so a budget that it has used up would never recover."""
    if cause.reason not in ("ClusterQueueStopped", "LocalQueueStopped"):
        return None
    blocked = info.condition(EVICTION_BLOCKED)
    since = blocked.last_transition_time if blocked and blocked.reason == cause.reason else None
    return (since or cache.now) + cache.queue(info).lifecycle.drain_timeout_seconds


def observe_response(
    cache: WorkloadCache, info: WorkloadInfo, request: SpendBudgets, refused_by: str
) -> None:
    if (state := info.attempt.budgets).request == request:
        state.spent, state.refused_by, state.retry_at = not refused_by, refused_by, cache.now + _RETRY_SECONDS
        cache.enqueue(info)


def report_blocked(
    cache: WorkloadCache, info: WorkloadInfo, cause: EvictionCause, budget: str, deadline: float | None
) -> None:
    """Without a `budget`, the request has had no response."""
    pods = sum(count for each, count in info.observed.disruption_budgets if each.name == budget)
    pending = info.status.pending_eviction
    what = f"all {pods} of its pods to stop at once" if pods > 1 and not (pending and pending.keep) else "it"
    why = (
        f"the PodDisruptionBudget {budget} does not allow {what}. It runs until the budget allows that"
        if budget
        else "Muster has not been able to read or spend its disruption budgets. It runs until that succeeds"
    )
    end = "or until it is held" if deadline is None else f"and at most until {timestamp(deadline)}"
    message = f"{cause.message}, but {why}, {end}"
    before = info.condition(EVICTION_BLOCKED)
    if before is None or before.reason != cause.reason:
        # Each cause counts its wait from the condition's time.
        info.status.conditions = [each for each in info.status.conditions if each is not before]
        cache.record(info, "EvictionBlocked", cause.reason, message, warning=True)
    if cache.set_condition(info, EVICTION_BLOCKED, True, cause.reason, message):
        cache.update_status(info, urgent=True)


def end_wait(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """The eviction has happened, or its cause has passed."""
    if info.attempt.budgets.request:
        info.attempt.budgets = BudgetState()
    if info.condition(EVICTION_BLOCKED):
        info.status.conditions = [each for each in info.status.conditions if each.type != EVICTION_BLOCKED]
        cache.update_status(info)
