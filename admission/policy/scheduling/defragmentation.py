"""Which jobs may be moved when a gang has its quota, and only scattered free nodes are in its way."""

from msgspec.structs import replace

from admission.policy.scheduling import victims
from admission.policy.scheduling.attempt import Attempt
from admission.policy.scheduling.gangs import gang_for, restricted, whole
from admission.policy.scheduling.jobs import Job
from admission.policy.scheduling.options import Option
from admission.policy.scheduling.quota import Usage
from admission.policy.scheduling.restrictions import restrictions_on
from admission.policy.scheduling.tenants import Queue
from admission.policy.scheduling.victims import Candidate
from placement.outcome import NoFit
from placement.protocol import Bound, Relocation

REASON = "Defragmentation"
MOST_CONSIDERED = 64
"""Each is a further gang in the solver's model, so only the cheapest are offered."""


def applies(attempt: Attempt, option: Option, usage: Usage) -> bool:
    miss = attempt.misses.get(option)
    return (
        miss is not None
        and isinstance(miss.answer, NoFit)
        and miss.answer.cause in ("Fragmentation", "ShapeMismatch")
        and not attempt.allowance.shortage(usage)
    )


def movable(attempt: Attempt) -> tuple[list[Candidate], tuple[Bound, ...]]:
    """Recoverable jobs of no higher priority, in any queue that has opted in."""
    state, now = attempt.state, attempt.now
    found = []
    for queue in state.tree.queues.values():
        for job in queue.running if queue.spec.preemption.defragmentation and not queue.problem else ():
            if (
                job.entry.leaving
                or job.entry.started_at is None
                or job.entry.priority > attempt.job.entry.priority
            ):
                continue
            if (until := victims.protected_until(job, queue)) > now:
                attempt.parking.look_again_at(until)
            else:
                found.append(victims.candidates_of(state, job, queue, REASON, now)[0])
    found.sort(key=lambda each: each.victim.cost)
    found = [
        each._replace(victim=replace(each.victim, relocation=_relocation(attempt, each.job, each.queue)))
        for each in found[:MOST_CONSIDERED]
    ]
    policy = attempt.queue.spec.preemption.defragmentation
    assert policy
    bounds, refilled_at = victims.budget_bounds(state, found, now)
    attempt.parking.look_again_at(refilled_at)
    bounds.append(Bound({each.victim.id: 1 for each in found}, at_most=policy.max_moves))
    if policy.max_lost_gpu_seconds:
        bounds.append(
            Bound({each.victim.id: each.victim.cost for each in found}, at_most=policy.max_lost_gpu_seconds)
        )
    return found, (*bounds, *victims.disruption_bounds(found))


def _relocation(attempt: Attempt, job: Job, queue: Queue) -> Relocation:
    assert job.charge
    config, now = attempt.state.config, attempt.now
    option, counts = Option.assigned(job.shape, job.charge.assignments)
    gang = whole(gang_for(job.entry.workload, option.by_pod_set, config, job.shape.named(counts)))
    restrictions = restrictions_on(attempt.state, job, queue, now)
    gang = restricted(gang, restrictions.avoid, {}, restrictions.closed_pools(config, job, option, now))
    return Relocation(replace(job.ref, attempt=job.ref.attempt + 1), gang)
