"""The ledger's records: a gang's pods, its reservation, and which pod has which slot."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from extender.core.pods import GangKey, PodInfo, interned_key
from kube import keys
from kube.api.meta import ObjectMeta, Time
from kube.api.reservation import Reservation, ReservationSpec, ReservationStatus
from kube.backoff import backoff_seconds
from kube.interning import interned, interned_gang, interned_plan
from placement.model.cards import CardUse
from placement.model.constraints import Labels
from placement.model.gang import AssignedPod, Gang, Role
from placement.protocol import FIRST_REFUSAL_SECONDS, FORGET_REFUSALS_SECONDS, MAX_MEMBERS, GangRef
from placement.reservation import (
    NEVER,
    Lifecycle,
    ReservationPhase,
    ReservedGang,
    SlotObstacle,
)

_LONGEST_REFUSAL_SECONDS = 60.0


@dataclass(slots=True, eq=False)
class SchedulingProgress:
    """How far an unbound pod has come through kube-scheduler. None of it is stored."""

    eligible_since: float | None = None
    """Since when filter would have passed it."""
    filtered_node: str = ""
    """The node that filter gave it."""
    bind_node: str = ""
    """The node of its open bind call."""
    shown_message: str = ""
    """Filter's last rejection, until the pod is woken."""
    rejected_at: float = 0.0
    refused_at: float | None = None
    """Since when kube-scheduler's own filters have kept it off its node."""
    woken: bool = False
    """Its gate was lifted, or it was woken, for its present slot."""
    ungated: bool = False
    """Its gate was lifted because its PodGroup was deleted."""

    def restart(self) -> None:
        self.eligible_since, self.filtered_node, self.woken = None, "", False


@dataclass(slots=True, eq=False)
class Member:
    pod: PodInfo
    progress: SchedulingProgress | None = None
    slot: "Slot | None" = None
    assumed: str = ""
    """The node of a Binding that was sent, until the informer shows it."""
    assumed_cards: tuple[CardUse, ...] = ()
    """The cards that this Binding names."""

    @property
    def node(self) -> str:
        """Where it takes up capacity, if anywhere."""
        return "" if self.pod.end else self.pod.node or self.assumed

    @property
    def waiting(self) -> bool:
        return self.pod.pending is not None and not self.assumed and not self.pod.terminating

    @property
    def unschedulable(self) -> bool:
        """kube-scheduler's own filters rejected it on every node, and after that no patch wakes it."""
        rejected = self.pod.pending is not None and self.pod.pending.rejected_by == "Scheduler"
        return rejected and self.progress is not None and not self.progress.filtered_node

    @property
    def needs_nothing(self) -> bool:
        """It has a usable slot, and is bound there or on its way through kube-scheduler."""
        slot, pending = self.slot, self.pod.pending
        if slot is None or slot.obstacle or not slot.reservation.open or self.pod.terminating:
            return False
        if pending is None:
            return True
        return not pending.rejection and (not pending.gated or bool(self.progress and self.progress.woken))

    def observe_rejection(self, before: PodInfo | None, now: float) -> None:
        """Takes note of the PodScheduled condition in a new version of the unbound pod."""
        pending, progress = self.pod.pending, self.progress or SchedulingProgress()
        assert pending is not None
        self.progress, known = progress, before.pending.rejection if before and before.pending else ""
        if pending.rejected_by == "Extender" and before is None:
            progress.shown_message = pending.rejection  # An earlier leader said it, and cannot wake the pod.
        elif pending.rejected_by == "Scheduler" and pending.rejection != known and not progress.bind_node:
            progress.filtered_node, progress.refused_at = "", progress.refused_at or now


@dataclass(slots=True, eq=False)
class Slot:
    """One rank's share of a node. Until a pod is bound to it, the cluster counts a placeholder instead."""

    reservation: "ReservationInfo"
    role: Role
    rank: int
    node: str
    member: Member | None = None
    finished: bool = False
    """Its last member succeeded."""
    kept_for: int | None = None
    """The rank of a lost member whose replacement goes before the pods that were waiting for growth."""
    kept_until: float | None = None
    obstacle: SlotObstacle | None = None
    placeholder: str = ""
    """The placeholder's key among the cluster's assigned pods."""

    @property
    def vacant(self) -> bool:
        return self.member is None or not self.member.node

    @property
    def cards(self) -> tuple[str, ...]:
        """Those of a share. Whole GPUs get theirs when the pod is bound."""
        return self.reservation.plan.cards_of(self.role.name, self.rank)

    @property
    def admitted(self) -> bool:
        """False for a new slot whose quota or checks the sidecar has yet to confirm."""
        return self.role.admitted is None or self.rank < self.role.admitted

    def binding_annotations(self, pods_version: int) -> Labels:
        """They reach the pod with its Binding. Those of a PodGroup's pod tell a later leader its slot.

        `pods_version` is the highest resourceVersion seen among all pods. A Binding raises that, and is seen
        before its pod is replaced, so the token rises without any counter that could be lost. The rank sets
        apart the pods that are bound at once.
        """
        token = {keys.FENCING_TOKEN: str(pods_version * MAX_MEMBERS + self.rank)}
        if not self.reservation.api_group:
            return token
        ref = self.reservation.ref
        own = {keys.RESERVATION: ref.reservation_name, keys.POD_SET: self.role.name}
        return own | token | {keys.ATTEMPT: str(ref.attempt)}


