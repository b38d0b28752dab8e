"""The bind barrier: which members have arrived, when they may be bound, and how long the others may take."""

from collections import Counter
from collections.abc import Mapping

from extender.core.actions import BindPod, GangComplete, ReconcileContext
from extender.core.state import Member, ReservationInfo, Slot
from extender.settings import LONGEST_BARRIER_SECONDS
from kube.interning import interned
from placement.model.gang import Role
from placement.solve.pod_selection import selects


class Barrier:
    """A gang's members as one reconcile finds them. Each count by role includes the ones before it."""

    def __init__(self, context: ReconcileContext, reservation: ReservationInfo) -> None:
        self._context, self.reservation = context, reservation
        self.bound: Counter[str] = Counter()
        """Members that run or have succeeded."""
        self.arrived: Counter[str] = Counter()
        """Members with an open bind call for a usable slot."""
        self.assigned: Counter[str] = Counter()
        """Members that exist and have a slot."""
        roles, nodes = reservation.gang.roles, context.ledger.cluster.nodes
        self._not_due = {role.name: _behind_leaders(role, reservation.slots[role.name]) for role in roles}
        for role, slots in reservation.slots.items():
            bound = arrived = waiting = 0
            for slot in slots:
                if slot.member is None:
                    bound += slot.finished
                elif slot.member.node:
                    bound += not slot.member.pod.terminating and slot.node in nodes
                elif _has_arrived(slot):
                    arrived += 1
                else:
                    waiting += 1
            self.bound[role], self.arrived[role] = bound, bound + arrived
            self.assigned[role] = bound + arrived + waiting
        numbers = sorted({role.stage for role in roles})
        self.stages = [[role for role in roles if role.stage == number] for number in numbers]
        self.leaders = {role.name: self._leaders(role) for role in roles if role.constraints.pod_affinity}
        """By role, the other roles that it has required affinity to. kube-scheduler needs those first."""

    def _leaders(self, role: Role) -> list[str]:
        cluster, gang = self._context.ledger.cluster, self.reservation.gang
        home, terms = gang.namespace, role.constraints.pod_affinity

        def attracts(other: Role) -> bool:
            return all(selects(cluster, term, home, home, other.constraints.labels) for term in terms)

        others = (one for one in gang.roles if one.stage <= role.stage and self.reservation.slots[one.name])
        # The first pod that matches its own terms may go anywhere.
        return [] if attracts(role) else [other.name for other in others if attracts(other)]

    def leader_arrived(self, role: Role) -> bool:
        names = self.leaders.get(role.name)
        return not names or any(self.arrived[name] >= max(1, self.assigned[name]) for name in names)

    def leader_bound(self, role: Role) -> bool:
        names = self.leaders.get(role.name)
        return not names or any(self.bound[name] for name in names)

    def missing(self, stage: list[Role], present: Mapping[str, int]) -> int:
        """How many more members the stage needs. Other stages count as complete, since they have slots."""
        reservation = self.reservation
        present = {role.name: present[role.name] + self._not_due[role.name] for role in stage}
        by_role = sum(max(0, role.min_members - present[role.name]) for role in stage)
        elsewhere = reservation.size - sum(len(reservation.slots[role.name]) for role in stage)
        here = sum(present[role.name] for role in stage)
        return max(by_role, reservation.gang.min_count - elsewhere - here)

    def bind_complete_stages(self) -> None:
        """Nothing is bound until every slot is stored and usable."""
        reservation = self.reservation
        if not (reservation.open and reservation.persistence.bindable):
            return
        if not reservation.started and any(slot.obstacle for slot in reservation.all_slots()):
            return
        present = self.arrived + Counter({role.name: self._excused(role) for role in reservation.gang.roles})
        for role in [role for stage in self.stages if not self.missing(stage, present) for role in stage]:
            for slot in reservation.slots[role.name]:
                if slot.member and slot.member.progress and _has_arrived(slot):
                    slot.member.progress.bind_node = ""
                    self._context.ledger.assume(slot.member, slot.node)
                    self._context.actions.append(BindPod(slot.member))

    def _excused(self, role: Role) -> int:
        """Only the leader's Binding wakes followers that have no gate, so it cannot wait for them."""
        if self.leader_bound(role):
            return 0
        members = (slot.member for slot in self.reservation.slots[role.name] if not slot.obstacle)
        return sum(member is not None and member.waiting and member.unschedulable for member in members)

    def check_deadlines(self, start_seconds: float | None) -> None:
        """Fails a gang that stays incomplete for too long. A PodGroup may set its own `start_seconds`."""
        context, reservation, start = self._context, self.reservation, self.reservation.start
        if reservation.started and not context.gang_info.active:
            start.incomplete_since = None  # It has ended or is restarting, which is up to its owner.
            return
        unbound = absent = 0
        for stage in self.stages:
            # Once a queued job runs, its controller decides which pods exist and when a stage begins.
            begun = any(self.assigned[role.name] for role in stage)
            expected = reservation.api_group or (begun and not start.was_complete)
            waits = any(self.assigned[role.name] > self.bound[role.name] for role in stage)
            slots = (slot for role in stage for slot in reservation.slots[role.name])
            if expected or waits or any(slot.obstacle and not slot.finished for slot in slots):
                unbound += self.missing(stage, self.bound)
            if stage[0].stage not in start.complete_stages and not self.missing(stage, self.bound):
                start.complete_stages = interned(start.complete_stages | {stage[0].stage})
            starting = start.was_complete and stage[0].stage not in start.complete_stages
            absent += self.missing(stage, self.assigned) if begun and not starting else 0
        if absent and start.was_complete and start.member_lost_at is None:
            start.member_lost_at = context.now
        if unbound:
            since = start.incomplete_since = start.incomplete_since or context.now
            if not start.was_complete:
                self._check_start(since, start_seconds or context.settings.barrier_deadline(reservation.size))
            elif reservation.stickiness.restart:
                self._check_replacement(since, unbound)
        elif not any(member.assumed for member in context.gang_info.members.values()):
            start.incomplete_since = None
            if not absent and not start.was_complete and reservation.started:
                start.was_complete = True
                context.actions.append(GangComplete(reservation, None))
            elif not absent and start.member_lost_at is not None:
                context.actions.append(GangComplete(reservation, context.now - start.member_lost_at))
                start.member_lost_at = None

    def _check_start(self, since: float, limit: float) -> None:
        context, reservation, start = self._context, self.reservation, self.reservation.start
        exist, arrived, busy_at = self.assigned.total(), self.arrived.total(), context.ledger.last_filter_at
        slots = reservation.all_slots
        if exist + arrived > start.most_steps:
            start.most_steps, start.last_step_at = exist + arrived, context.now
        elif exist > arrived and busy_at > start.last_step_at and any(map(_is_queued, slots())):
            start.last_step_at = busy_at
        # A rollback would only set back a controller or a kube-scheduler that is behind with its work.
        if context.due(min(max(since, start.last_step_at) + limit, since + LONGEST_BARRIER_SECONDS)):
            detail = f"{exist} of {reservation.size} members exist"
            detail += f" and {arrived} passed kube-scheduler's filters"
            refused = (slot.member.pod for slot in slots() if slot.member and slot.member.unschedulable)
            if (pod := next(refused, None)) and pod.pending:
                detail += f"; of pod {pod.name} it says: {pod.pending.rejection}"
            message = f"the gang was incomplete after {context.now - since:.0f} s: {detail}"
            context.fail(reservation, "BarrierTimeout", message)

    def _check_replacement(self, since: float, unbound: int) -> None:
        limit = self._context.settings.replacement_timeout(self.reservation.stickiness)
        if self._context.due(max(since + limit, self.reservation.repair.victims_leave_by)):
            message = f"the gang still lacked {unbound} of its members after {limit:.0f} s"
            cause = f": {self.reservation.lifecycle.message}" if self.reservation.lifecycle.message else ""
            self._context.fail(self.reservation, "ReplacementTimeout", message + cause)


