"""Every Workload's record, and the operations on one that produce effects or affect the others."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from admission.policy.config import Config, NodeRestriction
from admission.policy.effects import CallPlacer, Decision, DesiredJob, Effect, SyncJob, UpdateStatus
from admission.policy.observations import IdleSpan
from admission.policy.reasons import EvictionCause
from admission.policy.workload.effective_spec import recovery_of
from admission.policy.workload.info import QuotaUsage, WorkloadInfo
from admission.policy.workload.settings import LifecycleSettings
from admission.policy.workload.timers import RateLimiter, Timers
from kube.api.meta import Time, set_condition
from kube.api.queues import ClusterQueueSpec
from kube.api.workload import QUOTA_RESERVED, HistoryEntry, PastAttempt, Recovery, assigned_flavors, owner_of
from kube.interning import interned, interned_plan
from placement.model.outcome import Plan
from placement.protocol import Persist, Release

_NO_QUEUE = ClusterQueueSpec()
_SELF_EXPLAINING = frozenset({"QuotaReserved", "Admitted", "PodsReady", "Finished", "QuotaReturned"})
_HISTORY_MESSAGE_LENGTH = 160
_PAST_ATTEMPTS = 16
EVICTION_ACTIONS = ("Evicted", "Shrinking", "PodEvicted")
_Incident = Literal["DuplicateExecution", "FailedRecovery", "WaitLimit"]


class Actor(NamedTuple):
    """One whose name the Workload's tenant may not see."""

    in_audit_log: str
    in_history: str


class SchedulerClient(Protocol):
    """What the lifecycle needs from the scheduler. The scheduler imports this package, never the reverse."""

    @property
    def policy_version(self) -> int: ...
    def track(self, info: WorkloadInfo, now: float, /) -> None: ...
    def confirm(self, info: WorkloadInfo, /) -> str | None: ...
    def avoided_nodes(self, info: WorkloadInfo, now: float, /) -> dict[str, tuple[str, ...]]: ...
    def reservation_drains(self, info: WorkloadInfo, now: float, /) -> tuple[NodeRestriction, ...]: ...
    def cluster_changed(self, now: float, /) -> None: ...
    def nodes_freed(self, now: float, /) -> None: ...
    def update_history(self, queue_name: str, /, **fields: object) -> None: ...
    def note_incident(self, incident: _Incident, now: float, /) -> None: ...