class Refusals(NamedTuple):
    """The pairs of role and node that kube-scheduler or a kubelet refused."""

    pairs: frozenset[tuple[str, str]] = frozenset()
    """Those that are avoided now, until `until`."""
    until: float = 0.0
    recent: frozenset[tuple[str, str]] = frozenset()
    """Each refusal has all of these avoided again, so that a slot does not go back and forth between two."""
    times: int = 0

    def with_refusal(self, role: str, node: str, now: float) -> "Refusals":
        known = self if now < self.until + FORGET_REFUSALS_SECONDS else Refusals()
        pairs, times = known.recent | {(role, node)}, known.times + 1
        seconds = backoff_seconds(times, FIRST_REFUSAL_SECONDS, _LONGEST_REFUSAL_SECONDS)
        return Refusals(pairs, now + seconds, pairs, times)

    def lifted(self) -> "Refusals":
        return self._replace(pairs=frozenset())

    def nodes(self, role: str) -> list[str]:
        return sorted(node for name, node in self.recent if name == role)

    def excluded_from(self, gang: Gang) -> Gang:
        roles = (replace(r, refused_nodes=(*r.refused_nodes, *self.nodes(r.name))) for r in gang.roles)
        return replace(gang, roles=tuple(roles)) if self.pairs else gang


_NO_REFUSALS = Refusals()


@dataclass(slots=True)
class Persistence:
    """How far the Reservation object lags behind. Only the methods of ReservationInfo write it."""

    revision: int = 0
    """Rises with each change that has to be stored. It is 0 while the reservation is only in memory."""
    bindable_revision: int = 0
    """Nothing is bound until this revision is stored."""
    stored_revision: int = 0

    @property
    def dirty(self) -> bool:
        return self.stored_revision < self.revision

    @property
    def bindable(self) -> bool:
        return self.stored_revision >= self.bindable_revision


@dataclass(slots=True)
class StartProgress:
    """How close the gang is to having all its members bound. Only barrier.py writes it."""

    was_complete: bool = False
    complete_stages: frozenset[int] = frozenset()
    """A stage that has never been complete is starting, and has lost no member."""
    incomplete_since: float | None = None
    member_lost_at: float | None = None
    most_steps: int = 0
    """Before the first start, each member makes one step when it is created and one at the barrier."""
    last_step_at: float = 0.0


@dataclass(slots=True)
class RepairState:
    """Only repair.py writes it."""

    spare_since: float | None = None
    rolling_back_since: float | None = None
    victim_nodes: frozenset[str] = frozenset()
    """Nodes on which its slots wait for preempted gangs to leave, until `victims_leave_by`."""
    victims_leave_by: float = 0.0
    relabelled_nodes: frozenset[str] = frozenset()
    """Nodes of running members that were reported to have left the gang's domain."""


