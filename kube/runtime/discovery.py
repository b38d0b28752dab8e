"""Follows APIs that may be absent, or installed while Muster runs."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine
from typing import Any

from kube.resources import CRDS, Resource
from kube.runtime.backoff import Backoff
from kube.runtime.client import ApiError, Client
from kube.runtime.informer import Informer
from kube.runtime.waiting import wait_for_event

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 300.0
"""Built-in APIs come and go with an upgrade of the API server, which no CRD announces."""
_SETTLING_TRIES = 8
"""The discovery API lags a moment behind a change to a CRD."""


class Discovery:
    """One per process; `run` must be running for `follow` to make progress."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._followers: dict[str, set[asyncio.Event]] = {}
        self._definitions = Informer(
            client, CRDS, lambda raw: str(raw["metadata"]["resourceVersion"]), self._wake, metadata_only=True
        )

    async def run(self) -> None:
        await self._definitions.run()

    async def follow(
        self,
        group: str,
        plural: str,
        versions: Collection[str],
        work: Callable[[Resource | None], Coroutine[Any, Any, None]],
    ) -> None:
        """Run `work` with the served resource, or None while there is none; cancel and rerun it on a change.

        `versions` are those the caller understands; empty means any.
        """
        changed = asyncio.Event()
        followers = self._followers.setdefault(f"{plural}.{group}", set())
        followers.add(changed)
        try:
            await self._definitions.synced.wait()
            changed.clear()
            current = await self._resolve(group, plural, versions)
            async with asyncio.TaskGroup() as tasks:
                task = tasks.create_task(work(current))
                while True:
                    await wait_for_event(changed, _RECHECK_SECONDS)
                    changed.clear()
                    if (served := await self._resolve(group, plural, versions)) != current:
                        task.cancel()
                        await asyncio.wait([task])
                        current, task = served, tasks.create_task(work(served))
        finally:
            followers.discard(changed)

    async def _resolve(self, group: str, plural: str, versions: Collection[str]) -> Resource | None:
        backoff, tries = Backoff(), 0
        while True:
            try:
                served = (await self._client.discover(group)).get(plural, ())
                tries += 1
                defined = f"{plural}.{group}" in self._definitions.items
                built_in = "." not in group or group.endswith(".k8s.io")
                if bool(served) == defined or (built_in and served) or tries >= _SETTLING_TRIES:
                    return next((one for one in served if not versions or one.version in versions), None)
            except ApiError as error:
                # Even a refusal may pass: an API server that has just started knows no roles yet.
                log.warning("discovery failed", extra={"group": group, "error": error.message})
            await backoff.pause()

    def _wake(self, name: str, old: str | None, new: str | None) -> None:
        for changed in self._followers.get(name, ()):
            changed.set()
