"""A thin Kubernetes client on raw JSON.

Callers retry, since only they know what is safe to repeat.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import aiohttp
import msgspec
import orjson

from kube.api.meta import Object, decode
from kube.resources import Json, Resource
from kube.runtime import credentials as credential_sources
from kube.runtime.credentials import Credentials
from kube.runtime.decoding import Decoder, event_decoder, page_decoder

ObjectT = TypeVar("ObjectT", bound=Object)
PatchKind = Literal["merge", "json", "strategic-merge"]

IMPERSONATION: ContextVar[Mapping[str, str]] = ContextVar("impersonation")
"""The headers for kubectl's --as flags. Every client that is created afterwards sends them."""
BEFORE_WRITE: ContextVar[Callable[[], Awaitable[None]]] = ContextVar("before_write")
"""Awaited just before each write that is not urgent. A leader's tasks have one, to fence their writes."""

_PAGE_SIZE = 2000
"""Large, because for each page the API server walks all that remains of the list."""
_FIRST_PAGE_SIZE = 100
"""Beside an older etcd, the first page is decoded from etcd, and only the others come from the cache."""
_THROTTLED_TRIES = 4
_STARTING_SECONDS = 30.0
"""For so long after it gave no response, an API server may be starting. It then knows no roles yet."""
_WATCH_SECONDS = 80
_BATCH_SECONDS = 0.03
_BATCH_BYTES = 128 * 1024
"""A watch that brings more at once is behind, and does not pause."""
_JSON = "application/json"
_DRY_RUN = {"dryRun": "All"}
_STRICT = {"fieldValidation": "Strict"}


class ListOptions(TypedDict, total=False):
    label_selector: str
    field_selector: str
    metadata_only: bool


