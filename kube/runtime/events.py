"""Kubernetes Events, written in the background so that they never delay a job."""

import asyncio
import logging
import time
from collections import OrderedDict, deque

from kube.api.meta import ObjectReference, Time
from kube.resources import EVENTS, Json
from kube.runtime.client import ApiError, Client
from kube.runtime.write_throttle import WriteThrottle

log = logging.getLogger(__name__)

_BACKLOG = 5000
_REMEMBERED = 20_000
_MESSAGE_LENGTH = 1024
_INITIAL_DELAY_SECONDS = 0.25
"""Events wait this long, so that the writes that start a job go first."""
_PER_SECOND = 25


class EventRecorder:
    """Drops an Event that repeats the object's last one, and the oldest Events when the backlog is full."""

    def __init__(self, client: Client, component: str, throttle: WriteThrottle | None = None) -> None:
        self._throttle = throttle or WriteThrottle()
        self._client = client
        self._component = component
        self._backlog: deque[tuple[ObjectReference, str, str, bool, float]] = deque(maxlen=_BACKLOG)
        self._last: OrderedDict[str, int] = OrderedDict()
        self._waiting = asyncio.Event()

    def record(self, subject: ObjectReference, reason: str, message: str, *, warning: bool = False) -> None:
        fingerprint = hash((reason, message))
        repeated = self._last.pop(subject.uid, None) == fingerprint
        self._last[subject.uid] = fingerprint
        if len(self._last) > _REMEMBERED:
            self._last.popitem(last=False)
        if not repeated:
            self._backlog.append((subject, reason, message[:_MESSAGE_LENGTH], warning, time.time()))
            self._waiting.set()

    async def run(self) -> None:
        while True:
            await self._waiting.wait()
            await asyncio.sleep(_INITIAL_DELAY_SECONDS)
            self._waiting.clear()
            while self._backlog:
                if delay := self._throttle.delay(waited=time.time() - self._backlog[0][-1]):
                    await asyncio.sleep(delay)
                    continue
                subject, reason, message, warning, at = self._backlog.popleft()
                event = event_body(subject, self._component, reason, message, warning, at)
                try:
                    await self._client.create(EVENTS, event, metadata_only=True)
                except ApiError as error:
                    log.debug("event dropped", extra={"error": error.message})
                await asyncio.sleep(1 / _PER_SECOND)


def event_body(
    subject: ObjectReference, component: str, reason: str, message: str, warning: bool, at: float
) -> Json:
    stamp = Time(at).text("seconds")
    return {
        "metadata": {
            "name": f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}",
            "namespace": subject.namespace or "default",
        },
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": component},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
