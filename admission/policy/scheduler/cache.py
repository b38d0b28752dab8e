"""The scheduler's view of Workloads and quota, updated event by event so that no cycle has to rebuild it."""

import itertools
import math
import operator
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from typing import TypeVar

from msgspec.structs import replace

from admission.policy.config import Config
from admission.policy.queue.entry import EquivalenceClass, EquivalenceKey, QueueEntry
from admission.policy.queue.manager import QueueManager
from admission.policy.queue.nominations import NominationTracker
from admission.policy.queue.retry import EarmarkReleased, HeadLeft, VictimsChanged
from admission.policy.queue.shapes import Shape, usage_of
from admission.policy.queue.spares import SpareTracker
from admission.policy.quota import tenants, withdrawals
from admission.policy.quota.cohort_tree import CohortTree, tree_inputs
from admission.policy.quota.renamed_flavors import charged_usage, find_successors, is_renamed
from admission.policy.quota.tenants import ClusterQueueInfo, LocalQueueInfo, Shortage, TenantInfo
from admission.policy.reasons import PendingCause
from admission.policy.scheduler import run_times
from admission.policy.scheduler.calendar import Calendar
from admission.policy.scheduler.occupancy import NodeOccupancy
from admission.policy.scheduler.ordering import QueueOrder
from admission.policy.scheduler.restrictions import Restrictions
from admission.policy.scheduler.settings import SchedulingRules
from admission.policy.verdicts import Verdict
from admission.policy.versions.rollout import PolicyRollout
from admission.policy.workload.effective_spec import pod_sets_of, run_limit
from admission.policy.workload.info import QuotaUsage, WorkloadInfo
from kube import quantity
from kube.api.queues import QueueHistory
from kube.api.workload import Nomination
from kube.interning import interned
from placement.model.capacity_probe import CapacityProbe
from placement.model.cards import Amount
from placement.model.node_search import NodeSearch
from placement.protocol import Forecast, KeepSpares, PlacerResponse, Probe, Repair, Reserve, Resize

T = TypeVar("T")
Steps = Generator[
    NodeSearch | Reserve | Probe | Forecast | Resize | Repair | KeepSpares | CapacityProbe | Verdict,
    PlacerResponse | None,
    T,
]
"""Part of a cycle. The engine sends back the response to each request, and applies each verdict at once."""


