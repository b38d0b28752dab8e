"""What the extender says about a job's nodes: its answers, and the Reservations that it writes."""

from admission.policy.lifecycle import adoption, claims, members, sizing, starting
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import HOLDING, Job, Phase
from admission.policy.lifecycle.rulings import Stop
from kube.api.reservation import Reservation
from placement.protocol import Answer, Lost, Release, Resize, Secure, Secured


def answered(books: Books, job: Job, question: Secure | Resize | Release, answer: Answer, now: float) -> None:
    attempt = question.ref.attempt
    if isinstance(question, Release):
        job.releasing.discard(attempt)
    elif isinstance(question, Resize):
        if question == job.resize:
            sizing.resized(books, job, answer, now)
    elif isinstance(answer, Lost):
        _lost(books, job, attempt, answer.message, now)
    elif isinstance(answer, Secured):
        job.unsecured.discard(attempt)
        if question == job.securing:
            starting.secured(books, job, answer.plan, now)
        if claimant := books.jobs.get(job.condemned_by):
            books.stir(claimant)


def _lost(books: Books, job: Job, attempt: int, why: str, now: float) -> None:
    if attempt not in job.holds:
        return
    if attempt != job.status.attempt or not job.status.admission:
        claims.hold_lost(books, job, attempt, why, now)
    elif job.phase in HOLDING:
        job.fault = job.fault or Stop("RolledBack", f"Its nodes are no longer held: {why}", "rollback")


def _has_nodes(job: Job) -> bool:
    admission = None if adoption.is_adopted(job.workload) else job.status.admission
    return job.charge is not None and admission is not None and not admission.nodes_pending


def expected(books: Books, job: Job) -> set[int]:
    """The attempts whose Reservations a stored status relies on."""
    status, attempts = job.status, set()
    if _has_nodes(job):
        attempts.add(status.attempt)
    if claims.holds_nodes(job):
        attempts.add(status.attempt + bool(job.charge))
    for planned in status.evictions:
        victim = books.jobs.get(planned.uid)
        if planned.move and victim and victim.status.attempt == planned.attempt:
            victim.holds.add(planned.attempt + 1)
            if not victim.leaving:
                victim.condemned_by, victim.leaving = job.uid, True
    return attempts


def reported(books: Books, job: Job, attempt: int, reservation: Reservation | None, now: float) -> None:
    status = job.status
    current = attempt == status.attempt and job.phase in HOLDING
    if reservation and reservation.spec.committed and attempt == status.attempt:
        job.seen_committed = attempt
    if reservation is None:
        _deleted(books, job, attempt, now)
    elif attempt not in job.holds:
        if current:  # the nodes came, and a restart fell before that was stored; the next grant finds them
            job.holds.add(attempt)
        elif attempt not in job.releasing:
            claims.give_up(books, job, attempt, now)
    elif reservation.status.phase == "Failed":
        _failed(books, job, reservation, now)
    elif attempt == status.attempt and _has_nodes(job) and job.phase is not Phase.SECURING:
        if job.plan is None:
            job.held = reservation.spec.plan.counts
        starting.adopt_plan(books, job, reservation.spec.plan)
        repairing = reservation.status.phase == "Repairing"
        if repairing and not job.repairing:
            members.repair_began(books, job)
        job.repairing = repairing


def missing(books: Books, job: Job, attempt: int, now: float) -> None:
    _lost(books, job, attempt, "the Reservation is gone", now)
    books.stir(job)


def _deleted(books: Books, job: Job, attempt: int, now: float) -> None:
    """Until it is committed, a hold may be planned anew under the same name, so this may be old news."""
    admission = job.status.admission
    if admission and admission.nodes_pending and attempt == job.status.attempt:
        return
    if attempt == job.seen_committed:
        missing(books, job, attempt, now)
    elif attempt in job.holds and not (attempt == job.status.attempt and _commit_asked(job)):
        claims.secure(books, job, attempt)


def _commit_asked(job: Job) -> bool:
    return job.securing.commit if job.securing else job.phase in (Phase.ADMITTED, Phase.STOPPING)


def _failed(books: Books, job: Job, reservation: Reservation, now: float) -> None:
    state, attempt = reservation.status, reservation.spec.attempt
    why = state.message or state.reason
    if attempt != job.status.attempt or job.phase not in HOLDING:
        _lost(books, job, attempt, why, now)
        return
    if state.refused_nodes:
        known = job.refused_nodes
        job.refused_nodes = known | {
            role: tuple(sorted({*nodes, *known.get(role, ())})) for role, nodes in state.refused_nodes.items()
        }
        job.refusals_until = now + books.rules.refusal_memory_seconds
    job.fault = job.fault or (
        Stop("NodeFailures", why, "retry") if members.was_ready(job) else Stop("RolledBack", why, "rollback")
    )
