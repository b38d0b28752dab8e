"""The one in-memory record of a Workload, and the phases that it moves through.

Whatever must survive a restart is in the Workload's status. Each record here is written by one module, which
its docstring names. The scheduler and the checks read the properties of `WorkloadInfo`.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from admission.policy.config import DisruptionBudget
from admission.policy.effects import DesiredJob, SpendBudgets
from admission.policy.observations import ObservedJob, TerminatingPod
from admission.policy.reasons import DEACTIVATION_REASONS, EvictionCause
from kube.api.meta import Condition, find_condition, is_true
from kube.api.workload import (
    FINISHED,
    PODS_READY,
    REQUEUED,
    AcceptedCheck,
    CheckState,
    PodSetAssignment,
    PodSetUpdate,
    Resizing,
    SpareStatus,
    Workload,
    WorkloadStatus,
)
from kube.interning import NOTHING
from placement.model.outcome import Plan
from placement.protocol import GangRef, Persist, Resize

WorkloadPhase = Literal["Pending", "Persisting", "Reserved", "Admitted", "Stopping", "Releasing", "Finished"]

TRANSITIONS: dict[WorkloadPhase, tuple[WorkloadPhase, ...]] = {
    "Pending": ("Persisting", "Reserved", "Admitted", "Releasing"),
    "Persisting": ("Reserved", "Admitted", "Stopping"),  # The placer is persisting the Reservation.
    "Reserved": ("Persisting", "Stopping"),
    "Admitted": ("Stopping",),
    "Stopping": ("Releasing",),
    "Releasing": ("Pending", "Finished"),  # The pods are gone, and the nodes are being released.
    "Finished": (),
}
"""The phases that may follow each phase. docs/concepts/lifecycle.md draws the same moves."""

EVICTABLE = frozenset(phase for phase, moves in TRANSITIONS.items() if "Stopping" in moves)


class QuotaUsage(Struct, frozen=True):
    cluster_queue: str
    assignments: tuple[PodSetAssignment, ...]


class StartState(Struct, gc=False):
    """How far an attempt has started. Written by `admit`."""

    persist_request: Persist | None = None
    quota_confirmed: tuple[int, float] = (-1, 0.0)
    """The cache's `quota_generation`, and the time, when the scheduler last confirmed the quota."""
    admitted_at: float | None = None
    resumed: bool = False
    """The job has been told to run."""
    ran: bool = False
    """Members have been bound, so work may have been done."""
    applied_updates: tuple[PodSetUpdate, ...] = ()


class MemberState(Struct, gc=False):
    """Written by `members`."""

    lost_nodes: tuple[str, ...] = ()
    faulty_since: Mapping[str, float] = NOTHING
    stuck_pods: Mapping[str, TerminatingPod] = NOTHING
    """Those that were told to stop, and are on a lost node or long past their grace period."""
    repairing: bool = False
    repairing_since: float = 0.0


class ResizeState(Struct, gc=False):
    """Written by `resizing`."""

    resize_request: Resize | None = None
    reclaim_at: float | None = None
    shrinking: bool = False
    may_grow: bool = False
    has_closed_slots: bool = False
    """The Reservation may have new slots that take no pods yet."""


class SpareState(Struct, gc=False):
    """Written by `spares`."""

    charged: SpareStatus | None = None
    """The spares that count against quota. It is the status's, unless that has fewer and is not stored."""
    recalled: bool = False
    used: bool = False
    """A lost member's slot has moved to one in this attempt."""


class BudgetState(Struct, gc=False):
    """The latest try to spend its disruption budgets. Written by `disruption_budgets`."""

    request: SpendBudgets | None = None
    at_request: tuple[tuple[DisruptionBudget, int], ...] | None = None
    """The budgets as they were observed at the request; None once they have changed, however briefly."""
    respond_by: float = 0.0
    """Without a response by then, the eviction counts as blocked, or goes ahead if its deadline has come."""
    asked_for: tuple[EvictionCause, object] | None = None
    """The cause and the inputs that decided it, which the eviction's audit record gets after the response."""
    spent: bool = False
    refused_by: str = ""
    retry_at: float = 0.0


class BudgetRenewal(Struct, frozen=True):
    """The latest request to keep the budgets spent for pods that have yet to be deleted."""

    request: SpendBudgets | None = None
    retry_at: float = 0.0


class PlannedPreemption(Struct, frozen=True):
    """The Workload is a victim as soon as the preemptor's nomination is stored. Set by `nominations`."""

    preemptor: str
    shrink_only: bool = False


