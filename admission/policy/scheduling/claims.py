"""Gathers room for gangs that have waited long, so that a stream of small jobs cannot starve them."""

import math

from admission.policy.scheduling import order
from admission.policy.scheduling.attempt import Attempt, Parking
from admission.policy.scheduling.jobs import Job
from admission.policy.scheduling.options import Option
from admission.policy.scheduling.quota import Change, Holds, combined, supposing
from admission.policy.scheduling.restrictions import CLAIMED, Restrictions
from admission.policy.scheduling.standing import Standing
from admission.policy.scheduling.state import State, Steps
from admission.policy.scheduling.tenants import Queue, dominant
from admission.policy.scheduling.waiting import Line
from admission.policy.verdicts import SetClaim
from kube.api.meta import Time
from kube.api.workload import Claim
from placement.protocol import Forecast, Soonest

UNDECLARED_SECONDS = 7 * 86400.0
"""A job with no declared run time is expected to outlast those that declare less than this."""
RETRY_SECONDS = 30.0


def note_blocked(state: State, line: Line, parking: Parking, now: float) -> None:
    job, queue = line.jobs[0], line.queue
    in_turn = queue is not None and line.competes and ("turn", queue) not in parking.signals
    overdue = queue is not None and in_turn and order.is_overdue(queue, job, now)
    state.mark_overdue(line, overdue)
    if queue and in_turn and not overdue:
        parking.look_again_at(job.place[0] + queue.spec.reserve_after_seconds)
    standing = state.claims.by_uid.get(job.uid)
    if standing and not standing.firm and standing.expects_departures and not standing.pending():
        state.stalled[standing] = None
        state.claims_due = now
    elif overdue and not standing and job.may_claim_at <= now and _could_starve(job):
        state.claims_due = now


def _could_starve(job: Job) -> bool:
    """A lone GPU cannot be overtaken by anything smaller."""
    return job.shape.accelerators != 1 or sum(job.shape.floors) > 1


def review(state: State, now: float) -> Steps[None]:
    state.claims_due = math.inf
    if state.claims.next_deadline() <= now:
        for standing in [each for each in state.claims.by_uid.values() if each.claim.deadline <= now]:
            yield SetClaim(standing.job.uid, None, "The claim has reached its deadline")
    stalled, state.stalled = state.stalled, {}
    for standing in stalled:
        if state.claims.by_uid.get(standing.job.uid) is standing and standing.job.line:
            yield from _claim(state, standing.job.line, now)
    if not state.rules.claims.enabled:
        return
    lines = [line for line in state.overdue if not line.key.claimant and _could_starve(line.jobs[0])]
    lines = [line for line in lines if _has_room(state, line)]
    for line in sorted(lines, key=lambda line: order.turn(state, line, now)):
        if line.jobs and line.jobs[0].may_claim_at <= now and _has_room(state, line):
            yield from _claim(state, line, now)


def _rivals(state: State, job: Job, queue: Queue) -> list[Standing]:
    """The claims that this job's own must respect. A tenant within its share goes before those beyond."""
    own = state.claims.by_uid.get(job.uid)
    entitled = state.versions.order == "FairSharing" and queue.is_entitled_to(job.shape.least)
    return [
        each
        for each in state.claims.around(queue)
        if each is not own and (each.firm or each.entitled or each.queue is queue or not entitled)
    ]


def _has_room(state: State, line: Line) -> bool:
    job, rules, capacity = line.jobs[0], state.rules.claims, state.tree.capacity
    assert line.queue
    rivals = sorted(
        (each for each in _rivals(state, job, line.queue) if not each.firm), key=lambda each: each.rank
    )
    if not rivals:
        return True
    if len(rivals) >= rules.limit or any(each.queue is line.queue and not each.nodes for each in rivals):
        return False
    claimed = sum(dominant(each.resources, capacity) for each in rivals[1:])
    return claimed + dominant(job.shape.least, capacity) <= rules.share + 1e-9


