"""A list-and-watch cache that keeps one small record for each object."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar, Unpack

import orjson

from kube.api.meta import decode, key_of
from kube.resources import Json, Resource
from kube.runtime.backoff import Backoff
from kube.runtime.client import ApiError, Client, ListOptions, ObjectT

T = TypeVar("T")
log = logging.getLogger(__name__)

_EVENTS_PER_YIELD = 200


class Informer(Generic[T]):
    """`items` holds what `parse` makes of each object, by `name` or `namespace/name`, or else `by_uid`.

    `parse` returns None for an object of no interest. `on_change(key, old, new)` runs after `items` is
    updated, and only when the record differs. An object that was replaced under the same name is
    reported as gone and then as new. One that cannot be parsed keeps its last good record.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        parse: Callable[[Json], T | None],
        on_change: Callable[[str, T | None, T | None], None] | None = None,
        *,
        namespace: str = "",
        on_unreadable: Callable[[Json, Exception], None] | None = None,
        on_failure: Callable[[ApiError], None] | None = None,
        batched: bool = False,
        by_uid: bool = False,
        **options: Unpack[ListOptions],
    ) -> None:
        self.resource = resource
        self.items: dict[str, T] = {}
        self.synced = asyncio.Event()
        self.version = ""
        """The resourceVersion up to which every change has been handled."""
        self._client = client
        self._parse = parse
        self._on_change = on_change
        self._on_unreadable = on_unreadable
        self._on_failure = on_failure
        self._namespace = namespace
        self._batched, self._options = batched, options
        self._by_uid, self._key_of = by_uid, _uid_of if by_uid else key_of
        self._uid_hashes: dict[str, int] = {}
        """Only of the objects whose record does not have their `uid`."""

    async def run(self) -> None:
        """Follow the API server until cancelled."""
        backoff = Backoff()
        version = ""
        while True:
            try:
                self.version = version = version or await self._list()
                self.synced.set()
                handled = 0
                async for event in self._client.watch(
                    self.resource, version, self._namespace, batched=self._batched, **self._options
                ):
                    backoff.reset()
                    self.version = version = event["object"]["metadata"]["resourceVersion"]
                    self._handle(event)
                    handled += 1
                    if handled % _EVENTS_PER_YIELD == 0:
                        await asyncio.sleep(0)
            except ApiError as error:
                # After a restart the server may also answer 504: the version is newer than its cache.
                if error.status in (404, 410, 504):
                    version = ""
                if error.status != 410:
                    log.warning("watch failed", extra={"kind": self.resource.kind, "error": error.message})
                    if self._on_failure:
                        self._on_failure(error)
            await backoff.pause()

    async def _list(self) -> str:
        unseen, new, again = set(self.items), [], bool(self.items) and self._by_uid
        version = ""
        async for page in self._client.pages(self.resource, self._namespace, **self._options):
            version = page["metadata"]["resourceVersion"]
            for raw in page["items"]:
                if again and _uid_of(raw) not in unseen:
                    new.append(orjson.dumps(raw))  # It may have the name of one that is gone.
                else:
                    unseen.discard(self._update(raw))
        for key in unseen:
            self._set(key, None)
        for encoded in new:
            self._update(orjson.loads(encoded))
        return version

    def _handle(self, event: Json) -> None:
        if event["type"] == "DELETED":
            self._set(self._key_of(event["object"]), None)
        elif event["type"] != "BOOKMARK":
            self._update(event["object"])

    def _update(self, raw: Json) -> str:
        key, uid = self._key_of(raw), raw["metadata"].get("uid")
        if key in self.items:
            if (known := getattr(self.items[key], "uid", None)) == uid:
                raw["metadata"]["uid"] = known  # Indexes keep this string as their key, so all share it.
            elif not self._by_uid and self._uid_hashes.get(key) != hash(uid):
                self._set(key, None)
        try:
            record = self._parse(raw)
        except Exception as error:  # One broken object must not stop the others.
            log.warning(
                "unreadable object",
                extra={"kind": self.resource.kind, "key": key_of(raw), "error": str(error)},
            )
            if self._on_unreadable:
                self._on_unreadable(raw, error)
            return key
        if record is not None and not self._by_uid and getattr(record, "uid", None) != uid:
            self._uid_hashes[key] = hash(uid)
        self._set(key, record)
        return key

    def _set(self, key: str, record: T | None) -> None:
        old = self.items.get(key)
        if old == record:
            return
        if record is None:
            del self.items[key]
            self._uid_hashes.pop(key, None)
        else:
            self.items[key] = record
        if self._on_change:
            try:
                self._on_change(key, old, record)
            except Exception:
                log.exception("change not handled", extra={"kind": self.resource.kind, "key": key})


def _uid_of(raw: Json) -> str:
    uid: str = raw["metadata"]["uid"]
    return uid


def object_informer(
    client: Client, kind: type[ObjectT], on_change: Callable[[str, ObjectT | None, ObjectT | None], None]
) -> Informer[ObjectT]:
    """An informer that keeps whole objects of one of Muster's own kinds."""
    return Informer(client, kind.resource, lambda raw: decode(raw, kind), on_change)
