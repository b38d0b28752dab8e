"""Leader election through a Lease. Each new leader has a higher epoch than the one before.

A leader whose renewals are late first only stops writing. If one then succeeds, nobody else has led
meanwhile, and it goes on with the state that it has. So a short Lease does not make leadership flap.
"""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from kube import keys
from kube.api.meta import Time
from kube.resources import LEASES, Json
from kube.runtime.backoff import Backoff
from kube.runtime.client import BEFORE_WRITE, ApiError, Client
from kube.runtime.informer import Informer
from kube.runtime.waiting import wait_for_event

log = logging.getLogger(__name__)

_RENEWALS_PER_DURATION = 7
_WRITABLE_SHARE = 0.8
"""A leader stops writing after this share of the duration, well before a standby may start."""
_GIVE_UP_DURATIONS = 3
_HEAD_START_SECONDS = 0.5
_STOP_SECONDS = 10.0
_ADDRESS = f"{keys.GROUP}/address"


class LeadershipLost(Exception):
    pass


class Leadership:
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        *,
        address: str = "",
        duration: int = 7,
        has_standby: bool = True,
    ) -> None:
        self.identity = identity
        self.epoch = 0
        """The epoch with which this replica leads, or last led."""
        self.predecessor_renewed_at = 0.0
        """The last time at which the leader before this one is known to have run, by its own clock."""
        self._client = client
        self._namespace, self._name, self._address, self._duration = namespace, name, address, duration
        self._has_standby = has_standby
        self._path = LEASES.path(namespace, name)
        self._highest_seen = 0
        """Keeps epochs rising when somebody deletes the Lease."""
        self._valid_until = 0.0
        self._renewed = asyncio.Event()
        self._lost = asyncio.Event()
        self._lost.set()
        self._changed = asyncio.Event()
        self._changed_at = time.monotonic()
        self._next_read: asyncio.Task[bool] | None = None
        self._reading = asyncio.Lock()
        self._watch: Informer[Json] = Informer(
            client,
            LEASES,
            dict,
            self._lease_changed,
            namespace=namespace,
            field_selector=f"metadata.name={name}",
        )

    @property
    def leading(self) -> bool:
        """Whether this replica may write, by its own clock. A write can still be late: see `confirm`."""
        return not self.lost and time.monotonic() < self._valid_until

    @property
    def lost(self) -> bool:
        return self._lost.is_set()

    @property
    def leader_address(self) -> str:
        """The address of the leader, if that is another replica. Otherwise it is empty."""
        return other_leader_address(self._latest, self.identity)

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` each time this replica becomes leader, and cancels it when the Lease is lost.

        Each of its writes to the API waits while renewals are late. Cancelling this call releases the Lease.
        """
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch.run())
            await self._watch.synced.wait()
            try:
                while await _in_own_task(self._lead_once(work)):
                    log.warning("leadership lost", extra={"lease": self._name, "epoch": self.epoch})
            finally:
                await self._release()
                watching.cancel()

    async def wait_until_leading(self) -> None:
        """Returns at once, unless renewals are late. Raises LeadershipLost."""
        epoch = self.epoch
        while not self.leading and not self.lost:
            self._renewed.clear()
            await self._renewed.wait()
        if self.lost or epoch != self.epoch:
            raise LeadershipLost

    async def confirm(self) -> None:
        """Returns once an uncached read, begun after this call, shows that this replica still leads.

        Whatever was written before the call is then certain to be seen by any later leader.
        Concurrent callers share one read.
        """
        epoch = self.epoch
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read())
        if not await asyncio.shield(self._next_read) or epoch != self.epoch:
            raise LeadershipLost(f"{self.identity} no longer holds the Lease {self._name}")

    async def _lead_once(self, work: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        """Returns True if the Lease was lost, and False if the work ended."""
        await self._acquire()
        log.info("leading", extra={"lease": self._name, "epoch": self.epoch})
        lost = False
        watchdog: asyncio.Task[None] | None = None
        gate = BEFORE_WRITE.set(partial(self._before_write, self.epoch))
        try:
            async with asyncio.TaskGroup() as tasks:
                renewing = tasks.create_task(self._renew())
                watchdog = asyncio.create_task(_exit_if_stuck(renewing))
                await work()
                renewing.cancel()
        except* LeadershipLost:
            lost = True
        finally:
            BEFORE_WRITE.reset(gate)
            self._lose()
            if watchdog:
                watchdog.cancel()
        return lost

    async def _before_write(self, epoch: int) -> None:
        with contextlib.suppress(LeadershipLost):
            if epoch == self.epoch:
                return await self.wait_until_leading()
        raise ApiError(0, f"{self.identity} no longer holds the Lease {self._name}")

    def _lose(self) -> None:
        self._lost.set()
        self._renewed.set()

    @property
    def _latest(self) -> Json | None:
        return self._watch.items.get(f"{self._namespace}/{self._name}")

    def _lease_changed(self, key: str, old: Json | None, new: Json | None) -> None:
        self._changed_at = time.monotonic()
        self._changed.set()
        if new is not None and _epoch(new) > self.epoch:
            self._highest_seen = max(self._highest_seen, _epoch(new))
            self._lose()

    async def _acquire(self) -> None:
        backoff, since = Backoff(), None
        while True:
            self._changed.clear()
            if (wait := self._seconds_until_free(self._latest)) > 0:
                since = None
                await wait_for_event(self._changed, wait)
                continue
            since = since or time.monotonic()
            try:
                if await self._take_over(since):
                    self._lost.clear()
                    return
                since = None
            except ApiError as error:
                if error.status != 409:
                    log.warning("cannot take the Lease", extra={"lease": self._name, "error": error.message})
            await backoff.pause()

    def _seconds_until_free(self, lease: Json | None) -> float:
        # Expiry is judged by when this process saw the last change, so clocks need not agree.
        if lease is None or _holder(lease) in ("", self.identity):
            return 0.0
        duration: int = lease["spec"].get("leaseDurationSeconds") or self._duration
        return self._changed_at + duration - time.monotonic()

    async def _take_over(self, trying_since: float) -> bool:
        try:
            lease: Json | None = await self._call("GET")
        except ApiError as error:
            if error.status != 404:
                raise
            lease = None
        if lease and _holder(lease) == self.identity and self._has_standby:
            # This replica crashed or gave up, and may do so again, so a standby gets the first chance.
            await self._call("PUT", lease | {"spec": lease["spec"] | {"holderIdentity": ""}})
            await asyncio.sleep(_HEAD_START_SECONDS)
            return False
        if lease and _holder(lease) not in ("", self.identity):
            if lease["spec"] != (self._latest or {}).get("spec"):
                return False  # The watch lags: the holder has renewed since.
            # Whatever delayed this read delays the holder's renewals too.
            await asyncio.sleep(min(2 * (time.monotonic() - trying_since), self._duration / 2))
        if self._seconds_until_free(lease) > 0:
            return False  # The watch showed a new holder or a renewal meanwhile.
        epoch = max(_epoch(lease) if lease else 0, self._highest_seen, self.epoch) + 1
        metadata: Json = lease["metadata"] if lease else {"name": self._name, "namespace": self._namespace}
        metadata.setdefault("annotations", {})[_ADDRESS] = self._address
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._duration,
            "leaseTransitions": epoch,
            "acquireTime": _now(),
            "renewTime": _now(),
        }
        sent_at = time.monotonic()
        await self._call("PUT" if lease else "POST", {"metadata": metadata, "spec": spec})
        if lease and lease["spec"].get("renewTime"):
            self.predecessor_renewed_at = float(Time.parse(lease["spec"]["renewTime"]))
        self.epoch, self._valid_until = epoch, sent_at + self._duration * _WRITABLE_SHARE
        return self._highest_seen <= epoch

    async def _call(self, method: str, body: Any = None, timeout: float | None = None) -> Json:
        return await self._client.request(
            method,
            LEASES.path(self._namespace) if method == "POST" else self._path,
            body,
            content_type="application/json-patch+json" if method == "PATCH" else "application/json",
            timeout=timeout or self._duration,
            urgent=True,
        )

    def _if_own(self, field: str, value: str) -> list[Json]:
        """A JSON patch that the API server refuses with 422 unless this replica still holds the Lease."""
        return [
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "test", "path": "/spec/leaseTransitions", "value": self.epoch},
            {"op": "add", "path": f"/spec/{field}", "value": value},
        ]

    async def _renew(self) -> None:
        """A renewal does not wait for the one before, so a slow API server delays them but spaces none."""
        async with asyncio.TaskGroup() as renewals:
            while True:
                await wait_for_event(self._lost, self._duration / _RENEWALS_PER_DURATION)
                if self.lost or time.monotonic() > self._valid_until + self._duration * _GIVE_UP_DURATIONS:
                    self._lose()
                    raise LeadershipLost
                renewals.create_task(self._renew_once())

    async def _renew_once(self) -> None:
        sent_at = time.monotonic()
        try:
            await self._call("PATCH", self._if_own("renewTime", _now()))
        except ApiError as error:
            if error.status in (404, 422):
                self._lose()
            else:
                log.warning("cannot renew the Lease", extra={"lease": self._name, "error": error.message})
            return
        self._valid_until = max(self._valid_until, sent_at + self._duration * _WRITABLE_SHARE)
        self._renewed.set()

    async def _read(self) -> bool:
        async with self._reading:
            self._next_read = None
            backoff, epoch = Backoff(), self.epoch
            while not self.lost and epoch == self.epoch:
                try:
                    lease = await self._call("GET")
                except ApiError as error:
                    if error.status != 404:
                        await backoff.pause()
                        continue
                    lease = {"spec": {}}
                if _holder(lease) == self.identity and _epoch(lease) == epoch:
                    return not self.lost
                if epoch == self.epoch:
                    self._lose()
            return False

    async def _release(self) -> None:
        if self.epoch:
            with contextlib.suppress(ApiError):
                await self._call("PATCH", self._if_own("holderIdentity", ""), timeout=2)


async def _in_own_task(term: Coroutine[Any, Any, bool]) -> bool:
    """A TaskGroup drops a cancellation that comes together with an error. This caller still gets it."""
    task = asyncio.create_task(term)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task])
        raise
    return task.result()


async def _exit_if_stuck(renewing: asyncio.Task[None]) -> None:
    """Exits if a former leader's work does not stop. The replica would look healthy but never lead again."""
    await asyncio.wait([renewing])
    await asyncio.sleep(_STOP_SECONDS)
    stuck = [repr(task) for task in asyncio.all_tasks() if task.cancelling()]
    log.error("the former leader's tasks did not stop", extra={"tasks": stuck})
    sys.exit(1)


def other_leader_address(lease: Json | None, identity: str) -> str:
    """The address that the Lease's holder advertises. Empty if nobody or `identity` holds it."""
    if not lease or _holder(lease) in ("", identity):
        return ""
    return str(lease["metadata"].get("annotations", {}).get(_ADDRESS, ""))


def _holder(lease: Json) -> str:
    return lease["spec"].get("holderIdentity") or ""


def _epoch(lease: Json) -> int:
    return int(lease["spec"].get("leaseTransitions", 0))


def _now() -> str:
    return Time(time.time()).text("microseconds")
