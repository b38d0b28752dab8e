"""Watches every kind of job and all pods, and routes their events to the job reconciler."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from admission.controllers.handle import Handle
from admission.jobs.children import ChildJob, child_job_of
from admission.jobs.compression import JobCompressor
from admission.jobs.description import KindDescription, Kinds
from admission.jobs.gated.controller import GatedPodController
from admission.jobs.gated.pods import SINGLE_POD, GatedPod, gated_pod_of
from admission.jobs.gated.sets import gated_set_of
from admission.jobs.job import ORPHANED, GenericJob, subject_of, workload_name_of
from admission.jobs.kueue import Kueue
from admission.jobs.pods import JobPod, is_assigned, job_pod_of
from admission.jobs.reconciler import JobReconciler
from admission.jobs.roles import InvalidJob
from admission.jobs.suspendable import JobSource, is_suspended, parse_job, why_not_queued
from kube.api.meta import key_of
from kube.resources import PODS, Json, Resource
from kube.runtime.informer import Informer

_LIST_SECONDS = 10.0

_CachedJob = GenericJob | ChildJob
_CachedPod = JobPod | Literal[True]
"""Of a pod outside the queues, all that is kept is that it is assigned to a node."""


class JobWatches:
    def __init__(
        self, handle: Handle, kinds: Kinds, kueue: Kueue, gate_above: int, jobs: JobReconciler
    ) -> None:
        self.pods: Informer[_CachedPod] = Informer(
            handle.client, PODS, self._parse_pod, self._pod_changed, batched=True, by_uid=True
        )
        self._handle, self._client, self._kinds, self._kueue = handle, handle.client, kinds, kueue
        self._gate_above, self._jobs = gate_above, jobs
        self._gated = GatedPodController(handle, kinds, jobs)
        self.on_pod: list[Callable[[JobPod, bool], None]] = []
        """Called with each admitted pod that has changed, and whether it has left its Workload."""
        self._listed: list[asyncio.Event] = []

    def start(self, tasks: asyncio.TaskGroup) -> None:
        """Watches each kind for as long as the API serves it, which may begin or end at any time."""
        for kind in self._kinds.values():
            group, version, plural, *_ = kind.resource
            self._listed.append(listed := asyncio.Event())
            watch = partial(self._watch, kind, listed)
            tasks.create_task(self._handle.discovery.follow(group, plural, [version], watch))

    async def wait_for_jobs(self) -> None:
        """A kind that cannot be listed, as when RBAC forbids it, must not stop the others."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LIST_SECONDS):
                for listed in self._listed:
                    await listed.wait()
        self._gated.start()
        self._jobs.kind_synced(SINGLE_POD)

    def stop(self) -> None:
        self._gated.stop()

    async def _watch(self, kind: KindDescription, listed: asyncio.Event, resource: Resource | None) -> None:
        async with asyncio.TaskGroup() as tasks:
            if resource:
                informer = self._informer(kind, resource)
                tasks.create_task(informer.run())
                await informer.synced.wait()
            if not listed.is_set():
                self._jobs.kind_synced(kind.kind)
                listed.set()

    def _informer(self, kind: KindDescription, resource: Resource) -> Informer[Any]:
        if kind.gated:
            return Informer(self._client, resource, partial(gated_set_of, kind), self._gated.set_changed)

        source = JobSource(self._client, kind, self._kueue, self._gate_above, JobCompressor())

        is_child_kind = any(one.children and one.children.kind == kind.kind for one in self._kinds.values())

        def parse(raw: Json) -> _CachedJob | None:
            job = parse_job(source, raw)
            # Only a job that was queued until now, or perhaps before this watch began, can have a Workload.
            left = job is None and (key_of(raw) in informer.items or not informer.synced.is_set())
            if left and is_suspended(kind, raw) and (cause := why_not_queued(self._kueue, raw)):
                self._jobs.job_removed(f"{raw['metadata']['namespace']}/{workload_name_of(kind, raw)}", cause)
            return job or (child_job_of(kind, raw) if is_child_kind else None)

        def warn(raw: Json, error: Exception) -> None:
            if isinstance(error, InvalidJob):
                self._handle.events.record(subject_of(kind, raw), "InvalidJob", str(error), warning=True)

        informer = Informer(self._client, resource, parse, self._job_changed, on_unreadable=warn)
        return informer

    def _job_changed(self, key: str, old: _CachedJob | None, new: _CachedJob | None) -> None:
        if isinstance(old, ChildJob) and not (isinstance(new, ChildJob) and new.workload == old.workload):
            self._jobs.child_changed(key, old, removed=True)
        if isinstance(new, ChildJob):
            self._jobs.child_changed(key, new)
        if isinstance(new, GenericJob):
            self._jobs.job_changed(new)
        elif isinstance(old, GenericJob):
            self._jobs.job_removed(old.key, old.finished or (ORPHANED if old.orphaning else None))

    def _parse_pod(self, raw: Json) -> _CachedPod | None:
        self._jobs.related.volumes.storage.users.observe(raw)
        return gated_pod_of(raw, self._kinds) or job_pod_of(raw) or is_assigned(raw) or None

    def _pod_changed(self, uid: str, old: _CachedPod | None, new: _CachedPod | None) -> None:
        if new is None:
            self._jobs.related.volumes.storage.users.forget(uid)
        self._gated.pod_changed(_gated(old), _gated(new))
        before, after = _admitted(old), _admitted(new)
        if before and (after is None or after.workload != before.workload):
            self._jobs.pod_changed(before, removed=True)
            for listener in self.on_pod:
                listener(before, True)
        if after:
            for listener in self.on_pod:
                listener(after, False)
            self._jobs.pod_changed(after)
            if before is None or before.node != after.node:
                self._handle.throttle.note()
        if _takes_capacity(old) and not _takes_capacity(new):
            self._handle.capacity.changed(engine_knows=before is not None)


def _gated(pod: _CachedPod | None) -> GatedPod | None:
    return pod if isinstance(pod, GatedPod) else None


def _admitted(pod: _CachedPod | None) -> JobPod | None:
    return pod if isinstance(pod, JobPod) and pod.workload else None


def _takes_capacity(pod: _CachedPod | None) -> bool:
    return pod is True or (pod is not None and bool(pod.node) and not pod.ended)
