"""Writes the engine's output other than Workloads: queue status, PolicyVersions and NodeQuarantines."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from admission.controllers.config import ConfigController
from admission.controllers.engine_loop import EngineLoop
from admission.controllers.workqueue import WorkQueue
from admission.policy.effects import Quarantine
from admission.policy.versions.rollout import PolicyWrite
from kube.api.meta import Condition, ObjectMeta, encode
from kube.api.quarantine import NodeQuarantine, NodeQuarantineSpec
from kube.api.queues import ClusterQueue, Cohort, CohortStatus, LocalQueue, QueueStatus
from kube.runtime.client import ApiError, Client
from kube.runtime.write_throttle import WriteThrottle

_COUNT_WRITES_PER_SECOND = 20
"""For all queues together. A burst of jobs in many queues would otherwise cost two more writes for each."""

_Subject = tuple[str, str]
_Queue = ClusterQueue | LocalQueue | Cohort
_Status = QueueStatus | CohortStatus


class QueueStatusController:
    def __init__(
        self,
        client: Client,
        loop: EngineLoop,
        config: ConfigController,
        throttle: WriteThrottle,
        status_delay: float,
    ) -> None:
        self._client, self._loop, self._config, self._delay = client, loop, config, status_delay
        self._scheduler = loop.engine.scheduler
        self._pending: deque[PolicyWrite] = deque()
        self.statuses: WorkQueue[_Subject] = WorkQueue("queue-status", self._reconcile)
        self.counts: WorkQueue[_Subject] = WorkQueue(
            "queue-counts", self._give_turn, lazy_workers=1, throttle=throttle
        )
        self._turns: set[_Subject] = set()
        """The queues whose counts may be written now."""
        self._replaced: dict[_Subject, str] = {}
        """The resourceVersion that was last written over. The watch is behind while it shows that one."""
        self.objects: WorkQueue[None] = WorkQueue("policy", self._write_objects)
        self.more_conditions: Callable[[ClusterQueue], list[Condition]] = lambda _: []
        """Those that another controller, and not the engine, decides."""
        loop.effect_handlers[Quarantine] = self._quarantine
        loop.after_effects.append(self._enqueue_changes)

    def _enqueue_changes(self) -> None:
        for key in self._scheduler.changed_queues():
            self.statuses.add_lazily(("local_queues" if "/" in key else "cluster_queues", key), self._delay)
        for name in self._scheduler.changed_cohorts():
            self.statuses.add_lazily(("cohorts", name), self._delay)
        self._pending += self._scheduler.policy_writes()
        if self._pending:
            self.objects.add(None)

    def _quarantine(self, effect: Quarantine) -> None:
        body = encode(NodeQuarantine(ObjectMeta(effect.node), NodeQuarantineSpec(effect.reason)))
        self._pending.append(PolicyWrite("create", NodeQuarantine.resource, "", effect.node, body))
        self.objects.add(None)

    async def _give_turn(self, subject: _Subject) -> None:
        self._turns.add(subject)
        self.statuses.add(subject)
        await asyncio.sleep(1 / _COUNT_WRITES_PER_SECOND)

    async def _reconcile(self, subject: _Subject) -> None:
        kind, key = subject
        await self._loop.flush()
        stored = self._config.informers[kind].items.get(key)
        if stored and stored.metadata.resource_version == self._replaced.get(subject):
            self.statuses.add_lazily(subject, self._delay)
            return
        self._replaced.pop(subject, None)
        has_turn = subject in self._turns
        self._turns.discard(subject)
        if stored is None:
            return
        status_of: Any = self._scheduler.cohort_status if kind == "cohorts" else self._scheduler.queue_status
        status = status_of(key, time.time())
        if isinstance(stored, ClusterQueue):
            status.conditions += self.more_conditions(stored)
        if status == stored.status:
            return
        if has_turn or not _only_counts_differ(status, stored.status):
            await self._write_status(subject, stored, status)
        else:
            self.counts.add_lazily(subject, 0)

    async def _write_status(self, subject: _Subject, stored: _Queue, status: _Status) -> None:
        metadata = stored.metadata
        body = encode(stored) | {"status": encode(status)}
        body["metadata"] = {
            "name": metadata.name,
            "namespace": metadata.namespace,
            "resourceVersion": metadata.resource_version,
        }
        try:
            written = await self._client.replace(stored.resource, body, "status", metadata_only=True)
        except ApiError as error:
            if error.status != 404:
                raise
            return
        if written["metadata"]["resourceVersion"] != metadata.resource_version:
            self._replaced[subject] = metadata.resource_version

    async def _write_objects(self, _: None) -> None:
        while self._pending:
            write = self._pending[0]
            try:
                if write.body is None:
                    await self._client.delete(write.resource, write.name, write.namespace)
                elif write.verb == "create":
                    await self._client.create(write.resource, write.body)
                else:
                    await self._client.patch(write.resource, write.name, write.body, write.namespace)
            except ApiError as error:
                if error.transient:
                    raise
                if error.status not in (404, 409):
                    self._pending.popleft()  # It would be refused for ever, and block the rest.
                    raise
            self._pending.popleft()


def _only_counts_differ(new: _Status, old: _Status) -> bool:
    """A queue's limits rest on its history after a restart, so that never waits."""
    if isinstance(new, QueueStatus) and isinstance(old, QueueStatus):
        return (new.conditions, new.history) == (old.conditions, old.history)
    return False
