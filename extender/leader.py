"""What runs while this replica leads: a ledger rebuilt from the API, and the controllers that act on it."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from extender import metrics
from extender.controllers import late_bindings
from extender.controllers.binding import Binder
from extender.controllers.gang import GangController
from extender.controllers.gang_queue import GangQueue
from extender.controllers.informers import Informers
from extender.controllers.placer import LivePlacer
from extender.controllers.pod_groups import PodGroupController
from extender.controllers.reservations import ReservationController
from extender.controllers.solver import Solver
from extender.core.ledger import Ledger
from extender.settings import ExtenderSettings
from kube.runtime.client import Client
from kube.runtime.events import EventRecorder
from kube.runtime.lease import Leadership
from kube.runtime.memory import trim_heap
from kube.runtime.write_throttle import WriteThrottle

T = TypeVar("T")
log = logging.getLogger(__name__)


class Leader:
    def __init__(self, client: Client, leadership: Leadership, settings: ExtenderSettings) -> None:
        self.settings, self._client = settings, client
        self._tasks = asyncio.TaskGroup()
        self._context = contextvars.copy_context()
        """Holds the Lease's fence on writes, which a task that an HTTP handler spawns would lack."""
        self._queue = GangQueue(
            lambda key, now: self._gangs.reconcile(key, now), lambda key: self.ledger.size(key)
        )
        self.ledger: Ledger = Ledger(self._queue.enqueue, enqueue_lazily=self._queue.enqueue_lazily)
        ledger = self.ledger
        ledger.loading = True
        throttle = WriteThrottle()
        self.binder: Binder = Binder(
            client, leadership, ledger, self.spawn, lambda: self.informers.pods_version, throttle
        )
        self.informers: Informers = Informers(client, ledger, settings, self.binder.recheck, self._queue)
        self._solver = solver = Solver(ledger.cluster, settings.solver_seconds)
        self._reservations = reservations = ReservationController(client, leadership, ledger, self.spawn)
        self._groups = groups = PodGroupController(client, ledger)
        self._events = events = EventRecorder(client, "muster-extender", throttle)
        self.placer = LivePlacer(ledger, solver, reservations)
        parts = solver, reservations, self.binder, groups, events
        self._gangs = GangController(
            client, ledger, settings, *parts, self.spawn, self.informers.topology.topologies
        )

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """The task ends with the leadership. An error in it ends the process, which restarts from the API."""
        try:
            return self._tasks.create_task(work, context=self._context.copy())
        except RuntimeError:  # The leadership is ending.
            task = asyncio.ensure_future(work)
            task.cancel()
            return task

    async def run(self, ready: Callable[[], None]) -> None:
        began = time.monotonic()
        try:
            async with self._tasks:
                self.spawn(self.informers.devices.run())
                await self.informers.devices.synced.wait()
                informers = [*self.informers.informers, self._reservations.informer]
                for service in (*(one.run() for one in informers), self._groups.run(), self._events.run()):
                    self.spawn(service)
                for informer in informers:
                    await informer.synced.wait()
                await self._groups.synced()
                await self._reservations.restore()
                await late_bindings.fence(self._client, self.ledger, self.informers.pods, self.spawn)
                self.spawn(self.informers.forget_missed_deletions())
                self.spawn(self.informers.topology.publish())
                for informer in self.informers.for_metrics:
                    self.spawn(informer.run())
                self.spawn(trim_heap())
                self._queue.start()
                ready()
                seconds = time.monotonic() - began
                metrics.RECOVERY_SECONDS.labels("leader").observe(seconds)
                log.info(
                    "ready", extra={"nodes": len(self.ledger.cluster.nodes), "seconds": round(seconds, 2)}
                )
        finally:
            self._queue.stop()
            self.binder.close()
            self._solver.close()
