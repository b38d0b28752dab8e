"""Spreads a tenant's jobs over several UsageRecords, since etcd limits the size of each.

Each shard is a whole record, and readers add them up. They are written one at a time, so a shard's
`settled_before` may only move past a time when every shard has stored what happened before it.
"""

from collections import Counter, defaultdict
from collections.abc import Container
from typing import NamedTuple

from admission.checks.budget import ledger
from kube.api.budget import UsageRecordSpec

JOBS_PER_SHARD = 100


class Account(NamedTuple):
    cluster_queue: str
    namespace: str
    shard: int

    @classmethod
    def of(cls, record: UsageRecordSpec) -> "Account":
        return cls(record.cluster_queue, record.namespace, record.shard)


class Shards:
    """The records of one namespace in one ClusterQueue."""

    def __init__(self) -> None:
        self.records: list[UsageRecordSpec] = []
        self.jobs: Counter[int] = Counter()
        """By shard, how many jobs have their meter there, or are about to."""
        self.closed: dict[str, UsageRecordSpec] = {}
        """By UID, the shard that no longer has the job's meter, while the stored one may."""
        self.stored_until = 0.0
        """What this leader saw before this time has been written, in every shard."""

    @property
    def settled_before(self) -> float:
        return max((record.settled_before or 0 for record in self.records), default=0)

    def is_counted(self, uid: str, pod: str, ended_at: float | None) -> bool:
        return any(ledger.is_counted(record, uid, pod, ended_at) for record in self.records)

    def has_seen_start(self, uid: str, at: float) -> bool:
        """Whether the job's start at that time was stored. A crash between two shards may have lost it."""
        return any(
            at <= (record.written_at or 0)
            and (uid in record.job_usage or at <= (record.settled_before or 0) + ledger.SETTLING_SECONDS)
            for record in self.records
        )

    def record_for(self, uid: str) -> UsageRecordSpec | None:
        """Where the job's meter goes: to its earlier usage, or to the first shard that is not full."""
        known = (record for record in self.records if uid in record.job_usage)
        not_full = (record for record in self.records if self.jobs[record.shard] < JOBS_PER_SHARD)
        return self.closed.get(uid) or next(known, None) or next(not_full, None)

    def note_stored(self, record: UsageRecordSpec, meters: Container[str]) -> None:
        self.closed = {uid: each for uid, each in self.closed.items() if each is not record or uid in meters}

    def next_record(self, cluster_queue: str, namespace: str) -> UsageRecordSpec:
        number = max((record.shard + 1 for record in self.records), default=0)
        record = UsageRecordSpec(cluster_queue, namespace, settled_before=0.0, shard=number)
        if self.records:
            record.pods_since = self.records[0].pods_since
            record.prices = {budget: list(history) for budget, history in self.records[0].prices.items()}
        return record


class Accounts:
    """All records, and which of them has the meter of each job."""

    def __init__(self) -> None:
        self.records: dict[Account, UsageRecordSpec] = {}
        self.shards: dict[tuple[str, str], Shards] = defaultdict(Shards)
        """The same records, by ClusterQueue and namespace."""
        self.by_job: dict[str, Account] = {}
        """By Workload UID."""

    def add(self, record: UsageRecordSpec) -> Account:
        self.records[account := Account.of(record)] = record
        self.shards[account[:2]].records.append(record)
        return account

    def add_shard(self, cluster_queue: str, namespace: str) -> UsageRecordSpec:
        self.add(record := self.shards[cluster_queue, namespace].next_record(cluster_queue, namespace))
        return record

    def assign(self, uid: str, account: Account) -> None:
        self._unassign(uid)
        self.by_job[uid] = account
        self.shards[account[:2]].jobs[account.shard] += 1

    def close(self, uid: str) -> None:
        """The job's meter has left its record."""
        account = self.by_job[uid]
        self.shards[account[:2]].closed[uid] = self.records[account]
        self._unassign(uid)

    def _unassign(self, uid: str) -> None:
        if before := self.by_job.pop(uid, None):
            self.shards[before[:2]].jobs[before.shard] -= 1
