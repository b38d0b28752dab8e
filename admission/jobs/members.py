"""Writes to an admitted job's pods: gives them notice of a stop, and deletes those that must go."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from admission.jobs.info import JobInfo
from admission.jobs.observe import live_members
from admission.jobs.pods import JobPod
from admission.jobs.writes import in_batches
from admission.policy.effects import DesiredJob
from admission.policy.workload.info import WorkloadInfo
from kube import keys
from kube.api.meta import Time
from kube.objects.node_faults import fault_affects
from kube.objects.nodes import is_removed, is_unreachable, node_of
from kube.resources import NODES, PODS, Json
from kube.runtime.client import ApiError, Client
from placement.model.gang import Node
from placement.model.outcome import Plan

_STRAY_SECONDS = 5.0
"""How long a stopped or deleted job's own controller gets to delete its pods."""
SHORT_GRACE_SECONDS = 30
"""Kubernetes' default. It is not 0, so that the kubelet still confirms that the pod has stopped."""


class MemberReconciler:
    def __init__(self, client: Client, nodes: Mapping[str, Node], requeue: Callable[[str], None]) -> None:
        self._client, self._nodes, self._requeue = client, nodes, requeue

    async def reconcile(
        self, info: JobInfo, workload: WorkloadInfo | None, desired: DesiredJob | None
    ) -> None:
        alive = live_members(info.pods.values())
        unwanted = self._strays(info, alive)
        if alive and desired and workload:
            running = [pod for pod in alive if pod.reservation == desired.reservation and not pod.terminating]
            unwanted += on_lost_nodes(running, desired.lost_nodes, self._nodes)
            if workload.plan and workload.workload.spec.elastic:
                unwanted += surplus(running, desired.counts, workload.plan)
            notice = None if desired.notice_deadline is None else Time(desired.notice_deadline).text()
            unaware, change = (
                [pod for pod in running if pod.stop.notice != (notice or "")],
                {keys.NOTICE: notice},
            )
            await in_batches([partial(self._patch, info, pod, {"annotations": change}) for pod in unaware])
        given_up = workload.status.stranded_pods if workload and workload.gives_up_pods else {}
        for pod in alive:
            if pod.terminating and pod.node and (pod.name in given_up or await self._is_removed(pod.node)):
                await self._delete(info, pod, grace=0)
        await in_batches([partial(self._delete, info, pod) for pod in unwanted])
        if workload and workload.grace_shortened:
            slow = slow_to_stop(alive, whole_gang=desired is None)
            await in_batches([partial(self._delete, info, pod, grace=SHORT_GRACE_SECONDS) for pod in slow])

    def _strays(self, info: JobInfo, alive: list[JobPod]) -> list[JobPod]:
        """Pods of a stopped job that no controller deletes would otherwise keep their GPUs for ever."""
        job = info.job
        may_delete = info.job_is_gone if job is None else not job.finished and not info.resuming
        current = job.reservation if job else None
        strays = [pod for pod in alive if may_delete and pod.reservation != current and not pod.terminating]
        if not strays:
            info.strays_since = None
        elif info.strays_since is None:
            info.strays_since = time.monotonic()
            asyncio.get_running_loop().call_later(_STRAY_SECONDS + 0.1, self._requeue, info.key)
        elif time.monotonic() - info.strays_since >= _STRAY_SECONDS:
            return strays
        return []

    async def _is_removed(self, name: str) -> bool:
        """The API confirms the cache, since a forced deletion on a live node would let a pod run unseen."""
        if not is_removed(self._nodes.get(name)):
            return False
        raw = await self._client.find(NODES, name)
        return raw is None or is_removed(node_of(raw))

    async def _delete(self, info: JobInfo, pod: JobPod, *, grace: int | None = None) -> None:
        if finalizer := info.job and info.job.pod_tracking_finalizer:
            await self._patch(info, pod, {"$deleteFromPrimitiveList/finalizers": [finalizer]})
        await self._client.delete(PODS, pod.name, info.namespace, uid=pod.uid, grace_seconds=grace)

    async def _patch(self, info: JobInfo, pod: JobPod, metadata: Json) -> None:
        body = {"metadata": {"uid": pod.uid, **metadata}}
        try:
            await self._client.patch(PODS, pod.name, body, info.namespace, kind="strategic-merge")
        except ApiError as error:
            if error.status != 404:
                raise


def slow_to_stop(pods: list[JobPod], *, whole_gang: bool) -> list[JobPod]:
    """Those with a long grace period and, if the whole gang must go, those that nobody has deleted."""
    return [
        pod
        for pod in pods
        if ((pod.stop.grace_seconds or 0) > SHORT_GRACE_SECONDS if pod.terminating else whole_gang)
    ]


def surplus(pods: list[JobPod], counts: dict[str, int], plan: Plan) -> list[JobPod]:
    """The pods in the slots that a shrinking gang gives up. The job's own controller might pick others."""
    leaving = []
    for role, count in counts.items():
        bound = [pod for pod in pods if pod.role == role and pod.node]
        kept_slots, extra = Counter(plan.nodes.get(role, ())[:count]), []
        for pod in sorted(bound, key=lambda pod: (pod.rank or 0, pod.name)):
            kept_slots[pod.node] -= 1
            if kept_slots[pod.node] < 0:
                extra.append(pod)
        leaving += extra[::-1][: max(0, len(bound) - count)]
    return leaving


def on_lost_nodes(pods: list[JobPod], lost: tuple[str, ...], nodes: Mapping[str, Node]) -> list[JobPod]:
    """A member without a GPU stays on a node that has lost only its GPUs."""

    def is_lost(pod: JobPod, node: Node | None) -> bool:
        if pod.uses_gpus or node is None or is_removed(node) or is_unreachable(node):
            return True
        return fault_affects(node.fault, uses_gpus=False)

    return [pod for pod in pods if pod.node in lost and is_lost(pod, nodes.get(pod.node))]