def is_short_of_minimum(member: Member, bind_calls: int) -> bool:
    """Whether the barrier certainly stays closed, with the member's bind call among that many of its gang."""
    if (
        not (member.needs_nothing and (slot := member.slot) and _has_arrived(slot))
        or slot.reservation.started
    ):
        return False
    gang = slot.reservation.gang
    if any(
        r.stage or r.finished_ranks or r.topology.slices or r.constraints.pod_affinity for r in gang.roles
    ):
        return False
    return bind_calls < max(gang.min_count, sum(role.min_members for role in gang.roles))


def _behind_leaders(role: Role, slots: list[Slot]) -> int:
    """The slots whose pods cannot exist yet, because the first member of their slice is not bound."""
    if not (role.topology.slices and (layer := role.topology.slices[0]).leader_first):
        return 0
    waiting = [slot.rank for slot in slots[:: layer.size] if slot.vacant and not slot.finished]
    followers = (slot for rank in waiting for slot in slots[rank + 1 : rank + layer.size])
    return sum(slot.member is None and not slot.finished for slot in followers)


def _has_arrived(slot: Slot) -> bool:
    progress = slot.member.progress if slot.member and slot.member.waiting else None
    return progress is not None and progress.bind_node == slot.node and not slot.obstacle


def _is_queued(slot: Slot) -> bool:
    """Whether its member waits only for kube-scheduler to get to it."""
    progress = slot.member.progress if slot.member else None
    return bool(progress and progress.eligible_since and not (progress.filtered_node or progress.refused_at))
