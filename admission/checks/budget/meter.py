"""Meters every queued pod that has GPUs, by the times in its own status, and has the records stored.

A Workload keeps its finalizer until its usage is stored, so that a new leader can count what was not.
"""

import asyncio
import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from typing import NamedTuple

from admission.checks.budget import ledger, prices, runs
from admission.checks.budget.gpu_shares import GpuShares
from admission.checks.budget.shards import Account, Accounts
from admission.checks.budget.store import UsageStore
from admission.checks.budget.vanished_pods import VanishedPod, kill_times, short_name
from admission.checks.budget.writer import UsageWriter
from admission.checks.settings import CheckSettings
from admission.controllers.handle import Handle
from admission.jobs.pods import JobPod
from admission.jobs.watches import JobWatches
from admission.policy.workload.info import WorkloadInfo
from kube import keys
from kube.api.budget import Budget, Devices, JobUsage, UsageRecordSpec
from kube.api.meta import Time, decode
from kube.api.workload import QUOTA_RESERVED
from kube.interning import interned
from kube.resources import Json
from kube.runtime.client import ApiError
from kube.runtime.informer import Informer
from kube.runtime.waiting import wait_for_event

_LAST_WRITE_SECONDS = 2.0
_SHORTEST_PAUSE_SECONDS = 0.1
_LAST = 0
"""In place of an attempt's number, it stands for the end of the whole job."""


class _RunningPod(NamedTuple):
    account: Account
    attempt: int
    since: float


class _PodEvent(NamedTuple):
    at: float
    uid: str
    pod: str
    running: _RunningPod
    size: tuple[Devices, ...] = ()
    """Empty for the pod's end."""