class Attempt(Struct, gc=False):
    """All that ends when a Workload returns its quota. `cache` writes the fields that are not records."""

    quota_usage: QuotaUsage | None = None
    plan: Plan | None = None
    reserved_counts: dict[str, int] = {}
    """The number of slots in the Reservation, by role."""
    desired_job: DesiredJob | None = None
    failure: EvictionCause | None = None
    """Why the attempt cannot go on. The next reconcile evicts the Workload for it."""
    start: StartState = field(default_factory=StartState)
    members: MemberState = field(default_factory=MemberState)
    resize: ResizeState = field(default_factory=ResizeState)
    spares: SpareState = field(default_factory=SpareState)
    budgets: BudgetState = field(default_factory=BudgetState)
    budget_renewal: BudgetRenewal = BudgetRenewal()
    preemption: PlannedPreemption | None = None
    grace_shortened_in: tuple[WorkloadPhase, Resizing | None] | None = None
    """The stop or the shrinking whose pods get only a short grace period. Written by `evict`."""
    idle_revision: int = 0
    """The revision of the status that marks it as idle, until that is stored. Written by `idle`."""
    warning_delay: float = 0.0
    """How long that took. Its warning lasts this much longer. Written by `idle`."""
    counted_failures: dict[str, None] = {}
    """UIDs of the failed pods that have been counted against their nodes. Written by `quarantine`."""


class StatusWrites(Struct, gc=False):
    """Revisions of the status. Written by `cache`."""

    revision: int = 0
    stored_revision: int = 0
    required_revision: int = 0
    """The revision that must be stored before anything outside may act on the status."""


class ReservedAttempts(Struct, gc=False):
    """The numbers of the attempts that have a Reservation. Written by `cache`."""

    live: frozenset[int] = frozenset()
    unpersisted: frozenset[int] = frozenset()
    """Live ones, made for a nomination, that are not durable yet."""
    releasing: frozenset[int] = frozenset()


class PendingState(Struct, gc=False):
    """Written by `pending`."""

    refused_nodes: Mapping[str, tuple[str, ...]] = NOTHING
    """By role, the nodes that refused the pods of recent attempts, while they are avoided."""
    refused_until: float | None = None
    """None until the Workload competes for quota again."""
    recently_refused: Mapping[str, tuple[str, ...]] = NOTHING
    """Each refusal has all of these avoided again, so that attempts do not alternate between two nodes."""
    times_refused: int = 0
    last_refused_at: float = 0.0
    message_written_at: float = float("-inf")
    message_due_at: float | None = None


class StoredChecks(Struct, gc=False):
    """The checks as they were last seen in the API. Written by `check_results`."""

    last_accepted: tuple[int, list[AcceptedCheck]] | None = None
    """The attempt and its `acceptedChecks`, in case a controller's write drops them."""
    foreign: tuple[str, ...] = ()
    """Those of them that a deposed leader's late write opened, for an admission that is not this leader's."""
    last_states: Mapping[str, tuple[int, CheckState]] = NOTHING
    """By check, the version that was written over, and the state."""


