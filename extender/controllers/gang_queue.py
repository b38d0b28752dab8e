"""The work queue. It reconciles each gang that changed or is due, and merges changes that come together."""

import asyncio
import logging
import time
from collections.abc import Callable

from extender.core.pods import GangKey
from placement.reservation import NEVER

log = logging.getLogger(__name__)

_PAUSE_PER_MEMBER = 0.0001
"""A reconcile visits every member. Pausing longer for a larger gang keeps its cost from being quadratic."""
_PAUSE_FACTOR = 4
_LONGEST_PAUSE_FOR_COST = 0.25
_SHORTEST_PAUSE = 0.004
_AFTER_AN_ERROR = 5.0
_LAZY_SECONDS = 0.2


class GangQueue:
    def __init__(self, reconcile: Callable[[GangKey, float], float], size: Callable[[GangKey], int]) -> None:
        """`reconcile(key, now)` returns when it wants to run again."""
        self._reconcile, self._size = reconcile, size
        self._loop = asyncio.get_running_loop()
        self._queued: dict[GangKey, asyncio.Handle | None] = {}
        self._timers: dict[GangKey, asyncio.TimerHandle] = {}
        self._lazy: dict[GangKey, asyncio.TimerHandle] = {}
        self._paused_until: dict[GangKey, float] = {}
        self._running = False

    def start(self) -> None:
        self._running = True
        queued, self._queued = self._queued, {}
        for key in queued:
            self.enqueue(key)

    def stop(self) -> None:
        self._running = False
        for handle in filter(None, (*self._queued.values(), *self._timers.values(), *self._lazy.values())):
            handle.cancel()
        self._lazy.clear()

    def enqueue(self, key: GangKey) -> None:
        if key in self._queued:
            return
        if not self._running:
            self._queued[key] = None
        elif (pause := self._paused_until.pop(key, 0.0) - time.monotonic()) > 0:
            self._queued[key] = self._loop.call_later(pause, self._run, key)
        else:
            self._queued[key] = self._loop.call_soon(self._run, key)

    def enqueue_lazily(self, key: GangKey) -> None:
        """For a change that nothing waits for. Most such changes then share another's reconcile."""
        if not self._running:
            self.enqueue(key)
        elif key not in self._lazy:
            self._lazy[key] = self._loop.call_later(_LAZY_SECONDS, self.enqueue, key)

    def flush(self, key: GangKey) -> None:
        """Runs the reconcile that was put off for this gang."""
        if key in self._lazy:
            self._run(key)

    def flush_all(self) -> None:
        for key in list(self._lazy):
            self.flush(key)

    def _run(self, key: GangKey) -> None:
        if handle := self._queued.pop(key, None):
            handle.cancel()
        for timers in (self._timers, self._lazy):
            if timer := timers.pop(key, None):
                timer.cancel()
        now, began = time.time(), time.thread_time()
        try:
            requeue_at = self._reconcile(key, now)
        except Exception:  # One broken gang must not stop the others.
            log.exception("reconcile failed", extra={"gang": f"{key.namespace}/{key.name}"})
            requeue_at = now + _AFTER_AN_ERROR
        for_cost = min((time.thread_time() - began) * _PAUSE_FACTOR, _LONGEST_PAUSE_FOR_COST)
        if (pause := max(for_cost, min(self._size(key) * _PAUSE_PER_MEMBER, 1.0))) > _SHORTEST_PAUSE:
            moment = time.monotonic()
            self._paused_until = {
                other: until for other, until in self._paused_until.items() if until > moment
            }
            self._paused_until[key] = moment + pause
        if requeue_at != NEVER:
            self._timers[key] = self._loop.call_later(min(requeue_at - now, 3600) + 0.002, self.enqueue, key)
