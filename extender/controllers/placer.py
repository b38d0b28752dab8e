"""Runs the placer's rules on the live ledger, with the solver's threads and the API server."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from extender.controllers.reservations import ReservationController
from extender.controllers.solver import Solver
from extender.core import repair
from extender.core.ledger import Ledger
from extender.core.replan import Replan
from extender.core.state import ReservationInfo, gang_key
from kube.interning import interned, interned_gang, interned_plan
from placement.checker import violations
from placement.cluster.state import Cluster
from placement.diagnose.capacity_counts import count_capacity
from placement.dry_run import dry_run
from placement.model.backlog import Backlog, StartTimes
from placement.model.capacity_probe import CapacityCounts, CapacityProbe
from placement.model.constraints import tag_of
from placement.model.gang import Gang, Role
from placement.model.node_search import NodeSearch, NodesFound
from placement.model.outcome import Outcome, Placed, Plan, SolverBudget, Undecided
from placement.protocol import (
    Forecast,
    GangRef,
    KeepSpares,
    Nominations,
    PlacerRequest,
    PlacerResponse,
    Probe,
    Repair,
    Reserve,
    Victim,
)
from placement.reservation import Ranks, ReservedGang, SlotObstacle, SlotUse, with_avoided_nodes
from placement.reservation_service import ReservationService
from placement.timeline.free_nodes import find_free_nodes
from placement.timeline.start_times import start_times
from placement.undecided import UndecidedSolves

T = TypeVar("T", bound=PlacerResponse)
log = logging.getLogger(__name__)

_REFUSALS_BEFORE_PREEMPTION = 3


@dataclass(eq=False)
class LivePlacer(ReservationService[ReservationInfo]):
    ledger: Ledger
    solver: Solver
    reservations: ReservationController
    _undecided: UndecidedSolves = field(default_factory=UndecidedSolves)

    async def serve(self, request: PlacerRequest) -> PlacerResponse:
        response = await super().serve(request)
        if not isinstance(
            request, Probe | Forecast | KeepSpares | CapacityProbe | Nominations | Backlog | NodeSearch
        ):
            about = {"gang": f"{request.ref.namespace}/{request.ref.name}", "attempt": request.ref.attempt}
            outcome = {"response": tag_of(response), "detail": getattr(response, "message", "")}
            log.info(tag_of(request), extra=about | outcome)
        return response

    def exchange_nominations(self, of_queued_jobs: Nominations) -> Nominations:
        self.ledger.nominations.set_queued(of_queued_jobs.nominations, self.now())
        self.ledger.nominations.set_restricted(of_queued_jobs.avoid)
        own = self.ledger.nominations.pod_group
        return Nominations((own.nominated,) if own else ())

    def now(self) -> float:
        return time.time()

    def find(self, ref: GangRef) -> ReservationInfo | None:
        return self.ledger.reservation_of(gang_key(ref))

    async def solve(self, request: Reserve | Probe | Forecast) -> PlacerResponse:
        return await self._solve(request, lambda nodes, budget: dry_run(nodes, request, budget))

    async def compute(self, tenant: str, work: Callable[[Cluster, SolverBudget], Outcome]) -> Outcome:
        return await self.solver.solve(tenant, work)

    def live_cluster(self) -> Cluster:
        return self.ledger.cluster

    def unusable_ranks(self, reservation: ReservationInfo) -> Ranks:
        return repair.ranks_of(repair.unusable_slots(reservation))

    async def start_times(self, backlog: Backlog) -> StartTimes | Undecided:
        return await self.solver.solve(
            backlog.tenant, lambda nodes, budget: start_times(nodes, backlog, budget), turn_seconds=0.0
        )

    async def count_capacity(self, probe: CapacityProbe) -> CapacityCounts | Undecided:
        return await self.solver.solve(probe.tenant, lambda nodes, _: count_capacity(nodes, probe))

    async def find_free_nodes(self, request: NodeSearch) -> NodesFound | Undecided:
        return await self.solver.solve(request.tenant, lambda nodes, _: find_free_nodes(nodes, request))

    async def _solve(
        self, request: Reserve | Probe | Forecast | Repair, work: Callable[[Cluster, SolverBudget], T]
    ) -> T | Undecided:
        times = self._undecided.times(request)
        response = await self.solver.solve(
            request.tenant, lambda nodes, budget: work(nodes, budget.for_retry(times))
        )
        self._undecided.observe(request, response)
        return response

    def add(self, reservations: Sequence[ReservedGang], victims: Sequence[Victim]) -> bool:
        cluster, added = self.ledger.cluster, list[ReservationInfo]()
        leaving = self._pods_of(victims)
        for new in reservations:
            if violations(cluster, new.gang, new.plan, leaving):
                for earlier in added:
                    self.ledger.remove_reservation(earlier)
                return False
            gang, plan, stickiness = (
                interned_gang(new.gang),
                interned_plan(new.plan),
                interned(new.stickiness),
            )
            response = (
                replace(new.response, plan=plan) if new.response and new.response != Placed(plan) else None
            )
            ref = replace(new.ref, namespace=sys.intern(new.ref.namespace), name=sys.intern(new.ref.name))
            info = ReservationInfo(ref, gang, plan, stickiness, new.lifecycle, response)
            self.ledger.add_reservation(info)
            added.append(info)
        return True

    def _pods_of(self, victims: Iterable[Victim]) -> list[str]:
        pods = ((each, pod) for each in victims for pod in self.ledger.cluster.pods_of_owner(each.owner))
        return [pod.key for victim, pod in pods if victim.member in (None, (pod.role, pod.rank))]

    def obstacle(self, reservation: ReservationInfo) -> SlotObstacle | None:
        return next((slot.obstacle for slot in reservation.all_slots() if slot.obstacle), None)

    def on_commit(self, reservation: ReservationInfo) -> None:
        self.ledger.check_nodes(slot.node for slot in reservation.all_slots())

    def slot_uses(self, reservation: ReservationInfo, role: Role) -> Sequence[SlotUse]:
        slots = reservation.slots[role.name]
        return ["InUse" if slot.member else "Finished" if slot.finished else "Free" for slot in slots]

    def shrink(self, reservation: ReservationInfo, gang: Gang, plan: Plan, dropped: Ranks) -> None:
        self.ledger.shrink(reservation, gang, plan, dropped)

    async def grow(self, reservation: ReservationInfo, gang: Gang, added: Ranks) -> Outcome | None:
        replan = Replan(reservation, gang, reservation.plan, added)
        outcome = await self.solver.solve(reservation.ref.namespace, replan.work())
        overtaken = isinstance(outcome, Placed) and not replan.apply(self.ledger, outcome.plan)
        return None if overtaken else outcome

    async def replace_lost_slots(self, reservation: ReservationInfo, request: Repair) -> Outcome | None:
        unusable, gang = repair.unusable_slots(reservation), reservation.gang
        if not (slots := unusable if request.needs_all else repair.lost_slots(reservation)):
            # Like a start, a repair preempts nothing for members beyond the minimum.
            slots, request = unusable, replace(request, victims=(), victim_constraints=())
        if not slots:
            return Placed(reservation.plan)
        if not any(slot.member for slot in slots):
            return Undecided("no replacement for a lost member exists yet")
        refused = any(slot.obstacle and slot.obstacle.reason == "NodeRefused" for slot in slots)
        if refused and reservation.refusals.times < _REFUSALS_BEFORE_PREEMPTION:
            return Undecided("a node that refused a member is about to be tried again")
        replan = Replan(reservation, gang, reservation.plan, repair.ranks_of(slots), request.avoid)
        outcome = await self._solve(request, replan.work(request.victims, request.victim_constraints))
        if request.dry_run or not isinstance(outcome, Placed):
            return outcome
        leaving = self._pods_of(each for each in request.victims if each.id in outcome.victims)
        replan = replan._replace(gang=with_avoided_nodes(gang, outcome.plan, request.avoid))
        if not replan.apply(self.ledger, outcome.plan, leaving):
            return None
        if occupied := {slot.node for slot in slots if slot.obstacle}:
            repair.await_victims(self.ledger, reservation, occupied, self.now() + request.ttl_seconds)
        return outcome

    async def store(self, reservation: ReservationInfo) -> str:
        self.ledger.enqueue(reservation.key)
        return await asyncio.shield(self.reservations.save(reservation))

    async def release(self, reservation: ReservationInfo) -> None:
        await asyncio.shield(self.reservations.remove(reservation))

    async def wait_for_releases(self) -> None:
        await self.reservations.wait_for_removals()
