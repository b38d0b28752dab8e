"""Adds the time that pods run to a tenant's UsageRecord, and reads it back.

Work that is lost through no fault of the job is billed when it is first done. The job is then owed that much
time, and repeats the work for free. Every change is idempotent, so after a restart the pods are simply
observed again.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from msgspec import structs

from kube.api.budget import (
    Days,
    Devices,
    JobMeter,
    JobUsage,
    Period,
    UsageAmount,
    UsageRecordSpec,
    UsageTotal,
)
from kube.interning import interned

_DAY = 86400
SETTLING_SECONDS = 300
"""How late the end of a pod may be reported whose start was never seen."""
_ROUNDING = 1e-9


class RunEnd(NamedTuple):
    at: float
    final: bool
    """The job will not run again."""
    blameless: bool = False
    """It was stopped by preemption, node loss or maintenance."""
    saved_at: float | None = None
    """When the checkpoint from which it will resume was written."""


def is_counted(record: UsageRecordSpec, uid: str, pod: str, ended_at: float | None) -> bool:
    """Whether the pod's start is in the record already."""
    if pod in record.ended_pods or (uid in record.jobs and pod in record.jobs[uid].pods):
        return True
    return ended_at is not None and ended_at < (record.settled_before or 0)


def start_pod(
    record: UsageRecordSpec, uid: str, attempt: int, pod: str, size: tuple[Devices, ...], at: float
) -> None:
    if is_counted(record, uid, pod, None):
        return
    at = float(max(at, record.pods_since))  # A Time would be stored as text.
    meter = record.jobs.setdefault(uid, JobMeter(attempt, started_at=at))
    if meter.attempt != attempt:
        meter.attempt, meter.attempt_gpu_seconds, meter.peak_gpus, meter.started_at = attempt, 0.0, 0.0, at
    if size not in meter.sizes:
        meter.sizes = interned([*meter.sizes, size])
    meter.pods[pod] = meter.sizes.index(size)
    _change(record, uid, size, 1, at)
    meter.peak_gpus = max(meter.peak_gpus, sum(meter.gpus.values()))


def end_pod(record: UsageRecordSpec, uid: str, pod: str, at: float) -> None:
    meter = record.jobs.get(uid)
    if meter is None or pod not in meter.pods:
        return
    at = float(max(at, meter.started_at, record.pods_since))
    _change(record, uid, meter.sizes[meter.pods.pop(pod)], -1, at)
    record.ended_pods[pod] = at
    if not meter.pods:
        meter.gpus, meter.sizes, meter.borrowed = {}, [], {}


def end_attempt(record: UsageRecordSpec, uid: str, end: RunEnd) -> None:
    """Credits lost work. The attempt's pods must have ended."""
    meter = record.jobs[uid]
    if end.blameless:
        lost = meter.attempt_gpu_seconds
        if end.saved_at is not None:
            lost = min(lost, meter.peak_gpus * max(0.0, end.at - end.saved_at))
        meter.owed_gpu_seconds += lost
    meter.attempt_gpu_seconds = 0.0
    if end.final or meter.owed_gpu_seconds <= 0:
        del record.jobs[uid]


def switch_to_pods(record: UsageRecordSpec, ends: Mapping[str, float], now: float) -> None:
    """Closes the meters of a record that was kept by admissions. `ends` has the jobs that have stopped."""
    for uid, meter in record.jobs.items():
        _advance(record, uid, ends.get(uid, now))
        meter.gpus, meter.peak_gpus = {}, sum(meter.gpus.values())
    record.pods_since = record.settled_before = now


def mark_borrowed(
    records: Iterable[UsageRecordSpec], nominal: Mapping[tuple[str, str], float], at: float
) -> list[UsageRecordSpec]:
    """The jobs of one ClusterQueue fill its nominal quota in the order in which they started.

    `nominal` is by flavor and resource. Returns the records that changed.
    """
    unused, changed = dict(nominal), []
    running = [(record, uid) for record in records for uid, meter in record.jobs.items() if meter.pods]
    for record, uid in sorted(running, key=lambda each: each[0].jobs[each[1]].started_at):
        meter, borrowed = record.jobs[uid], dict[str, float]()
        for index, count in Counter(meter.pods.values()).items():
            for flavor, resource, units, gpus in map(structs.astuple, meter.sizes[index]):
                left = unused.get((flavor, resource), 0) - count * units
                unused[flavor, resource] = max(0, left)
                if beyond := max(0, round(-left, 6)):  # Sums of shares are not exact.
                    borrowed[flavor] = borrowed.get(flavor, 0.0) + beyond / units * gpus / meter.gpus[flavor]
        if borrowed != meter.borrowed:
            _advance(record, uid, at)
            meter.borrowed = borrowed
            changed.append(record)
    return changed


