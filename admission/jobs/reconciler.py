"""Reconciles each queued job with its Workload, like the JobReconciler of Kueue's jobframework.

`_observe` runs on every change and reports the job to the engine. `_reconcile` then makes the writes: it
creates or updates the Workload, and resumes or suspends the job as the engine desires.
"""

import asyncio
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from msgspec import UNSET
from msgspec.structs import replace

from admission.controllers.handle import Handle
from admission.controllers.workloads import event_subject
from admission.controllers.workqueue import WorkQueue
from admission.jobs.children import ChildJob
from admission.jobs.info import JobInfo, namespace_of
from admission.jobs.job import DELETED, LEFT_TO_KUEUE, ORPHANED, UNQUEUED, GenericJob, owner_reference
from admission.jobs.members import MemberReconciler
from admission.jobs.observe import live_members, observe_job
from admission.jobs.pods import JobPod
from admission.jobs.real_pod_tracker import RealPodTracker
from admission.jobs.related_objects import RelatedObjects
from admission.jobs.resource_quota import ResourceQuotaCheck
from admission.jobs.roles import InvalidJob
from admission.jobs.sizes import running_counts, with_counts, within_resource_quota
from admission.jobs.workload_spec import (
    DesiredWorkload,
    annotations_from_job,
    apply_plain_gangs,
    desired_workload,
    plain_gang_namespaces,
)
from admission.policy.effects import SyncJob
from admission.policy.reasons import FinishCause, PendingCause
from kube import keys
from kube.api.meta import ObjectMeta, find_condition, is_true
from kube.api.workload import FINISHED, REQUEUED, Workload
from kube.interning import interned
from kube.runtime.client import ApiError

_POD_SECONDS = 0.005
"""Short, since the watch has already gathered the events."""
_STARTING_POD_SECONDS = 0.3
"""For a pod that is neither ready nor stopping. No start and no release of quota waits for such news."""
_OUT_OF_DATE = PendingCause("PendingEvaluation", "the job has changed, and its Workload is being updated")
_UNLISTED = PendingCause("Misconfigured", "Muster cannot list jobs of this kind; the sidecar's log says why")


