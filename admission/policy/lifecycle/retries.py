"""What a stop costs a job: nothing, a wait, a retry from two budgets, or its place in the queue."""

from msgspec.structs import replace

from admission.policy.lifecycle import checks
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import Job, Phase
from admission.policy.lifecycle.rulings import Setback, Stop
from admission.policy.limits import recovery_of
from kube import keys
from kube.api.meta import Time, find_condition
from kube.api.workload import DEACTIVATION_TARGET, EVICTED, QUOTA_RESERVED, REQUEUED, RequeueState

_HOUR = 3600
_REMEMBERED_RETRIES = 16
_ROLLBACK_BASE_SECONDS = 0.25
_ROLLBACK_MAX_SECONDS = 60.0


def pay(books: Books, job: Job, cause: Stop, now: float) -> None:
    status, queue = job.status, books.queue(job)
    state = status.requeue_state or RequeueState()
    if cause.cost == "deactivation":
        deactivate(books, job, cause.reason, cause.message, now)
    elif cause.cost == "free" or (job.ran and recovery_of(job.workload.spec, queue) == "none"):
        job.mark(REQUEUED, True, cause.reason, "", now)
    elif cause.cost == "check":
        back_off_for_checks(books, job, now)
    elif cause.cost == "rollback" and state.rollbacks < books.rules.free_rollbacks:
        status.requeue_state = replace(state, rollbacks=state.rollbacks + 1)
        wait = None if state.rollbacks else 0
        setback = Setback(
            now, job.uid, state.rollbacks, _ROLLBACK_BASE_SECONDS, _ROLLBACK_MAX_SECONDS, None, wait
        )
        _back_off(books, job, setback, now)
    else:
        _retry(books, job, cause, now)


def _retry(books: Books, job: Job, cause: Stop, now: float) -> None:
    status, policy = job.status, books.queue(job).lifecycle
    state = status.requeue_state or RequeueState()
    recent = [moment for moment in state.retried_at if moment > now - _HOUR][-_REMEMBERED_RETRIES:]
    status.requeue_state = replace(state, count=state.count + 1, retried_at=[*recent, Time(now)])
    if cause.reason != "NodeFailures":
        job.queued_at = status.queued_at = Time(now)
    budget_at = 0.0
    if state.count < policy.retry_limit:
        budget_at = _draw_on_budget(books, job, now)
    else:
        books.scheduler.note_incident("FailedRecovery", now)
    waits = policy.backoff_base_seconds, policy.backoff_max_seconds
    _back_off(
        books, job, Setback(now, job.uid, state.count + 1, *waits, policy.retry_limit, None, budget_at), now
    )


def _draw_on_budget(books: Books, job: Job, now: float) -> float:
    hourly = books.queue(job).lifecycle.retries_per_hour
    return books.retry_budgets[books.queue_name(job)].book(float(now), _HOUR / hourly, hourly)


def restore_budgets(books: Books) -> None:
    """From the Workloads that still exist."""
    states = ((uid, job.status.requeue_state) for uid, job in books.jobs.items())
    for moment, uid in sorted((moment, uid) for uid, state in states if state for moment in state.retried_at):
        _draw_on_budget(books, books.jobs[uid], moment)


def back_off_for_checks(books: Books, job: Job, now: float) -> None:
    """Each check counts its own retries, so the job's budget is not touched."""
    objecting, policy = checks.in_state(job, "Retry"), books.queue(job).lifecycle
    asked = [entry.requeue_after_seconds for entry in objecting if entry.requeue_after_seconds is not None]
    count = max(entry.retry_count for entry in objecting)
    job.queued_at = job.status.queued_at = Time(now)
    waits = policy.backoff_base_seconds, policy.backoff_max_seconds
    _back_off(books, job, Setback(now, job.uid, count, *waits, None, max(asked, default=None)), now)


def _back_off(books: Books, job: Job, setback: Setback, now: float) -> None:
    ruling = setback.rule()
    if ruling.at is None:
        deactivate(books, job, ruling.reason, ruling.message, now, setback)
        return
    job.status.requeue_state = replace(job.status.requeue_state or RequeueState(), requeue_at=Time(ruling.at))
    job.mark(REQUEUED, False, ruling.reason, ruling.message, now)
    books.decide(job, now, "Requeued", ruling.reason, ruling.message, inputs=setback)
    books.inform(job, urgent=True)


def backing_off(books: Books, job: Job, now: float) -> bool:
    """Ends the backoff when it is over and the cluster-wide rate lets one more job through."""
    state = job.status.requeue_state
    if state is None or state.requeue_at is None:
        return False
    if not job.due(state.requeue_at, now):
        return True
    if job.requeue_slot is None:
        rules = books.rules
        job.requeue_slot = books.requeue_rate.book(now, 1 / rules.requeues_per_second, rules.requeue_burst)
    if not job.due(job.requeue_slot, now):
        return True
    job.requeue_slot, job.status.requeue_state = None, replace(state, requeue_at=None)
    job.mark(REQUEUED, True, "BackoffFinished", "", now)
    for entry in checks.in_state(job, "Retry"):
        checks.reopen(job, entry, now)
    books.inform(job, urgent=bool(job.status.admission_checks))
    return False


def deactivate(books: Books, job: Job, reason: str, message: str, now: float, inputs: object = None) -> None:
    """`spec.active` is a second write. DeactivationTarget stands for it until that write has been seen."""
    if job.parked:
        return
    if job.workload.spec.active:
        job.mark(DEACTIVATION_TARGET, True, reason.removeprefix("DeactivatedDueTo"), message, now)
    job.mark(REQUEUED, False, reason, message, now)
    if job.phase is Phase.WAITING:
        job.mark(EVICTED, True, reason, message, now)
        job.mark(QUOTA_RESERVED, False, "Inadmissible", message, now)
    job.status.waiting, job.eligible = None, False
    actor = _editor(job) if reason == "Deactivated" else "muster"
    books.decide(job, now, "Deactivated", reason, message, actor=actor, warning=True, inputs=inputs)
    books.store(job)


def _editor(job: Job) -> str:
    """Who set `spec.active`. A name left from an earlier edit, which a webhook outage allows, is not used."""
    metadata = job.workload.metadata
    generation, _, user = metadata.annotations.get(keys.ACTIVE_SET_BY, "").partition("/")
    return user if user and generation == str(metadata.generation) else "user"


def hold_back_rerun(books: Books, job: Job, now: float) -> None:
    if recovery_of(job.workload.spec, books.queue(job)) == "none":
        message = "It is marked recovery: none. Set spec.active to true to run it again"
        deactivate(books, job, "DeactivatedDueToRecoveryNone", message, now)


def reactivate(books: Books, job: Job, now: float) -> None:
    """Its owner wants it to run again, so its budgets and checks start afresh."""
    status = job.status
    requeued = find_condition(status.conditions, REQUEUED)
    if requeued and requeued.reason == "DeactivatedDueToMaximumExecutionTimeExceeded":
        status.accumulated_past_execution_time_seconds = 0
    status.requeue_state = job.requeue_slot = None
    job.queued_at = status.queued_at = status.waiting_since = Time(now)
    status.wait_alerted = False
    checks.next_attempt(books, job, now)
    for entry in status.admission_checks:
        entry.retry_count = 0
        checks.reopen(job, entry, now)
    job.mark(REQUEUED, True, "Reactivated", "", now)
    job.mark(QUOTA_RESERVED, False, "Pending", "It is active again", now)
    books.decide(job, now, "Reactivated", "Reactivated", "spec.active is true again", actor=_editor(job))
    books.store(job)
