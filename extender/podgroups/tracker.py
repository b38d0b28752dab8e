"""What the extender remembers about a PodGroup between reconciles, and the status that follows from it."""

from dataclasses import dataclass, field

from extender.core.actions import ReconcileContext
from extender.core.state import GangInfo, Refusals, ReservationInfo
from extender.podgroups.dialects import PodGroupInfo, PodGroupState
from extender.podgroups.no_fits import LastNoFit
from kube import keys
from kube.backoff import backoff_seconds
from placement.model.messages import describe, some
from placement.protocol import MAX_MEMBERS
from placement.reservation import NEVER

WAITING_FOR_MEMBERS = "WaitingForMembers"

_TRANSIENT_REASONS = (WAITING_FOR_MEMBERS, "Reserved", "MemberLost")
_TRANSIENT_SECONDS = 1.0
"""A state that a healthy gang leaves at once is written only if it lasts."""
_MESSAGE_UPDATE_SECONDS = 10.0
_QUIET_SECONDS, _LONGEST_DELAY_SECONDS = 1.0, 15.0
"""A status only informs, so it gives way to the writes that start other gangs."""
_LONGEST_BACKOFF = 300.0


@dataclass(slots=True, eq=False)
class PodGroupTracker:
    group: PodGroupInfo
    published: PodGroupState
    generation: int
    """The last one that started."""
    observed_generation: int
    """The metadata.generation that the published status is for."""
    failure: tuple[str, str] | None
    """Why the last generation was rolled back, until the next is planned."""
    planned_minimum: int = MAX_MEMBERS
    """The minCount that the reservation was planned for, if this leader planned it."""
    barrier_seconds: float | None = None
    """The group's own deadline for its start, from its last valid spec."""
    pending: tuple[str, str] = (WAITING_FOR_MEMBERS, "")
    """The reason and the message, while it has no reservation."""
    last_no_fit: LastNoFit | None = None
    blocked_since: float = NEVER
    """Since when it has not fitted. Only nominate.py writes this and the two below."""
    nominate_at: float = NEVER
    nominated_until: float = NEVER
    failures: int = 0
    backoff_until: float = 0.0
    refusals: Refusals = field(default_factory=Refusals)
    deleted_pods: set[str] = field(default_factory=set)
    faulty_since: dict[str, float] = field(default_factory=dict)
    publishing: bool = False
    published_at: float = 0.0
    outdated_since: float | None = None

    @classmethod
    def of(cls, group: PodGroupInfo) -> "PodGroupTracker":
        status = group.status
        failure = (status.reason, status.message) if status.phase == "Failed" else None
        return cls(group, status, status.generation, group.spec_generation, failure)

    def back_off(self, now: float) -> None:
        """A group that keeps failing leaves the nodes to others for 0, 1, 3, 7 and more seconds."""
        self.failures += 1
        self.backoff_until = now + backoff_seconds(self.failures, 1, _LONGEST_BACKOFF + 1) - 1

    def status_to_write(self, context: ReconcileContext) -> PodGroupState | None:
        last, own_kind = self.published, self.group.key.api_group == keys.GROUP
        if self.publishing or not (own_kind or context.gang_info.members):
            return None  # A group with none of Muster's pods belongs to another scheduler.
        new = self._status(context.gang_info)
        same_text = (new.reason, new.message) == (last.reason, last.message)
        same_status = new == last and self.observed_generation == self.group.spec_generation
        if not new.message or (same_status if own_kind else same_text):
            self.outdated_since = None
            return None
        self.outdated_since = self.outdated_since or context.now
        at = self.outdated_since + _TRANSIENT_SECONDS * (new.reason in _TRANSIENT_REASONS)
        if (new.phase, new.reason, new.generation) == (last.phase, last.reason, last.generation):
            at = max(at, self.published_at + _MESSAGE_UPDATE_SECONDS)
        others_start_at = context.ledger.last_filter_at
        if new.phase != "Failed" and others_start_at > context.gang_info.last_filter_at:
            at = max(at, min(others_start_at + _QUIET_SECONDS, self.outdated_since + _LONGEST_DELAY_SECONDS))
        if not context.due(at):
            return None
        self.publishing, self.outdated_since = True, None
        return new

    def _status(self, gang_info: GangInfo) -> PodGroupState:
        if reservation := gang_info.reservation:
            summary = _summary(reservation, gang_info)
            return PodGroupState(*summary, reservation.ref.attempt, reservation.plan.domain)
        if self.failure:
            return PodGroupState("Failed", *self.failure, self.generation)
        members, last = gang_info.members.values(), self.published
        idle = not any(member.node or member.waiting for member in members)
        if idle and (last.phase == "Finished" or any(member.pod.end == "Succeeded" for member in members)):
            message = "no member runs any more"
            return PodGroupState("Finished", "Finished", message, self.generation, last.domain)
        return PodGroupState("Pending", *self.pending, self.generation)


def _summary(reservation: ReservationInfo, gang_info: GangInfo) -> tuple[str, str, str]:
    """The phase, reason and message of a PodGroup that has this reservation."""
    state, where = reservation.lifecycle, describe(reservation.plan.domain)
    # A pod whose predecessor is still terminating waits for that slot, and not for capacity.
    leaving = sum(1 for slot in reservation.all_slots() if slot.member and slot.member.pod.terminating)
    waits = len(gang_info.unassigned) > leaving and not gang_info.solve.running
    if state.failed:
        return "Failed" if is_rollback(reservation) else "Pending", state.reason, state.message
    if not reservation.start.was_complete:
        return "Pending", "Reserved", f"nodes are reserved in {where}; the members are on their way to them"
    if reservation.start.incomplete_since is None:
        nodes = reservation.repair.relabelled_nodes
        outside = f", but for its members on {some(sorted(nodes)[:3], len(nodes))}" if nodes else ""
        further = "; further members wait for capacity there" if waits else ""
        return "Scheduled", "Scheduled", f"the gang is bound in {where}{outside}{further}"
    if state.reason:
        return "Repairing", state.reason, state.message
    if waits:
        return "Repairing", "DomainFull", f"a replacement waits for capacity in {where}"
    return "Repairing", "MemberLost", f"a member was lost; its slot in {where} is kept for a replacement"


def is_rollback(reservation: ReservationInfo) -> bool:
    """Losing a slot before anything is bound costs only a new plan."""
    return reservation.started or reservation.lifecycle.reason != "PlaceLost"
