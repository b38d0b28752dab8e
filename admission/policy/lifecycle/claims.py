"""Claims and the evictions made for them. No victim is touched until the room it frees is durably held."""

from admission.policy.effects import Ask
from admission.policy.lifecycle import checks, sizing, stopping
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import HOLDING, Job, Phase
from admission.policy.lifecycle.rulings import Stop, clock
from admission.policy.verdicts import Evict, Eviction, SetClaim
from kube.api.workload import QUOTA_RESERVED, PlannedEviction
from placement.protocol import Secure


def holds_nodes(job: Job) -> bool:
    return job.status.claim is not None and job.status.claim.kind != "Gathering"


def set_claim(books: Books, job: Job, verdict: SetClaim, now: float) -> None:
    old, new = job.status.claim, verdict.claim
    if old and (new is None or (holds_nodes(job) and new.kind == "Gathering")):
        drop(books, job, verdict.message, now)
    if new and new != old:
        job.status.claim = new
        if old is None or (old.kind, old.domain) != (new.kind, new.domain):
            books.decide(job, now, "Claimed", new.kind, verdict.message or f"Until {clock(new.deadline)}")
        books.inform(job)
    books.stir(job)


def evict(books: Books, verdict: Evict, now: float) -> None:
    planned = [_planned(books.jobs[eviction.uid], eviction) for eviction in verdict.evictions]
    if verdict.beneficiary is None:
        for eviction, cause in zip(planned, verdict.evictions, strict=True):
            _carry_out(books, eviction, "", now, cause.inputs)
        return
    job = books.jobs[verdict.beneficiary]
    status = job.status
    status.claim, status.evictions, job.evicting = verdict.claim, [*status.evictions, *planned], True
    secure(books, job, status.attempt)
    for eviction in planned:
        victim = books.jobs[eviction.uid]
        victim.condemned_by = job.uid
        victim.shrinking, victim.leaving = bool(eviction.keep), victim.leaving or not eviction.keep
        if eviction.move:
            secure(books, victim, eviction.attempt + 1)
        books.stir(victim)
    message = f"Waiting for {len(planned)} preempted {'job' if len(planned) == 1 else 'jobs'} to make room"
    job.mark(QUOTA_RESERVED, False, "WaitingForPreemptedWorkloads", message, now)
    books.decide(job, now, "Preempting", "WaitingForPreemptedWorkloads", message, inputs=verdict.inputs)
    books.store(job)
    books.stir(job)


def _planned(victim: Job, eviction: Eviction) -> PlannedEviction:
    keep = {role.name: role.count for role in eviction.keep}
    return PlannedEviction(
        victim.uid, victim.status.attempt, eviction.reason, eviction.message, keep, eviction.move
    )


def secure(books: Books, job: Job, attempt: int) -> None:
    job.holds.add(attempt)
    job.unsecured.add(attempt)
    books.effects.append(Ask(Secure(job.ref(attempt))))


def _victims(books: Books, job: Job) -> list[tuple[PlannedEviction, Job]]:
    return [
        (planned, books.jobs[planned.uid]) for planned in job.status.evictions if planned.uid in books.jobs
    ]


def review(books: Books, job: Job, now: float) -> None:
    claim = job.status.claim
    if claim is None:
        return
    if job.due(claim.deadline, now):
        drop(books, job, "Its deadline has passed", now)
    elif job.evicting and job.settled and not job.unsecured:
        victims = _victims(books, job)
        if any(planned.move and victim.unsecured for planned, victim in victims):
            return
        job.evicting = False
        for planned, _ in victims:
            _carry_out(books, planned, job.uid, now, None)


def _carry_out(books: Books, planned: PlannedEviction, beneficiary: str, now: float, inputs: object) -> None:
    victim = books.jobs[planned.uid]
    victim.condemned_by = ""
    books.stir(victim)
    if victim.status.attempt != planned.attempt or victim.phase not in HOLDING:
        _release_move(books, victim, planned, now)
    elif planned.keep and victim.phase is Phase.ADMITTED:
        sizing.shrink(books, victim, planned.keep, planned.reason, planned.message, now, inputs)
    else:
        if planned.move and planned.attempt + 1 in victim.holds:
            victim.status.claim = planned.move
        preemption = planned.reason if beneficiary or planned.reason.startswith("In") else ""
        cause = Stop("Preempted" if preemption else planned.reason, planned.message, "free", True, preemption)
        stopping.stop(books, victim, cause, now, inputs, beneficiary)


def _release_move(books: Books, victim: Job, planned: PlannedEviction, now: float) -> None:
    """Give up the new place of a victim that is not going to move after all."""
    attempt = planned.attempt + 1
    if planned.move and attempt in victim.holds and not victim.status.claim and not _granted(victim, attempt):
        give_up(books, victim, attempt, now)


def _granted(job: Job, attempt: int) -> bool:
    return job.status.attempt == attempt and job.status.admission is not None


def give_up(books: Books, job: Job, attempt: int, now: float) -> None:
    """A name that was released is not used again, so that late news of it can harm nothing."""
    books.release(job, attempt)
    if attempt == job.status.attempt and not job.finished:
        checks.next_attempt(books, job, now)
        books.inform(job)


def end(books: Books, job: Job, now: float) -> None:
    """Forget the claim, and spare whoever has not yet been stopped for it."""
    for planned, victim in _victims(books, job):
        notice = victim.status.notice
        if victim.condemned_by == job.uid:
            victim.condemned_by = ""
            _release_move(books, victim, planned, now)
        elif notice and notice.beneficiary == job.uid:
            stopping.withdraw_notice(books, victim, "The room is no longer needed", now)
            drop(books, victim, "It no longer has to move", now)
        books.stir(victim)
    job.status.claim, job.status.evictions, job.evicting = None, [], False
    job.unsecured.discard(job.status.attempt)


def drop(books: Books, job: Job, why: str, now: float) -> None:
    claim = job.status.claim
    if claim is None:
        return
    books.decide(job, now, "ClaimDropped", claim.kind, why)
    end(books, job, now)
    for attempt in sorted(job.holds):
        if not _granted(job, attempt):
            give_up(books, job, attempt, now)
    books.inform(job, urgent=True)
    books.stir(job)


def hold_lost(books: Books, job: Job, attempt: int, why: str, now: float) -> None:
    """Nodes that were held for a claim, or for a move, are gone."""
    if claimant := books.jobs.get(job.condemned_by):
        drop(books, claimant, f"A job that was to move lost its new place: {why}", now)
    drop(books, job, why, now)
    if attempt in job.holds:
        give_up(books, job, attempt, now)