class ApiError(Exception):
    """`status` is the HTTP status, or 0 when there was no response."""

    def __init__(self, status: int, message: str, reason: str = "", *, starting: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.reason = reason
        self._starting = starting

    @property
    def outcome_unknown(self) -> bool:
        """A write that failed this way may have been stored all the same."""
        return self.status == 0 or self.status >= 500

    @property
    def transient(self) -> bool:
        """The same call may succeed later. After a 401 it is sent with a fresh token."""
        return self.outcome_unknown or self.status in (401, 429) or (self.status == 403 and self._starting)


class Client:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        urgent_session: aiohttp.ClientSession,
        credentials: Credentials,
        concurrency: int,
    ) -> None:
        self._session, self._urgent_session = session, urgent_session
        self._credentials = credentials
        self._in_flight = asyncio.Semaphore(concurrency)
        self._unanswered_at = -math.inf
        self.namespace = credentials.namespace
        """The namespace of the kubeconfig's context."""
        self.headers: dict[str, str] = dict(IMPERSONATION.get({}))
        """Sent with every call, such as Impersonate-User."""

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Json:
        return await self.request("GET", resource.path(namespace, name))

    async def find(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        try:
            return await self.get(resource, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def get_object(self, kind: type[ObjectT], name: str, namespace: str = "") -> ObjectT:
        return decode(await self.get(kind.resource, name, namespace), kind)

    async def list_objects(self, kind: type[ObjectT], namespace: str = "") -> list[ObjectT]:
        return [decode(raw, kind) for raw in await self.list(kind.resource, namespace)]

    async def pages(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        item_decoder: Decoder | None = None,
        **options: Unpack[ListOptions],
    ) -> AsyncIterator[Json]:
        """Lists in pages, so that the list is never in memory whole. Each page's `items` is an iterator."""
        query = _selectors(options) | {"limit": str(_FIRST_PAGE_SIZE)}
        accept = _accept(options.get("metadata_only", False), "List")
        path, decoder = resource.path(namespace), page_decoder(resource, item_decoder)
        get = partial(self.request, "GET", path, accept=accept, decoder=decoder, compressed=True)
        page = await get(query=query)
        while token := page["metadata"].get("continue"):
            following = asyncio.create_task(get(query=query | {"continue": token, "limit": str(_PAGE_SIZE)}))
            try:
                await asyncio.sleep(0)  # It is sent now, so the server encodes it while this page is read.
                yield page
                page = await following
            finally:
                following.cancel()
        yield page

    async def list(
        self, resource: Resource, namespace: str = "", **options: Unpack[ListOptions]
    ) -> list[Json]:
        return [item async for page in self.pages(resource, namespace, **options) for item in page["items"]]

    async def create(
        self,
        resource: Resource,
        body: Json,
        *,
        dry_run: bool = False,
        metadata_only: bool = False,
        strict: bool = False,
    ) -> Json:
        """Here and below, `metadata_only` shortens the response, and `strict` has unknown fields refused."""
        path = resource.path(body.get("metadata", {}).get("namespace", ""))
        query = (_DRY_RUN if dry_run else {}) | (_STRICT if strict else {})
        return await self.request("POST", path, body, query=query, accept=_accept(metadata_only))

    async def replace(
        self,
        resource: Resource,
        body: Json,
        subresource: str = "",
        *,
        metadata_only: bool = False,
        strict: bool = False,
    ) -> Json:
        """Conditional on the body's resourceVersion."""
        metadata = body["metadata"]
        path = resource.path(metadata.get("namespace", ""), metadata["name"], subresource)
        return await self.request(
            "PUT", path, body, query=_STRICT if strict else None, accept=_accept(metadata_only)
        )

    async def patch(
        self,
        resource: Resource,
        name: str,
        body: Any,
        namespace: str = "",
        *,
        subresource: str = "",
        kind: PatchKind = "merge",
        dry_run: bool = False,
        metadata_only: bool = False,
    ) -> Json:
        """Conditional, if the patch carries metadata.resourceVersion or metadata.uid."""
        return await self.request(
            "PATCH",
            resource.path(namespace, name, subresource),
            body,
            query=_DRY_RUN if dry_run else None,
            content_type=f"application/{kind}-patch+json",
            accept=_accept(metadata_only),
        )

    async def apply(self, resource: Resource, body: Json, subresource: str = "") -> Json:
        """Server-side apply. Unknown fields are refused."""
        metadata = body["metadata"]
        return await self.request(
            "PATCH",
            resource.path(metadata.get("namespace", ""), metadata["name"], subresource),
            body,
            query={"fieldManager": "muster", "force": "true"} | _STRICT,
            content_type="application/apply-patch+yaml",
        )

    async def delete(
        self,
        resource: Resource,
        name: str,
        namespace: str = "",
        *,
        uid: str = "",
        resource_version: str = "",
        grace_seconds: int | None = None,
    ) -> bool:
        """False if it was already gone. A failed precondition raises 409.

        It names no propagation policy, since that would cancel a foreground deletion that is under way, as
        of a LeaderWorkerSet's leader. The default is Background, except that a Job's pods are orphaned.
        """
        preconditions = {"uid": uid or None, "resourceVersion": resource_version or None}
        options = {"preconditions": preconditions, "gracePeriodSeconds": grace_seconds}
        try:
            await self.request("DELETE", resource.path(namespace, name), options)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def discover(self, group: str) -> dict[str, tuple[Resource, ...]]:
        """The resources of an API group by plural, preferred version first. Empty if it is not served."""
        served: dict[str, tuple[Resource, ...]] = {}
        try:
            versions = (
                (await self.request("GET", f"/apis/{group}"))["versions"] if group else [{"version": "v1"}]
            )
            for version in (entry["version"] for entry in versions):
                listing = await self.request("GET", f"/apis/{group}/{version}" if group else "/api/v1")
                for entry in listing["resources"]:
                    if "/" not in entry["name"]:
                        resource = Resource(group, version, entry["name"], entry["kind"], entry["namespaced"])
                        served[resource.plural] = (*served.get(resource.plural, ()), resource)
        except ApiError as error:
            if error.status != 404:
                raise
        return served

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = 30.0,
        urgent: bool = False,
        decoder: Decoder = orjson.loads,
        compressed: bool = False,
    ) -> Json:
        """An urgent call, such as a Lease renewal, shares no queue and no connection with the others."""
        data = None if body is None else orjson.dumps(body)
        headers = {"Content-Type": content_type, "Accept": accept}
        # Uncompressed, a list comes in one TLS record for each object, which costs both sides more.
        if compressed:
            headers["Accept-Encoding"] = "gzip"
        limit = aiohttp.ClientTimeout(total=timeout)
        tries_left = _THROTTLED_TRIES
        while True:
            semaphore = asyncio.Semaphore() if urgent else self._in_flight
            async with semaphore, self._call(method, path, data, query, headers, limit, urgent) as response:
                payload = await response.read()
            if response.status < 300:
                return _parse(payload, decoder)
            tries_left -= 1
            # A throttled call was not carried out, so it alone is always safe to repeat.
            if response.status != 429 or urgent or not tries_left or "Retry-After" not in response.headers:
                raise self._error(response.status, payload)
            await asyncio.sleep(1)

    async def text(self, path: str) -> str:
        """Reads a path that does not respond in JSON, such as /metrics."""
        async with self._call("GET", path, None, None, {}, aiohttp.ClientTimeout(total=30)) as response:
            payload = await response.read()
        if response.status >= 300:
            raise self._error(response.status, payload)
        return payload.decode(errors="replace")

    async def watch(
        self,
        resource: Resource,
        resource_version: str,
        namespace: str = "",
        *,
        batched: bool = False,
        **options: Unpack[ListOptions],
    ) -> AsyncIterator[Json]:
        """Yields events until the server ends the watch. Raises ApiError 410 if the version is too old.

        If `batched`, the events that closely follow one are read together, which costs far less for each.
        """
        query = _selectors(options) | {
            "watch": "true",
            "resourceVersion": resource_version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        headers = {"Accept": _accept(options.get("metadata_only", False))}
        # The server ends even a quiet watch in time, so a longer silence is a dead connection.
        limit = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=10, sock_read=90)
        async with self._call("GET", resource.path(namespace), None, query, headers, limit) as response:
            if response.status != 200:
                raise self._error(response.status, await response.read())
            unfinished, decoder = b"", event_decoder(resource)
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    event = _parse(line, decoder)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield event
                if batched and len(chunk) < _BATCH_BYTES and not unfinished:
                    await _pause_reading(response)

    @asynccontextmanager
    async def _call(
        self,
        method: str,
        path: str,
        data: bytes | None,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        limit: aiohttp.ClientTimeout,
        urgent: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        if authorization := await credentials.authorization():
            headers["Authorization"] = authorization
        # As in kubectl, each flag replaces only its own field of the kubeconfig.
        impersonation = [header for header in credentials.impersonation if header[0] not in self.headers]
        if method != "GET" and not urgent and (before_write := BEFORE_WRITE.get(None)):
            await before_write()
        try:
            async with (self._urgent_session if urgent else self._session).request(
                method,
                credentials.server + path,
                data=data,
                params=query and {key: value for key, value in query.items() if value},
                headers=[*(headers | self.headers).items(), *impersonation],
                timeout=limit,
                server_hostname=credentials.server_name,
                proxy=None if credentials.uses_socks else credentials.proxy,
            ) as response:
                if response.status == 401:
                    credentials.expire()
                yield response
        except (aiohttp.ClientError, OSError) as error:
            self._unanswered_at, cause = time.monotonic(), str(error) or type(error).__name__
            raise ApiError(0, f"no answer from the API server at {credentials.server}: {cause}") from error

    def _error(self, status: int, payload: bytes) -> ApiError:
        try:
            body = orjson.loads(payload)
            message, reason = body["message"], body.get("reason", "")
        except (orjson.JSONDecodeError, KeyError, TypeError):
            message, reason = f"HTTP {status}: {payload[:200].decode(errors='replace').strip()}", ""
        starting = time.monotonic() - self._unanswered_at < _STARTING_SECONDS
        return ApiError(status, message, reason, starting=starting)


@asynccontextmanager
async def connect(
    kubeconfig: str | Path | None = None, context: str | None = None, *, concurrency: int = 32
) -> AsyncIterator[Client]:
    credentials = await credential_sources.load(kubeconfig, context)
    # A new leader's watches take every idle connection. With one pool, its next Lease renewal would need a
    # TLS handshake, which can time out on a busy server. The next leader would then meet the same burst.
    async with _session(credentials) as session, _session(credentials) as urgent_session:
        yield Client(session, urgent_session, credentials, concurrency)


def _session(credentials: Credentials) -> aiohttp.ClientSession:
    options: Json = {"ssl": credentials.tls, "limit": 0, "keepalive_timeout": 60}
    if credentials.proxy and credentials.uses_socks:
        from kube.runtime.socks import SocksConnector  # Few need it, and every command would wait for it.

        connector: aiohttp.TCPConnector = SocksConnector.from_url(credentials.proxy, rdns=True, **options)
    else:
        connector = aiohttp.TCPConnector(**options)
    headers = {"User-Agent": "muster", "Accept-Encoding": "identity"}
    return aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=2**20
    )


async def _pause_reading(response: aiohttp.ClientResponse) -> None:
    if response.connection and (transport := response.connection.transport) and not transport.is_closing():
        transport.pause_reading()
        try:
            await asyncio.sleep(_BATCH_SECONDS)
        finally:
            if not transport.is_closing():
                transport.resume_reading()


def _selectors(options: ListOptions) -> dict[str, str]:
    labels, fields = options.get("label_selector", ""), options.get("field_selector", "")
    return {"labelSelector": labels, "fieldSelector": fields}


def _accept(metadata_only: bool, suffix: str = "") -> str:
    view = f";as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1"
    return _JSON + view if metadata_only else _JSON


def _parse(payload: bytes, decoder: Decoder) -> Json:
    try:
        parsed: Json = decoder(payload or b"{}")
    except (ValueError, msgspec.DecodeError) as error:
        raise ApiError(0, f"the API server's answer is not JSON: {error}") from error
    return parsed
