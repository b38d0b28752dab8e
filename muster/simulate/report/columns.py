"""The figures that are shown, with their names and meanings, shared by the terminal and the page."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from muster.simulate.figures import Result, Tenant
from muster.simulate.trace import LARGE_GANG_GPUS

T = TypeVar("T")


def length(seconds: float) -> str:
    for limit, unit, name in ((120, 1, "s"), (7200, 60, "min"), (3 * 86400, 3600, "h")):
        if seconds < limit:
            return f"{seconds / unit:.{0 if unit == 1 else 1}f} {name}"
    return f"{seconds / 86400:,.1f} d"


def percent(part: float) -> str:
    return f"{part:.1%}"


def whole(value: float) -> str:
    return f"{value:,.0f}"


@dataclass(frozen=True)
class Column(Generic[T]):
    title: str
    value: Callable[[T], float | None]
    spell: Callable[[float], str]
    meaning: str

    def text(self, source: T) -> str:
        value = self.value(source)
        return "-" if value is None else self.spell(value)


ALLOCATION = Column[Result](
    "GPU allocation", lambda r: r.allocation, percent, "GPUs held by pods, of all GPUs."
)
THROUGHPUT = Column[Result](
    "Training throughput",
    lambda r: r.throughput,
    percent,
    "Work that was done and kept, after slowdown, of what all GPUs could do.",
)
FRAGMENTATION = Column[Result](
    "Fragmentation", lambda r: r.fragmentation, percent, "Free GPUs on nodes with some in use, of all GPUs."
)
CROSSING = Column[Result](
    "Cross-rack pairs",
    lambda r: r.cross_rack_pairs / r.rank_pairs if r.rank_pairs else None,
    percent,
    "Pairs of one job's ranks that lay in different racks, of all such pairs.",
)
SMALL_WAIT = Column[Result](
    "Small jobs p95",
    lambda r: r.small_job_wait.p95,
    length,
    f"The wait of jobs of under {LARGE_GANG_GPUS} GPUs.",
)
LARGE_WAIT = Column[Result](
    "Large gangs p95",
    lambda r: r.large_gang_wait.p95,
    length,
    f"The wait of jobs of {LARGE_GANG_GPUS} GPUs or more.",
)
PREEMPTIONS = Column[Result](
    "Preemptions", lambda r: r.preemptions, whole, "Runs that were stopped for another job."
)
LOST = Column[Result](
    "Lost GPU-hours", lambda r: r.lost_gpu_hours, "{:,.1f}".format, "GPU time whose work was not kept."
)
RECOVERY = Column[Result](
    "Mean recovery", lambda r: r.mean_recovery, length, "From the loss of a node until its job ran again."
)

OVERALL: dict[str, tuple[Column[Result], ...]] = {
    "Use of the cluster": (ALLOCATION, THROUGHPUT, FRAGMENTATION, CROSSING),
    "Waits": (
        Column("Wait p50", lambda r: r.wait.p50, length, "From submission to the first start."),
        Column(
            "Wait p95",
            lambda r: r.wait.p95,
            length,
            "A job that never started counts until the replay's end.",
        ),
        SMALL_WAIT,
        LARGE_WAIT,
        Column("Jobs finished", lambda r: r.finished_jobs, whole, "Jobs that did all their work."),
    ),
    "Disruption": (
        PREEMPTIONS,
        LOST,
        Column(
            "Duplicate runs",
            lambda r: r.duplicate_runs,
            whole,
            "Starts of a job that had finished or still had a pod, as an observer of the pods counts them.",
        ),
        RECOVERY,
        Column("Max recovery", lambda r: r.max_recovery, length, "The longest such time."),
    ),
}

PER_TENANT: tuple[Column[Tenant], ...] = (
    Column("Wait p50", lambda t: t.wait.p50, length, ""),
    Column("Wait p95", lambda t: t.wait.p95, length, ""),
    Column("Share", lambda t: t.share, percent, "The tenant's part of all GPU time that was held."),
    Column(
        "Longest starvation",
        lambda t: t.longest_starvation,
        length,
        "The longest time for which the tenant had a job waiting and none started.",
    ),
    Column(
        "Mean queue age", lambda t: t.mean_queue_age, length, "The age of its oldest waiting job, over time."
    ),
    Column(
        "Max queue age",
        lambda t: t.max_queue_age,
        length,
        "The longest that one of its jobs waited at a stretch.",
    ),
)


def plotted(results: list[Result]) -> list[Column[Result]]:
    """Disruption is plotted only where there was some."""
    disruption = [column for column in (PREEMPTIONS, LOST, RECOVERY) if any(map(column.value, results))]
    return [ALLOCATION, THROUGHPUT, FRAGMENTATION, CROSSING, SMALL_WAIT, LARGE_WAIT, *disruption]


def warnings(result: Result) -> list[str]:
    lines = [
        f"{result.system.label}: {each.jobs:,} unfinished, such as {each.example}: {each.reason}"
        for each in result.unfinished
    ]
    if result.overcommitted_pods:
        lines.append(
            f"{result.system.label}: {result.overcommitted_pods:,} pods started on a node with no room"
        )
    return lines
