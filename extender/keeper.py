"""Reviews each gang when it changes, and carries out what the review asks for."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from extender import metrics, pod_writes
from extender.binding import Binder
from extender.core import actions, repair, solving, verbs
from extender.core.actions import Action, Review
from extender.core.capacity import ROOM
from extender.core.ledger import Ledger
from extender.core.pods import GangKey
from extender.core.review import review_gang
from extender.core.state import NEVER, Crew, Hold
from extender.groups import generations
from extender.pod_groups import PodGroups
from extender.reservations import Reservations, Spawn
from extender.settings import ExtenderSettings
from extender.solver import Solver
from kube import keys
from kube.client import Client
from kube.events import EventRecorder, Subject
from placement.outcome import Placed
from placement.topology import describe

log = logging.getLogger(__name__)

_ROOM_PAUSE = 0.05
_ROOM_PAUSE_PER_GANG = 0.005
"""However often capacity is freed, waiting gangs take a bounded share of the solver."""
_UNURGENT_WRITE_SECONDS = 1.0


@dataclass(eq=False)
class Keeper:
    client: Client
    ledger: Ledger
    settings: ExtenderSettings
    solver: Solver
    reservations: Reservations
    binder: Binder
    groups: PodGroups
    events: EventRecorder
    spawn: Spawn
    hierarchies: list[tuple[str, ...]]
    _hungry: set[GangKey] = field(default_factory=set)
    _next_offer: float = 0.0
    _pod_writes: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(16))

    def review(self, key: GangKey, now: float) -> float:
        if key == ROOM:
            return self._offer_room(now)
        if not self.groups.knows(key.group):
            return NEVER
        crew, tracker = self.ledger.crew(key), self.groups.trackers.get(key)
        review = review_gang(self.ledger, crew, tracker, self.hierarchies, self.settings, now)
        (self._hungry.add if review.wants_room else self._hungry.discard)(key)
        self._carry_out(crew, review)
        if not (crew.members or crew.hold or crew.search.running):
            del self.ledger.crews[key]
        return review.again_at

    def _offer_room(self, now: float) -> float:
        if now < self._next_offer:
            return self._next_offer
        self._next_offer = now + _ROOM_PAUSE + _ROOM_PAUSE_PER_GANG * len(self._hungry)
        for key in sorted(self._hungry, key=self._seniority):
            self.ledger.changed(key)
        for member in verbs.let_back_in(self.ledger):
            self.spawn(self._patiently(pod_writes.nudge, member.pod, ""))
        return NEVER

    def _seniority(self, key: GangKey) -> tuple[bool, int, float, GangKey]:
        """Running gangs first, then by priority, then the oldest."""
        crew, tracker = self.ledger.crews.get(key), self.groups.trackers.get(key)
        first = next(iter(crew.unseated.values()), None) if crew else None
        priority = first.pod.pending.priority if first and first.pod.pending else 0
        return not (crew and crew.hold), -priority, tracker.group.created if tracker else 0.0, key

    def _carry_out(self, crew: Crew, review: Review) -> None:
        for action in review.actions:
            self._do(crew, action)
        hold = crew.hold
        if hold and not hold.leaving and hold.revision > hold.stored_revision:
            # Members that finish one after another would otherwise cost a write each.
            urgent = hold.bindable_revision > hold.stored_revision or hold.status.phase != "Held"
            if urgent or review.due(hold.saved_at + _UNURGENT_WRITE_SECONDS):
                hold.saved_at = review.now
                self.reservations.save(hold)

    def _do(self, crew: Crew, action: Action) -> None:
        match action:
            case actions.Admit(member):
                self.binder.send(member)
            case actions.TurnAway(member, message):
                self.binder.answer(member.pod.uid, message)
            case actions.Nudge(member, node):
                self.spawn(self._patiently(pod_writes.nudge, member.pod, node))
            case actions.Delete(member):
                self.spawn(self._patiently(pod_writes.delete, member.pod))
            case actions.Release(hold):
                log.info("Released", extra=_about(crew))
                self.reservations.remove(hold)
            case actions.Place():
                self.spawn(self._place(crew, action))
            case actions.Replan():
                self.spawn(self._replan(crew, action))
            case actions.Publish(_, standing):
                self.spawn(self.groups.publish(self.groups.trackers[crew.key], action))
                # A hold's own decisions are reported as they are made.
                if standing.phase == "Pending" and crew.hold is None:
                    self._report(crew, actions.Report(standing.reason, standing.message))
            case actions.Report():
                self._report(crew, action)
            case actions.Whole(hold, recovered_after):
                self._whole(crew, hold, recovered_after)

    async def _patiently(self, write: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """A large gang's thousands of pod writes must leave connections for Reservations and Bindings."""
        async with self._pod_writes:
            await write(self.client, *arguments)

    async def _place(self, crew: Crew, request: actions.Place) -> None:
        tracker = self.groups.trackers.get(crew.key)
        work = solving.place(request, tracker.refused if tracker else ())
        outcome = await self.solver.solve(crew.key.namespace, work, request.priority)
        tracker = self.groups.trackers.get(crew.key)
        hold = generations.planned(self.ledger, request, tracker, outcome, time.time())
        self.ledger.changed(crew.key)
        if hold and tracker and isinstance(outcome, Placed):
            log.info("Reserved", extra=_about(crew) | {"members": hold.size, "domain": hold.plan.domain})
            if (lost := await self.reservations.save(hold)) and not hold.stored_revision:
                tracker.waiting = "ReservationRefused", lost
                generations.rest(tracker, time.time())

    async def _replan(self, crew: Crew, request: actions.Replan) -> None:
        outcome = await self.solver.solve(crew.key.namespace, solving.replan(request))
        review = Review(time.time())
        repair.replanned(self.ledger, request, outcome, review)
        self._carry_out(crew, review)
        self.ledger.changed(crew.key)

    def _whole(self, crew: Crew, hold: Hold, recovered_after: float | None) -> None:
        where = describe(hold.plan.domain)
        if recovered_after is not None:
            metrics.RECOVERY_SECONDS.labels("member").observe(recovered_after)
            self._report(crew, actions.Report("Recovered", f"the gang is whole again in {where}", False))
            return
        for level, count in hold.plan.spanned.items():
            metrics.DOMAINS_SPANNED.labels(level).observe(count)
        report = actions.Report("Scheduled", f"attempt {hold.ref.attempt} is bound in {where}", False)
        self._report(crew, report, event=hold.standalone)  # The sidecar tells a queued job's story.

    def _report(self, crew: Crew, report: actions.Report, *, event: bool = True) -> None:
        key, hold, tracker = crew.key, crew.hold, self.groups.trackers.get(crew.key)
        log.info(report.reason, extra=_about(crew) | {"detail": report.message})
        if hold and hold.failed and hold.status.reason == report.reason:
            metrics.ROLLBACKS.labels(report.reason).inc()
        if tracker:
            subject = Subject(
                tracker.group.api_version, "PodGroup", key.namespace, key.name, tracker.group.uid
            )
        elif hold and not hold.standalone:
            subject = Subject(keys.API_VERSION, "Workload", key.namespace, hold.ref.name, hold.ref.uid)
        elif first := next(iter(crew.unseated.values()), None):
            subject = Subject("v1", "Pod", key.namespace, first.pod.name, first.pod.uid)
        else:
            return
        if event:
            self.events.record(subject, report.reason, report.message, warning=report.warning)


def _about(crew: Crew) -> dict[str, object]:
    ref = crew.hold.ref if crew.hold else None
    return {
        "gang": f"{crew.key.namespace}/{ref.name if ref else crew.key.name}",
        "attempt": ref and ref.attempt,
    }
