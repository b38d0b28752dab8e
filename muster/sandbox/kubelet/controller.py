"""Simulates all kubelets from two watches. A pod takes one write to start and one to end."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from kube.api.meta import ObjectReference
from kube.resources import EVENTS, NODES, PODS, Json
from kube.runtime.backoff import Backoff
from kube.runtime.client import ApiError, Client
from kube.runtime.events import event_body
from kube.runtime.informer import Informer
from muster.sandbox.kubelet import device_plugin
from muster.sandbox.kubelet.admission import ALLOCATION_FAILED, admission_failure, refusal
from muster.sandbox.kubelet.lifecycle import Lifecycle, PodState
from muster.sandbox.kubelet.records import KubeletNode, KubeletPod, read_node, read_pod
from muster.sandbox.kubelet.status import status
from placement.model.cards import GPU

_WRITERS = 16


@dataclass(slots=True)
class _PodRun:
    pod: KubeletPod
    state: PodState
    reported: PodState
    lifecycle: Lifecycle | None = None
    deleted: float | None = None
    timer: asyncio.TimerHandle | None = None
    queued: bool = False
    deleting: bool = False
    """An API server that stops halfway through the deletion leaves the pod with no grace period."""
    allocating: bool = False
    """The device plugin has yet to answer."""


class FakeKubelets:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._nodes = Informer(client, NODES, read_node, self._node_changed)
        self._pods = Informer(client, PODS, read_pod, self._pod_changed, field_selector="spec.nodeName!=")
        self._runs: defaultdict[str, dict[str, _PodRun]] = defaultdict(dict)  # node -> pod UID -> run
        self._writes: asyncio.Queue[Callable[[], Awaitable[object]]] = asyncio.Queue()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WRITERS):
                tasks.create_task(self._write_for_ever())
            # Pods first, so that after a restart those that run are counted before a new one is admitted.
            tasks.create_task(self._pods.run())
            await self._pods.synced.wait()
            tasks.create_task(self._nodes.run())

    def _node_changed(self, name: str, old: KubeletNode | None, new: KubeletNode | None) -> None:
        if new and new.taint_patch:
            self._writes.put_nowait(partial(self._client.patch, NODES, name, new.taint_patch))
        if new and new.ready and not (old and old.ready):
            for run in self._runs[name].values():
                self._advance(run)

    def _pod_changed(self, _key: str, old: KubeletPod | None, pod: KubeletPod | None) -> None:
        if pod is None:
            if old and (timer := self._runs[old.node].pop(old.uid).timer):
                timer.cancel()
            return
        running, now = pod.phase == "Running", time.time()
        stored = PodState(pod.phase, containers_ready=running, ready=running)
        run = self._runs[pod.node].setdefault(pod.uid, _PodRun(pod, stored, stored))
        run.pod = pod
        if stored.ended:
            run.state = run.reported = stored
        if running and run.lifecycle is None:
            run.lifecycle = Lifecycle(now, now)
        if pod.grace is not None and run.deleted is None:
            run.deleted = now
            if (
                run.lifecycle
                and not run.state.ended
                and (node := self._nodes.items.get(pod.node))
                and node.ready
            ):
                subject = ObjectReference("v1", "Pod", pod.namespace, pod.name, pod.uid)
                event = event_body(subject, "kubelet", "Killing", "Stopping the containers", False, now)
                self._writes.put_nowait(partial(self._record, event))
        self._advance(run)

    def _advance(self, run: _PodRun) -> None:
        """Decides at once, in event order, so that two pods never both get a node's last free capacity."""
        pod, now = run.pod, time.time()
        if run.timer:
            run.timer.cancel()
            run.timer = None
        node = self._nodes.items.get(pod.node)
        if node is None or not node.ready:
            return
        if run.lifecycle is None and not run.state.ended:
            others = self._runs[pod.node].values()
            running = [other.pod for other in others if other.lifecycle and not other.state.ended]
            run.state, run.lifecycle = admission_failure(pod, node, running) or run.state, Lifecycle(now, now)
            if node.shares_gpus and GPU in pod.requests and not run.state.ended:
                run.allocating = True
                self._writes.put_nowait(partial(self._allocate, run))
        if run.allocating:
            return
        if run.lifecycle and not run.state.ended:
            run.state, changes = run.lifecycle.advance(pod, run.deleted, now)
            if changes < math.inf:
                run.timer = asyncio.get_running_loop().call_later(changes - now + 0.001, self._advance, run)
        if not run.queued and (run.state != run.reported or (run.state.ended and pod.grace)):
            run.queued = True
            self._writes.put_nowait(partial(self._report, run))

    async def _allocate(self, run: _PodRun) -> None:
        pod = run.pod
        if fault := await device_plugin.allocate(self._client, pod.node, pod.namespace, pod.name):
            run.state = refusal(ALLOCATION_FAILED, f"Allocate failed: {fault}")
        run.allocating = False
        self._advance(run)

    async def _record(self, event: Json) -> None:
        try:
            await self._client.create(EVENTS, event)
        except ApiError as error:
            if error.transient:  # A namespace that is being deleted refuses it for good.
                raise

    async def _report(self, run: _PodRun) -> None:
        pod = run.pod
        while (state := run.state) != run.reported and run.lifecycle:
            patch = {
                "metadata": {"uid": pod.uid},
                "status": status(pod, state, run.lifecycle, time.time()),
            }
            await self._client.patch(
                PODS, pod.name, patch, pod.namespace, subresource="status", kind="strategic-merge"
            )
            if not run.reported.ended:
                run.reported = state
        if state.ended and (run.pod.grace or run.deleting):
            run.deleting = True
            await self._client.delete(PODS, pod.name, pod.namespace, uid=pod.uid, grace_seconds=0)
        run.queued = False

    async def _write_for_ever(self) -> None:
        backoff = Backoff()
        while True:
            write = await self._writes.get()
            try:
                await write()
                backoff.reset()
            except ApiError as error:
                # Any other refusal means that the object is gone or has changed, which its watch will tell.
                if error.transient or error.status == 403:
                    await backoff.pause()
                    self._writes.put_nowait(write)