def settle(record: UsageRecordSpec, now: float) -> None:
    """Forgets the pods that ended a while ago. Every pod that has been seen must be in the record."""
    record.settled_before = before = max(record.settled_before or 0, now - SETTLING_SECONDS)
    record.ended_pods = {pod: at for pod, at in record.ended_pods.items() if at >= before}


def forget_before(record: UsageRecordSpec, oldest: date) -> None:
    record.days = {day: totals for day, totals in record.days.items() if day >= oldest.isoformat()}
    for uid, usage in list(record.job_usage.items()):
        if usage.days and max(usage.days) < oldest.isoformat() and uid not in record.jobs:
            del record.job_usage[uid]
    for history in record.prices.values():
        while len(history) > 1 and day_of(history[1].since) < oldest:
            del history[0]


def running_usage(record: UsageRecordSpec, now: float) -> UsageRecordSpec:
    """A record of what the running jobs have used since their meters were last advanced."""
    meters = {uid: structs.replace(meter) for uid, meter in record.jobs.items() if meter.gpus}
    running = UsageRecordSpec(record.cluster_queue, record.namespace, jobs=meters, prices=record.prices)
    for uid in meters:
        _advance(running, uid, now)
    return running


def within(days: Days, first: date, last: date) -> Iterator[tuple[str, str, UsageTotal]]:
    """The day, flavor and usage of each entry from the day `first` through the day `last`."""
    span = first.isoformat(), last.isoformat()
    for day, flavors in days.items():
        if span[0] <= day <= span[1]:
            yield from ((day, flavor, total) for flavor, total in flavors.items())


def day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment, UTC).date()


def midnight_after(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() + _DAY


def period_around(period: Period, day: date) -> tuple[date, date]:
    """The first and last day of the period that contains `day`."""
    if period == "Day":
        return day, day
    if period == "Week":
        monday = day - timedelta(days=day.weekday())
        return monday, monday + timedelta(days=6)
    months = {"Month": 1, "Quarter": 3, "Year": 12}[period]
    first = (day.month - 1) // months * months
    years, following = divmod(first + months, 12)
    return date(day.year, first + 1, 1), date(day.year + years, following + 1, 1) - timedelta(days=1)


def _change(record: UsageRecordSpec, uid: str, size: tuple[Devices, ...], sign: int, at: float) -> None:
    """A change that is learned late corrects the time that has been counted since."""
    meter = record.jobs[uid]
    _advance(record, uid, at)
    totals = dict(meter.gpus)
    for devices in size:
        _count(record, uid, {devices.flavor: sign * devices.gpus}, at, meter.counted_until)
        totals[devices.flavor] = totals.get(devices.flavor, 0.0) + sign * devices.gpus
    meter.gpus = interned({flavor: gpus for flavor, gpus in totals.items() if gpus > _ROUNDING})


def _advance(record: UsageRecordSpec, uid: str, until: float) -> None:
    meter = record.jobs[uid]
    if meter.gpus:
        _count(record, uid, meter.gpus, meter.counted_until, until)
    meter.counted_until = max(meter.counted_until, float(until))


def _count(record: UsageRecordSpec, uid: str, gpus: dict[str, float], start: float, end: float) -> None:
    meter, count = record.jobs[uid], sum(gpus.values())
    for day, price_change, seconds in _intervals(record, start, end):
        redone = min(meter.owed_gpu_seconds, seconds * count) if meter.owed_gpu_seconds > 0 else 0.0
        meter.owed_gpu_seconds -= redone
        meter.attempt_gpu_seconds += seconds * count
        for days in (record.days, record.job_usage.setdefault(uid, JobUsage()).days):
            for flavor, own in gpus.items():
                total = days.setdefault(day, {}).setdefault(flavor, UsageTotal())
                _add(total, seconds * own, redone * own / count, price_change)
                if part := meter.borrowed.get(flavor):
                    total.borrowed = total.borrowed or UsageAmount()
                    _add(total.borrowed, seconds * own * part, redone * own / count * part, price_change)


def _add(amount: UsageAmount, used: float, redone: float, price_change: str) -> None:
    amount.gpu_seconds += used
    amount.redone_gpu_seconds += redone
    if price_change:
        after = amount.after_price_change
        after[price_change] = after.get(price_change, 0.0) + used - redone


def _intervals(record: UsageRecordSpec, start: float, end: float) -> Iterator[tuple[str, str, float]]:
    """Splits at midnights and changes of price. Yields the day, its latest change if any, and the length."""
    if start >= end:
        return
    changes = [each.since for history in record.prices.values() for each in history[1:]]
    midnights = range(int(start // _DAY + 1) * _DAY, int(end) + 1, _DAY)
    bounds = sorted({start, end, *midnights, *(at for at in changes if start < at < end)})
    for begin, finish in pairwise(bounds):
        latest = max((at for at in changes if begin // _DAY * _DAY < at <= begin), default="")
        yield day_of(begin).isoformat(), str(latest), finish - begin
