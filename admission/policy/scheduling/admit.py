"""One line's turn: its first job, or a shorter one that may backfill, starts; or the line is parked."""

from msgspec.structs import replace

from admission.policy.scheduling import claims, explain, order, preemption
from admission.policy.scheduling.attempt import Attempt, Parking
from admission.policy.scheduling.choice import Request, Try, choose
from admission.policy.scheduling.jobs import Job
from admission.policy.scheduling.options import Option, is_provisioned
from admission.policy.scheduling.quota import Shortage
from admission.policy.scheduling.records import ChoiceRecord
from admission.policy.scheduling.shapes import Counts
from admission.policy.scheduling.state import State, Steps
from admission.policy.scheduling.tenants import Queue
from admission.policy.scheduling.waiting import CLUSTER_CHANGED, Line
from admission.policy.verdicts import Grant, Reject, SetClaim, Wait
from placement.outcome import NoFit


def take_turn(state: State, line: Line, now: float) -> Steps[None]:
    job, queue, parking = line.jobs[0], line.queue, Parking()
    if job.charge:
        if queue and not queue.problem:
            yield from _find_provisioned_nodes(state, job, queue, parking, now)
        if line.jobs:
            state.room.park(line, parking.gates, parking.signals, parking.alarm)
        return
    verdict, competes = line.refusal, False
    if verdict is None:
        assert queue
        verdict = yield from _compete(state, line, queue, parking, now)
        if verdict is None:
            if line.jobs:
                line.competes = True
                state.room.wake(line)
            return
        competes = isinstance(verdict, Wait)
    state.set_competing(line, competes, now)
    claims.note_blocked(state, line, parking, now)
    state.room.park(line, parking.gates, parking.signals, parking.alarm)
    yield from explain.tell(line, verdict, state.room.untold, now)
    if not competes and job.uid in state.claims.by_uid:
        yield SetClaim(job.uid, None, verdict.message)


def _compete(
    state: State, line: Line, queue: Queue, parking: Parking, now: float
) -> Steps[Wait | Reject | None]:
    """None if something was started, and the line should be looked at again."""
    job = line.jobs[0]
    attempt = Attempt(state, job, queue, line.options, parking, now)
    standing = state.claims.by_uid.get(job.uid)
    if standing and standing.firm:
        return (yield from preemption.redeem(attempt, standing))
    first = order.first_in_queue(state, queue, now) if queue.strict and line.competes else line
    if first is not line or (queue.strict and not line.competes):
        return (yield from _wait_in_strict_order(attempt, line, first))
    choosing = _Choosing(attempt)
    if (yield from choosing.start()):
        return None
    if rejection := (yield from _rejection(attempt)):
        return rejection
    wait = yield from explain.why_waiting(attempt, choosing.shortages, line)
    if wait is not line.verdict:
        wait = replace(wait, inputs=choosing.record(None))
    while not queue.strict and (shorter := line.first_within(attempt.restrictions.shorter)):
        if shorter.run_time >= attempt.job.run_time:
            break
        attempt = Attempt(state, shorter, queue, line.options, parking, now)
        if (yield from _Choosing(attempt).start()):
            return None
    return wait


def _wait_in_strict_order(attempt: Attempt, line: Line, first: Line | None) -> Steps[Wait | Reject | None]:
    if rejection := (yield from _rejection(attempt)):
        return rejection
    if not line.competes:
        return None
    turn = ("turn", attempt.queue)
    attempt.parking.signals[turn] = None
    if first and turn in first.signals:
        attempt.state.room.wake(first)
    return Wait(
        "", "Pending", f"An earlier job of the StrictFIFO ClusterQueue {attempt.queue.name} is waiting"
    )


def _rejection(attempt: Attempt) -> Steps[Reject | None]:
    proofs: dict[Option, NoFit] = {}
    for option in attempt.options:
        if is_provisioned(option, attempt.queue.spec, attempt.state.config):
            return None
        proof = yield from attempt.impossibility(option)
        if proof is None:
            return None
        proofs[option] = proof
    attempt.parking.gates.clear()
    attempt.parking.signals = {CLUSTER_CHANGED: None}
    return Reject(
        "", "TopologyPlacementFailed", explain.by_flavor({key: each.message for key, each in proofs.items()})
    )


class _Choosing:
    """Puts the questions of `choice.choose` to the extender, and acts on the outcome."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt, shape = attempt, attempt.job.shape
        self.request = Request(
            [each.per_pod for each in attempt.options], shape.floors, shape.counts, shape.steps
        )
        self.shortages: dict[int, Shortage] = {}
        self.answers: list[tuple[Try, Counts | None]] = []
        self.preempts = attempt.queue.preempts or bool(attempt.queue.spec.preemption.defragmentation)

    def start(self) -> Steps[bool]:
        attempt, shape = self.attempt, self.attempt.job.shape
        fungibility = attempt.queue.spec.flavor_fungibility
        choosing = choose(self.request, attempt.allowance, fungibility, self.preempts, self.shortages)
        question = next(choosing, None)
        while question:
            if (yield from self._ask(question)):
                return True
            try:
                question = choosing.send(self.answers[-1][1])
            except StopIteration:
                break
        for option, miss in attempt.misses.items():
            lacks_nodes = isinstance(miss.answer, NoFit) and miss.answer.cause != "Contradiction"
            if lacks_nodes and is_provisioned(option, attempt.queue.spec, attempt.state.config):
                counts = attempt.allowance.largest(option.per_pod, shape.floors, shape.counts, shape.steps)
                yield from attempt.grant(option, counts, None, self.record(None))
                return True
        for shortage in self.shortages.values():
            attempt.wait_for(shortage)
        attempt.wait_for_restrictions()
        return False

    def _ask(self, question: Try) -> Steps[bool]:
        """True once the job has been granted or victims have been named."""
        attempt = self.attempt
        action, index, floors, counts = question
        option = attempt.options[index]
        if action in ("Place", "Measure"):
            plan = yield from attempt.find_nodes(option, floors, counts, hold=action == "Place")
            placed = attempt.counts_in(plan) if plan else None
            self.answers.append((question, placed))
            if placed and action == "Place":
                yield from attempt.grant(option, placed, plan, self.record(question._replace(counts=placed)))
            return bool(placed) and action == "Place"
        evict = yield from preemption.make_room(attempt, option, counts, action == "PreemptWithinNominal")
        self.answers.append((question, counts if evict else None))
        if evict:
            yield replace(evict, inputs=self.record(question))
        return evict is not None

    def record(self, chosen: Try | None) -> ChoiceRecord:
        return self.attempt.record(self.attempt.options, self.request, self.preempts, self.answers, chosen)


def _find_provisioned_nodes(
    state: State, job: Job, queue: Queue, parking: Parking, now: float
) -> Steps[None]:
    """For a job that holds quota while an autoscaler works."""
    admission = job.entry.workload.status.admission
    assert admission
    option, counts = Option.assigned(job.shape, admission.pod_set_assignments)
    attempt = Attempt(state, job, queue, [option], parking, now)
    if plan := (yield from attempt.find_nodes(option, counts, counts, hold=True)):
        yield Grant(job.uid, replace(admission, nodes_pending=False, domain=plan.domain), plan)
    attempt.wait_for_restrictions()
