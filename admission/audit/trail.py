"""Logs each decision once it has taken effect, and completes what earlier leaders left unlogged.

A decision takes effect when the status that carries it is stored by a leader that still holds the Lease.
Until its record is in the API, the Workload's history is the durable copy.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from admission import metrics
from admission.audit.log import AuditLog
from admission.audit.records import (
    ABANDONED,
    Identity,
    abandoned,
    decode_line,
    encode_line,
    history_of,
    identity,
)
from admission.audit.segments import SegmentWriter
from admission.policy.effects import Decision
from kube.api.meta import ObjectMeta
from kube.api.workload import Admission, HistoryEntry, Workload, WorkloadSpec, WorkloadStatus
from kube.runtime.client import ApiError
from kube.runtime.lease import Leadership, LeadershipLost
from kube.runtime.waiting import wait_for_event

log = logging.getLogger(__name__)

_CONFIRM_SECONDS = 0.05
_BATCH_SECONDS = 1.0
_IDLE_SECONDS = 600.0
_CLOSE_SECONDS = 1.0
_GRANTS = frozenset({"QuotaReserved", "Admitted", "Growing", "Grown", "Preempting"})
"""These need a Workload. A stop is carried out even if the Workload is gone."""


class _EncodedDecision(NamedTuple):
    """It is encoded at once, because the engine may change what the inputs refer to."""

    time: float
    action: str
    line: bytes

    @classmethod
    def of(cls, decision: Decision) -> "_EncodedDecision":
        return cls(decision.time, decision.action, encode_line(decision))

    def abandon(self, reason: str, why: str) -> "_EncodedDecision":
        return self if self.action == ABANDONED else self.of(abandoned(decode_line(self.line), reason, why))


class _Inherited(NamedTuple):
    """What the log needs of a Workload. The engine keeps the same objects, so this costs little memory."""

    metadata: ObjectMeta
    spec: WorkloadSpec
    attempt: int
    admission: Admission | None
    history: list[HistoryEntry]

    def decisions(self) -> list[Decision]:
        status = WorkloadStatus(attempt=self.attempt, admission=self.admission, history=self.history)
        return history_of(Workload(self.metadata, self.spec, status))


class AuditTrail:
    def __init__(self, files: AuditLog, segments: SegmentWriter, leadership: Leadership) -> None:
        self._files, self._segments, self._leadership = files, segments, leadership
        self._unstored: dict[str, list[_EncodedDecision]] = {}
        """By Workload UID, oldest first."""
        self._quarantines: dict[str, _EncodedDecision] = {}
        """By node, while its NodeQuarantine is still to be created."""
        self._stored: list[_EncodedDecision] = []
        self._inherited: list[_Inherited] = []
        self._earlier_lines = files.last_lines()
        self._tail: tuple[float, set[Identity]] | None = None
        self._waiters: list[Callable[[], None]] = []
        self._wake, self._any_stored = asyncio.Event(), asyncio.Event()
        self._confirming = asyncio.Lock()

    def decided(self, decision: Decision) -> None:
        record = _EncodedDecision.of(decision)
        if decision.uid:
            self._unstored.setdefault(decision.uid, []).append(record)
        elif decision.action == "Quarantined":
            self._quarantines[decision.name] = record
        else:
            self._commit([record])

    def count_unstored(self, uid: str) -> int:
        return len(self._unstored.get(uid, ()))

    def status_stored(self, uid: str, count: int) -> None:
        """`count` is what `count_unstored` returned when that status was taken from the engine."""
        records = self._unstored.pop(uid, [])
        if later := records[count:]:
            self._unstored[uid] = later
        self._commit(records[:count])

    def workload_gone(self, uid: str) -> None:
        why = "WorkloadDeleted", "the Workload was deleted first"
        records = self._unstored.pop(uid, [])
        self._commit([each.abandon(*why) if each.action in _GRANTS else each for each in records])

    def observe_quarantines(self, nodes: Collection[str]) -> None:
        self._commit([self._quarantines.pop(node) for node in list(self._quarantines) if node in nodes])

    def inherit(self, workload: Workload) -> None:
        """Takes a Workload as this leader first sees it."""
        if (status := workload.status).history:
            parts = workload.metadata, workload.spec, status.attempt, status.admission, status.history
            self._inherited.append(_Inherited(*parts))
            self._wake.set()

    def when_logged(self, callback: Callable[[], None]) -> None:
        """Calls back once all that is stored by now is in the log, or the API has refused the log."""
        self._waiters.append(callback)
        self._wake.set()

    def _commit(self, records: list[_EncodedDecision]) -> None:
        if records:
            self._stored += records
            self._any_stored.set()
            self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write_batches())
            while True:  # The file does not wait for a batch, so that a crash costs it little.
                await self._any_stored.wait()
                self._any_stored.clear()
                await self._log_stored()
                await asyncio.sleep(_CONFIRM_SECONDS)

    async def _write_batches(self) -> None:
        failures = 0
        while True:
            self._wake.clear()
            waiters, self._waiters = self._waiters, []
            try:
                await self._flush()
                failures = 0
            except ApiError as error:
                failures += 1
                metrics.RETRIES.labels("audit").inc()
                if failures.bit_count() == 1:
                    log.warning("cannot write the audit log to the API", extra={"error": str(error)})
                if error.transient:
                    waiters, self._waiters = [], waiters + self._waiters
                self._wake.set()
            for callback in waiters:
                callback()
            await asyncio.sleep(_BATCH_SECONDS)
            await wait_for_event(self._wake, _IDLE_SECONDS)

    async def _flush(self) -> None:
        await self._log_stored()
        if self._tail is None:
            self._tail = await self._segments.read_tail()
            self._copy_from_file(*self._tail)
        await self._log_inherited(*self._tail)
        oldest = [records[0] for records in self._unstored.values()] + self._stored
        await self._segments.write(min((record.time for record in oldest), default=time.time()))
        await self._segments.prune_if_due()

    async def _log_stored(self) -> None:
        """A deposed leader's late write is stored too, but the new leader overwrites it."""
        async with self._confirming:
            if count := len(self._stored):
                await self._leadership.confirm()
                for record in self._stored[:count]:
                    self._append(record.line)
                del self._stored[:count]

    def _copy_from_file(self, since: float, logged: set[Identity]) -> None:
        """A file that has outlived a crash has whole records, where the Workloads have only short ones."""
        for line in self._earlier_lines:
            with contextlib.suppress(ValueError):  # The first and the last line may be cut short.
                decision = decode_line(line)
                missing = decision.id and decision.time >= since and identity(decision) not in logged
                if missing and decision.action != ABANDONED:
                    logged.add(identity(decision))
                    self._segments.append(encode_line(decision))
        self._earlier_lines = []

    async def _log_inherited(self, since: float, logged: set[Identity]) -> None:
        while self._inherited:
            inherited = self._inherited.pop()
            if inherited.history[-1].time < since:
                continue
            for decision in inherited.decisions():
                if decision.id and decision.time >= since and identity(decision) not in logged:
                    self._append(encode_line(decision))
            await asyncio.sleep(0)

    def _append(self, line: bytes) -> None:
        self._segments.append(line)
        if not self._files.append(line):
            metrics.AUDIT_DROPPED.inc()

    async def close(self) -> None:
        """Logs what this leader can still confirm, and abandons the rest. It waits only briefly."""
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._log_stored()
        except (LeadershipLost, TimeoutError):
            log.info("decisions are left for the next leader to confirm", extra={"count": len(self._stored)})
        unstored = [record for records in self._unstored.values() for record in records]
        for record in (*self._stored, *unstored, *self._quarantines.values()):
            self._append(record.abandon("LeaderChanged", "its leader stopped leading first").line)
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._segments.write(fenced=False)
        except (ApiError, TimeoutError) as error:
            log.warning("the next leader must complete the audit log", extra={"error": repr(error)})
