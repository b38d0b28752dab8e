"""The state machine's one step: look at a job as it is now, and do whatever its phase has made due."""

from admission.policy.facts import Obstacle
from admission.policy.lifecycle import adoption, checks, claims, members, sizing, starting, stopping, waiting
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import HOLDING, Job, Phase
from admission.policy.lifecycle.standing import standing_of

_DELETED = Obstacle("Deleted", "The Workload was deleted")
_REVOCABLE_NOTICES = ("Maintenance", "ClusterQueueStopped", "LocalQueueStopped")


def review(books: Books, job: Job, now: float) -> None:
    """Safe to call at any time. Each call sets the job's timer anew."""
    job.wake_at, was_eligible = None, job.eligible
    if job.reported:
        _step(books, job, now)
    books.lineup_changed |= job.eligible != was_eligible
    books.timers.set(job.uid, job.wake_at)
    if job.phase is Phase.FINISHED:
        books.scheduler.untrack(job.uid, now)
    else:
        books.scheduler.track(job, now)


def _step(books: Books, job: Job, now: float) -> None:
    facts = job.facts
    if job.released and facts.running_attempt in (job.status.attempt, None) and (facts.bound or facts.ready):
        job.ran = True
    if not job.finished and (facts.finished or job.workload.metadata.deletion_timestamp):
        stopping.finish(books, job, facts.finished or _DELETED, now)
        claims.drop(books, job, "The job has finished", now)
    if adoption.is_adopted(job.workload) and not job.finished:
        adoption.review(books, job, now)
        return
    members.hear_forced_release(books, job, now)
    claims.review(books, job, now)
    if job.phase is Phase.WAITING:
        waiting.review(books, job, now)
    elif job.phase in HOLDING:
        _hold(books, job, now)
    elif job.phase is Phase.STOPPING:
        members.watch_nodes(books, job, now)
        stopping.await_pods(books, job, now)
    elif job.phase is Phase.RETURNING:
        stopping.await_return(books, job)


def _hold(books: Books, job: Job, now: float) -> None:
    status = job.status
    checks.align(books, job, now)
    checks.keep_time(books, job, now)
    if job.phase is Phase.ADMITTED:
        members.watch_readiness(books, job, now)
        members.watch_nodes(books, job, now)
        sizing.judge_growth(books, job, now)
    standing = standing_of(books, job, now)
    if cause := standing.rule():
        stopping.stop(books, job, cause, now, standing)
    elif status.notice and status.notice.reason in _REVOCABLE_NOTICES:
        stopping.withdraw_notice(books, job, "The cause has passed", now)
    if job.phase is Phase.STOPPING:
        return
    if job.phase is Phase.RESERVED:
        starting.await_checks(books, job, now)
    elif job.phase is Phase.ADMITTED:
        sizing.review(books, job, now)
        if job.settled and not job.fault:
            starting.publish(books, job, now)
    _tell_scheduler(job, now)


def _tell_scheduler(job: Job, now: float) -> None:
    status = job.status
    if not job.condemned_by:
        job.leaving, job.shrinking = status.notice is not None, sizing.is_shrinking(job)
    if job.workload.spec.elastic:
        resizing = job.shrinking or job.resize or status.resizing or status.reclaimable_pods
        troubled = job.leaving or job.repairing or status.unknown_nodes or not checks.all_ready(job)
        job.may_grow = job.released and not resizing and not troubled and job.due(job.regrow_at, now)
