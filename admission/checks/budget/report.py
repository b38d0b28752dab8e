"""Sums usage records into the rows that `muster usage` prints."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from admission.checks.budget import costs, ledger, prices
from admission.checks.budget.shards import Account
from kube.api.budget import Budget, BudgetSpec, Days, JobUsage, UsageAmount, UsageRecordSpec

Row = dict[str, str | float]

LABEL_PREFIX = "label:"
"""A dimension is clusterQueue, namespace, flavor, quota, job, user, or this and a label's key."""
_ROUNDING_SECONDS = 1e-4


def usage_rows(
    records: Iterable[UsageRecordSpec],
    by: Sequence[str],
    days: tuple[date, date],
    now: float,
    budget: Budget | None = None,
) -> list[Row]:
    """`records` may include pages. Raises UnpricedError."""
    stored = {(Account.of(record), record.page): record for record in records}
    groups: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for record in (record for record in stored.values() if not record.page):
        account = Account.of(record)
        pages = [page for number in record.pages if (page := stored.get((account, number)))]
        for job, usage, sign in _parts(record, pages, needs_jobs(by), now):
            names = {"clusterQueue": record.cluster_queue, "namespace": record.namespace}
            names |= {"job": job.job, "user": job.user}
            names |= {LABEL_PREFIX + key: value for key, value in job.labels.items()}
            for day, flavor, total in ledger.within(usage, *days):
                parts: list[tuple[str, UsageAmount, int]] = [("guaranteed", total, sign)]
                if total.borrowed:
                    parts += [("guaranteed", total.borrowed, -sign), ("borrowed", total.borrowed, sign)]
                for quota, amount, factor in parts:
                    names |= {"flavor": flavor, "quota": quota}
                    sums = groups[tuple(names.get(dimension, "") for dimension in by)]
                    sums[0] += factor * amount.gpu_seconds
                    sums[1] += factor * amount.redone_gpu_seconds
                    sums[2] += factor * prices.cost_of(record, budget, day, flavor, amount) if budget else 0
    return [
        _row(dict(zip(by, names, strict=True)), sums, budget.spec if budget else None)
        for names, sums in sorted(groups.items())
        if sums[0] > _ROUNDING_SECONDS
    ]


def needs_jobs(by: Sequence[str]) -> bool:
    return any(dimension in ("job", "user") or dimension.startswith(LABEL_PREFIX) for dimension in by)


def tenant_dimension(budget: BudgetSpec) -> str:
    return "clusterQueue" if budget.per == "ClusterQueue" else "namespace"


def _parts(
    record: UsageRecordSpec, pages: list[UsageRecordSpec], by_job: bool, now: float
) -> Iterator[tuple[JobUsage, Days, int]]:
    """Usage to add or subtract. What no job accounts for has no name, so every split has the same sum."""
    running, nobody = ledger.running_usage(record, now), JobUsage()
    yield nobody, record.days, 1
    yield nobody, running.days, 1
    entries = (
        [entry for each in (*pages, record, running) for entry in each.job_usage.items()] if by_job else []
    )
    named = {uid: usage for uid, usage in entries if usage.job}
    for uid, usage in entries:
        yield nobody, usage.days, -1
        yield named.get(uid, nobody), usage.days, 1


def _row(names: dict[str, str], sums: list[float], budget: BudgetSpec | None) -> Row:
    used, redone = sums[0] / 3600, sums[1] / 3600
    amounts = {"gpuHours": used, "redoneGpuHours": redone, "billedGpuHours": used - redone}
    if budget is not None:
        amounts["spent"] = sums[2]
        if (tenant := names.get(tenant_dimension(budget))) and (
            limit := costs.limit_of(budget, tenant)
        ) < math.inf:
            amounts["limit"] = limit
    row: Row = {**names, **{name: round(amount, 6) + 0.0 for name, amount in amounts.items()}}
    return row if budget is None else row | {"unit": budget.currency or "GPU-hours"}
