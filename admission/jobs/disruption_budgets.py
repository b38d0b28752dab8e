"""Spends PodDisruptionBudgets for all the pods of a stop at once, before any of them is touched.

The Eviction API takes one pod at a time, so it could leave a gang half stopped, and a Job would count each
pod as failed. This makes the write that the API server makes for an eviction, for many pods together: it
lowers `disruptionsAllowed` and adds to `disruptedPods`, on condition that the budget has not changed since it
was read. The disruption controller then counts those pods as gone for two minutes.
"""

import asyncio
import time
from collections.abc import Iterable

from admission.controllers.handle import Handle
from admission.controllers.workqueue import WorkQueue
from admission.jobs.members import surplus
from admission.jobs.observe import live_members, pdb_of
from admission.jobs.pods import JobPod, read_pod
from admission.jobs.unstructured import labels_of
from admission.policy.effects import SpendBudgets
from kube import keys
from kube.api.meta import Time
from kube.resources import DISRUPTION_BUDGETS, PODS, Json
from placement.model.outcome import Plan


class BudgetRefused(Exception):
    """Its argument is the budget's `namespace/name`."""


class DisruptionBudgetController:
    def __init__(self, handle: Handle) -> None:
        self.queue: WorkQueue[str] = WorkQueue("disruption-budget", self._reconcile)
        self._spending = asyncio.Lock()
        """So that two gangs cannot each take a part of what both need."""
        self._client, self._loop = handle.client, handle.loop
        self._loop.effect_handlers[SpendBudgets] = lambda request: self.queue.add(request.ref.uid)

    async def _reconcile(self, uid: str) -> None:
        info = self._loop.engine.workloads.get(uid)
        if info is None:
            return
        renewal = info.attempt.budget_renewal.request if info.awaits_pods else None
        if (request := info.attempt.budgets.request or renewal) is None:
            return
        refused_by = ""
        try:
            # Most jobs have no budget, and need no lock to learn that.
            if info.observed.disruption_budgets or await self._patches(request, info.plan):
                await self._spend(request, info.plan)
        except BudgetRefused as refusal:
            refused_by = str(refusal)
        self._loop.submit(self._loop.engine.observe_budgets, request, refused_by)

    async def _spend(self, request: SpendBudgets, plan: Plan | None) -> None:
        namespace = request.ref.namespace
        async with self._spending:
            for name, patch in (await self._patches(request, plan)).items():
                self._loop.fence()
                await self._client.patch(DISRUPTION_BUDGETS, name, patch, namespace, subresource="status")

    async def _patches(self, request: SpendBudgets, plan: Plan | None) -> dict[str, Json]:
        budgets = await self._client.list(DISRUPTION_BUDGETS, request.ref.namespace)
        return spending_patches(budgets, await self._leaving(request, plan), time.time()) if budgets else {}

    async def _leaving(self, request: SpendBudgets, plan: Plan | None) -> list[JobPod]:
        """They are read after the budgets, so no budget counts a pod as healthy that seems unready here."""
        ref = request.ref
        listed = await self._client.list(PODS, ref.namespace, label_selector=f"{keys.WORKLOAD}={ref.name}")
        members = live_members(read_pod(JobPod, raw, labels_of(raw)) for raw in listed)
        pods = [pod for pod in members if pod.reservation == ref.reservation_name and not pod.terminating]
        return surplus(pods, request.keep, plan) if request.keep and plan else pods


def spending_patches(budgets: Iterable[Json], pods: list[JobPod], now: float) -> dict[str, Json]:
    """By name, the patch of each budget that covers some of the pods. No pod is paid for twice."""
    patches = {}
    for raw in budgets:
        if not (pdb := pdb_of(raw)) or not (
            covered := [pod for pod in pods if pdb.selector.matches(pod.labels)]
        ):
            continue
        metadata, status = raw["metadata"], raw.get("status") or {}
        cost = sum(pod.ready and pod.name not in (status.get("disruptedPods") or ()) for pod in covered)
        up_to_date = status.get("observedGeneration", 0) >= metadata["generation"]
        if cost and (cost > pdb.budget.allowed or not up_to_date):
            raise BudgetRefused(pdb.budget.name)
        # An unready pod is listed too, so that it adds nothing to the budget if it becomes ready now.
        disrupted = dict.fromkeys((pod.name for pod in covered), Time(now).text("seconds"))
        patches[metadata["name"]] = {
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": {"disruptionsAllowed": pdb.budget.allowed - cost, "disruptedPods": disrupted},
        }
    return patches
