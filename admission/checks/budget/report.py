"""Sums usage records into the rows that `muster usage` prints."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Literal

from admission.checks.budget import costs, ledger
from kube.api.budget import BudgetSpec, UsageRecordSpec, UsageTotal

Dimension = Literal["clusterQueue", "namespace", "flavor"]
Row = dict[str, str | float]


def usage_rows(
    records: Iterable[UsageRecordSpec],
    by: Sequence[Dimension],
    days: tuple[date, date],
    now: float,
    budget: BudgetSpec | None = None,
) -> list[Row]:
    groups: dict[tuple[str, ...], dict[str, UsageTotal]] = defaultdict(lambda: defaultdict(UsageTotal))
    for record in records:
        for flavor, total in ledger.totals(record, *days, now).items():
            names = {"clusterQueue": record.cluster_queue, "namespace": record.namespace, "flavor": flavor}
            summed = groups[tuple(names[dimension] for dimension in by)][flavor]
            summed.gpu_seconds += total.gpu_seconds
            summed.redone_gpu_seconds += total.redone_gpu_seconds
    return [_row(dict(zip(by, names, strict=True)), groups[names], budget) for names in sorted(groups)]


def tenant_dimension(budget: BudgetSpec) -> Dimension:
    return "clusterQueue" if budget.per == "ClusterQueue" else "namespace"


def _row(names: dict[Dimension, str], totals: dict[str, UsageTotal], budget: BudgetSpec | None) -> Row:
    used = sum(total.gpu_seconds for total in totals.values()) / 3600
    redone = sum(total.redone_gpu_seconds for total in totals.values()) / 3600
    amounts = {"gpuHours": used, "redoneGpuHours": redone, "billedGpuHours": used - redone}
    if budget is not None:
        amounts["spent"] = costs.billed(budget, totals)
        if tenant := names.get(tenant_dimension(budget)):
            amounts["limit"] = costs.limit_of(budget, tenant)
    row: Row = {str(dimension): name for dimension, name in names.items()}
    row |= {name: round(amount, 6) for name, amount in amounts.items()}
    return row if budget is None else row | {"unit": budget.currency or "GPU-hours"}