class WorkloadInfo(Struct):
    workload: Workload
    """Its status is the engine's own, and may be ahead of the stored one."""
    observed: ObservedJob = ObservedJob()
    job_observed: bool = True
    """False from a restart until the job and its pods have been observed."""
    created_at: float = 0.0
    priority: int = 0
    """Follows the current value of its priority class."""
    phase: WorkloadPhase = "Pending"
    eligible: bool = False
    """It is pending, active, out of backoff and past its early checks, so it may compete for quota."""
    attempt: Attempt = field(default_factory=Attempt)
    writes: StatusWrites = field(default_factory=StatusWrites)
    reservations: ReservedAttempts = field(default_factory=ReservedAttempts)
    pending: PendingState = field(default_factory=PendingState)
    stored_checks: StoredChecks = field(default_factory=StoredChecks)
    opened_versions: Mapping[str, int] = NOTHING
    """By check, the version at which it last became Pending. Written by `checks`."""
    committed_attempt: int = 0
    """The last attempt whose Reservation was seen to be committed. Written by `reservations`."""
    evictions_due: bool = False
    """`status.evictions` have yet to be carried out. Written by `nominations`."""
    throttled_until: float | None = None
    """When the cluster-wide rate limit lets it be requeued. Written by `requeue`."""
    took_over_quota: bool = False
    """It was offered the quota of its pod's slot in a gang. Written by `replacement`."""
    quota_kept_until: float = 0.0
    """Until when a replica that is being replaced keeps its quota. Written by `replacement`."""
    regrow_at: float = 0.0
    """When it may grow again after it has shrunk. Written by `resizing`."""
    uid: str = ""
    status: WorkloadStatus = field(default_factory=WorkloadStatus)
    """These two are the Workload's, and stay the same objects for the life of the record."""

    def __post_init__(self) -> None:
        self.uid, self.status = self.workload.metadata.uid, self.workload.status

    def transition(self, phase: WorkloadPhase) -> None:
        """Move to the next phase. Leaving Releasing ends the attempt."""
        if phase not in TRANSITIONS[self.phase]:
            raise RuntimeError(f"Workload {self.uid} cannot move from {self.phase} to {phase}")
        if self.phase == "Releasing":
            self.attempt = Attempt()
        self.phase, self.eligible = phase, False

    @property
    def local_queue_key(self) -> str:
        return f"{self.workload.metadata.namespace}/{self.workload.spec.queue_name}"

    @property
    def queued_at(self) -> float:
        """Its queue-order timestamp. An eviction that was not its fault leaves this unchanged."""
        return self.status.queued_at or self.created_at

    @property
    def waiting_since(self) -> float:
        return self.status.waiting_since or self.created_at

    @property
    def quota_usage(self) -> QuotaUsage | None:
        """It rises as soon as that is decided, and falls only once that is stored."""
        return self.attempt.quota_usage

    @property
    def charged_counts(self) -> dict[str, int]:
        return {role.name: role.count for role in self.quota_usage.assignments} if self.quota_usage else {}

    @property
    def plan(self) -> Plan | None:
        return self.attempt.plan

    @property
    def started_at(self) -> float | None:
        return self.attempt.start.admitted_at

    @property
    def last_preempted_at(self) -> float | None:
        return self.status.last_preempted_at

    @property
    def refused_nodes(self) -> Mapping[str, tuple[str, ...]]:
        return self.pending.refused_nodes

    @property
    def releasing_quota(self) -> bool:
        """It has been evicted, has finished, has been given notice or is about to be preempted."""
        pending = self.status.pending_eviction
        if self.phase in ("Stopping", "Releasing") or (not pending.keep if pending else self.status.notice):
            return True
        preemption = self.attempt.preemption
        return preemption is not None and not preemption.shrink_only

    @property
    def shrinking(self) -> bool:
        """Some of its members are about to leave."""
        attempt = self.attempt
        planned = attempt.preemption is not None and attempt.preemption.shrink_only
        ordered = self.status.pending_eviction is not None and bool(self.status.pending_eviction.keep)
        return (planned or ordered or attempt.resize.shrinking) and self.phase in EVICTABLE

    @property
    def awaits_pods(self) -> bool:
        """Some or all of its pods have been told to go."""
        resizing = self.status.resizing
        return self.phase == "Stopping" or (resizing is not None and resizing.kind == "Shrinking")

    @property
    def gives_up_pods(self) -> bool:
        """Its stranded pods are to be removed by force. On a live node that would hide the GPUs they hold."""
        return self.observed.fenced and self.status.unknown_nodes.keys() >= {
            *self.status.stranded_pods.values()
        }

    @property
    def grace_shortened(self) -> bool:
        return self.attempt.grace_shortened_in == (self.phase, self.status.resizing)

    @property
    def may_grow(self) -> bool:
        """It is elastic and running, and nothing else is changing its size or stopping it."""
        return self.attempt.resize.may_grow and self.phase == "Admitted"

    @property
    def needs_repair(self) -> bool:
        """It is running and is meant to go on, but its domain has no free capacity for a lost member."""
        attempt = self.attempt
        if not (attempt.members.repairing and self.phase == "Admitted" and attempt.start.ran):
            return False
        return self.checks_ready and not (attempt.failure or self.releasing_quota or self.shrinking)

    @property
    def lacks_members(self) -> bool:
        """Some member is lost, or may be about to be."""
        members = self.attempt.members
        return bool(
            members.repairing or members.lost_nodes or members.faulty_since or self.status.unknown_nodes
        )

    @property
    def had_spares(self) -> bool:
        """In this attempt. The extender may move a lost slot to the last one before the job has stopped."""
        held = self.status.spares and self.status.spares.nodes
        return bool(self.plan and (self.plan.spares or held or self.attempt.spares.used))

    @property
    def all_written(self) -> bool:
        return self.writes.stored_revision == self.writes.revision

    @property
    def status_persisted(self) -> bool:
        return self.writes.stored_revision >= self.writes.required_revision

    @property
    def finished(self) -> bool:
        return self.has_condition(FINISHED)

    @property
    def deactivated(self) -> bool:
        requeued = self.condition(REQUEUED)
        return requeued is not None and requeued.reason in DEACTIVATION_REASONS

    @property
    def checks_ready(self) -> bool:
        return all(each.state == "Ready" for each in self.status.admission_checks)

    @property
    def was_ready(self) -> bool:
        """Whether all members of this attempt have ever been ready."""
        condition = self.condition(PODS_READY)
        return condition is not None and condition.reason != "WaitForStart"

    @property
    def ready_since(self) -> float | None:
        """None unless it runs, and all of its members are ready."""
        condition = self.condition(PODS_READY) if self.phase == "Admitted" else None
        return condition.last_transition_time if condition and condition.status == "True" else None

    def ref(self, attempt: int | None = None) -> GangRef:
        meta = self.workload.metadata
        return GangRef(meta.uid, attempt or self.status.attempt, meta.namespace, meta.name)

    def condition(self, kind: str) -> Condition | None:
        return find_condition(self.status.conditions, kind)

    def has_condition(self, kind: str) -> bool:
        return is_true(self.status.conditions, kind)
