"""Reports Workload objects to the engine, and writes the engine's status back with conditional updates."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from admission.audit.trail import AuditTrail
from admission.controllers.engine_loop import EngineLoop
from admission.controllers.workqueue import WorkQueue
from admission.policy.effects import StatusUpdate, UpdateStatus
from kube import keys
from kube.api.meta import ObjectMeta, ObjectReference, Time, decode, encode, is_true
from kube.api.workload import FINISHED, REQUEUED, Admission, Workload, WorkloadSpec, WorkloadStatus
from kube.interning import intern_metadata, interned, interned_spec
from kube.resources import Json
from kube.runtime.client import ApiError, Client
from kube.runtime.informer import Informer
from kube.runtime.write_throttle import WriteThrottle
from placement.model.constraints import Labels

_LAZY_SECONDS = 1.0
_EMPTY_STATUS = WorkloadStatus()


def event_subject(workload: Workload) -> ObjectReference:
    """A Workload's Events go to its job, if it has an owner."""
    metadata = workload.metadata
    for owner in metadata.owner_references:
        return ObjectReference(owner.api_version, owner.kind, metadata.namespace, owner.name, owner.uid)
    return ObjectReference.of(workload)


class WorkloadController:
    def __init__(self, client: Client, loop: EngineLoop, throttle: WriteThrottle, audit: AuditTrail) -> None:
        self.by_uid: dict[str, Workload] = {}
        """As last seen in the API, with only the part of the status that the job reconciler reads."""
        self.deleted: set[str] = set()
        """The UIDs of Workloads that are gone from the API, and are kept here until their pods are gone."""
        self.on_change: list[Callable[[Workload], None]] = []
        self.on_forget: list[Callable[[Workload], None]] = []
        self.on_engine_change: list[Callable[[str], None]] = []
        """Called with a UID once the engine's record of that Workload has changed or is gone."""
        self.has_unstored_usage: Callable[[str], bool] = lambda uid: False
        """Set by the usage meter. Such a Workload keeps its finalizer."""
        self._awaiting_usage: set[str] = set()
        self.informer = Informer(
            client, Workload.resource, self._observe, self._informer_changed, by_uid=True
        )
        self.queue: WorkQueue[str] = WorkQueue("store", self._reconcile, workers=64, throttle=throttle)
        self.finalizers: WorkQueue[str] = WorkQueue("finalizer", self._remove_finalizer)
        self._client, self._loop, self._engine, self._audit = client, loop, loop.engine, audit
        loop.effect_handlers[UpdateStatus] = self._enqueue

    async def create(self, metadata: ObjectMeta, spec: WorkloadSpec) -> None:
        body = encode(Workload(metadata, spec))
        body.pop("status", None)
        self._observe(await self._client.create(Workload.resource, body))

    async def update(self, workload: Workload, spec: WorkloadSpec, annotations: Labels) -> None:
        """Fails with a conflict if the Workload has changed since it was read."""
        metadata = workload.metadata
        changes = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
            {"op": "add", "path": "/metadata/annotations", "value": annotations},
            {"op": "replace", "path": "/spec", "value": encode(spec)},
        ]
        name, namespace = metadata.name, metadata.namespace
        raw = await self._client.patch(Workload.resource, name, changes, namespace, kind="json")
        if metadata.uid in self.by_uid:
            self._observe(raw)

    async def delete(self, workload: Workload) -> None:
        metadata = workload.metadata
        await self._client.delete(Workload.resource, metadata.name, metadata.namespace, uid=metadata.uid)

    def usage_stored(self) -> None:
        while self._awaiting_usage:
            self.finalizers.add(self._awaiting_usage.pop())

    def forget(self, uid: str) -> None:
        self.deleted.discard(uid)
        self._loop.submit(self._engine.forget_workload, uid)
        self._loop.submit(lambda _: self._report_gone(uid))
        self._notify(self.on_forget, self.by_uid.pop(uid))

    def _notify(self, listeners: list[Callable[[Workload], None]], workload: Workload) -> None:
        for listener in listeners:
            listener(workload)
        self._loop.submit(lambda _: self._notify_engine_change(workload.metadata.uid))

    def _notify_engine_change(self, uid: str) -> None:
        for listener in self.on_engine_change:
            listener(uid)

    def _enqueue(self, effect: UpdateStatus) -> None:
        if effect.urgent:
            self.queue.add(effect.uid)
        else:
            self.queue.add_lazily(effect.uid, _LAZY_SECONDS)
        self._notify_engine_change(effect.uid)

    def _observe(self, raw: Json) -> str:
        """Takes a version from the watch or from a write's response, whichever is first. Returns the UID."""
        uid: str = raw["metadata"]["uid"]
        if self._is_newer(raw):
            workload, is_new = decode(raw, Workload), uid not in self.by_uid
            self._cache(workload)
            if is_new:
                self._audit.inherit(workload)
            self._loop.submit(self._engine.observe_workload, workload)
            self._notify(self.on_change, workload)
            # The leader that stored its end may have stopped before it removed the finalizer.
            ended = workload.metadata.deletion_timestamp or is_true(workload.status.conditions, FINISHED)
            if is_new and ended and keys.IN_USE_FINALIZER in workload.metadata.finalizers:
                self.queue.add(uid)
        return uid

    def _is_newer(self, raw: Json) -> bool:
        uid, version = raw["metadata"]["uid"], int(raw["metadata"]["resourceVersion"])
        known = self.by_uid.get(uid)
        return uid not in self.deleted and (known is None or version > int(known.metadata.resource_version))

    def _cache(self, workload: Workload) -> None:
        """The engine has the whole status, so little of it is kept twice."""
        known, status = self.by_uid.get(workload.metadata.uid), workload.status
        workload.spec = known.spec if known and known.spec == workload.spec else interned_spec(workload.spec)
        intern_metadata(workload.metadata)
        conditions = [condition for condition in status.conditions if condition.type in (FINISHED, REQUEUED)]
        given = status.admission and Admission(
            status.admission.cluster_queue, status.admission.pod_set_assignments
        )
        slim = replace(_EMPTY_STATUS, conditions=conditions, attempt=status.attempt, admission=given)
        slim = _EMPTY_STATUS if slim == _EMPTY_STATUS else interned(slim)
        self.by_uid[workload.metadata.uid] = Workload(workload.metadata, workload.spec, slim)

    def _informer_changed(self, key: str, uid: str | None, new_uid: str | None) -> None:
        """To the engine, a Workload that is gone from the API looks like one that is being deleted."""
        if new_uid or uid is None or uid not in self.by_uid or uid in self.deleted:
            return
        self.deleted.add(uid)
        workload, engine = self.by_uid[uid], self._engine
        deleted_at = workload.metadata.deletion_timestamp or Time(time.time())
        workload.metadata = replace(workload.metadata, deletion_timestamp=deleted_at, finalizers=[])

        def observe(now: float) -> None:
            engine.observe_workload(replace(workload, status=engine.workloads[uid].workload.status), now)

        self._loop.submit(observe)
        self.queue.add(uid)
        self._notify(self.on_change, workload)

    async def _reconcile(self, uid: str) -> None:
        if (workload := self.by_uid.get(uid)) is None or (update := self._engine.status_update(uid)) is None:
            return
        if uid in self.deleted:
            self._report_gone(uid)
            await self._report_written(update, replace(workload, status=update.status))
            return
        try:
            written = await self._write_status(workload.metadata, update)
            await self._report_written(update, written)
            if update.done and keys.IN_USE_FINALIZER in written.metadata.finalizers:
                # Until then, the Workload's history is the only durable record of its last decisions.
                self._audit.when_logged(lambda: self.finalizers.add(uid))
        except ApiError as error:
            if error.status == 409:
                await self._read_again(workload.metadata)
            raise

    async def _write_status(self, metadata: ObjectMeta, update: StatusUpdate) -> Workload:
        self._loop.fence()
        identity = ObjectMeta(metadata.name, metadata.namespace, metadata.uid, update.resource_version)
        body = {
            "apiVersion": keys.API_VERSION,
            "kind": Workload.resource.kind,
            "metadata": encode(identity),
            "status": encode(update.status),
        }
        self._loop.dispatch_effects()  # The audit trail must know every decision that this status carries.
        decisions = self._audit.count_unstored(metadata.uid)
        raw = await self._client.replace(Workload.resource, body, "status")
        self._audit.status_stored(metadata.uid, decisions)
        if raw["spec"].get("active", True) != update.active:
            change = {
                "metadata": {"resourceVersion": raw["metadata"]["resourceVersion"]},
                "spec": {"active": update.active},
            }
            raw = await self._client.patch(Workload.resource, metadata.name, change, metadata.namespace)
        written = decode(raw, Workload)
        if metadata.uid in self.by_uid and self._is_newer(raw):
            self._cache(written)
        elif (known := self.by_uid.get(metadata.uid)) and known.metadata == written.metadata:
            written.metadata, written.spec = known.metadata, known.spec  # The watch came first.
        if (update.status.admission or update.status.nomination) and not update.done:
            await self._loop.leadership.confirm()
        return written

    async def _report_written(self, update: StatusUpdate, written: Workload) -> None:
        uid = written.metadata.uid
        self._loop.submit(self._engine.status_written, uid, update.revision, written)
        await self._loop.flush()  # Otherwise the next update would rest on the version before this write.
        if uid in self.by_uid:
            self._notify(self.on_change, self.by_uid[uid])

    def _report_gone(self, uid: str) -> None:
        self._loop.dispatch_effects()
        self._audit.workload_gone(uid)

    async def _remove_finalizer(self, uid: str) -> None:
        workload = self.by_uid.get(uid)
        if workload is None or keys.IN_USE_FINALIZER not in workload.metadata.finalizers:
            return
        if self.has_unstored_usage(uid):
            self._awaiting_usage.add(uid)
            return
        metadata = workload.metadata
        others = [name for name in metadata.finalizers if name != keys.IN_USE_FINALIZER]
        change = {"metadata": {"resourceVersion": metadata.resource_version, "finalizers": others}}
        try:
            await self._client.patch(Workload.resource, metadata.name, change, metadata.namespace)
        except ApiError as error:
            if error.status == 409:
                await self._read_again(metadata)
            raise

    async def _read_again(self, metadata: ObjectMeta) -> None:
        """The other writer may be a new leader, whose status this process must not overwrite."""
        raw = await self._client.find(Workload.resource, metadata.name, metadata.namespace)
        await self._loop.leadership.confirm()
        if raw and raw["metadata"]["uid"] == metadata.uid and metadata.uid in self.by_uid:
            self._observe(raw)
        await self._loop.flush()
