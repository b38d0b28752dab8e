"""Stores each reservation as a Reservation object, and fences off the writes of former leaders.

Every write is conditional, and none counts until the Lease has been read after it.
"""

import asyncio
import logging
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from extender import metrics
from extender.core.actions import ReconcileContext
from extender.core.ledger import Ledger
from extender.core.state import ReservationInfo
from kube.api.meta import decode, encode, object_key
from kube.api.reservation import Reservation
from kube.resources import Json
from kube.runtime.backoff import Backoff
from kube.runtime.client import ApiError, Client
from kube.runtime.informer import Informer
from kube.runtime.lease import Leadership

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
_RESERVATIONS = Reservation.resource
_WRITE_INTERVAL_SECONDS = 1.0


class _Version(NamedTuple):
    uid: str
    version: str
    epoch: int


@dataclass(slots=True)
class _Stored:
    reservation: ReservationInfo
    uid: str = ""
    version: str = ""
    saved_at: float = 0.0
    saving: asyncio.Task[str] | None = None
    removing: asyncio.Task[None] | None = None

    def forget_task(self, done: asyncio.Task[str]) -> None:
        if self.saving is done:
            self.saving = None


@dataclass(eq=False)
class ReservationController:
    client: Client
    leadership: Leadership
    ledger: Ledger
    spawn: Spawn
    _records: dict[str, _Stored] = field(default_factory=dict)
    _listed: dict[str, ReservationInfo] | None = field(default_factory=dict)
    """By the object's key. None once the ledger is rebuilt from them."""
    _removals: set[asyncio.Task[None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.informer = Informer(self.client, _RESERVATIONS, self._parse, self._observe)

    async def restore(self) -> None:
        """Rebuilds the reservations. Rewriting the uncommitted ones makes a former leader's commit fail."""
        assert self._listed is not None
        found = [(key, self._listed[key], seen) for key, seen in self.informer.items.items()]
        self._listed = None
        for key, reservation, seen in sorted(found, key=lambda each: (-each[2].epoch, -each[1].ref.attempt)):
            if _key(reservation) != key or self.ledger.reservation_of(reservation.key):
                self.spawn(self._delete_stale(key, seen.uid))
                continue
            self._records[key] = _Stored(reservation, seen.uid, seen.version)
            self.ledger.add_reservation(reservation)
            if not reservation.committed or seen.epoch > self.leadership.epoch:
                reservation.revise(before_binding=True)
        self.ledger.finish_loading()
        reservations = [record.reservation for record in self._records.values()]
        await asyncio.gather(*(self.save(each) for each in reservations if each.persistence.dirty))

    def sync(self, reservation: ReservationInfo, context: ReconcileContext) -> None:
        """Starts the write that a reconcile has made necessary, if there is one."""
        if reservation.releasing and not self._record(reservation).removing:
            log.info("Released", extra={"reservation": _key(reservation)})
            self.remove(reservation)
        elif reservation.persistence.dirty and not reservation.releasing:
            # Members that finish one after another would otherwise cost a write each.
            urgent = not reservation.persistence.bindable or reservation.lifecycle.reason
            record = self._record(reservation)
            if urgent or context.due(record.saved_at + _WRITE_INTERVAL_SECONDS):
                record.saved_at = context.now
                self.save(reservation)

    def save(self, reservation: ReservationInfo) -> asyncio.Task[str]:
        """Stores the reservation as it is by now. The result is empty, or says why it was lost instead."""
        record = self._record(reservation)
        if record.saving is None or record.saving.done():
            record.saving = self.spawn(self._save(record))
            record.saving.add_done_callback(record.forget_task)
        return record.saving

    def remove(self, reservation: ReservationInfo) -> asyncio.Task[None]:
        """The nodes stay reserved until the Reservation is gone, so a restart cannot give them twice."""
        reservation.transition("Releasing")
        record = self._record(reservation)
        if record.removing is None:
            record.removing = self.spawn(self._remove(record))
            self._removals.add(record.removing)
            record.removing.add_done_callback(self._removals.discard)
            self.ledger.enqueue(reservation.key)
        return record.removing

    async def wait_for_removals(self) -> None:
        if self._removals:
            await asyncio.wait(self._removals)

    def _record(self, reservation: ReservationInfo) -> _Stored:
        key = _key(reservation)
        if key in self._records and self._records[key].reservation is reservation:
            return self._records[key]
        record = _Stored(reservation)
        if not reservation.releasing or self.ledger.reservation_of(reservation.key) is reservation:
            self._records[key] = record
        return record

    async def _save(self, record: _Stored) -> str:
        reservation, key, backoff = record.reservation, _key(record.reservation), Backoff(longest=5.0)
        while reservation.persistence.dirty and not reservation.releasing:
            revision = reservation.persistence.revision
            try:
                await self._write(record)
            except ApiError as error:
                log.warning("Reservation not stored", extra={"reservation": key, "error": error.message})
                if error.status == 404 and record.uid:
                    self._drop(record)
                elif not (error.transient or error.status == 409 or record.uid):
                    self._drop(record)
                    return f"the Reservation was refused: {error.message}"
                await backoff.pause()
                continue
            await self.leadership.confirm()
            reservation.mark_stored(revision)
            self.ledger.enqueue(reservation.key)
        return "the Reservation was released" if reservation.releasing else ""

    async def _write(self, record: _Stored) -> None:
        reservation = record.reservation.to_object(self.leadership.epoch)
        reservation.metadata.resource_version = record.version
        write = self.client.replace if record.version else self.client.create
        try:
            stored = await write(_RESERVATIONS, encode(reservation), metadata_only=True)
        except ApiError as error:
            if error.status == 409:
                await self._catch_up(record)
            raise
        record.uid, record.version = (
            sys.intern(stored["metadata"]["uid"]),
            stored["metadata"]["resourceVersion"],
        )

    async def _catch_up(self, record: _Stored) -> None:
        """After a conflict. The Lease is read last, so the version cannot be a later leader's."""
        ref = record.reservation.ref
        current = await self.client.find(_RESERVATIONS, ref.reservation_name, ref.namespace)
        await self.leadership.confirm()
        if current:
            record.uid, record.version = current["metadata"]["uid"], current["metadata"]["resourceVersion"]

    async def _remove(self, record: _Stored) -> None:
        reservation, backoff = record.reservation, Backoff(longest=5.0)
        name, namespace = reservation.ref.reservation_name, reservation.ref.namespace
        if record.saving:
            await record.saving
        unsure = not record.version
        while reservation.persistence.revision and self._records.get(_key(reservation)) is record:
            try:
                if unsure:
                    await self._catch_up(record)
                if record.version:
                    await self.client.delete(_RESERVATIONS, name, namespace, resource_version=record.version)
                break
            except ApiError as error:
                unsure = unsure or error.status == 409
                await backoff.pause()
        self._drop(record)

    def _drop(self, record: _Stored) -> None:
        if self._records.get(_key(record.reservation)) is record:
            del self._records[_key(record.reservation)]
        self.ledger.remove_reservation(record.reservation)

    def _parse(self, raw: Json) -> _Version:
        if self._listed is not None:
            record = decode(raw, Reservation)
            self._listed[record.key] = ReservationInfo.from_object(record)
        return _Version(
            sys.intern(raw["metadata"]["uid"]), raw["metadata"]["resourceVersion"], raw["spec"]["epoch"]
        )

    def _observe(self, key: str, old: _Version | None, new: _Version | None) -> None:
        if self._listed is not None:
            return
        record = self._records.get(key)
        if new is None:
            if record and old and record.uid == old.uid:
                self._drop(record)
        elif new.epoch <= self.leadership.epoch and record is None:
            self.spawn(self._delete_stale(key, new.uid))
        elif new.epoch < self.leadership.epoch and record and record.reservation.persistence.revision:
            metrics.DUPLICATES_STOPPED.labels("reservation").inc()
            record.reservation.revise(before_binding=True)
            self.save(record.reservation)

    async def _delete_stale(self, key: str, uid: str) -> None:
        namespace, _, name = key.partition("/")
        backoff = Backoff(longest=5.0)
        while key not in self._records and (seen := self.informer.items.get(key)) and seen.uid == uid:
            await self.leadership.confirm()
            try:
                if await self.client.delete(
                    _RESERVATIONS, name, namespace, uid=uid, resource_version=seen.version
                ):
                    metrics.DUPLICATES_STOPPED.labels("reservation").inc()
                    log.warning("stale Reservation deleted", extra={"reservation": key, "epoch": seen.epoch})
                return
            except ApiError:
                await backoff.pause()


def _key(reservation: ReservationInfo) -> str:
    return object_key(reservation.ref.namespace, reservation.ref.reservation_name)
