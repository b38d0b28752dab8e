"""A running gang's size: pods that finish or restart, elastic shrinking and growth.

A charge rises at once. It falls only after the pods are gone, that is stored, and the hold has shrunk.
"""

from msgspec.structs import replace

from admission.policy.effects import Ask
from admission.policy.entry import Charge
from admission.policy.lifecycle import checks
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import Job, Phase
from admission.policy.lifecycle.rulings import Stop
from admission.policy.verdicts import Grow
from kube.api.meta import Time, quantities
from kube.api.workload import PodSetAssignment, ReclaimablePods, Resizing, WorkloadStatus
from kube.quantity import amounts
from placement.outcome import NoFit, Placed, Undecided
from placement.protocol import Answer, Lost, Resize


def _admitted(status: WorkloadStatus) -> dict[str, int]:
    return (
        {role.name: role.count for role in status.admission.pod_set_assignments} if status.admission else {}
    )


def needed(status: WorkloadStatus) -> dict[str, int]:
    counts = _admitted(status)
    for done in status.reclaimable_pods:
        if done.name in counts:
            counts[done.name] = max(counts[done.name] - done.count, 0)
    return counts


def _scaled(status: WorkloadStatus, counts: dict[str, int]) -> list[PodSetAssignment]:
    assert status.admission
    scaled = []
    for role in status.admission.pod_set_assignments:
        count = counts.get(role.name, role.count)
        if count != role.count:
            usage = {
                name: total * count // role.count for name, total in amounts(role.resource_usage).items()
            }
            role = replace(role, count=count, resource_usage=quantities(usage))
        scaled.append(role)
    return scaled


def charge_for(status: WorkloadStatus, counts: dict[str, int]) -> Charge:
    assert status.admission
    return Charge(status.admission.cluster_queue, tuple(_scaled(status, counts)))


def _charged(job: Job) -> dict[str, int]:
    return {role.name: role.count for role in job.charge.assignments} if job.charge else {}


def is_shrinking(job: Job) -> bool:
    """From the decision until the charge has fallen."""
    status = job.status
    if status.resizing:
        return status.resizing.kind == "Shrinking"
    return job.shrinking and _charged(job) != needed(status)


def shrink(
    books: Books, job: Job, keep: dict[str, int], reason: str, message: str, now: float, inputs: object
) -> None:
    status = job.status
    running = status.resizing.counts if status.resizing else _admitted(status)
    counts = {role: min(count, keep.get(role, count)) for role, count in running.items()}
    if counts == _admitted(status) or status.resizing == Resizing("Shrinking", counts):
        return
    status.resizing = Resizing("Shrinking", counts)
    job.last_preempted_at = status.last_preempted_at = Time(now)
    books.decide(job, now, "Shrinking", reason, message, warning=True, inputs=inputs)
    books.store(job)


def grow(books: Books, job: Job, verdict: Grow, now: float) -> None:
    """The new members are charged now, and started once every check has agreed again."""
    status = job.status
    job.plan, job.held = verdict.plan, verdict.plan.counts
    books.stir(job)
    if job.phase is not Phase.ADMITTED or status.resizing or not status.admission:
        return
    before = _admitted(status)
    status.resizing = Resizing("Growing", before)
    status.admission = replace(status.admission, pod_set_assignments=list(verdict.assignments))
    job.charge = charge_for(status, {})
    message = f"From {sum(before.values())} to {sum(_admitted(status).values())} pods"
    for entry in status.admission_checks:
        checks.reopen(job, entry, now, f"The job is to grow. {message}")
    books.decide(job, now, "Growing", "RoomFound", message, inputs=verdict.inputs)
    books.store(job)