def _claim(state: State, line: Line, now: float) -> Steps[None]:
    job, queue = line.jobs[0], line.queue
    assert queue
    own = state.claims.by_uid.get(job.uid)
    rivals = _rivals(state, job, queue)
    attempt = Attempt(state, job, queue, line.options, Parking(), now)
    attempt.restrictions = Restrictions()
    attempt.restrictions.rule_out_nodes(state.config, job.run_time, now)
    if taken := tuple(node for each in rivals for node in each.nodes):
        attempt.restrictions.avoid[CLAIMED] = taken
    departures = dict.fromkeys(state.just_left, now) | {
        each.uid: _departure(each, now) for each in state.running
    }
    holds = combined(*(each.keeps(now)[0] for each in rivals))
    found: list[tuple[float, int, Option, Soonest, list[Job]]] = []
    for option in line.options:
        gang = attempt.gang(option, job.shape.floors)
        answer = yield Forecast(gang, departures, queue.name)
        if isinstance(answer, Soonest):
            awaited = _awaited(attempt, option, answer, holds, departures)
            if awaited is not None:
                clears = max((departures[each.uid] for each in awaited), default=now)
                found.append((clears, len(found), option, answer, awaited))
    if not found:
        job.may_claim_at = now + max(RETRY_SECONDS, (now - job.place[0]) / 8)
        state.room.set_alarm(line, min(line.alarm, job.may_claim_at))
        if own:
            yield SetClaim(job.uid, None, "No domain will clear for the gang as things are")
        return
    _, _, option, soonest, awaited = min(found)
    claim = _gathering(attempt, option, soonest, awaited, own)
    for other in list(state.claims.around(queue)):
        if other is not own and not set(other.nodes).isdisjoint(claim.nodes):
            yield SetClaim(other.job.uid, None, "A tenant within its share has claimed these nodes")
    where = ", ".join(f"{key}={value}" for key, value in claim.domain.items()) or "the cluster"
    what = f"Quota and {len(claim.nodes)} nodes in {where} are" if claim.nodes else "Quota is"
    yield SetClaim(job.uid, claim, f"{what} being gathered for the job")


def _departure(job: Job, now: float) -> float:
    end = job.ends_at(now)
    if end < math.inf:
        return end
    # The longer a job has run, the longer it is likely to go on.
    return now + UNDECLARED_SECONDS + now - (job.entry.started_at or now)


def _awaited(
    attempt: Attempt, option: Option, soonest: Soonest, holds: Holds, departures: dict[str, float]
) -> list[Job] | None:
    """The jobs that stand on the chosen nodes, and the next to leave that return enough quota."""
    state, queue = attempt.state, attempt.queue
    awaited = {job: None for uid in soonest.after if (job := state.jobs.get(uid)) and job.charge}
    while True:
        refunds: list[Change] = [(job.charged_to, job.usage, -1) for job in awaited if job.charged_to]
        with supposing(refunds):
            shortage = queue.shortage(option.least, holds, attempt.allowance.may_borrow)
        if shortage is None:
            return list(awaited)
        account, slot, excess = shortage
        queues = next(tenant for tenant in queue.path if tenant is account).queues
        users = [job for each in queues for job in each.running if slot in job.usage and job not in awaited]
        if not users:
            return None
        for job in sorted(users, key=lambda job: departures.get(job.uid, math.inf)):
            awaited[job] = None
            excess -= job.usage[slot]
            if excess <= 0:
                break


def _gathering(
    attempt: Attempt, option: Option, soonest: Soonest, awaited: list[Job], earlier: Standing | None
) -> Claim:
    now = attempt.now
    ends = [job.ends_at(now) for job in awaited]
    last_declared = max((end for end in ends if end < math.inf), default=now)
    # Where only quota is lacking, idle nodes stay open to other queues.
    nodes = {node for role in soonest.plan.nodes.values() for node in role} if soonest.after else set()
    return Claim(
        kind="Gathering",
        since=earlier.claim.since if earlier else Time(now),
        deadline=Time(last_declared + attempt.state.rules.claims.deadline_seconds),
        pod_set_assignments=option.assignments(attempt.job.shape.floors),
        domain=soonest.plan.domain if nodes else {},
        nodes=sorted(nodes),
        clears_at=None if math.inf in ends else Time(last_declared),
        awaited=[job.uid for job in awaited],
    )
