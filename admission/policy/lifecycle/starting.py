"""From grant to release: charge, secure the nodes, pass the checks, confirm, store, and only then run."""

from msgspec.structs import replace

from admission.policy.effects import Ask, Run, Steer
from admission.policy.entry import Charge
from admission.policy.lifecycle import checks, claims, stopping, updates
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import Job, Phase
from admission.policy.lifecycle.rulings import Readiness, Stop
from admission.policy.pod_sets import check_selectors
from admission.policy.verdicts import Grant
from kube.api.meta import Time
from kube.api.workload import ADMITTED, EVICTED, PODS_READY, PREEMPTED, QUOTA_RESERVED
from placement.outcome import Plan
from placement.protocol import Secure

_FRESH_SECONDS = 1.0
"""With quotas unchanged, only an approaching maintenance window can undo a confirmation."""


def grant(books: Books, job: Job, verdict: Grant, now: float) -> None:
    """Also called a second time, with the plan, for a job that held quota while nodes were pending."""
    status, first = job.status, job.phase is Phase.WAITING
    if not first and not (
        job.phase is Phase.RESERVED and status.admission and status.admission.nodes_pending
    ):
        return
    reserved_at = status.admission.reserved_at if status.admission else Time(now)
    admission = status.admission = replace(
        verdict.admission,
        reserved_at=reserved_at,
        epoch=books.epoch,
        check_selectors=check_selectors(job.workload) if verdict.plan else {},
    )
    job.charge = Charge(admission.cluster_queue, tuple(admission.pod_set_assignments))
    books.charged[job.uid] = job
    job.phase, job.eligible = Phase.RESERVED, False
    if first:
        job.confirmed, books.lineup_changed = (books.quota_changes, now), True
        claims.end(books, job, now)
        status.waiting = job.reword_at = None
        checks.open_late_checks(books, job, now)
    if verdict.plan:
        job.holds.add(status.attempt)
        job.held = verdict.plan.counts
        adopt_plan(books, job, verdict.plan)
    books.decide(
        job,
        now,
        "QuotaReserved",
        "QuotaReserved",
        f"Quota reserved in ClusterQueue {admission.cluster_queue}",
        seconds=now - waiting_since(job) if first else None,
        inputs=verdict.inputs,
    )
    if verdict.plan:
        _secure(books, job, commit=checks.all_ready(job))
    else:
        _mark_reserved(job, now)
        books.store(job)
    books.stir(job)


def waiting_since(job: Job) -> float:
    return job.status.waiting_since or job.workload.metadata.creation_timestamp or job.queued_at


def adopt_plan(books: Books, job: Job, plan: Plan) -> None:
    if plan != job.plan:
        job.plan = plan
        stopping.find_drain(books, job)


def _secure(books: Books, job: Job, *, commit: bool) -> None:
    job.phase, job.securing = Phase.SECURING, Secure(job.ref(), commit)
    books.effects.append(Ask(job.securing))


def secured(books: Books, job: Job, plan: Plan, now: float) -> None:
    assert job.securing
    committed, job.securing, job.phase = job.securing.commit, None, Phase.RESERVED
    adopt_plan(books, job, plan)
    _mark_reserved(job, now)
    books.store(job)
    if not committed or job.fault:
        return
    readiness = _readiness(books, job, now)
    ruling = readiness.rule()
    if ruling.reason != "Admitted":
        # A committed Reservation neither expires nor refuses pods, so it must not wait for anything.
        job.fault = Stop("RolledBack", ruling.message, "rollback")
        return
    job.phase, job.started_at = Phase.ADMITTED, now
    job.mark(ADMITTED, True, ruling.reason, "", now)
    job.mark(PODS_READY, False, "WaitForStart", "", now)
    books.decide(
        job,
        now,
        "Admitted",
        ruling.reason,
        ruling.message,
        seconds=now - waiting_since(job),
        inputs=readiness,
    )


def _mark_reserved(job: Job, now: float) -> None:
    assert job.charge
    job.mark(QUOTA_RESERVED, True, "QuotaReserved", f"In ClusterQueue {job.charge.cluster_queue}", now)
    job.unmark(EVICTED, "QuotaReserved", now)
    job.unmark(PREEMPTED, "QuotaReserved", now)