@dataclass(slots=True, eq=False)
class ReservationInfo(ReservedGang):
    """A reservation in the ledger. The ledger alone writes its gang, plan, slots and refusals."""

    api_group: str = ""
    """That of its PodGroup, or empty for a Workload's reservation."""
    key: GangKey = field(init=False)
    slots: dict[str, list[Slot]] = field(default_factory=dict)
    free_slots: dict[str, dict[int, Slot]] = field(default_factory=dict)
    """By role and rank, the slots that no pod has been assigned to."""
    spares: list[AssignedPod] = field(default_factory=list)
    """What the cluster counts for its spare nodes."""
    started: bool = False
    """Some member has been bound."""
    refusals: Refusals = _NO_REFUSALS
    persistence: Persistence = field(default_factory=Persistence)
    start: StartProgress = field(default_factory=StartProgress)
    repair: RepairState = field(default_factory=RepairState)

    def __post_init__(self) -> None:
        self.key = gang_key(self.ref, self.api_group)

    @property
    def open(self) -> bool:
        """Whether its members may go to the barrier."""
        return self.lifecycle.phase in ("Committed", "Repairing")

    @property
    def size(self) -> int:
        return sum(map(len, self.slots.values()))

    def all_slots(self) -> Iterator[Slot]:
        for slots in self.slots.values():
            yield from slots

    def awaits_victims_on(self, node: str) -> bool:
        return self.lifecycle.awaits_victims or node in self.repair.victim_nodes

    def revise(self, *, before_binding: bool = False) -> None:
        self.persistence.revision += 1
        if before_binding:
            self.persistence.bindable_revision = self.persistence.revision

    def mark_stored(self, revision: int) -> None:
        self.persistence.stored_revision = max(revision, self.persistence.stored_revision)

    def to_object(self, epoch: int) -> Reservation:
        ref, state, status = self.ref, self.lifecycle, ReservationStatus()
        spec = ReservationSpec(
            gang_kind="PodGroup" if self.api_group else "Workload",
            gang_name=ref.name,
            gang_uid=ref.uid,
            attempt=ref.attempt,
            epoch=epoch,
            gang=self.gang,
            plan=self.plan,
            committed=state.committed,
            expires_at=None if state.expires_at == NEVER else Time(state.expires_at),
            stickiness=self.stickiness,
            gang_group=self.api_group,
            awaits_victims=state.awaits_victims,
        )
        if state.failed:
            refused = {role: self.refusals.nodes(role) for role, _ in sorted(self.refusals.recent)}
            status = ReservationStatus("Failed", state.reason, state.message, refused)
        elif state.phase == "Repairing":
            status = ReservationStatus("Repairing", state.reason, state.message)
            if nodes := self.repair.victim_nodes:
                status.victim_nodes = sorted(nodes)
                status.victims_leave_by = Time(self.repair.victims_leave_by)
        return Reservation(ObjectMeta(ref.reservation_name, ref.namespace), spec, status)

    @classmethod
    def from_object(cls, stored: Reservation) -> "ReservationInfo":
        spec, status, failed = stored.spec, stored.status, stored.status.phase == "Failed"
        phase: ReservationPhase = status.phase if failed or spec.committed else "Held"
        phase = "Committed" if spec.committed and phase == "Held" else phase
        expires_at = NEVER if spec.expires_at is None else spec.expires_at
        refused = frozenset((role, node) for role, nodes in status.refused_nodes.items() for node in nodes)
        state = Lifecycle(phase, spec.committed, failed, status.reason, status.message)
        return cls(
            GangRef(
                spec.gang_uid, spec.attempt, sys.intern(stored.metadata.namespace), sys.intern(spec.gang_name)
            ),
            interned_gang(spec.gang),
            interned_plan(spec.plan),
            interned(spec.stickiness),
            interned(state._replace(awaits_victims=spec.awaits_victims, expires_at=expires_at)),
            api_group=spec.gang_group,
            refusals=Refusals(recent=refused) if refused else _NO_REFUSALS,
            persistence=Persistence(revision=1, stored_revision=1),
            repair=RepairState(
                victim_nodes=interned(frozenset(status.victim_nodes)),
                victims_leave_by=status.victims_leave_by or 0.0,
            ),
        )


@dataclass(slots=True)
class SolveState:
    """A gang's last solve, so that it is solved again only if the outcome could differ."""

    running: bool = False
    inputs: object = None
    not_before: float = 0.0
    retry_at: float = NEVER
    """An undecided solve is tried again even if nothing changes."""
    times_undecided: int = 0
    restart_tried_at: float = 0.0
    """When it was last asked whether a gang under repair would fit elsewhere."""


@dataclass(slots=True, eq=False)
class GangInfo:
    """The pods that name one gang, and its reservation if it has one."""

    key: GangKey
    members: dict[str, Member] = field(default_factory=dict)
    unassigned: dict[str, Member] = field(default_factory=dict)
    """Waiting members with no slot."""
    reservation: ReservationInfo | None = None
    members_version: int = 0
    """Rises when a waiting member comes, goes or changes its shape."""
    joined_at: float = 0.0
    """When the last waiting member came."""
    last_filter_at: float = 0.0
    """When a member last passed filter."""
    solve: SolveState = field(default_factory=SolveState)
    pending_reason: str = ""
    """Why a PodGroup's pods have no slots."""
    had_group: bool = False
    orphaned_at: float | None = None
    """Since when its PodGroup has been missing."""
    orphans_reported: bool = False

    @property
    def active(self) -> bool:
        return any((each.node and not each.pod.terminating) or each.waiting for each in self.members.values())


def gang_key(ref: GangRef, api_group: str = "") -> GangKey:
    return interned_key(api_group, ref.namespace, ref.name if api_group else ref.reservation_name)
