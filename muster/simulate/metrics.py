"""Computes every figure from what happened in a replay."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from muster.simulate.choices import System
from muster.simulate.figures import Result, Tenant, Timeline, Unfinished, Waits
from muster.simulate.history import History, Replayed, Stint
from muster.simulate.trace import LARGE_GANG_GPUS

STEPS = 120

Span = tuple[float, float]
Load = tuple[float, float, float]
"""From, until, and an amount."""


def measure(system: System, replayed: Replayed, gpus: int, window: float) -> Result:
    histories, end = replayed.histories, replayed.end
    stints = [(history.job.gpus, stint) for history in histories for stint in history.stints]
    by_tenant: dict[str, list[History]] = {}
    for history in sorted(histories, key=lambda history: history.job.tenant):
        by_tenant.setdefault(history.job.tenant, []).append(history)
    held = {tenant: step_means(_holdings(own, end), window) for tenant, own in by_tenant.items()}
    all_held = sum(map(sum, held.values())) or 1.0
    steps = list(itertools.pairwise([*replayed.samples, (max(end, window), 0, 0)]))
    allocation = step_means(((now, later[0], used / gpus) for (now, used, _), later in steps), window)
    scattered = step_means(((now, later[0], free / gpus) for (now, _, free), later in steps), window)
    useful = step_means(
        ((stint.start, stint.saved_at, size * stint.speed / gpus) for size, stint in stints), window
    )
    waiting = step_means(((*span, 1) for history in histories for span in history.waits(end)), window)
    recoveries = [seconds for history in histories for seconds in _recoveries(history)]
    return Result(
        system=system,
        wait=_waits(histories, end),
        small_job_wait=_waits([each for each in histories if each.job.gpus < LARGE_GANG_GPUS], end),
        large_gang_wait=_waits([each for each in histories if each.job.gpus >= LARGE_GANG_GPUS], end),
        allocation=sum(allocation) / STEPS,
        fragmentation=sum(scattered) / STEPS,
        throughput=sum(useful) / STEPS,
        preemptions=sum(stint.ending == "preempted" for _, stint in stints),
        lost_gpu_hours=sum(size * (_end(stint, end) - stint.saved_at) for size, stint in stints) / 3600,
        duplicate_runs=replayed.duplicate_runs,
        overcommitted_pods=replayed.overcommitted_pods,
        recoveries=len(recoveries),
        mean_recovery=sum(recoveries) / len(recoveries) if recoveries else None,
        max_recovery=max(recoveries, default=None),
        rank_pairs=sum(stint.pairs for _, stint in stints),
        cross_rack_pairs=sum(stint.crossing_pairs for _, stint in stints),
        finished_jobs=sum(history.finished for history in histories),
        unfinished=_unfinished(histories),
        makespan=end,
        cpu_seconds=replayed.cpu_seconds,
        tenants=[
            _tenant(name, own, sum(held[name]) / all_held, end, window) for name, own in by_tenant.items()
        ],
        timeline=Timeline(window / STEPS, allocation, waiting, held),
    )


def step_means(loads: Iterable[Load], window: float) -> list[float]:
    """The exact mean of the summed loads over each step of the window."""
    table = np.array([(0.0, window, 0.0), *loads])
    times = np.concatenate((table[:, 0], table[:, 1]))
    order = times.argsort(kind="stable")
    times, levels = times[order], np.concatenate((table[:, 2], -table[:, 2]))[order].cumsum()
    integral = np.concatenate(([0.0], (levels[:-1] * np.diff(times)).cumsum()))
    means = np.diff(np.interp(np.linspace(0, window, STEPS + 1), times, integral)) * STEPS / window
    return [max(0.0, round(float(mean), 6)) for mean in means]


def longest_starvation(waits: Sequence[Span]) -> float:
    """The longest time for which some job waited and none started."""
    longest, served = 0.0, 0.0
    by_start = sorted(waits, key=lambda span: span[1])
    oldest = list(itertools.accumulate((since for since, _ in reversed(by_start)), min))
    for (_, start), since in zip(by_start, reversed(oldest), strict=True):
        longest, served = max(longest, start - max(since, served)), start
    return longest


def mean_queue_age(waits: Sequence[Span], window: float) -> float:
    """The age of the oldest waiting job, averaged over the window; 0 while none waits."""
    area = covered = 0.0
    for since, start in sorted(waits):
        low, high = max(since, covered), min(start, window)
        if high > low:
            area += (high - low) * ((low + high) / 2 - since)
            covered = high
    return area / window


def _tenant(name: str, histories: list[History], share: float, end: float, window: float) -> Tenant:
    waits = [span for history in histories for span in history.waits(end)]
    return Tenant(
        name=name,
        wait=_waits(histories, end),
        share=share,
        longest_starvation=longest_starvation(waits),
        mean_queue_age=mean_queue_age(waits, window),
        max_queue_age=max(start - since for since, start in waits),
    )


def _waits(histories: list[History], end: float) -> Waits:
    if not histories:
        return Waits(0, None, None)
    seconds = [(each.stints[0].start if each.stints else end) - each.job.submit for each in histories]
    p50, p95 = np.percentile(seconds, (50, 95))
    return Waits(len(seconds), float(p50), float(p95))


def _end(stint: Stint, end: float) -> float:
    return end if stint.end is None else stint.end


def _holdings(histories: list[History], end: float) -> list[Load]:
    return [(stint.start, _end(stint, end), each.job.gpus) for each in histories for stint in each.stints]


def _recoveries(history: History) -> list[float]:
    """From each loss of a node until the job ran again."""
    pairs = itertools.pairwise(history.stints)
    return [later.start - stint.stalled_at for stint, later in pairs if stint.stalled_at is not None]


def _unfinished(histories: list[History]) -> list[Unfinished]:
    by_fate: dict[str, list[str]] = {}
    for history in histories:
        if not history.finished:
            by_fate.setdefault(history.fate, []).append(history.job.name)
    return [Unfinished(fate, len(names), names[0]) for fate, names in sorted(by_fate.items())]
