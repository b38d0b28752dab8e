"""Knows which UsageRecords have changed and which Workloads wait for them, and writes them in turn."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import timedelta
from itertools import groupby

from admission.checks.budget import ledger, runs
from admission.checks.budget.shards import Account, Accounts, Shards
from admission.checks.budget.store import UsageStore
from admission.policy.workload.info import WorkloadInfo
from kube.api.budget import UsageRecordSpec
from kube.runtime.client import ApiError

log = logging.getLogger(__name__)


class UsageWriter:
    def __init__(self, store: UsageStore, workloads: Mapping[str, WorkloadInfo], retention_days: int) -> None:
        self.changed = asyncio.Event()
        self.unwritten: dict[Account, set[str]] = defaultdict(set)
        """The records to write, each with the UIDs of the Workloads that wait for that."""
        self._writing: dict[Account, set[str]] = {}
        self._store, self._workloads, self._retention = store, workloads, timedelta(retention_days)

    def mark(self, account: Account, *uids: str) -> None:
        self.unwritten[account].update(uids)
        self.changed.set()

    def is_awaited_by(self, uid: str) -> bool:
        return any(uid in uids for uids in (*self.unwritten.values(), *self._writing.values()))

    async def flush(self, accounts: Accounts, catch_up: Callable[[], None]) -> None:
        """`catch_up` puts every pod that has been seen into the records."""
        catch_up()
        began = time.time()
        for tenant, unwritten in groupby(sorted(self.unwritten), key=lambda account: account[:2]):
            all_stored = True
            for account in unwritten:
                catch_up()
                all_stored &= await self._write(accounts.records[account], accounts.shards[tenant])
            if all_stored:
                accounts.shards[tenant].stored_until = began

    async def _write(self, record: UsageRecordSpec, shards: Shards) -> bool:
        account, now = Account.of(record), time.time()
        self._writing = {account: self.unwritten.pop(account)}
        others_wait = any(Account.of(other) in self.unwritten for other in shards.records)
        ledger.settle(record, complete_until := shards.stored_until if others_wait else now)
        # Only its entry tells a new leader that such a job was seen, so that stays out of the pages.
        workloads = filter(None, map(self._workloads.get, record.job_usage))
        recent = {info.uid for info in workloads if (runs.ready_since(info) or 0) > complete_until}
        oldest = ledger.day_of(now) - self._retention
        try:
            snapshot = self._store.snapshot(record, oldest, now, recent)
            await self._store.write(record, snapshot)
            self._writing = {account: set()}
            shards.note_stored(record, snapshot.get("jobs", ()))
            await self._store.copy(record, snapshot)
            await self._store.delete_pages_before(record, oldest)
            self._writing = {}
            return True
        except ApiError as error:
            log.warning("usage not stored", extra={"account": tuple(account), "error": error.message})
            return False
        finally:
            for unwritten, uids in self._writing.items():
                self.mark(unwritten, *uids)