class WorkloadCache:
    def __init__(self, settings: LifecycleSettings, scheduler: SchedulerClient, epoch: int) -> None:
        self.settings, self.scheduler, self.epoch = settings, scheduler, epoch
        self.now = 0.0
        """The time of the event that the engine is handling."""
        self.config = Config()
        self.workloads: dict[str, WorkloadInfo] = {}
        self.to_reconcile: dict[str, WorkloadInfo] = {}
        self.quota_generation = 0
        """Rises when a confirmation of quota may no longer be valid."""
        self.timers = Timers()
        self.reconcile_at: float | None = None
        """When the Workload that is being reconciled must be reconciled again."""
        self.requeue_limiter = RateLimiter()
        self.retry_budgets: defaultdict[str, RateLimiter] = defaultdict(RateLimiter)
        self.idle_spans: Mapping[str, IdleSpan] | None = None
        """By UID. None until this leader has measured."""
        self.effects: list[Effect] = []
        self._urgent_by_uid: dict[str, bool] = {}
        self._decisions = 0

    def queue_name(self, info: WorkloadInfo) -> str:
        if usage := info.attempt.quota_usage:
            return usage.cluster_queue
        local = self.config.local_queues.get(info.local_queue_key)
        return local.spec.cluster_queue if local else ""

    def queue(self, info: WorkloadInfo) -> ClusterQueueSpec:
        """The defaults stand in for a ClusterQueue that is missing."""
        queue = self.config.cluster_queues.get(self.queue_name(info))
        return queue.spec if queue else _NO_QUEUE

    def recovery(self, info: WorkloadInfo) -> Recovery:
        return recovery_of(info.workload, self.queue(info))

    def notice_seconds(self, info: WorkloadInfo) -> int:
        """How much notice a planned stop gives. It is 0 unless the job runs and writes checkpoints."""
        attempt, job = info.attempt, info.observed
        runs = (
            attempt.start.ran
            and job.running_attempt == info.status.attempt
            and job.pods
            and not attempt.failure
        )
        return (
            self.queue(info).lifecycle.checkpoint_grace_seconds
            if runs and self.recovery(info) == "checkpoint"
            else 0
        )

    def has_checks(self, info: WorkloadInfo) -> bool:
        rules = self.queue(info).admission_checks_strategy.admission_checks
        return bool(rules or info.status.admission_checks)

    def preemptor_of(self, info: WorkloadInfo) -> WorkloadInfo | None:
        preemption = info.attempt.preemption
        return self.workloads.get(preemption.preemptor) if preemption else None

    def enqueue(self, info: WorkloadInfo) -> None:
        self.to_reconcile[info.uid] = info

    def is_due(self, moment: float) -> bool:
        """Whether the moment has come. If not, the Workload being reconciled is enqueued when it does."""
        if moment > self.now and (self.reconcile_at is None or moment < self.reconcile_at):
            self.reconcile_at = float(moment)
        return moment <= self.now

    def set_condition(self, info: WorkloadInfo, kind: str, met: bool, reason: str, message: str = "") -> bool:
        """Returns whether anything changed."""
        if kind == QUOTA_RESERVED:
            info.status.blocked_by_job = False
        return set_condition(info.status.conditions, kind, met, reason, message, self.now)

    def persist_status(self, info: WorkloadInfo) -> None:
        """Write the status. Nothing may act on the change before it is stored."""
        self.update_status(info, urgent=True)
        info.writes.required_revision = info.writes.revision

    def update_status(self, info: WorkloadInfo, *, urgent: bool = False) -> None:
        """Write a change of the status that nothing waits for."""
        info.writes.revision += 1
        self._urgent_by_uid[info.uid] = urgent or self._urgent_by_uid.get(info.uid, False)

    def status_written(self, info: WorkloadInfo, revision: int) -> None:
        info.writes.stored_revision = max(info.writes.stored_revision, revision)

    def set_quota_usage(self, info: WorkloadInfo, usage: QuotaUsage) -> None:
        info.attempt.quota_usage = usage

    def set_plan(self, info: WorkloadInfo, plan: Plan | None, counts: dict[str, int] | None = None) -> None:
        """Pass `counts` if the size of the Reservation has changed too."""
        if plan != info.attempt.plan:
            info.attempt.plan = plan and interned_plan(plan)
        if counts is not None:
            info.attempt.reserved_counts = interned(counts)

    def set_desired_job(self, info: WorkloadInfo, desired: DesiredJob | None, *, sync: bool = True) -> None:
        if desired != info.attempt.desired_job:
            info.attempt.desired_job = desired
            if sync:
                self.effects.append(SyncJob(info.uid))

    def fail_attempt(self, info: WorkloadInfo, cause: EvictionCause) -> None:
        info.attempt.failure = cause
        self.enqueue(info)

    def add_reservation(self, info: WorkloadInfo, attempt: int) -> None:
        info.reservations.live = interned(info.reservations.live | {attempt})

    def persist_reservation(self, info: WorkloadInfo, attempt: int) -> None:
        self.add_reservation(info, attempt)
        info.reservations.unpersisted = interned(info.reservations.unpersisted | {attempt})
        self.effects.append(CallPlacer(Persist(info.ref(attempt))))

    def reservation_persisted(self, info: WorkloadInfo, attempt: int) -> None:
        info.reservations.unpersisted = interned(info.reservations.unpersisted - {attempt})

    def release_reservation(self, info: WorkloadInfo, attempt: int) -> None:
        info.reservations.live = interned(info.reservations.live - {attempt})
        info.reservations.unpersisted = interned(info.reservations.unpersisted - {attempt})
        info.reservations.releasing = interned(info.reservations.releasing | {attempt})
        self.effects.append(CallPlacer(Release(info.ref(attempt))))

    def reservation_released(self, info: WorkloadInfo, attempt: int) -> None:
        info.reservations.releasing = interned(info.reservations.releasing - {attempt})

    def next_decision_id(self) -> str:
        self._decisions += 1
        return f"{self.epoch}.{self._decisions}"

    def record(
        self,
        info: WorkloadInfo,
        action: str,
        reason: str,
        message: str,
        inputs: object = None,
        *,
        actor: Actor | str = "muster",
        check: str = "",
        warning: bool = False,
        seconds: float | None = None,
    ) -> None:
        """Record a decision in the audit log and in the Workload's history. The caller updates the status."""
        meta, status = info.workload.metadata, info.status
        admission = status.admission
        audited, shown = actor if isinstance(actor, Actor) else (actor, actor)
        flavors = tuple(sorted(assigned_flavors(admission))) if admission else ()
        quota_version = admission.policy_version if admission else self.scheduler.policy_version
        versions = {each.name: each.version for each in status.admission_checks}
        decision = Decision(
            time=self.now,
            action=action,
            reason=reason,
            message=message,
            actor=audited,
            uid=meta.uid,
            namespace=meta.namespace,
            name=meta.name,
            job=owner_of(info.workload),
            attempt=status.attempt,
            cluster_queue=self.queue_name(info),
            flavors=flavors,
            quota_version=quota_version,
            check_versions=versions,
            check=check,
            warning=warning,
            seconds=seconds,
            inputs=inputs,
            id=self.next_decision_id(),
        )
        self.effects.append(decision)
        if length := self.settings.history_length:
            brief = "" if action in _SELF_EXPLAINING else ": ".join(filter(None, (check, message)))
            brief = brief[:_HISTORY_MESSAGE_LENGTH]
            policy = interned(flavors), quota_version, interned(versions)
            entry = HistoryEntry(
                Time(self.now), action, reason, status.attempt, brief, shown, *policy, decision.id
            )
            status.history = _trimmed([*status.history, entry], length)
            if action == "Evicted":
                status.past_attempts = [*status.past_attempts, _past_attempt(info, entry)][-_PAST_ATTEMPTS:]

    def take_effects(self) -> list[Effect]:
        effects, self.effects = self.effects, []
        if self._urgent_by_uid:
            effects += [UpdateStatus(uid, urgent) for uid, urgent in self._urgent_by_uid.items()]
            self._urgent_by_uid = {}
        return effects


def _past_attempt(info: WorkloadInfo, end: HistoryEntry) -> PastAttempt:
    admitted_at = None if info.started_at is None else Time(info.started_at)
    where = admitted_at, info.attempt.start.ran, info.plan.domain if info.plan else {}
    return PastAttempt(end.attempt, end.time, end.reason, end.message, end.actor, *where)


def _trimmed(history: list[HistoryEntry], length: int) -> list[HistoryEntry]:
    """The latest evictions keep up to a quarter of the places, since a long wait would push them out."""
    while len(history) > length:
        evictions = [each for each in history if each.action in EVICTION_ACTIONS][::-1][: length // 4]
        history.remove(next(each for each in history if not any(each is kept for kept in evictions)))
    return history