class SchedulerCache:
    def __init__(self, rules: SchedulingRules) -> None:
        self.rules = rules
        self.config = Config()
        self.tree = CohortTree(self.config, rules.fairness.half_life_seconds, 0.0)
        self.rollout = PolicyRollout(rules.order, rules.versions)
        self.entries: dict[str, QueueEntry] = {}
        self.with_quota_in: defaultdict[ClusterQueueInfo, dict[QueueEntry, None]] = defaultdict(dict)
        self.pending = QueueManager(self.with_quota_in)
        self.nominations = NominationTracker(self.entries)
        self.calendar = Calendar()
        self.order = QueueOrder(rules.fairness, self.rollout, self.pending, self.nominations, self.history)
        self.with_quota: dict[QueueEntry, QuotaUsage] = {}
        """What the tenants' usage counts for each Workload."""
        self.spares = SpareTracker()
        self.on_loan: dict[QueueEntry, None] = {}
        self.growable: dict[QueueEntry, Shape] = {}
        self.repairs_due: dict[QueueEntry, float] = {}
        """The running Workloads that lack a slot for a member, and when each is next tried."""
        self.stopping_borrowers: dict[QueueEntry, float] = {}
        """Borrowers whose pods have yet to go, and when to see whether that delays a reclaim."""
        self.recently_left: deque[str] = deque(maxlen=64)
        """Workloads whose pods the extender may still see."""
        self.vacated: list[tuple[Amount | float, list[str]]] = []
        """Nodes left since the last cycle, with the largest pod's accelerators, or infinity if empty."""
        self._occupancy = NodeOccupancy()
        self._histories: dict[str, QueueHistory] = {}
        """By ClusterQueue. Each is ahead of the one in the queue's status."""
        self.revocation_requests: dict[tuple[str, float], float] = {}
        """When each open evictOverQuotaAt was first seen, by its ClusterQueue and its value."""
        self.changed_queues: set[str] = set()
        self.changed_cohorts: set[str] = set()
        self.capacity_freed = False
        # When each optional part of the cycle next has something to do.
        self.nominations_due = self.loans_due = self.growth_due = self.revocation_due = math.inf
        self._tree_inputs: object = None
        self._serials = itertools.count()

    def configure(self, config: Config, now: float) -> None:
        before, self.config = self.config, config
        self.calendar.configure(config, now)
        if (inputs := tree_inputs(config)) != self._tree_inputs:
            self._tree_inputs = inputs
            self._replace_tree(withdrawals.after_edit(self.tree, config), now)
        same_nodes = before.node_restrictions == config.node_restrictions
        same_nodes &= before.quarantined == config.quarantined and before.card_sizes == config.card_sizes
        old_labels, new_labels = before.namespace_labels, config.namespace_labels
        for key, cls in self.pending.classes.items():
            if not same_nodes or old_labels.get(key.namespace) != new_labels.get(key.namespace):
                self.pending.unvalidated[cls] = None
                self.pending.activate(cls)
        if not same_nodes:
            self.note_capacity_freed(now)
        self.rollout.observe(config, now)

    def retry_all(self, now: float) -> None:
        for cls in self.pending.classes.values():
            self.pending.unvalidated[cls] = None
            self.pending.activate(cls)
        self.note_capacity_freed(now)

    def settle_withdrawals(self, now: float) -> None:
        if (left := withdrawals.settle(self.tree, self.tree.withdrawals)) != self.tree.withdrawals:
            self._replace_tree(left, now)

    def _replace_tree(self, lent: withdrawals.Withdrawals, now: float) -> None:
        tree = CohortTree(self.config, self.rules.fairness.half_life_seconds, now, self.tree, lent)
        for entry in self.entries.values():
            self._withdraw(entry, now)
        self.tree = tree
        self.order.forget_backlogs()
        for stale in (self.vacated, self.with_quota_in, self.pending.by_queue, self.pending.no_fits):
            stale.clear()
        for entry in self.entries.values():
            self.track(entry.info, now)
        self.changed_queues.update(tree.queues, tree.local_queues)
        self.changed_cohorts.update(tree.cohorts)
        self._histories = {
            name: replace(
                self._histories.get(name) or each.status.history or QueueHistory(), withdrawal=lent.get(name)
            )
            for name, each in self.config.cluster_queues.items()
        }
        if any(queue.spec.evict_over_quota_at for queue in tree.queues.values()):
            self.revocation_due = now

    def history(self, queue: ClusterQueueInfo) -> QueueHistory:
        return self._histories.get(queue.name) or QueueHistory()

    def update_history(self, queue_name: str, **fields: object) -> None:
        if history := self._histories.get(queue_name):
            self._histories[queue_name] = replace(history, **fields)
            self.changed_queues.add(queue_name)

    def track(self, info: WorkloadInfo, now: float) -> QueueEntry:
        """Brings the usage, the nominations and the pending queues up to date with one Workload."""
        entry, workload, quota = self._entry_for(info), info.workload, info.quota_usage
        local = self.tree.local_queues.get(info.local_queue_key)
        name = local.spec.cluster_queue if local else ""
        # If the ClusterQueue that gave the quota is gone, the one that has taken its place is charged.
        if quota and quota.cluster_queue in self.tree.queues:
            name = quota.cluster_queue
        queue = self.tree.queues.get(name, self.tree.missing_queue)
        if quota != self.with_quota.get(entry) or self._spare_usage_changed(entry):
            self._set_usage(entry, quota, queue, local, now)
        elif quota is None:
            entry.queue, entry.local_queue = queue, local
        self._set_nomination(entry, workload.status.nomination if queue.exists else None, now)
        entry.capacity_reservation = self.calendar.name_for(entry, now)
        if entry.capacity_reservation or entry in self.calendar.named:
            self.calendar.track(entry, now, counts=bool(quota or workload.status.nomination))
        limit = run_limit(workload, queue.spec)
        spent = workload.status.accumulated_past_execution_time_seconds
        run_time = max(1, limit - spent) if limit else math.inf
        key, cls = self._equivalence_key(entry, limit), entry.equivalence_class
        if cls and (key, run_time, info.queued_at) != (cls.key, entry.run_time, entry.arrival[0]):
            self._dequeue(entry, cls, now)
        entry.run_time, entry.arrival = run_time, (info.queued_at, entry.arrival[1])
        if key is None:
            entry.reported = None
        elif entry.equivalence_class is None:
            self.order.correction.note_enqueue(queue, now)
            entry.tenant_was_behind = self.order.is_behind(queue, now)
            self.pending.add(entry, self.pending.classes.get(key) or EquivalenceClass(key, queue, local))
            self._status_changed(queue, local)
        if quota and queue.exists:
            self._track_running(entry, quota, now)
        self._charge_lender(self.spares.track(entry, now), now)
        if quota and queue in queue.root.borrowers and info.awaits_pods and not info.grace_shortened:
            self.stopping_borrowers.setdefault(entry, now + self.rules.max_reclaim_delay_seconds)
        else:
            self.stopping_borrowers.pop(entry, None)
        return entry

    def untrack(self, uid: str, now: float) -> None:
        if entry := self.entries.pop(uid, None):
            self.calendar.track(entry, now, counts=False)
            self.stopping_borrowers.pop(entry, None)
            self._withdraw(entry, now)
            self._charge_lender(self.spares.untrack(entry), now)

    def _spare_usage_changed(self, entry: QueueEntry) -> bool:
        has_spares = entry.spare_usage or entry.info.attempt.spares.charged
        return (
            bool(has_spares) and entry in self.with_quota and self._spare_charge(entry) != entry.spare_usage
        )

    def _spare_charge(self, entry: QueueEntry) -> tenants.Usage:
        """It does not rise beyond a limit when a borrower leaves. The next refill drops those spares."""
        charge, paid = self.spares.charge(entry), entry.spare_usage
        if entry in self.with_quota and entry.queue.shortage(tenants.usage_beyond(charge, paid), {}):
            return {fr: min(amount, paid[fr]) for fr, amount in charge.items() if fr in paid}
        return charge

    def _charge_lender(self, uid: str, now: float) -> None:
        """Its charge falls and rises in the same step as its borrower's rises and falls."""
        if uid and (lender := self.entries.get(uid)) in self.with_quota and lender:
            self.track(lender.info, now)
            if holder := self.spares.holders.get(lender):
                holder.due = now

    def _entry_for(self, info: WorkloadInfo) -> QueueEntry:
        pod_sets, topology = pod_sets_of(info.workload), info.workload.spec.topology_request
        entry = self.entries.get(info.uid)
        if entry is None:
            shape, serial = self.pending.shape_of(info, pod_sets), next(self._serials)
            entry = self.entries[info.uid] = QueueEntry(info, shape, self.tree.missing_queue, serial)
        elif (pod_sets, topology, info.refused_nodes) != entry.shape_inputs:
            entry.shape = self.pending.shape_of(info, pod_sets)
        entry.info, entry.shape_inputs = info, (pod_sets, topology, info.refused_nodes)
        return entry

    def _withdraw(self, entry: QueueEntry, now: float) -> None:
        if entry.equivalence_class:
            self._dequeue(entry, entry.equivalence_class, now)
        if entry in self.with_quota:
            self._set_usage(entry, None, self.tree.missing_queue, None, now)
        entry.queue = self.tree.missing_queue
        self._set_nomination(entry, None, now)

    def _equivalence_key(self, entry: QueueEntry, run_limit: int | None) -> EquivalenceKey | None:
        """None for a Workload that is not pending."""
        info, workload = entry.info, entry.info.workload
        admission, priority_class = workload.status.admission, workload.spec.priority_class_ref
        lacks_nodes = bool(info.quota_usage and admission and admission.nodes_pending and not info.plan)
        if not (lacks_nodes and not info.releasing_quota if info.quota_usage else info.eligible):
            return None
        allowed = entry.queue.spec.max_run_seconds
        return EquivalenceKey(
            namespace=workload.metadata.namespace,
            local_queue=workload.spec.queue_name,
            shape=entry.shape,
            priority=info.priority,
            priority_class=priority_class.name if priority_class else "",
            recovery=entry.recovery,
            has_run_time=run_limit is not None,
            excessive_run_time=run_limit if run_limit and allowed and run_limit > allowed else 0,
            pending_cause=info.observed.pending_cause,
            capacity_reservation=entry.capacity_reservation,
            movable=info.observed.movable or not self.calendar.promises,
            sole_uid=entry.uid if lacks_nodes or entry.uid in self.nominations.by_uid else "",
            preempted_while_idle=info.status.preempted_while_idle,
            spare_nodes=0 if workload.status.past_attempts else workload.spec.spare_nodes or 0,
        )

    def _dequeue(self, entry: QueueEntry, cls: EquivalenceClass, now: float) -> None:
        self.pending.remove(entry, cls)
        self.order.correction.note_dequeue(cls.queue, now)
        self._unblock_others(cls.queue, not cls.entries, now)
        self._status_changed(cls.queue, cls.local_queue)

    def set_competing(self, cls: EquivalenceClass, competes: bool, now: float) -> None:
        if cls.competes and not competes:
            self._unblock_others(cls.queue, True, now)
        cls.competes = competes

    def _unblock_others(self, queue: ClusterQueueInfo, whole_class: bool, now: float) -> None:
        """Activates the classes that were blocked by a Workload of this queue that no longer competes."""
        if queue.strict_fifo:
            self.pending.notify(HeadLeft(queue))
        if queue.spec.loan_term_seconds and whole_class:
            self.pending.notify(EarmarkReleased())
            self.loans_due = now

    def _set_usage(
        self,
        entry: QueueEntry,
        quota: QuotaUsage | None,
        queue: ClusterQueueInfo,
        local: LocalQueueInfo | None,
        now: float,
    ) -> None:
        had_quota, old_usage, old_queue = entry in self.with_quota, entry.usage, entry.queue
        spare_usage = self._spare_charge(entry) if quota else {}
        if had_quota:
            del self.with_quota_in[old_queue][entry]
            self._count_usage(entry, -1, now)
        given = usage_of(quota.assignments) if quota else {}
        entry.spare_usage = interned(spare_usage)
        for fr, amount in entry.spare_usage.items():
            given[fr] = given.get(fr, 0) + amount
        entry.successors = interned(find_successors(queue, given, entry.admitted_labels, self.config))
        entry.usage = interned(charged_usage(given, entry.successors))
        entry.resources = interned(tenants.by_resource(given))
        entry.queue, entry.local_queue = queue, local
        if quota:
            self.with_quota[entry], self.with_quota_in[queue][entry] = quota, None
            was_borrowing = queue in queue.root.borrowers
            self._count_usage(entry, 1, now)
            self.pending.no_fits.bounds.admissions += 1
            if not was_borrowing and queue in queue.root.borrowers:
                self.pending.notify(VictimsChanged(queue.root))
        self.order.ranks.clear()
        released = tenants.usage_beyond(old_usage, entry.usage)
        if had_quota and (released or not quota):
            self.pending.quota_released(old_queue, released)
            self.pending.notify(VictimsChanged(old_queue))
            self.note_capacity_freed(now)
        self._retry_nominees_behind(entry)
        if not quota:
            self.recently_left.append(entry.uid)
            self._note_run_time(entry, old_queue)
            emptied = self._occupancy.remove(entry)
            if self.nominations.by_uid:
                self.nominations.stop_awaiting(entry.uid)
                self.vacated += [(entry.shape.max_pod_accelerators, entry.nodes), (math.inf, emptied)]
            del self.with_quota[entry]
            self.on_loan.pop(entry, None)
            self.growable.pop(entry, None)
            self.repairs_due.pop(entry, None)

    def _note_run_time(self, entry: QueueEntry, queue: ClusterQueueInfo) -> None:
        if entry.info.finished and (seconds := entry.info.status.accumulated_past_execution_time_seconds):
            known = self.history(queue).run_times
            self.update_history(
                queue.name, run_times=run_times.with_finished_job(known, entry.shape, seconds)
            )

    def _count_usage(self, entry: QueueEntry, sign: int, now: float) -> None:
        queue, local = entry.queue, entry.local_queue
        if queue.exists:
            queue.count_usage(entry.usage, entry.resources, sign, self.rules.fairness.minimum_share, now)
            self.order.correction.note_usage(queue, now)
            if local:
                local.history.add(entry.resources, sign, now)
            self.changed_cohorts.update(cohort.name for cohort in queue.path[1:])
            self._status_changed(queue, local)

    def _status_changed(self, queue: ClusterQueueInfo, local: LocalQueueInfo | None) -> None:
        if queue.exists:
            self.changed_queues.add(queue.name)
        if local:
            self.changed_queues.add(local.key)

    def note_capacity_freed(self, now: float) -> None:
        self.capacity_freed = self.spares.capacity_changed = True
        if self.growable:
            self.growth_due = now

    def _set_nomination(self, entry: QueueEntry, stored: Nomination | None, now: float) -> None:
        old = self.nominations.by_uid.get(entry.uid)
        if stored == (old.stored if old else None):
            return
        if old:
            self.nominations.remove(old)
            if entry.queue.exists and not old.has_reservation and old.stored.deadline <= now:
                # Capacity that was nominated in vain goes to others before the Workload may try again.
                entry.may_nominate_at = now + entry.reserve_after_seconds
            self.pending.notify(EarmarkReleased())
            self.nominations_due = now
            if self.growable:
                self.growth_due = now
        if stored:
            self.nominations.add(entry, stored)
        if entry.equivalence_class:
            self.pending.activate(entry.equivalence_class)

    def _retry_nominees_behind(self, entry: QueueEntry) -> None:
        for nomination in self.nominations.awaiting.get(entry.uid, ()):
            nomination.invalidate()
            if cls := nomination.entry.equivalence_class:
                self.pending.activate(cls)

    def _track_running(self, entry: QueueEntry, quota: QuotaUsage, now: float) -> None:
        info = entry.info
        entry.last_plan = info.plan or entry.last_plan
        self._occupancy.update(entry)
        self._status_changed(entry.queue, entry.local_queue)
        victim_inputs = (info.priority, entry.recovery, info.observed.disruption_budgets, info.shrinking)
        if entry.victim_inputs and victim_inputs != entry.victim_inputs:
            self.pending.notify(VictimsChanged(entry.queue.root))
        entry.victim_inputs = victim_inputs
        self._retry_nominees_behind(entry)
        if info.needs_repair:
            self.repairs_due.setdefault(entry, now)
        else:
            self.repairs_due.pop(entry, None)
        if (expiry := entry.loan_expires_at) is None:
            self.on_loan.pop(entry, None)
        else:
            self.on_loan[entry] = None
            self.loans_due = min(self.loans_due, expiry)
        if not (info.may_grow and any(map(operator.lt, entry.assignment()[1], entry.shape.counts))):
            self.growable.pop(entry, None)
        elif self.growable.get(entry) is not entry.shape:
            self.growable[entry] = entry.shape
            self.growth_due = now

    def with_quota_under(self, tenant: TenantInfo) -> Iterator[QueueEntry]:
        return itertools.chain.from_iterable(self.with_quota_in[queue] for queue in tenant.queues)

    def node_restrictions(self, run_time: float, now: float, entry: QueueEntry | None = None) -> Restrictions:
        """Without `entry`, they are those of a job that cannot be moved."""
        restrictions = Restrictions()
        if self.calendar.promises:
            run_time = self.calendar.protected_run_time(entry, run_time, now) if entry else run_time
            self.calendar.close_nodes(restrictions, entry, run_time, now)
        if self.config.node_restrictions or self.config.quarantined:
            restrictions.exclude_nodes(self.config, run_time, now)
        return restrictions

    def restrictions_on(self, entry: QueueEntry, now: float) -> Restrictions:
        restrictions = self.node_restrictions(entry.run_time, now, entry)
        if promise := self.calendar.active_for(entry, now):
            restrictions.pass_nominations(self.order, promise.restriction.nodes)
            if not self.calendar.may_borrow(entry, now):
                restrictions.backfill_seconds = promise.spec.end - now
            return self.with_reserved_quota(restrictions, entry, now)
        if self.nominations.of_pod_groups:
            restrictions.respect_pod_groups(entry, self.order, now)
        if self.nominations.by_uid:
            restrictions.respect_nominations(entry, self.order, now)
        return self.with_reserved_quota(restrictions, entry, now)

    def with_reserved_quota(self, restrictions: Restrictions, entry: QueueEntry, now: float) -> Restrictions:
        if self.calendar.promises:
            self.calendar.earmark_quota(
                restrictions, entry, self.tree, self.with_quota_under(entry.queue.root), now
            )
        return restrictions

    def why_queue_is_closed(self, namespace: str, local_name: str) -> PendingCause | None:
        """Why no Workload of this LocalQueue can be admitted."""
        local = self.tree.local_queues.get(f"{namespace}/{local_name}")
        if local is None:
            message = f"LocalQueue {local_name} does not exist in namespace {namespace}"
            return PendingCause("Misconfigured", message)
        name = local.spec.cluster_queue
        queue = self.tree.queues.get(name)
        if queue is None:
            message = f"ClusterQueue {name} of LocalQueue {local_name} does not exist"
            return PendingCause("Misconfigured", message)
        if queue.inactive:
            message = f"ClusterQueue {name} is inactive: {queue.inactive.message}"
            return PendingCause("Misconfigured" if queue.is_misconfigured else "Suspended", message)
        if (stop := local.spec.stop_policy) != "None":
            return PendingCause("Suspended", f"LocalQueue {local_name} is inactive: its stopPolicy is {stop}")
        selector = queue.spec.namespace_selector
        labels = {"kubernetes.io/metadata.name": namespace} | self.config.namespace_labels.get(namespace, {})
        if selector is None or not selector.matches(labels):
            hint = "" if selector else ", which is unset; {} matches every namespace"
            message = f"Namespace {namespace} does not match the namespaceSelector of ClusterQueue {name}"
            return PendingCause("Misconfigured", message + hint)
        return None

    def why_quota_is_void(self, entry: QueueEntry, now: float) -> str | None:
        """Why the Workload may not start, or grow, on the quota that it has."""
        info, workload, queue, local = entry.info, entry.info.workload, entry.queue, entry.local_queue
        if cause := self.why_queue_is_closed(workload.metadata.namespace, workload.spec.queue_name):
            return cause.message
        # A running job follows its queue and its flavors to their new names. Any other is admitted anew.
        runs, usage = info.attempt.start.resumed, info.quota_usage
        if not (
            usage and local and local.spec.cluster_queue == (queue.name if runs else usage.cluster_queue)
        ):
            name = workload.spec.queue_name
            return f"LocalQueue {name} no longer leads to the ClusterQueue that gave the quota"
        for fr, charged in entry.successors.items():
            if not (runs and is_renamed(fr, charged, entry.admitted_labels, self.config)):
                return f"ClusterQueue {queue.name} no longer has quota for {fr[1]} of flavor {fr[0]}"
        if exceeded := exceeded_limit(entry):
            return describe_exceeded_limit(exceeded)
        if (
            not self.calendar.may_borrow(entry, now)
            and queue in queue.root.borrowers
            and self._borrows_for_good(entry)
        ):
            return "A job with recovery none may not borrow"
        if info.plan and info.observed.running_attempt is None:
            for why, avoided in self.node_restrictions(entry.ends_at(now) - now, now, entry).avoid.items():
                if lost := set(entry.nodes).intersection(avoided):
                    return f"Node {min(lost)} is ruled out by {why}"
        return None

    def _borrows_for_good(self, entry: QueueEntry) -> bool:
        """Whether the queue's Workloads that can never be preempted together exceed its nominal quota."""
        kept = [
            each.usage
            for each in self.with_quota_in[entry.queue]
            if each.recovery == "none" and not each.reserved
        ]
        quota = entry.queue.quota
        return any(sum(usage.get(fr, 0) for usage in kept) > quota.get(fr, 0) for fr in entry.usage)


def exceeded_limit(entry: QueueEntry) -> Shortage | None:
    return next(filter(None, map(entry.queue.exceeded_limit, entry.usage)), None)


def describe_exceeded_limit(shortage: Shortage) -> str:
    tenant, fr, _ = shortage
    limit = quantity.spell(fr[1], (tenant.limit(fr) or 0) if fr in tenant.quota else 0)
    return f"{tenant.kind} {tenant.name} now allows {limit} {fr[1]} of flavor {fr[0]}, and more is in use"