class JobReconciler:
    def __init__(self, handle: Handle, max_gang_size: int) -> None:
        client, loop, workloads = handle.client, handle.loop, handle.workload_controller
        self.queue: WorkQueue[str] = WorkQueue("job", self._reconcile, tenant_of=namespace_of)
        self.related = RelatedObjects(client, self._invalidate, self._namespace_changed)
        self._quotas = ResourceQuotaCheck(client, self.related, self._namespace_changed)
        self.informers = [*self.related.informers, self._quotas.informer]
        self._members = MemberReconciler(client, handle.nodes, self.queue.add)
        self._events, self._workloads, self._nodes = handle.events, workloads, handle.nodes
        self._faults = handle.node_cache.faults
        self._loop, self._engine, self._config = loop, loop.engine, loop.engine.config
        self._max_gang_size = max_gang_size
        self._by_key: dict[str, JobInfo] = {}
        self._by_namespace: dict[str, dict[str, None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        """Delayed observations, by key or by namespace."""
        self._synced_kinds: set[str] = set()
        self._started = False
        self.real_pods = RealPodTracker(
            client, handle.namespace, self.related, handle.nodes, self._by_key, self._observe_and_enqueue
        )
        loop.effect_handlers[SyncJob] = self._desired_job_changed
        workloads.on_change.append(self._workload_changed)
        handle.node_cache.on_health_change.append(self._node_changed)
        handle.on_config(self._config_changed)

    def start(self) -> None:
        """Call once every cache is filled. Until then, the absence of a job or pod means nothing."""
        self._started = True
        for key in list(self._by_key):
            self._observe_and_enqueue(key)

    def stop(self) -> None:
        self._started = False
        for timer in self._timers.values():
            timer.cancel()

    # Event handlers.

    def kind_synced(self, kind: str) -> None:
        """All jobs of this kind have been listed, so one that is missing is gone."""
        self._synced_kinds.add(kind)
        if self._started:
            self.start()

    def job_changed(self, job: GenericJob) -> None:
        info = self._info(job.key)
        if info.job and job.revision <= info.job.revision:
            return
        if info.job is None or job.fingerprint != info.job.fingerprint:
            info.desired_workload = info.role_usage = None
        info.job, info.gone_because = job.with_children(info.children.values()), None
        info.set_reservation(job.reservation)
        self._observe_and_enqueue(info.key)

    def child_changed(self, key: str, child: ChildJob, *, removed: bool = False) -> None:
        info = self._info(child.workload)
        if removed:
            info.children.pop(f"{child.kind}/{key}", None)
        else:
            info.children[f"{child.kind}/{key}"] = child
        if info.job and (job := info.job.with_children(info.children.values())) is not info.job:
            if job.needed != info.job.needed:
                info.desired_workload = info.role_usage = None
            info.job = job
        self._observe_and_enqueue(info.key)

    def job_removed(self, key: str, cause: FinishCause | None) -> None:
        info = self._info(key)
        info.job = info.desired_workload = info.role_usage = None
        info.gone_because = info.gone_because or cause
        self._observe_and_enqueue(key)

    def pod_changed(self, pod: JobPod, *, removed: bool = False) -> None:
        info = self._info(pod.workload)
        if removed:
            info.pods.pop(pod.uid, None)
        else:
            info.pods[pod.uid] = pod
            if info.history:
                info.history.observe(pod)
        # An observation costs a pass over the gang, so a larger gang's events are batched for longer.
        delay = _STARTING_POD_SECONDS if pod.is_starting and not removed else _POD_SECONDS
        self._later(info.key, delay + len(info.pods) / 5000, self._observe_and_enqueue)

    def _config_changed(self) -> None:
        old, self._config = self._config, self._engine.config
        for namespace in plain_gang_namespaces(old) ^ plain_gang_namespaces(self._config):
            self._invalidate(namespace)
        for namespace, labels in old.namespace_labels.items():
            if labels != self._config.namespace_labels.get(namespace):
                self.real_pods.predictor.expire(namespace)  # Webhooks select namespaces by label.
        if old.priority_classes != self._config.priority_classes:
            self._invalidate(None, lambda desired: desired.spec.priority_class_ref is not None)

    def _workload_changed(self, workload: Workload) -> None:
        info, uid, status = self._info(workload.key), workload.metadata.uid, workload.status
        if info.uid != uid:
            if info.uid:
                self._workloads.forget(info.uid)
            info.uid, info.last_observed = uid, None
        # Attempt numbers carry over to the next Workload, unless this one finished before it was deleted.
        finished = find_condition(status.conditions, FINISHED)
        if workload.metadata.deletion_timestamp and (finished is None or finished.reason == "Deleted"):
            info.last_attempt = max(info.last_attempt, status.attempt - (status.admission is None))
        self._observe_and_enqueue(info.key)

    def _desired_job_changed(self, effect: SyncJob) -> None:
        if workload := self._workloads.by_uid.get(effect.uid):
            self._observe_and_enqueue(workload.key)

    def _node_changed(self, name: str) -> None:
        for info in list(self._by_key.values()) if self._started else ():
            if info.pods and any(pod.node == name for pod in info.pods.values()):
                self._observe_and_enqueue(info.key)

    def _namespace_changed(self, namespace: str) -> None:
        """A ResourceQuota changes with every pod, so these events are batched."""
        delay = 0.05 + len(self._by_namespace.get(namespace, ())) / 1000
        self._later(namespace, delay, self._observe_namespace)

    def _observe_namespace(self, namespace: str) -> None:
        del self._timers[namespace]
        for key in list(self._by_namespace.get(namespace, ())):
            self._observe_and_enqueue(key)

    def _invalidate(self, namespace: str | None, only: Callable[[DesiredWorkload], bool] = bool) -> None:
        """Has the desired Workloads computed again, in one namespace or in all."""
        found: Iterable[str] = self._by_key if namespace is None else self._by_namespace.get(namespace, ())
        for info in [self._by_key[key] for key in found]:
            if info.desired_workload and only(info.desired_workload):
                info.desired_workload = info.role_usage = None
                self._observe_and_enqueue(info.key)

    def _later(self, name: str, delay: float, observe: Callable[[str], None]) -> None:
        loop, timer = asyncio.get_running_loop(), self._timers.get(name)
        if self._started and (timer is None or loop.time() + delay < timer.when()):
            if timer:
                timer.cancel()
            self._timers[name] = loop.call_later(delay, observe, name)

    def _info(self, key: str) -> JobInfo:
        if (info := self._by_key.get(key)) is None:
            key = sys.intern(key)
            info = self._by_key[key] = JobInfo(key)
            self._by_namespace.setdefault(info.namespace, {})[key] = None
        return info

    # Observing: what the engine is told.

    def _observe_and_enqueue(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if not self._started or (info := self._by_key.get(key)) is None:
            return
        self._observe(info)
        last_update = self._engine.status_update(info.uid) if info.uid in self._workloads.deleted else None
        if last_update and last_update.done:
            self._workloads.forget(info.uid)
            info.uid, info.last_observed = "", None
        if info.job or info.uid or info.pods or info.children:
            self.queue.add(key)
            return
        del self._by_key[key]
        del self._by_namespace[info.namespace][key]
        if not self._by_namespace[info.namespace]:
            del self._by_namespace[info.namespace]

    def _observe(self, info: JobInfo) -> None:
        if (workload := self._workloads.by_uid.get(info.uid)) is None:
            return
        job, admission, desired = info.job, workload.status.admission, self._engine.desired_job(info.uid)
        # The garbage collector takes the owner off an orphaned Workload, which outlasts a restart.
        orphaned = job is None and (info.gone_because == ORPHANED or not workload.metadata.owner_references)
        runs_on = orphaned and desired is not None and bool(live_members(info.pods.values()))
        info.job_is_gone = job is None and self._kind_is_synced(workload) and not runs_on
        if job and job.elastic and job.attempt is not None:
            job = replace(job, needed=running_counts(info, job, workload.spec, self._quotas))
        attempt = job.attempt if job and job.attempt is not None else info.resuming
        if desired and not (job or info.job_is_gone):  # There is no job to read, so its pods stand for it.
            info.set_reservation(desired.reservation)
            attempt = desired.attempt if live_members(info.pods.values()) else attempt
        observed = observe_job(
            info.pods.values(),
            info.history,
            running_attempt=attempt,
            admitted={one.name: one.count for one in admission.pod_set_assignments} if admission else {},
            nodes=self._nodes,
            widespread_faults=self._faults.widespread,
            budgets=self.related.budgets.within(info.namespace),
            job=job,
            orphaned=runs_on,
            desired=desired,
            finished=job.finished if job else (info.gone_because or DELETED) if info.job_is_gone else None,
            pending_cause=self._pending_cause(info),
        )
        self._quotas.set_starting(info, attempt is not None and not (observed.ready or observed.finished))
        if observed != info.last_observed:
            observed = info.last_observed = interned(observed)
            self._loop.submit(self._engine.observe_job, info.uid, observed)

    def _pending_cause(self, info: JobInfo) -> PendingCause | None:
        """Why the job's pods could not start now, even with quota and nodes."""
        if (workload := self._workloads.by_uid.get(info.uid)) is None:
            return None
        if (job := info.job) is None:
            unlisted = workload.metadata.owner_references and not self._kind_is_synced(workload)
            return _UNLISTED if unlisted and not info.pods else None
        if job.finished:
            return None
        if job.attempt is not None:
            admitted = self._engine.workloads.get(info.uid)
            plan = admitted.plan if admitted else None
            return self.real_pods.unusable_slot(info, workload, self._engine.desired_job(info.uid), plan)
        try:
            desired = self._desired_workload(info, job)
        except InvalidJob as error:
            return PendingCause("InvalidJob", str(error))
        if desired.pending_cause or not desired.matches(workload):
            return desired.pending_cause or _OUT_OF_DATE
        if desired is info.desired_workload:
            info.desired_workload = desired._replace(spec=workload.spec)  # One copy in memory, not two.
        return (
            None
            if info.has_live_pods
            else self._quotas.pending_cause(info, workload.spec) or job.pending_cause
        )

    def _desired_workload(self, info: JobInfo, job: GenericJob) -> DesiredWorkload:
        if info.desired_workload is None:
            config = self._engine.config
            written, roles = job.describe()
            real_pods = self.real_pods.resolve(info, roles, self._workloads.by_uid.get(info.uid))
            defaults = self.related.pod_defaults(info.namespace, config)._replace(real_pods=real_pods)
            desired = desired_workload(written, roles, defaults, self._max_gang_size)
            info.desired_workload = apply_plain_gangs(desired, config, info.namespace)
        workload = self._workloads.by_uid.get(info.uid)
        return within_resource_quota(info.desired_workload, info, workload, self._quotas)

    def _kind_is_synced(self, workload: Workload) -> bool:
        kinds = {owner.kind for owner in workload.metadata.owner_references}
        return keys.JOB_UID in workload.metadata.labels and kinds <= self._synced_kinds

    # Reconciling: what is written.

    async def _reconcile(self, key: str) -> None:
        if (info := self._by_key.get(key)) is None:
            return
        try:
            async with self._pods_predicted(info):
                self._loop.fence()
                await self._reconcile_workload(info)
            desired = self._engine.desired_job(info.uid)
            await self._members.reconcile(info, self._engine.workloads.get(info.uid), desired)
            if info.job and not info.job.finished:
                await self._reconcile_job(info, info.job)
        except InvalidJob as error:
            if info.job:
                self._events.record(info.job.subject, "InvalidJob", str(error), warning=True)
        except ApiError as error:
            if info.job and error.status in (400, 403, 422):
                self._events.record(info.job.subject, "WriteRefused", str(error), warning=True)
            raise

    def _pods_predicted(self, info: JobInfo) -> AbstractAsyncContextManager[None]:
        """A Workload that is up to date does not wait for this, so a new leader starts with no dry runs."""
        job, workload = info.job, self._workloads.by_uid.get(info.uid)
        if job and not job.finished and job.attempt is None:
            with suppress(InvalidJob):
                desired = self._desired_workload(info, job)
                if workload is None or not desired.matches(workload):
                    return self.real_pods.predicted(info)
        return nullcontext()

    async def _reconcile_workload(self, info: JobInfo) -> None:
        job, workload = info.job, self._workloads.by_uid.get(info.uid)
        suspended = job if job and not job.finished and job.attempt is None else None
        if workload is None:
            if suspended and not info.has_live_pods:
                await self._create_workload(info, suspended)
        elif workload.metadata.deletion_timestamp is not None:
            return
        elif is_true(workload.status.conditions, FINISHED):
            if info.job_is_gone and (cause := info.gone_because) and cause in (UNQUEUED, LEFT_TO_KUEUE):
                # The job is still there, and its last Event would say that it waits in a queue.
                self._events.record(event_subject(workload), "LeftQueue", cause.message)
            if suspended or info.job_is_gone:  # A suspended job left its queue and has come back.
                await self._workloads.delete(workload)
        elif suspended and not (desired := self._desired_workload(info, suspended)).matches(workload):
            stale = annotations_from_job(workload.metadata.annotations)
            kept = {key: value for key, value in workload.metadata.annotations.items() if key not in stale}
            spec = replace(desired.spec, active=workload.spec.active)
            await self._workloads.update(workload, spec, kept | desired.annotations)
        elif suspended and _owner_reactivates(workload, suspended):
            await self._set_active(workload, True)
        elif job and not job.finished and not suspended and self._engine.desired_job(info.uid):
            await self._follow_running_job(info, job, workload)

    async def _follow_running_job(self, info: JobInfo, job: GenericJob, workload: Workload) -> None:
        spec = workload.spec
        if job.elastic:
            spec = with_counts(spec, running_counts(info, job, spec, self._quotas), job.min_counts)
        if job.spare_nodes is not UNSET and job.spare_nodes != spec.spare_nodes:
            spec = replace(spec, spare_nodes=job.spare_nodes)
        if spec is not workload.spec and spec != workload.spec:
            await self._workloads.update(workload, spec, workload.metadata.annotations)

    async def _create_workload(self, info: JobInfo, job: GenericJob) -> None:
        desired, subject = self._desired_workload(info, job), job.subject
        carried_over = {keys.LAST_ATTEMPT: str(info.last_attempt)} if info.last_attempt else {}
        metadata = ObjectMeta(
            name=job.workload_name,
            namespace=subject.namespace,
            labels={keys.JOB_UID: subject.uid},
            annotations=desired.annotations
            | desired.attribution
            | carried_over
            | dict(job.workload_annotations),
            owner_references=[owner_reference(subject)] if job.owns_workload else [],
            finalizers=[keys.IN_USE_FINALIZER],
        )
        try:
            await self._workloads.create(metadata, replace(desired.spec, active=not job.starts_inactive))
        except ApiError as error:
            if error.status != 409:  # A conflict means that an earlier try was stored; the watch brings it.
                raise

    async def _reconcile_job(self, info: JobInfo, job: GenericJob) -> None:
        self._loop.fence()
        desired = self._engine.desired_job(info.uid)
        if desired and job.paused_by_owner and job.reservation == desired.reservation:
            # Its owner suspended it, and would not expect it to start again by itself.
            if (workload := self._workloads.by_uid[info.uid]).spec.active:
                await self._set_active(workload, False)
                self._events.record(job.subject, "Paused", "suspended by its owner; resume it to queue again")
            return
        up_to_date = info.last_applied == (job.fingerprint, desired) and not info.resuming
        if desired and job.attempt is None:
            if self._pending_cause(info):
                return
            info.resuming = desired.attempt
            self._observe(info)
        elif up_to_date and (desired or job.attempt is None):
            return
        try:
            after = await job.apply(desired)
        except ApiError as error:
            if not error.outcome_unknown:
                info.resuming = None
            raise
        info.resuming = None
        # A change that came during the writes, such as one more gated pod, has not been acted on.
        reached = after.reservation == (desired.reservation if desired else "")
        agreed = reached and after.fingerprint == job.fingerprint
        info.last_applied = (job.fingerprint, desired) if agreed else None
        if after is not job and info.job:
            self.job_changed(after)
        self._observe(info)

    async def _set_active(self, workload: Workload, active: bool) -> None:
        annotations = workload.metadata.annotations | {keys.PAUSED_BY_OWNER: "true"}
        if active:
            del annotations[keys.PAUSED_BY_OWNER]
        await self._workloads.update(workload, replace(workload.spec, active=active), annotations)


def _owner_reactivates(workload: Workload, job: GenericJob) -> bool:
    """An owner may undo its own pause and rerun idle or unrecoverable work, but lift no hold or rejection."""
    paused = keys.PAUSED_BY_OWNER in workload.metadata.annotations
    if workload.spec.active:
        return paused
    requeued = find_condition(workload.status.conditions, REQUEUED)
    if requeued is None or requeued.status == "True" or workload.status.admission:
        return False
    own = requeued.reason in ("DeactivatedDueToRecoveryNone", "DeactivatedDueToIdleGpus")
    return job.resume_requested and (paused or own)