def judge_growth(books: Books, job: Job, now: float) -> None:
    """Comes before the job's standing is judged, since a Retry now refuses only the growth."""
    status = job.status
    if not status.resizing or status.resizing.kind != "Growing":
        return
    refusal = checks.complaint(books, job, "Retry")
    if not refusal:
        if not checks.all_ready(job):
            return
        refusal = books.scheduler.confirm(job) or ""
    if refusal:
        status.resizing = Resizing("Shrinking", status.resizing.counts)
        for entry in checks.in_state(job, "Retry") + checks.in_state(job, "Pending"):
            entry.retry_count -= entry.state == "Retry"
            checks.reopen(job, entry, now, "The job keeps its size")
        books.decide(job, now, "GrowthRefused", "AdmissionCheck", refusal)
    else:
        status.resizing = None
        books.decide(job, now, "Grown", "Admitted", f"It runs with {sum(_admitted(status).values())} pods")
    books.store(job)


def review(books: Books, job: Job, now: float) -> None:
    status = job.status
    if status.resizing and status.resizing.kind == "Shrinking" and job.settled:
        _finish_shrinking(books, job, status.resizing.counts, now)
    if job.facts.reclaimable or status.reclaimable_pods or job.reclaim_at is not None:
        _reclaim(books, job, now)
    if not job.settled or job.resize or job.fault:
        return
    counts = needed(status)
    if counts != job.held:
        job.resize = Resize(job.ref(), counts, books.scheduler.avoided_nodes(job, now))
        books.effects.append(Ask(job.resize))
    elif counts != _charged(job):
        job.charge = charge_for(status, counts)


def _finish_shrinking(books: Books, job: Job, counts: dict[str, int], now: float) -> None:
    status, facts = job.status, job.facts
    if facts.pods > sum(counts.values()) or any(
        facts.pods_by_role.get(role, 0) > counts[role] for role in counts
    ):
        return
    assert status.admission
    status.admission = replace(status.admission, pod_set_assignments=_scaled(status, counts))
    status.resizing, status.reclaimable_pods = None, []
    job.regrow_at = now + books.rules.regrow_after_seconds
    books.store(job)


def _reclaim(books: Books, job: Job, now: float) -> None:
    status, facts = job.status, job.facts
    if facts.running_attempt != status.attempt or status.resizing:
        return
    admitted, before = _admitted(status), needed(status)
    counts = {
        role: min(count, max(count - facts.reclaimable.get(role, 0), facts.pods_by_role.get(role, 0)))
        for role, count in admitted.items()
    }
    if counts == before or not any(counts.values()):
        job.reclaim_at = None
        return
    rising = any(counts[role] > before[role] for role in counts)
    if not rising:
        job.reclaim_at = job.reclaim_at or now + books.rules.reclaim_delay_seconds
        if not job.due(job.reclaim_at, now):
            return
    job.reclaim_at = None
    status.reclaimable_pods = [
        ReclaimablePods(role, admitted[role] - counts[role])
        for role in counts
        if counts[role] < admitted[role]
    ]
    books.store(job)
    if rising:
        books.quota_changes += 1
        charged = _charged(job)
        job.charge = charge_for(status, {role: max(count, charged[role]) for role, count in counts.items()})
        books.scheduler.track(job, now)
        if refusal := books.scheduler.confirm(job):
            job.fault = Stop("RolledBack", f"Its finished pods cannot start again: {refusal}")
            books.stir(job)


def resized(books: Books, job: Job, answer: Answer, now: float) -> None:
    assert job.resize
    asked, job.resize = job.resize.counts, None
    growing = any(count > job.held.get(role, 0) for role, count in asked.items())
    job.held = asked
    if isinstance(answer, Placed):
        job.plan = answer.plan
        books.scheduler.nodes_freed(now)
        if all(len(answer.plan.nodes.get(role, ())) >= count for role, count in asked.items()):
            return
    if growing or isinstance(answer, Lost):
        why = answer.message if isinstance(answer, Lost | NoFit | Undecided) else "too few places are free"
        job.fault = Stop("RolledBack", f"Its nodes could not be resized: {why}")