def _readiness(books: Books, job: Job, now: float) -> Readiness:
    """Confirms quota only once nothing else stands in the way."""
    status = job.status
    assert status.admission
    if status.admission_checks and checks.all_ready(job):
        try:
            updates.merged(job.workload, books.config)
        except updates.Conflict as conflict:
            entry = checks.find(job, conflict.check)
            assert entry
            checks.overrule(books, job, entry, "Rejected", str(conflict), now)
    nodes_pending = status.admission.nodes_pending or _plan_is_outdated(job)
    clear = checks.all_ready(job) and not nodes_pending
    return Readiness(
        {entry.name: entry.state for entry in status.admission_checks},
        nodes_pending,
        _refusal(books, job, now) if clear else "",
    )


def _plan_is_outdated(job: Job) -> bool:
    """Whether the checks ask for node labels that the nodes were not chosen for."""
    admission = job.status.admission
    assert admission
    return any(
        not selector.items() <= admission.check_selectors.get(role, {}).items()
        for role, selector in check_selectors(job.workload).items()
    )


def _plan_again(books: Books, job: Job, now: float) -> None:
    """It keeps its quota, its attempt and its checks' results. The new hold replaces the old one."""
    assert job.status.admission
    job.status.admission = replace(job.status.admission, nodes_pending=True, domain={})
    job.plan = job.drain = None
    books.decide(job, now, "Replanning", "AdmissionCheck", f"Its nodes must have {_wanted_labels(job)}")
    books.inform(job)


def _wanted_labels(job: Job) -> str:
    selectors = check_selectors(job.workload).values()
    return ", ".join(sorted({f"{key}={value}" for each in selectors for key, value in each.items()}))


def _refusal(books: Books, job: Job, now: float) -> str:
    changes, moment = job.confirmed
    if changes == books.quota_changes and now - moment < _FRESH_SECONDS:
        return ""
    refusal = books.scheduler.confirm(job)
    if refusal is None:
        job.confirmed = books.quota_changes, now
    return refusal or ""


def await_checks(books: Books, job: Job, now: float) -> None:
    readiness = _readiness(books, job, now)
    ruling = readiness.rule()
    if ruling.reason == "Admitted":
        _secure(books, job, commit=True)
    elif readiness.refusal:
        job.fault = Stop("RolledBack", readiness.refusal, "rollback")
        books.stir(job)
    else:
        pending = checks.in_state(job, "Pending")
        owners = ", ".join(dict.fromkeys(checks.owner_of(books, entry.name) for entry in pending))
        message = ruling.message + (f" (ask {owners})" if owners else "")
        if checks.all_ready(job) and (labels := _wanted_labels(job)):
            message = f"Waiting for room on nodes with {labels}, which a check asks for"
            if job.status.admission and not job.status.admission.nodes_pending:
                _plan_again(books, job, now)
        if job.mark(ADMITTED, False, ruling.reason, message, now):
            books.inform(job)


def publish(books: Books, job: Job, now: float) -> None:
    """Bring the wish in line with a status that is durable. The first time, confirm everything once more."""
    if not job.released:
        readiness = _readiness(books, job, now)
        ruling = readiness.rule()
        if ruling.reason != "Admitted":
            job.fault = Stop("RolledBack", ruling.message, "rollback")
            books.stir(job)
            return
        job.released, job.updates = True, updates.merged(job.workload, books.config)
    wish = wish_of(job)
    if wish != job.wish:
        job.wish = wish
        books.effects.append(Steer(job.uid))


def wish_of(job: Job) -> Run:
    status = job.status
    assert status.admission
    admitted = {role.name: role.count for role in status.admission.pod_set_assignments}
    return Run(
        status.attempt,
        job.ref().reservation_name,
        status.resizing.counts if status.resizing else admitted,
        job.updates,
        status.notice.deadline if status.notice else None,
        job.lost_nodes if checks.all_ready(job) else (),
    )
