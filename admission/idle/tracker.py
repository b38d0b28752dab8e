"""Works out since when each job has been idle. It takes a low sample of every GPU at every step."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from admission.idle.query import WINDOW_INTERVALS, GpuSeries
from admission.jobs.pods import JobPod
from admission.policy.observations import IdleSpan
from admission.policy.workload.info import WorkloadInfo
from kube.api.queues import IdleReclaim
from kube.api.workload import PodSet
from kube.quantity import amounts
from placement.model.gang import count_accelerators

VALID_INTERVALS = 3
"""How long a measurement counts. One query may fail without ending a warning."""


class GpuPod(NamedTuple):
    key: str
    uid: str
    node: str
    gpus: int
    cards: tuple[str, ...] = ()
    """Set on HAMi's nodes, where the exporter cannot tell which pods use a card."""


class WatchedJob(NamedTuple):
    uid: str
    attempt: int
    pods: tuple[GpuPod, ...]
    unchanged_since: float
    """Earlier samples may be of other pods with the same names, or of a job that was still starting."""
    policy: IdleReclaim


def watched_job(info: WorkloadInfo, pods: Iterable[JobPod], policy: IdleReclaim) -> WatchedJob | None:
    """None unless all of its members are ready, and some have GPUs."""
    if (ready_since := info.ready_since) is None:
        return None
    namespace, reservation = info.workload.metadata.namespace, info.ref().reservation_name
    gpus = {each.name: _gpus_of(each) for each in info.workload.spec.pod_sets}
    own = [pod for pod in pods if pod.reservation == reservation and pod.node and gpus.get(pod.role)]
    running = tuple(
        GpuPod(f"{namespace}/{pod.name}", pod.uid, pod.node, gpus[pod.role], pod.cards)
        for pod in own
        if not pod.ended
    )
    changed_at = max([ready_since, *(pod.stop.ended_at or pod.started_at or math.inf for pod in own)])
    return WatchedJob(info.uid, info.status.attempt, running, changed_at, policy) if running else None


def _gpus_of(role: PodSet) -> int:
    """If a claim has alternatives, the most that a pod could have."""
    further = (claim.most() - claim.least() for claim in role.constraints.device_claims)
    return count_accelerators(amounts(role.requests)) + sum(map(count_accelerators, further))


class _Samples:
    def __init__(self, series: Iterable[GpuSeries], nodes: Collection[str]) -> None:
        self._nodes = nodes
        self._by_pod: defaultdict[str, list[GpuSeries]] = defaultdict(list)
        self._by_card: defaultdict[str, list[GpuSeries]] = defaultdict(list)
        for each in series:
            if each.metric.card:
                self._by_pod[each.metric.pod_key].append(each)
                self._by_card[each.metric.card].append(each)

    def peaks(self, pod: GpuPod) -> dict[float, float]:
        """The highest utilization at each step at which every GPU of the pod has a sample."""
        by_step: defaultdict[float, dict[tuple[str, str], float]] = defaultdict(dict)
        for each in self._series_of(pod):
            gpu = each.metric.card, each.metric.mig_instance
            for step, value in each.values:
                by_step[step][gpu] = max(by_step[step].get(gpu, 0.0), value if value >= 0 else math.inf)
        needed = len(pod.cards) or pod.gpus
        peaks = ((step, max(gpus.values())) for step, gpus in by_step.items() if len(gpus) >= needed)
        return {step: peak for step, peak in peaks if peak < math.inf}

    def _series_of(self, pod: GpuPod) -> Iterator[GpuSeries]:
        for card in pod.cards:
            yield from self._by_card.get(card, ())
        for each in () if pod.cards else self._by_pod.get(pod.key, ()):
            # The exporter on a lost node may go on reporting an earlier pod of this name.
            elsewhere = each.metric.host != pod.node and each.metric.host in self._nodes
            if each.metric.pod_uid in ("", pod.uid) and not elsewhere:
                yield each


class _Run(NamedTuple):
    """Consecutive idle steps."""

    first: int
    last: int
    attempt: int
    below_percent: int


class IdleTracker:
    def __init__(self, interval: int) -> None:
        self._interval, self._window = interval, WINDOW_INTERVALS * interval
        self._runs: dict[str, _Run] = {}
        self._last_step = 0
        self.measured: dict[str, bool] = {}
        """By UID, whether all GPUs had samples at the last step. Jobs that have just started are left out."""

    def missing_steps(self, jobs: Collection[WatchedJob], now: float) -> range:
        """Those not yet read. A new leader reads as much of the past as can still matter."""
        interval = self._interval
        last = int(now // interval) * interval
        needed_from = (
            max(job.unchanged_since, now - job.policy.after_seconds - job.policy.warning_seconds)
            for job in jobs
        )
        first = int(min([now, *needed_from]) // interval - (VALID_INTERVALS if jobs else 0)) * interval
        return range(max(first, self._last_step + interval), last + 1, interval)

    def observe(
        self, jobs: Iterable[WatchedJob], steps: range, series: Iterable[GpuSeries], nodes: Collection[str]
    ) -> None:
        samples, earlier = _Samples(series, nodes), self._runs
        self._runs, self.measured, self._last_step = {}, {}, steps[-1]
        for job in jobs:
            usable_from = job.unchanged_since + self._window
            if steps[-1] < usable_from:
                continue
            peaks, below = [samples.peaks(pod) for pod in job.pods], job.policy.below_utilization_percent
            self.measured[job.uid] = all(steps[-1] in each for each in peaks)
            run = earlier.get(job.uid)
            if run and (
                (run.last + self._interval, run.attempt, run.below_percent) != (steps[0], job.attempt, below)
                or run.first < usable_from
            ):
                run = None
            for step in steps:
                idle = step >= usable_from and all(each.get(step, math.inf) < below for each in peaks)
                run = _Run(run.first if run else step, step, job.attempt, below) if idle else None
            if run:
                self._runs[job.uid] = run

    def spans(self) -> Mapping[str, IdleSpan]:
        """A sample can lie anywhere in its step's window, so a span ends where the last window begins."""
        valid = VALID_INTERVALS * self._interval
        return {
            uid: IdleSpan(run.attempt, run.first, run.last - self._window, run.last + valid)
            for uid, run in self._runs.items()
        }
