"""Borrowing from a queue with a loan term: who may, for how long, and what happens when the term ends."""

import math
from collections.abc import Iterable

from admission.policy.scheduling.choice import Allowance
from admission.policy.scheduling.jobs import Job
from admission.policy.scheduling.quota import Holds, Slot, Usage, combined, rise, supposing
from admission.policy.scheduling.restrictions import Restrictions
from admission.policy.scheduling.state import State, Steps
from admission.policy.scheduling.tenants import Queue
from admission.policy.verdicts import SetLoan


def allowance_for(job: Job, queue: Queue, slots: list[Slot], restrictions: Restrictions) -> Allowance:
    """Lenders that want their quota back, or could not get it back from this job, lend it nothing."""
    withheld = []
    for lender in _lenders(queue):
        term = lender.spec.loan_term_seconds or 0
        if lender.spec.preemption.reclaim_within_cohort == "Never" and job.run_time > term:
            restrictions.shorter = max(restrictions.shorter, term)
            withheld.append(_idle(lender, slots))
        else:
            withheld.append(_idle(lender, _wanted(lender).intersection(slots)))
    holds = restrictions.holds
    if_borrowing = combined(holds, *withheld) if any(withheld) else holds
    return Allowance(queue, holds, if_borrowing, may_borrow=job.recovery != "none")


def term_for(queue: Queue, usage: Usage) -> int | None:
    """The term under which the queue would take this much more; None if it needs no lender that sets one."""
    if not queue.root.lenders or not queue.would_borrow(usage):
        return None
    idle = {lender: holds for lender in _lenders(queue) if (holds := _idle(lender, usage))}
    if not idle or not queue.shortage(usage, combined(*idle.values())):
        return None
    return min(lender.spec.loan_term_seconds or 0 for lender in idle)


def _lenders(queue: Queue) -> list[Queue]:
    return [lender for lender in queue.root.lenders if lender is not queue]


def _idle(lender: Queue, slots: Iterable[Slot]) -> Holds:
    unused = {slot: -lender.above_total(slot) for slot in slots if lender.above_total(slot) < 0}
    return rise([(lender, unused, 1)]) if unused else {}


def _wanted(lender: Queue) -> set[Slot]:
    """What its waiting jobs could use within its nominal quota."""
    return {
        slot
        for line in lender.lines
        if line.competes and not line.jobs[0].charge
        for option in line.options
        if not lender.would_borrow(option.least)
        for slot in option.least
    }


def review(state: State, now: float) -> Steps[None]:
    """Ends or renews the loans that have run out. One that a lender needs stays expired, to be reclaimed."""
    for job in list(state.borrowers):
        queue, expiry = job.charged_to, job.loan_expires_at
        if queue is None or expiry is None or expiry > now or job.entry.leaving:
            continue
        with supposing([(queue, job.usage, -1)]):
            term = term_for(queue, job.usage)
        if term is None:
            yield SetLoan(job.uid, None, "The job no longer runs on a loan")
        elif all(_wanted(lender).isdisjoint(job.usage) for lender in _lenders(queue)):
            yield SetLoan(job.uid, now + term, f"The loan is renewed for {term} s, as its lender is idle")
    expiries = (job.loan_expires_at or 0.0 for job in state.borrowers)
    state.loans_due = min((expiry for expiry in expiries if expiry > now), default=math.inf)
