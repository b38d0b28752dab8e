"""Accounts for node capacity: bound pods, Bindings under way, and the vacant slots of every reservation.

Each change costs time in proportion to one node or one gang, never to the cluster. A pod replaces its slot's
placeholder in one step, so the capacity is never counted twice and never free in between.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import chain

from msgspec.structs import replace

from extender.core.capacity import CAPACITY_FREED, Capacity
from extender.core.cards import cards_for
from extender.core.pods import GangKey, PodInfo
from extender.core.slot_assignment import Volumes, no_volumes, slot_for_bound_pod, slot_for_waiting_pod
from extender.core.state import GangInfo, Member, ReservationInfo, Slot, StartProgress
from kube.objects.node_faults import FaultTracker
from placement.model.cards import CardUse
from placement.model.gang import Gang, Node
from placement.model.outcome import Plan
from placement.model.spares import spare_pods, spares_among
from placement.protocol import Stickiness
from placement.reservation import Ranks

_KEEP_SECONDS = 60.0
"""The Job controller waits 10 s before it replaces a failed pod, and twice as long each further time."""


class Ledger(Capacity):
    def __init__(
        self,
        enqueue: Callable[[GangKey], None] = lambda key: None,
        volumes: Volumes = no_volumes,
        enqueue_lazily: Callable[[GangKey], None] = lambda key: None,
    ) -> None:
        super().__init__(enqueue)
        self.enqueue_lazily = enqueue_lazily
        self.volumes = volumes
        self.gangs: dict[GangKey, GangInfo] = {}
        self.members: dict[str, Member] = {}
        """By UID: the pods of gangs, and other pods from their first filter call until they are bound."""
        self.blocked_pods: dict[str, Collection[str]] = {}
        """By UID: the reserved nodes that alone keep a pod outside gangs waiting."""
        self.last_filter_at = 0.0
        """When any member last passed filter, which shows that kube-scheduler is busy."""
        self.fault_tracker = FaultTracker()
        self.faults = self.fault_tracker.by_node
        """The fatal condition of each node that has one."""
        self.loading = False
        """While the API is listed, a gang's pods stay out of the cluster, so that they enter it only once."""

    def gang_info(self, key: GangKey) -> GangInfo:
        if key not in self.gangs:
            self.gangs[key] = GangInfo(key)
        return self.gangs[key]

    def reservation_of(self, key: GangKey) -> ReservationInfo | None:
        return self.gangs[key].reservation if key in self.gangs else None

    def size(self, key: GangKey) -> int:
        """The number of a gang's pods or of its slots, whichever is greater."""
        gang = self.gangs.get(key)
        return max(len(gang.members), gang.reservation.size if gang.reservation else 0) if gang else 0

    # Nodes

    def set_node(self, node: Node) -> None:
        self.cluster.set_node(node)
        self._node_changed(node.name)

    def remove_node(self, name: str) -> None:
        self.cluster.remove_node(name)
        self._node_changed(name)

    def _node_changed(self, name: str) -> None:
        self.fault_tracker.observe(name, self.cluster.nodes.get(name))
        for slot in self.slots_by_node.get(name, ()):
            if slot.member and self._is_stuck(slot.member):
                self.unassign(slot.member)
            self.enqueue(slot.reservation.key)
        self._check_slots(name)
        self.capacity_freed()

    def _is_stuck(self, member: Member) -> bool:
        """A pod deleted on an unreachable or faulty node may never go, so its slot does not wait for it."""
        node = self.cluster.nodes.get(member.node)
        return member.pod.terminating and bool(member.node) and not (node and node.healthy)

    # Pods

    def observe(self, pod: PodInfo, now: float) -> None:
        member = self.members.get(pod.uid)
        if member and pod.pending and not member.pod.is_older_than(pod.pending.version):
            return  # A filter call showed a later version than the informer has reached.
        assumed, cards = (member.assumed, member.assumed_cards) if member else ("", ())
        if member and member.pod.gang == pod.gang and (pod.gang or pod.pending):
            self.update_member(member, pod, now)
            return
        if member:
            self._remove_member(member)
        if pod.gang or (assumed and pod.pending):
            self.add_member(pod, now, assumed, cards)
        elif pod.pending and pod.pending.rejected_by == "Extender":
            self.add_member(pod, now)
            self.blocked_pods[pod.uid] = ()  # An earlier leader did it. The next filter call tells where.
            self.enqueue(CAPACITY_FREED)
        else:
            self._count_pod(pod, "" if pod.end else pod.node)

    def add_member(
        self, pod: PodInfo, now: float, assumed: str = "", cards: tuple[CardUse, ...] = ()
    ) -> Member:
        member = self.members[pod.uid] = Member(pod, assumed=assumed, assumed_cards=cards)
        if pod.gang:
            self.gang_info(pod.gang).members[pod.uid] = member
        self.update_member(member, pod, now, new=True)
        return member

    def forget(self, uid: str) -> None:
        if member := self.members.get(uid):
            self._remove_member(member)
        self._uncount_pod(uid)

    def assume(self, member: Member, node: str) -> None:
        """Count a pod on its node from before its Binding is sent; an empty node takes that back."""
        yielding: Iterable[str] = (pod.key for pod in self._yielding_to(member.slot)) if member.slot else ()
        if member.slot and self.vacant_slots.get(node, 0) > 1:
            yielding = chain(yielding, (pod.key for pod in spares_among(self.cluster.pods_on_node(node))))
        member.assumed_cards = cards_for(self.cluster, member.pod, node, member.slot, yielding)
        member.assumed = node
        self._sync_capacity(member)
        if member.pod.gang:
            self._update_slot(self.gangs[member.pod.gang], member, ended=False)
            self.enqueue(member.pod.gang)
        if member.slot and not node:
            self._check_slots(member.slot.node)

    def update_member(self, member: Member, pod: PodInfo, now: float, *, new: bool = False) -> None:
        before, assumed = member.pod, member.assumed
        if pod.end == "Succeeded" and before.terminating and before.end != "Succeeded":
            pod = replace(pod, end="Failed")  # It was stopped, and only its exit code says otherwise.
        member.pod = pod
        if pod.pending is None:
            member.progress, member.assumed = None, ""
        else:
            member.observe_rejection(None if new else before, now)
        if pod.gang:
            gang_info = self.gangs[pod.gang]
            reshaped = not new and before.shape() != pod.shape()
            if new or reshaped:
                gang_info.members_version += 1
                gang_info.joined_at = now if member.waiting else gang_info.joined_at
            ended = bool(pod.end) and (new or not before.end)
            if gang_info.reservation and ended and pod.end == "Refused":
                role = member.slot.role.name if member.slot else pod.role
                self.refuse_node(gang_info.reservation, role, pod.node, now)
            self._update_slot(gang_info, member, ended=ended)
            as_planned = (pod.node == assumed if pod.node else not reshaped) and member.needs_nothing
            (self.enqueue_lazily if as_planned else self.enqueue)(gang_info.key)
            if self.loading and gang_info.reservation is None:
                return
        self._sync_capacity(member)

    def finish_loading(self) -> None:
        self.loading = False
        for member in self.members.values():
            if member.slot is None:
                self._sync_capacity(member)

    def _update_slot(self, gang_info: GangInfo, member: Member, *, ended: bool) -> None:
        pod, slot = member.pod, member.slot
        gang_info.unassigned.pop(pod.uid, None)
        if pod.end and not ended:
            return
        if slot and (pod.node or member.assumed or (slot.node if member.waiting else "")) != slot.node:
            self.unassign(member)
        if member.slot is None and not self._is_stuck(member):
            self._assign_any_slot(gang_info, member)
        if (slot := member.slot) and (pod.end or self._is_stuck(member)):
            slot.finished = pod.end == "Succeeded"
            slot.reservation.started = slot.reservation.started or bool(pod.node)
            self.unassign(member)

    def _remove_member(self, member: Member) -> None:
        pod = member.pod
        del self.members[pod.uid]
        self.blocked_pods.pop(pod.uid, None)
        if pod.gang:
            gang_info = self.gangs[pod.gang]
            del gang_info.members[pod.uid]
            gang_info.unassigned.pop(pod.uid, None)
            gang_info.members_version += 1
            self.unassign(member)
            self.enqueue(gang_info.key)

    def _sync_capacity(self, member: Member) -> None:
        """Bring the cluster in line with where a pod is."""
        pod, slot = member.pod, member.slot
        if member.assumed and member.assumed_cards:
            pod = replace(pod, cards=member.assumed_cards)
        reservation = self.gangs[pod.gang].reservation if pod.gang else None
        if slot and member.node:
            swapped = slot.placeholder and pod.requests == slot.role.requests and not pod.cards
            assigned = pod.assigned_pod(slot.node, slot.reservation.ref.uid, slot.role.name, slot.rank)
            if exclusivity := slot.role.exclusivity:
                assigned = replace(assigned, exclusivity=exclusivity)
            if slot.placeholder or self.cluster.assigned_pods.get(pod.uid) != assigned:
                self._remove_placeholder(slot)
                self.cluster.add(assigned)
                if not swapped:
                    self._check_slots(slot.node)
                if self.affinity_waiters:
                    self.usage_changed()
            slot.reservation.started = slot.reservation.started or bool(pod.node)
            return
        if slot:
            self._add_placeholder(slot)
        self._count_pod(pod, member.node, reservation.ref.uid if reservation else "")

    # Slots

    def _assign_any_slot(self, gang_info: GangInfo, member: Member) -> None:
        pod, reservation, slot = member.pod, gang_info.reservation, None
        node, nodes, by_node = pod.node or member.assumed, self.cluster.nodes, self.slots_by_node
        if reservation and node and pod.end in ("", "Succeeded"):
            slot = slot_for_bound_pod(reservation, pod, node, by_node.get(node, ()))
        elif reservation and member.waiting:
            slot = slot_for_waiting_pod(reservation, pod, nodes, by_node, self.volumes)
        if slot:
            self.assign(slot, member)
        elif member.waiting:
            gang_info.unassigned[pod.uid] = member

    def assign(self, slot: Slot, member: Member) -> None:
        """A member that had the slot is assigned another."""
        gang_info, displaced = self.gangs[slot.reservation.key], slot.member
        self._detach(member)
        if displaced:
            self._detach(displaced)
        slot.member, member.slot = member, slot
        slot.finished, slot.kept_for, slot.kept_until = False, None, None
        free = slot.reservation.free_slots[slot.role.name]
        del free[slot.rank]
        if not free:
            free.clear()  # Only this gives back its table.
        gang_info.unassigned.pop(member.pod.uid, None)
        if displaced and displaced.waiting:
            self._assign_any_slot(gang_info, displaced)

    def unassign(self, member: Member) -> None:
        if slot := self._detach(member):
            others_wait = not slot.reservation.api_group and self.gangs[slot.reservation.key].unassigned
            if others_wait and member.pod.node and not slot.finished:
                slot.kept_for = member.pod.rank
            self._add_placeholder(slot)
            self._check_slots(slot.node)

    def _detach(self, member: Member) -> Slot | None:
        slot, member.slot = member.slot, None
        if slot:
            slot.member = None
            slot.reservation.free_slots[slot.role.name][slot.rank] = slot
            if member.progress:
                member.progress.restart()
        return slot

    def expire_kept_slots(
        self, reservation: ReservationInfo, now: float, due: Callable[[float], bool]
    ) -> None:
        """A member may never be replaced, as when an autoscaler has removed it."""
        for slots in reservation.free_slots.values():
            for slot in (slot for slot in slots.values() if slot.kept_for is not None):
                slot.kept_until = slot.kept_until or now + _KEEP_SECONDS
                if due(slot.kept_until):
                    slot.kept_for = slot.kept_until = None

    def assign_free_slots(self, gang_info: GangInfo) -> None:
        """Assign the free slots to the members that have none, in the order of their ranks."""
        if gang_info.reservation and any(gang_info.reservation.free_slots.values()):
            for member in sorted(gang_info.unassigned.values(), key=lambda each: each.pod.rank_order()):
                self._assign_any_slot(gang_info, member)

    # Reservations

    def add_reservation(self, reservation: ReservationInfo) -> None:
        gang_info = self.gang_info(reservation.key)
        assert gang_info.reservation is None
        gang_info.reservation = reservation
        self.set_plan(reservation, reservation.gang, reservation.plan)
        # Nothing records whether a gang with bound members was ever complete, so it gets the longer timeout.
        if reservation.started and reservation.persistence.stored_revision:
            reservation.start = StartProgress(was_complete=True)

    def set_terms(self, reservation: ReservationInfo, min_count: int, stickiness: Stickiness) -> None:
        reservation.gang, reservation.stickiness = replace(reservation.gang, min_count=min_count), stickiness
        reservation.revise()

    def shrink(self, reservation: ReservationInfo, gang: Gang, plan: Plan, dropped: Ranks) -> None:
        slots = {reservation.slots[role][rank] for role, ranks in dropped.items() for rank in ranks}
        self.set_plan(reservation, gang, plan, slots)
        reservation.revise()

    def remove_reservation(self, reservation: ReservationInfo) -> None:
        """Pods that are bound keep their capacity."""
        gang_info = self.gangs.get(reservation.key)
        if gang_info and gang_info.reservation is reservation:
            reservation.transition("Releasing")
            nodes = self._remove_slots(list(reservation.all_slots())) + self._set_spares(reservation, [])
            reservation.slots, reservation.free_slots, gang_info.reservation = {}, {}, None
            gang_info.unassigned = {uid: each for uid, each in gang_info.members.items() if each.waiting}
            self.check_nodes(nodes)
            self.enqueue(reservation.key)
            self.usage_changed()

    def set_plan(
        self, reservation: ReservationInfo, gang: Gang, plan: Plan, dropped: Collection[Slot] = ()
    ) -> None:
        """Slots that are not dropped keep their order, and waiting members move with their slots."""
        gang_info, before = self.gangs[reservation.key], reservation.slots
        spares = spare_pods(reservation.ref.reservation_name, reservation.ref.uid, gang, plan)
        nodes = self._remove_slots(dropped) + self._set_spares(reservation, spares)
        for slot in reservation.all_slots():
            self._remove_placeholder(slot)
        reservation.gang, reservation.plan, reservation.slots, reservation.free_slots = gang, plan, {}, {}
        for role in gang.roles:
            kept = [slot for slot in before.get(role.name, ()) if slot not in dropped]
            slots = reservation.slots[role.name] = []
            finished = set(role.finished_ranks)
            reservation.free_slots[role.name] = {}
            for rank, node in enumerate(plan.nodes.get(role.name, ())):
                slot = (
                    kept[rank]
                    if rank < len(kept)
                    else Slot(reservation, role, rank, "", None, rank in finished)
                )
                slot.role, slot.rank = role, rank
                slots.append(slot)
                if slot.member is None:
                    reservation.free_slots[role.name][rank] = slot
                if slot.node != node:
                    nodes += self._remove_slots([slot]) if slot.node else []
                    slot.node = node
                    self.slots_by_node.setdefault(node, []).append(slot)
        # Pods that ended come last, so that they take only slots that no live pod has.
        members = gang_info.members.values()
        for member in sorted(members, key=lambda m: (not m.node, bool(m.pod.end), m.pod.rank_order())):
            if member.slot is None:
                self._update_slot(gang_info, member, ended=not before)
            if member.node:
                self._sync_capacity(member)
        for slot in reservation.all_slots():
            if slot.vacant:
                self._add_placeholder(slot)
        self.check_nodes([*nodes, *(slot.node for slot in reservation.all_slots())])
        self.enqueue(reservation.key)
        if nodes:
            self.usage_changed()

    def _remove_slots(self, slots: Iterable[Slot]) -> list[str]:
        nodes = []
        for slot in slots:
            if slot.member:
                self._detach(slot.member)
            self._remove_placeholder(slot)
            self.slots_by_node[slot.node].remove(slot)
            if not self.slots_by_node[slot.node]:
                del self.slots_by_node[slot.node]
            nodes.append(slot.node)
        return nodes
