"""Commits a job's highest possible cost before it starts, so that jobs cannot overspend together."""

import math
from collections import defaultdict

from admission.checks.base import BuiltinCheck, CheckContext
from admission.checks.budget import costs, ledger, prices
from admission.checks.budget.commitments import BudgetScope, Commitments
from admission.checks.budget.meter import UsageMeter
from admission.checks.outcome import CheckInput, CheckOutcome
from admission.checks.run_time import queue_of, run_limit, seconds_left
from admission.checks.timing import admission_fingerprint, open_states
from admission.policy.workload.info import WorkloadInfo
from kube.api.budget import Budget, BudgetApproval
from kube.api.workload import Workload
from kube.runtime.backoff import Backoff
from kube.runtime.client import ApiError
from kube.runtime.informer import object_informer


class BudgetCheck(BuiltinCheck[Budget]):
    """A commitment is stored only as the check's Ready state, from which a new leader restores it."""

    controller_name = costs.CONTROLLER_NAME
    parameters_kind = Budget

    def __init__(self, context: CheckContext, meter: UsageMeter) -> None:
        super().__init__(context)
        self._meter = meter
        self._approvals = object_informer(self._handle.client, BudgetApproval, self._approval_changed)
        self._restored: set[str] = set()
        self._commitments = Commitments(self._spent, self._remaining)
        self._waiting: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        """By budget and tenant, the UIDs of the Workloads that wait for budget, in order of arrival."""
        self._scopes: dict[tuple[str, str], BudgetScope] = {}
        self._unpriced: dict[tuple[str, str], set[str]] = {}
        """By budget and tenant, the flavors whose usage `_spent` last found to have no price."""

    async def prepare(self, parameters: Budget) -> None:
        if not self._restored:
            self._context.spawn(self._approvals.run())
            self._handle.on_workload(self._drop_orphaned_approval)
        await self._approvals.synced.wait()
        await self._meter.loaded.wait()
        if parameters.key not in self._restored:
            self._restored.add(parameters.key)
            self._restore(parameters.key)

    async def evaluate(self, given: CheckInput[Budget]) -> CheckOutcome:
        """It never awaits, so no other job is evaluated between summing the costs and committing this one."""
        info, budget, workload = given.info, given.parameters, given.info.workload
        queue = queue_of(workload, self._handle.config)
        if queue is None:
            return CheckOutcome("Pending", "Waiting for the job's queue", recheck_at=given.now + 10)
        try:
            rate, gpus = costs.hourly_rate(
                budget.spec, workload, queue, self._meter.shares.largest, self._handle.config.card_sizes
            )
        except prices.UnpricedError as error:
            return CheckOutcome("Pending", f"Budget {budget.key} {error}")
        if not gpus:
            return CheckOutcome("Ready", "The job uses no GPUs")
        if (limit := run_limit(workload, queue)) is None:
            return costs.without_run_time(budget)
        scope = BudgetScope(budget.key, queue.key, workload.metadata.namespace)
        if self._scopes.get((info.uid, given.check.key), scope) != scope:
            self.close(info.uid, given.check.key)
        self._scopes[info.uid, given.check.key] = scope
        job = costs.JobCost(
            namespace=workload.metadata.namespace,
            name=workload.metadata.name,
            tenant=costs.tenant_of(budget.spec, queue.key, scope.namespace),
            whole=rate * limit / 3600,
            remaining=self._remaining(budget, info.uid, given.now),
            passed=given.passed,
            has_quota=workload.status.admission is not None,
        )
        sequence = self._commitments.sequence_of(scope, info.uid, gpus * limit)
        spent, committed = self._commitments.ahead_of(budget, job.tenant, info.uid, sequence, given.now)
        if not given.passed and (flavors := self._unpriced.get((budget.key, job.tenant))):
            cause = f"{prices.UnpricedError(min(flavors))}, which {job.tenant} has used in this period"
            return CheckOutcome("Pending", f"Budget {budget.key} {cause}", recheck_at=given.now + 900)
        approval = self._approvals.items.get(info.uid)
        outcome = costs.evaluate_cost(budget, job, spent, committed, approval, given.now)
        self._waiting[budget.key, job.tenant].pop(info.uid, None)
        if outcome.state == "Ready":
            self._commitments.commit(scope, job, info.uid, sequence, gpus * limit)
        elif outcome.recheck_at is not None:
            self._waiting[budget.key, job.tenant][info.uid] = None
        return outcome

    def inputs(self, info: WorkloadInfo) -> object:
        workload = info.workload
        return admission_fingerprint(workload), run_limit(workload, queue_of(workload, self._handle.config))

    def close(self, uid: str, check: str) -> None:
        if (scope := self._scopes.pop((uid, check), None)) is None:
            return
        waiting_sets = [self._waiting[scope.budget, tenant] for tenant in scope[1:]]
        for uids in waiting_sets:
            uids.pop(uid, None)
        if self._commitments.withdraw(scope, uid):
            # Creation times are whole seconds, so the order of arrival breaks ties.
            waiting = filter(None, map(self._handle.workloads.get, waiting_sets[0] | waiting_sets[1]))
            for info in sorted(waiting, key=lambda info: (-info.priority, info.queued_at)):
                self._enqueue(info.uid)

    def _restore(self, budget: str) -> None:
        config = self._handle.config
        checks = {
            name
            for name, check in config.checks.items()
            if check.spec.controller_name == self.controller_name
            and check.spec.parameters is not None
            and check.spec.parameters.name == budget
        }
        for info in sorted(self._handle.workloads.values(), key=lambda info: info.started_at or math.inf):
            for name, state in open_states(info, config, checks).items():
                if state.state == "Ready" and (queue := queue_of(info.workload, config)):
                    scope = BudgetScope(budget, queue.key, info.workload.metadata.namespace)
                    self._scopes[info.uid, name] = scope
                    self._commitments.restore(scope, info.uid)

    def _spent(self, budget: Budget, tenant: str, now: float) -> float:
        self._meter.catch_up()
        period = ledger.period_around(budget.spec.period, ledger.day_of(now))
        found = [
            prices.spent(record, budget, period, now)
            for record in self._meter.records.values()
            if costs.tenant_of(budget.spec, record.cluster_queue, record.namespace) == tenant
        ]
        self._unpriced[budget.key, tenant] = {flavor for _, flavors in found for flavor in flavors if flavor}
        return sum(amount for amount, _ in found)

    def _remaining(self, budget: Budget, uid: str, now: float) -> float:
        config, info = self._handle.config, self._handle.workloads.get(uid)
        if info is None or (queue := queue_of(info.workload, config)) is None:
            return 0.0
        try:
            rate, gpus = costs.hourly_rate(
                budget.spec, info.workload, queue, self._meter.shares.largest, self._handle.config.card_sizes
            )
        except prices.UnpricedError:
            return 0.0
        seconds = (seconds_left(info, config, now) or 0.0) - self._meter.owed(uid, now) / (gpus or 1)
        return rate * max(0.0, seconds) / 3600

    def _approval_changed(self, uid: str, old: BudgetApproval | None, new: BudgetApproval | None) -> None:
        self._enqueue(uid)
        self._drop_orphaned_approval(uid)

    def _drop_orphaned_approval(self, uid: str) -> None:
        """The garbage collector cannot do this, because a Workload cannot own a cluster-scoped object."""
        if uid in self._approvals.items and uid not in self._handle.workloads:
            self._context.spawn(self._delete_if_orphaned(uid, self._approvals.items[uid]))

    async def _delete_if_orphaned(self, uid: str, approval: BudgetApproval) -> None:
        client, backoff = self._handle.client, Backoff(1.0, 30.0)
        for _ in range(8):
            try:
                found = await client.find(Workload.resource, approval.spec.workload, approval.spec.namespace)
                if found is None or found["metadata"]["uid"] != uid:
                    await client.delete(approval.resource, uid)
                    return
            except ApiError:
                pass  # The next leader tries again.
            await backoff.pause()
