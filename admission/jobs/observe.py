"""Derives the engine's ObservedJob from a job's pods, their nodes and their disruption budgets."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping

import msgspec
from msgspec import Struct

from admission.jobs.job import GenericJob
from admission.jobs.pods import JobPod
from admission.policy.config import DisruptionBudget
from admission.policy.effects import DesiredJob
from admission.policy.observations import ObservedJob, TerminatingPod
from admission.policy.reasons import FinishCause, PendingCause
from kube.api.meta import Time
from kube.api.workload import DrainRequest
from kube.objects.node_faults import fault_affects
from kube.objects.nodes import is_removed, is_shut_down, is_unreachable
from kube.resources import Json
from placement.model.constraints import LabelSelector
from placement.model.gang import Node


class PodDisruptionBudget(Struct, frozen=True):
    budget: DisruptionBudget
    selector: LabelSelector


def pdb_of(raw: Json) -> PodDisruptionBudget | None:
    metadata, selector = raw["metadata"], (raw.get("spec") or {}).get("selector")
    if selector is None:
        return None
    allowed = (raw.get("status") or {}).get("disruptionsAllowed", 0)
    budget = DisruptionBudget(f"{metadata['namespace']}/{metadata['name']}", allowed)
    return PodDisruptionBudget(budget, msgspec.convert(selector, LabelSelector))


class PodLosses(Struct):
    """The pods of one attempt that were stopped or failed."""

    evicted_pods: dict[str, tuple[str, str]] = {}
    failed_nodes: dict[str, str] = {}
    disrupted_nodes: dict[str, None] = {}
    deleted_alive: dict[str, None] = {}
    """The UIDs of pods that were deleted while they ran, whose exit code says nothing about work or node."""

    def observe(self, pod: JobPod) -> None:
        if pod.stop.evicted_by:
            self.evicted_pods[pod.uid] = pod.node, pod.stop.evicted_by
        if pod.stop.disrupted and pod.node:
            self.disrupted_nodes[pod.node] = None
        if pod.terminating and not pod.ended:
            self.deleted_alive[pod.uid] = None
        elif pod.phase == "Failed" and pod.node and pod.uid not in self.deleted_alive:
            self.failed_nodes[pod.uid] = pod.node


class AttemptHistory(Struct, gc=False):
    """What must be remembered of one attempt's pods, since they may be deleted."""

    reservation: str
    bound: bool = False
    drain: DrainRequest | None = None
    last_checkpoint: float | None = None
    losses: PodLosses | None = None

    @classmethod
    def of(cls, reservation: str, pods: Iterable[JobPod]) -> "AttemptHistory":
        history = cls(reservation)
        for pod in pods:
            history.observe(pod)
        return history

    def includes(self, pod: JobPod) -> bool:
        return bool(pod.reservation) and pod.reservation == self.reservation

    def observe(self, pod: JobPod) -> None:
        if not self.includes(pod):
            return
        self.bound |= bool(pod.node)
        if pod.stop.drain and (
            not self.drain or (pod.stop.drain.expires_at or 0) >= (self.drain.expires_at or 0)
        ):
            self.drain = pod.stop.drain
        if pod.stop.last_checkpoint:
            self.last_checkpoint = max(self.last_checkpoint or 0, pod.stop.last_checkpoint)
        if pod.terminating or pod.ended or pod.stop.evicted_by:
            self.losses = self.losses or PodLosses()
            self.losses.observe(pod)


def live_members(pods: Iterable[JobPod]) -> list[JobPod]:
    """The pods of any attempt that have not ended."""
    return [pod for pod in pods if pod.reservation and not pod.ended]


def _waiting_beyond(counts: dict[str, int], pods: list[JobPod], job: GenericJob) -> Counter[str]:
    """The pods that a job made beyond its admitted counts. They have no slot, and are not charged."""
    own = [pod for pod in pods if pod.reservation == job.reservation and pod.role not in job.size]
    return (Counter(pod.role for pod in own) - Counter(counts)) & Counter(p.role for p in own if not p.node)


def _in_begun_stages(counts: dict[str, int], stages: Mapping[str, int], pods: list[JobPod]) -> dict[str, int]:
    """A stage has begun if it has a pod, or if no earlier one has work left."""
    first = min((stages.get(role, 0) for role, count in counts.items() if count), default=0)
    begun = {first, *(stages.get(pod.role, 0) for pod in pods)}
    return {role: count for role, count in counts.items() if stages.get(role, 0) in begun}