class UsageMeter:
    """A running pod is stored once, with its start time. Readers add the time since, so no timer runs."""

    def __init__(self, handle: Handle, watches: JobWatches, settings: CheckSettings) -> None:
        self._accounts = Accounts()
        self.records = self._accounts.records
        self.loaded = asyncio.Event()
        self.shares = GpuShares(handle)
        self._handle, self._watches, self._settings = handle, watches, settings
        self._store = UsageStore(handle.client)
        self._writer = UsageWriter(self._store, handle.workloads, settings.usage_retention_days)
        self._budgets = Informer(handle.client, Budget.resource, _budget_and_edit_time, self._budget_changed)
        self._uids: dict[str, str] = {}
        """By a Workload's key."""
        self._running: dict[str, dict[str, _RunningPod]] = {}
        """By Workload UID and pod. Unlike the records, it includes the events."""
        self._spares: dict[str, str] = {}
        """By Workload UID, the name under which its idle spare nodes are metered like a pod."""
        self._events: list[_PodEvent] = []
        self._vanished: dict[tuple[str, str], VanishedPod] = {}
        """By Workload UID and pod. They count as running until their Events have been read."""
        self._seen: set[str] = set()
        """The pods whose start is among the events."""
        self._ends: dict[str, dict[int, ledger.RunEnd]] = defaultdict(dict)
        """By Workload UID and attempt, the ends that are not in the records yet."""
        self._changed, self._urgent = self._writer.changed, asyncio.Event()
        handle.workload_controller.has_unstored_usage = self._has_unstored_usage

    def owed(self, uid: str, now: float) -> float:
        """GPU-seconds of lost work that the job has yet to redo."""
        account = self._accounts.by_job.get(uid)
        if account is None or (meter := self.records[account].jobs.get(uid)) is None:
            return 0.0
        return max(0.0, meter.owed_gpu_seconds - sum(meter.gpus.values()) * (now - meter.counted_until))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._budgets.run())
            await self._budgets.synced.wait()
            records = await self._store.load()
            for record in await self._store.with_outdated_copies(records):
                self._writer.mark(Account.of(record))
            self._restore(records)
            try:
                await self._end_vanished()
                self.loaded.set()
                if self._writer.unwritten:  # Or a series of short-lived leaders would never store it.
                    self._urgent.set()
                while True:
                    self._handle.workload_controller.usage_stored()
                    await self._changed.wait()
                    await wait_for_event(self._urgent, self._settings.usage_flush_seconds)
                    await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
                    await self._flush()
            finally:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LAST_WRITE_SECONDS):
                        await self._flush()

    def _restore(self, records: list[UsageRecordSpec]) -> None:
        """Counts what has happened since the records were written."""
        now, workloads = time.time(), self._handle.workloads
        self._uids = {sys.intern(info.workload.key): uid for uid, info in workloads.items()}
        pods: dict[str, dict[str, JobPod]] = defaultdict(dict)
        for pod in self._watches.pods.items.values():
            if isinstance(pod, JobPod) and pod.workload in self._uids:
                pods[self._uids[pod.workload]][short_name(pod.uid)] = pod
        # A Workload that lost its finalizer while no sidecar ran has left no times. It was last seen then.
        written = (float(record.written_at or 0) for record in records)
        last_seen = min(now, max([self._handle.loop.leadership.predecessor_renewed_at, *written]))
        for record in records:
            latest_ends = {uid: now if uid in workloads else last_seen for uid in record.jobs}
            account = self._accounts.add(record)
            for budget, edited_at in self._budgets.items.values():
                if prices.note_prices(record, budget, max(edited_at, record.written_at or 0)):
                    self._writer.mark(account)
            if record.settled_before is None:
                ends = {uid: self._ended_at(uid, pods[uid].values(), at) for uid, at in latest_ends.items()}
                record.job_usage = {
                    uid: runs.job_usage_of(workloads[uid].workload) for uid in ends if uid in workloads
                }
                ledger.switch_to_pods(record, ends, now)
                self._writer.mark(account)
            for uid, meter in record.jobs.items():
                self._accounts.assign(uid := sys.intern(uid), account)
                meter.gpus, meter.sizes = interned(meter.gpus), interned(meter.sizes)
                self._running[uid] = dict.fromkeys(
                    meter.pods, _RunningPod(account, meter.attempt, meter.started_at)
                )
                if (spares := runs.idle_spares_name(workloads.get(uid))) in meter.pods:
                    self._spares[uid] = spares
                for gone in meter.pods.keys() - {spares, *pods[uid]} if not self._is_adopted(uid) else ():
                    at = self._vanished_at(uid, pods[uid].values(), meter.counted_until, latest_ends[uid])
                    at = runs.idle_spares_ended_at(gone, workloads.get(uid)) or at
                    self._vanished[uid, gone] = VanishedPod(record.namespace, last_seen, at)
        for uid, info in workloads.items():
            for pod in pods[uid].values():
                self._observe_pod(pod, False)
            if not pods[uid] and uid not in self._accounts.by_job:
                self._count_unseen_run(info)
        for uid in {**self._accounts.by_job, **workloads}:
            self._observe_workload(uid)
        self._watches.on_pod.append(self._observe_pod)
        self._handle.on_workload(self._observe_workload)
        self._handle.on_config(self._config_changed)

    def _ended_at(self, uid: str, pods: Iterable[JobPod], now: float) -> float:
        info = self._handle.workloads.get(uid)
        latest = max((pod.stop.ended_at or now for pod in pods), default=runs.stopped_at(info) or now)
        return min(latest, runs.run_end_of(info, self._handle.config, now).at)

    def _vanished_at(self, uid: str, others: Iterable[JobPod], after: float, now: float) -> float:
        """It is assumed to have gone when it was told to, or when it was replaced."""
        times = runs.stopped_at(self._handle.workloads.get(uid)), *(pod.started_at for pod in others)
        return max(after, min((at for at in times if at and (at > after or at == times[0])), default=now))

    async def _end_vanished(self) -> None:
        for namespace in {pod.namespace for pod in self._vanished.values()}:
            listed = {key: pod for key, pod in self._vanished.items() if pod.namespace == namespace}
            try:
                killed_at = await kill_times(self._handle.client, namespace)
            except ApiError:
                self._changed.set()
                return
            for (uid, name), pod in listed.items():
                del self._vanished[uid, name]
                self._end(uid, name, min(pod.ended_at(killed_at.get(name)), time.time()))

    def _count_unseen_run(self, info: WorkloadInfo) -> None:
        """Its pods started after the last write, and have been deleted since."""
        since, until, admission = runs.ready_since(info), runs.stopped_at(info), info.status.admission
        if since and until and admission and not self._is_adopted(info.uid):
            shards = self._accounts.shards[admission.cluster_queue, info.workload.metadata.namespace]
            if not shards.has_seen_start(info.uid, since):
                for role in admission.pod_set_assignments:
                    pod = short_name(f"{info.uid}/{info.status.attempt}/{role.name}")
                    self._start(
                        info, pod, tuple(runs.devices_of(role, role.count, self.shares.largest)), since
                    )
                    self._end(info.uid, pod, until)

    def _observe_pod(self, pod: JobPod, removed: bool) -> None:
        if pod.started_at is None or (uid := self._uids.get(pod.workload)) is None:
            return
        name, info, now = short_name(pod.uid), self._handle.workloads.get(uid), time.time()
        is_new = name not in self._running.get(uid, ())
        if is_new and info and (admission := info.status.admission):
            ended_at = (pod.stop.ended_at or pod.started_at) if pod.ended else None
            shards = self._accounts.shards[admission.cluster_queue, info.workload.metadata.namespace]
            # A pod on a lost node stopped counting when the quota was returned, whatever it reports later.
            counts = info.has_condition(QUOTA_RESERVED) or (
                pod.ended and pod.started_at >= shards.settled_before
            )
            current = counts and pod.reservation == info.ref().reservation_name
            if current and not shards.is_counted(uid, name, ended_at):
                for role in (role for role in admission.pod_set_assignments if role.name == pod.role):
                    size = tuple(runs.devices_of(role, 1, partial(self.shares.on_node, pod.node)))
                    self._start(info, name, size, min(pod.started_at, now))
        # The times in a pod are whole seconds.
        latest = min(pod.stop.grace_ends_at or now, int(now))
        if pod.ended:
            self._end(uid, name, min(pod.stop.ended_at or (pod.started_at if is_new else latest), now))
        elif removed and name in self._running.get(uid, ()):
            self._vanished[uid, name] = VanishedPod(self._running[uid][name].account.namespace, now, latest)
            self._changed.set()
        if removed and self._changed.is_set():
            self._urgent.set()

    def _observe_workload(self, uid: str) -> None:
        info, now = self._handle.workloads.get(uid), time.time()
        if info:
            self._uids[sys.intern(info.workload.key)] = uid
            if self._is_adopted(uid):
                self._observe_adopted(info, now)
        elif len(self._uids) > 2 * len(self._handle.workloads):
            self._uids = {each.workload.key: each.uid for each in self._handle.workloads.values()}
        if uid in self._spares or (info and info.status.spares):
            self._observe_spares(uid, info, now)
        if uid not in self._accounts.by_job:
            return
        if info is None or info.phase in ("Stopping", "Releasing", "Pending", "Finished"):
            end = runs.run_end_of(info, self._handle.config, now)
            attempt = (
                _LAST if end.final or info is None else info.status.attempt - (info.status.admission is None)
            )
            self._ends[uid].setdefault(attempt, end)
            self._changed.set()
            if info is None or info.workload.metadata.deletion_timestamp:
                self._urgent.set()
        if info is None or not info.has_condition(QUOTA_RESERVED):  # Only pods on lost nodes can be left.
            for pod in [pod for pod in self._running.get(uid, ()) if (uid, pod) not in self._vanished]:
                self._end(uid, pod, int(now))

    def _observe_spares(self, uid: str, info: WorkloadInfo | None, now: float) -> None:
        if (name := runs.idle_spares_name(info)) == self._spares.get(uid, ""):
            return
        if before := self._spares.pop(uid, ""):
            self._end(uid, before, now)
        if info and (idle := runs.idle_spares(info)):
            self.catch_up()
            since = max(info.status.idle_spares_changed_at or now, info.started_at or 0)
            queue = info.status.admission.cluster_queue if info.status.admission else ""
            for record in self._accounts.shards[queue, info.workload.metadata.namespace].records:
                since = max(since, record.ended_pods.pop(name, 0))  # As much may have been idle before.
            self._spares[uid] = name
            self._start(info, name, tuple(runs.devices_of(idle, 1, self.shares.largest)), min(since, now))

    def _is_adopted(self, uid: str) -> bool:
        info = self._handle.workloads.get(uid)
        return info is not None and keys.ADOPTED in info.workload.metadata.labels

    def _observe_adopted(self, info: WorkloadInfo, now: float) -> None:
        """Its pods are not Muster's, so each role counts as one pod for as long as it is charged to quota."""
        usage = info.quota_usage if runs.is_running(info) else None
        roles = (
            {short_name(f"{info.uid}/{one.name}/{one.count}"): one for one in usage.assignments}
            if usage
            else {}
        )
        running = set(self._running.get(info.uid, ()))
        for pod in running - roles.keys():
            self._end(info.uid, pod, runs.run_end_of(info, self._handle.config, now).at)
        for pod in roles.keys() - running:
            self.catch_up()
            if account := self._accounts.by_job.get(info.uid):
                self.records[account].ended_pods.pop(pod, None)  # The role may have had this size before.
            size = tuple(runs.devices_of(roles[pod], roles[pod].count, self.shares.largest))
            self._start(info, pod, size, now if account else info.started_at or now)

    def _start(self, info: WorkloadInfo, pod: str, size: tuple[Devices, ...], at: float) -> None:
        if not size or pod in self._seen or info.status.admission is None:
            return
        tenant = info.status.admission.cluster_queue, info.workload.metadata.namespace
        account = self._accounts.by_job.get(info.uid)
        if account and account[:2] != tenant:
            self._ends[info.uid][_LAST] = ledger.RunEnd(at, final=True)
            self.catch_up()
        if account is None or account[:2] != tenant:
            account = self._choose_account(info.uid, *tenant)
            self._accounts.assign(info.uid, account)
        if info.uid not in self.records[account].jobs:
            named = runs.job_usage_of(info.workload)
            named.days = self.records[account].job_usage.get(info.uid, JobUsage()).days
            self.records[account].job_usage[info.uid] = named
        running = interned(_RunningPod(account, info.status.attempt, at))
        self._running.setdefault(info.uid, {})[pod] = running
        self._seen.add(pod)
        self._events.append(_PodEvent(at, info.uid, pod, running, interned(size)))
        self._writer.mark(account, info.uid)

    def _choose_account(self, uid: str, cluster_queue: str, namespace: str) -> Account:
        shards = self._accounts.shards[cluster_queue, namespace]
        if (record := shards.record_for(uid)) is None:
            record = self._accounts.add_shard(cluster_queue, namespace)
            for budget, edited_at in self._budgets.items.values():
                prices.note_prices(record, budget, edited_at)
        return interned(Account.of(record))

    def _end(self, uid: str, pod: str, at: float) -> None:
        if running := self._running.get(uid, {}).pop(pod, None):
            self._events.append(_PodEvent(max(at, running.since), uid, pod, running))
            self._writer.mark(running.account, uid)

    def catch_up(self) -> None:
        """Brings the records up to date. Events are applied in the order of their own times."""
        events, self._events, self._seen = sorted(self._events, key=lambda event: event.at), [], set()
        for at, together in groupby(events, key=lambda event: event.at):
            queues = set()
            for _, uid, pod, (account, attempt, _), size in together:
                record = self.records[account]
                queues.add(record.cluster_queue)
                if not size:
                    ledger.end_pod(record, uid, pod, at)
                    continue
                meter = record.jobs.get(uid)
                if (
                    meter
                    and meter.attempt != attempt
                    and not meter.pods
                    and meter.attempt in self._ends.get(uid, ())
                ):
                    ledger.end_attempt(record, uid, self._ends[uid][meter.attempt])
                ledger.start_pod(record, uid, attempt, pod, size, at)
            self._mark_borrowed(queues, at)
        for uid in [uid for uid in self._ends if not self._running.get(uid)]:
            ends, record = self._ends.pop(uid), self.records[account := self._accounts.by_job[uid]]
            meter = record.jobs.get(uid)
            if meter and (end := ends.get(_LAST) or ends.get(meter.attempt)):
                uncredited = meter.attempt_gpu_seconds
                ledger.end_attempt(record, uid, end)
                if uncredited or uid not in record.jobs:
                    self._writer.mark(account)
            if uid not in record.jobs:
                self._accounts.close(uid)
                self._running.pop(uid, None)

    def _mark_borrowed(self, queues: Iterable[str], at: float) -> None:
        for name in queues:
            if queue := self._handle.config.cluster_queues.get(name):
                records = (record for record in self.records.values() if record.cluster_queue == name)
                for record in ledger.mark_borrowed(records, runs.nominal_quota(queue.spec), at):
                    self._writer.mark(Account.of(record))

    def _config_changed(self) -> None:
        self.catch_up()
        self._mark_borrowed(
            {account.cluster_queue for account in self._accounts.by_job.values()}, time.time()
        )

    def _budget_changed(self, name: str, old: object, new: tuple[Budget, float] | None) -> None:
        for account, record in self.records.items():
            if new and prices.note_prices(record, new[0], time.time()):
                self._writer.mark(account)
                self._urgent.set()

    def _has_unstored_usage(self, uid: str) -> bool:
        return not self.loaded.is_set() or bool(self._running.get(uid)) or self._writer.is_awaited_by(uid)

    async def _flush(self) -> None:
        self._changed.clear()
        self._urgent.clear()
        await self._end_vanished()
        await self._writer.flush(self._accounts, self.catch_up)


def _budget_and_edit_time(raw: Json) -> tuple[Budget, float]:
    """The API server notes when each client last changed the prices, even while no sidecar runs."""
    edits = [
        Time.parse(entry["time"])
        for entry in raw["metadata"].get("managedFields") or ()
        if "time" in entry and "f:prices" in entry.get("fieldsV1", {}).get("f:spec", {})
    ]
    return decode(raw, Budget), max(edits, default=time.time())
