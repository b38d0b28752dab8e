"""Loads and writes the UsageRecords, their pages, and the copies that tenants read.

A record changes in one write. A page is written before the record that lists it, and counts only from then.
"""

import hashlib
import logging
from collections.abc import Container
from datetime import date

import msgspec

from admission.checks.budget import ledger
from kube import keys
from kube.api.budget import LocalUsageRecord, UsageRecord, UsageRecordSpec
from kube.api.meta import ObjectMeta, Time, decode, encode
from kube.resources import Json, Resource
from kube.runtime.backoff import retry
from kube.runtime.client import ApiError, Client

log = logging.getLogger(__name__)

_PAGE_BYTES = 128 * 1024


def take_pages(record: UsageRecordSpec, today: date, kept: Container[str] = ()) -> list[UsageRecordSpec]:
    """Moves `job_usage` to new pages for as long as it fills one. The jobs in `kept` stay."""
    pages, size, taken = [], 0, []
    for uid, usage in [each for each in record.job_usage.items() if each[0] not in kept]:
        taken.append(uid)
        if (size := size + len(uid) + len(msgspec.json.encode(usage))) >= _PAGE_BYTES:
            number = str(max(map(int, record.pages), default=0) + 1)
            record.pages[number] = today.isoformat()
            by_job = {each: record.job_usage.pop(each) for each in taken}
            tenant = record.cluster_queue, record.namespace
            pages.append(UsageRecordSpec(*tenant, job_usage=by_job, page=number, shard=record.shard))
            size, taken = 0, []
    return pages


class UsageStore:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._versions: dict[tuple[str, str], str] = {}
        """By namespace and name, the resourceVersion that was last seen."""
        self._unwritten_pages: dict[str, list[UsageRecordSpec]] = {}

    async def load(self) -> list[UsageRecordSpec]:
        client, records = self._client, []
        for raw in await retry(
            lambda: client.list(UsageRecord.resource, label_selector=f"!{keys.USAGE_PAGE}"),
            "usage not loaded",
        ):
            try:
                records.append(decode(raw, UsageRecord).spec)
            except ValueError as error:
                log.error(
                    "unreadable usage record", extra={"key": raw["metadata"]["name"], "error": str(error)}
                )
            else:
                self._versions["", raw["metadata"]["name"]] = raw["metadata"]["resourceVersion"]
        return records

    async def with_outdated_copies(self, records: list[UsageRecordSpec]) -> list[UsageRecordSpec]:
        """A leader may have stopped between a record and its copy, in which a job would then run for ever."""
        try:
            pages = self._client.pages(LocalUsageRecord.resource, label_selector=f"!{keys.USAGE_PAGE}")
            written = {
                raw["metadata"]["name"]: raw["spec"].get("writtenAt")
                async for page in pages
                for raw in page["items"]
            }
        except ApiError as error:
            log.warning("cannot read the tenants' copies of usage", extra={"error": error.message})
            return records
        return [
            record
            for record in records
            if record.written_at is None or written.get(name_of(record)) != record.written_at.text()
        ]

    def snapshot(self, record: UsageRecordSpec, oldest: date, now: float, kept: Container[str]) -> Json:
        """Trims the record, and returns what `write` is to store."""
        record.written_at = Time(now)
        ledger.forget_before(record, oldest)
        self._unwritten_pages.setdefault(name_of(record), []).extend(
            take_pages(record, ledger.day_of(now), kept)
        )
        return encode(record)

    async def write(self, record: UsageRecordSpec, snapshot: Json) -> None:
        pages = self._unwritten_pages[name_of(record)]
        while pages:
            await self._put(UsageRecord.resource, pages[0], encode(pages[0]))
            await self.copy(pages[0], encode(pages[0]))
            del pages[0]
        await self._put(UsageRecord.resource, record, snapshot)

    async def copy(self, record: UsageRecordSpec, snapshot: Json) -> None:
        try:
            await self._put(LocalUsageRecord.resource, record, snapshot)
        except ApiError as error:
            if error.transient or error.status not in (403, 404):  # Else the namespace is going or gone.
                raise

    async def delete_pages_before(self, record: UsageRecordSpec, oldest: date) -> None:
        for number in [number for number, day in record.pages.items() if day < oldest.isoformat()]:
            await self._client.delete(
                LocalUsageRecord.resource, f"{name_of(record)}.{number}", record.namespace
            )
            await self._client.delete(UsageRecord.resource, f"{name_of(record)}.{number}")
            del record.pages[number]

    async def _put(self, resource: Resource, record: UsageRecordSpec, spec: Json) -> None:
        """The leader knows all that is stored, so it overwrites. The client fences a former one."""
        namespace, name = record.namespace if resource.namespaced else "", name_of(record)
        labels = {keys.USAGE_PAGE: record.page} if record.page else {}

        async def send(version: str) -> Json:
            metadata = encode(ObjectMeta(name, namespace, resource_version=version, labels=labels))
            # Field ownership would repeat every key, and double the size. This value turns it off.
            metadata["managedFields"] = [{}]
            body = {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "metadata": metadata,
                "spec": spec,
            }
            write = self._client.replace if version else self._client.create
            # An outdated CRD would drop `shard`, and the next leader would take one shard for another.
            return await write(resource, body, metadata_only=True, strict=True)

        try:
            stored = await send(self._versions.get((namespace, name), ""))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            current = await self._client.find(resource, name, namespace)
            stored = await send(current["metadata"]["resourceVersion"] if current else "")
        if not record.page:
            self._versions[namespace, name] = stored["metadata"]["resourceVersion"]


def name_of(record: UsageRecordSpec) -> str:
    suffix = hashlib.sha256(f"{record.cluster_queue}/{record.namespace}".encode()).hexdigest()[:8]
    name = f"{record.cluster_queue[:150].rstrip('.-')}.{record.namespace}.{suffix}"
    name += f"-{record.shard}" if record.shard else ""
    return f"{name}.{record.page}" if record.page else name