def observe_job(
    pods: Collection[JobPod],
    history: AttemptHistory | None,
    *,
    running_attempt: int | None,
    admitted: dict[str, int],
    nodes: Mapping[str, Node],
    budgets: Collection[PodDisruptionBudget],
    widespread_faults: Container[str] = (),
    job: GenericJob | None = None,
    orphaned: bool = False,
    desired: DesiredJob | None = None,
    finished: FinishCause | None = None,
    pending_cause: PendingCause | None = None,
) -> ObservedJob:
    """`admitted` has the pod count of each role, as stored in the Workload's admission."""
    alive, remakes_pods = live_members(pods), job is not None and job.remakes_pods
    history = history or AttemptHistory("")
    losses = history.losses or PodLosses()
    evicted = dict(losses.evicted_pods)
    if running_attempt is None and not alive:
        return ObservedJob(
            remakes_pods=remakes_pods,
            movable=job.movable if job else True,
            predecessor=job.predecessor if job else None,
            finished=finished,
            pending_cause=pending_cause,
            evicted_pods=evicted,
        )
    node_names = {pod.node for pod in alive if pod.node}
    removed = {name for name in node_names if is_removed(nodes.get(name))}
    counted = [pod for pod in alive if pod.node not in removed]
    of_attempt = [pod for pod in pods if history.includes(pod)]
    current = [pod for pod in of_attempt if not (pod.ended or pod.node in removed)]
    stranded = {pod.node for pod in of_attempt if pod.node in removed and not (pod.ended or pod.terminating)}

    needed = job.needed if job else {}
    present = Counter(pod.role for pod in counted)
    if orphaned:  # Nothing will make another pod.
        needed = {role: present[role] for role in admitted}
    if job and job.elastic and desired:
        present -= _waiting_beyond(desired.counts, counted, job)
    ready = Counter(pod.role for pod in current if pod.ready and not pod.terminating)
    succeeded = (pod for pod in of_attempt if pod.phase == "Succeeded")
    ready.update(pod.role for pod in succeeded if pod.uid not in losses.deleted_alive)
    counts = desired.counts if desired else admitted
    expected = {role: min(count, needed.get(role, count)) for role, count in counts.items()}
    if job and job.stages:
        expected = _in_begun_stages(expected, job.stages, of_attempt)
    all_ready = all(ready[role] >= count for role, count in expected.items())
    spare = {role: count - max(needed.get(role, count), present[role]) for role, count in admitted.items()}
    spare |= dict.fromkeys(job.kept_roles if job else (), 0)
    # The job's own count covers a pod watch that lags.
    reported_by_job = job.active_pods if job and not (job.finished or removed or counted) else 0

    deadline = desired.notice_deadline if desired else None
    acknowledgements = {pod.stop.acknowledged for pod in current} | {job.acknowledged if job else ""}
    checkpoints = history.last_checkpoint, job.last_checkpoint if job else None
    unreachable = {name for name in node_names - removed if is_unreachable(nodes[name])}
    judged = (pod for pod in current if pod.node and pod.node not in widespread_faults)
    return ObservedJob(
        running_attempt=running_attempt,
        pods=present.total() or reported_by_job,
        pods_by_role=dict(present),
        size=dict(job.size) if job else {},
        bound=history.bound,
        ready=history.bound and all_ready,
        reclaimable={role: count for role, count in spare.items() if count > 0},
        finished=finished,
        pending_cause=pending_cause,
        unreachable_nodes=tuple(sorted(unreachable)),
        shut_down_nodes=tuple(sorted(name for name in unreachable if is_shut_down(nodes[name]))),
        terminating_pods={
            pod.name: TerminatingPod(pod.node, pod.role, pod.stop.grace_ends_at)
            for pod in counted
            if pod.terminating and pod.node
        },
        fenced=all(pod.stop.fenced for pod in alive),
        removed_nodes=tuple(sorted(stranded)),
        faulty_nodes={
            pod.node: fault
            for pod in judged
            if (fault := nodes[pod.node].fault) and fault_affects(fault, uses_gpus=pod.uses_gpus)
        },
        failed_nodes=dict(losses.failed_nodes),
        disrupted_nodes=tuple(sorted(losses.disrupted_nodes)),
        replaceable=job.replaceable if job else orphaned,
        movable=job.movable if job else True,
        remakes_pods=remakes_pods,
        grace_seconds=max((pod.termination_seconds for pod in current), default=0),
        drain=history.drain,
        evicted_pods=evicted,
        notice_acknowledged=deadline is not None and Time(deadline).text() in acknowledgements,
        last_checkpoint=max(filter(None, checkpoints), default=None),
        disruption_budgets=tuple(_covering(budgets, current)),
    )


def _covering(
    budgets: Collection[PodDisruptionBudget], pods: list[JobPod]
) -> Iterator[tuple[DisruptionBudget, int]]:
    """Like the disruption controller, this counts only ready pods against a budget."""
    if not budgets:
        return
    staying = [(pod, {**pod.labels, **pod.index_labels}) for pod in pods if not pod.terminating]
    for pdb in budgets:
        if covered := [pod for pod, labels in staying if pdb.selector.matches(labels)]:
            yield pdb.budget, sum(pod.ready for pod in covered)
