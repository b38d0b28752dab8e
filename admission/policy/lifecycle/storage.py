"""Between a Workload as the API stores it and a Job: adoption after a restart, edits, and drafts to write."""

from copy import copy

from msgspec.structs import replace

from admission.policy.effects import Draft
from admission.policy.lifecycle import checks, claims, replies, retries, sizing, starting, updates
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import HOLDING, Job, Phase
from admission.policy.lifecycle.rulings import Stop
from kube import keys
from kube.api.meta import find_condition
from kube.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PODS_READY,
    QUOTA_RESERVED,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)


def adopt(books: Books, stored: Workload, now: float) -> Job:
    """Everything durable is in the status, so a new Workload and one found after a restart are read alike."""
    status = replace(
        stored.status,
        conditions=[copy(condition) for condition in stored.status.conditions],
        admission_checks=replies.as_accepted(stored.status),
        accepted_checks=[],
    )
    job = Job(Workload(stored.metadata, stored.spec, status))
    created = stored.metadata.creation_timestamp
    job.queued_at = status.queued_at or (now if created is None else created)
    job.last_preempted_at = status.last_preempted_at
    job.opened = {entry.name: entry.version for entry in status.admission_checks}
    job.finished = job.has(FINISHED)
    job.evicting = bool(status.evictions)
    if job.has(DEACTIVATION_TARGET):
        books.store(job)
    if status.admission and job.has(QUOTA_RESERVED):
        _adopt_admission(books, job, now)
    elif job.finished:
        job.phase = Phase.FINISHED
    else:
        status.admission = None
        _follow_predecessor(books, job, now)
    return job


def _follow_predecessor(books: Books, job: Job, now: float) -> None:
    """Deleting a Workload neither lowers the pods' fencing token nor reruns what must not run twice."""
    last = job.workload.metadata.annotations.get(keys.LAST_ATTEMPT, "")
    if last.isdecimal() and len(last) < 10 and int(last) >= job.status.attempt:
        job.status.attempt = int(last) + 1
        retries.hold_back_rerun(books, job, now)


def _adopt_admission(books: Books, job: Job, now: float) -> None:
    status = job.status
    job.reported, job.held = False, sizing.needed(status)
    job.charge = sizing.charge_for(status, job.held)
    books.charged[job.uid] = job
    admitted = find_condition(status.conditions, ADMITTED)
    if admitted and admitted.status == "True":
        job.started_at, job.released = admitted.last_transition_time or now, True
    if job.finished or job.has(EVICTED):
        # Nothing says whether its pods did any work, so assume that they did.
        job.phase, job.leaving, job.ran = Phase.STOPPING, True, job.released
    elif job.released:
        job.phase, job.leaving = Phase.ADMITTED, status.notice is not None
        job.wish = starting.wish_of(job)
    else:
        job.phase = Phase.RESERVED


def resume(books: Books, job: Job) -> None:
    """An admission that was stored but never acted on is confirmed again, like any other."""
    if job.phase is not Phase.ADMITTED:
        return
    pods_ready = find_condition(job.status.conditions, PODS_READY)
    job.ran = pods_ready is not None and pods_ready.reason != "WaitForStart"
    if not job.ran and job.facts.running_attempt != job.status.attempt:
        job.released, job.wish = False, None
        return
    try:
        job.updates = updates.merged(job.workload, books.config)
    except updates.Conflict:
        job.updates = ()  # the running job has its updates already, and these will never be applied
    job.wish = starting.wish_of(job)


def priority_of(books: Books, spec: WorkloadSpec) -> int:
    ref = spec.priority_class_ref
    named = (
        ref and ref.group in (keys.GROUP, keys.KUEUE_GROUP) and books.config.priority_classes.get(ref.name)
    )
    return named.value if named else spec.priority


def is_stale(job: Job, stored: Workload) -> bool:
    known, offered = job.workload.metadata.resource_version, stored.metadata.resource_version
    return known.isdecimal() and offered.isdecimal() and int(offered) < int(known)


def absorb(books: Books, job: Job, stored: Workload, now: float) -> None:
    """Take in the spec, the metadata and the checks' results. The rest of the status is the engine's own."""
    before = job.workload.spec
    job.workload = Workload(stored.metadata, stored.spec, job.status)
    if _reshaped(before, stored.spec):
        _start_over(books, job, now)
    job.priority = priority_of(books, stored.spec)
    if not stored.spec.active and job.has(DEACTIVATION_TARGET):
        job.forget_condition(DEACTIVATION_TARGET)
        books.store(job)
    if job.status.admission_checks or job.last_written:
        replies.hear(books, job, stored.status, now)
    books.stir(job)


def void_foreign_write(books: Books, job: Job, stored: Workload) -> None:
    """Overwrite an admission that is not the engine's: a deposed leader's late write, or a user's."""
    theirs, ours = stored.status, job.status
    if job.stored_revision == job.revision and _outline(theirs) != _outline(ours):
        books.inform(job, urgent=True)


def _outline(status: WorkloadStatus) -> tuple[int, int, bool, int]:
    return status.epoch, status.attempt, status.admission is None, len(status.admission_checks)


def _reshaped(before: WorkloadSpec, after: WorkloadSpec) -> bool:
    """Whether it is no longer the job that quota was granted for, or that checks have judged."""
    return after != before and replace(after, active=before.active, priority=before.priority) != before


def _start_over(books: Books, job: Job, now: float) -> None:
    why = "The job was edited"
    claims.drop(books, job, why, now)
    if job.phase in HOLDING:
        job.fault = Stop("RolledBack", why)
    for entry in checks.in_state(job, "Ready") + checks.in_state(job, "Pending"):
        checks.reopen(job, entry, now)
        books.inform(job, urgent=True)


def draft(books: Books, job: Job) -> Draft:
    """Only conditions and checks are changed in place, so only they are copied."""
    status = job.status
    status.epoch = books.epoch
    return Draft(
        job.revision,
        replace(
            status,
            conditions=[copy(condition) for condition in status.conditions],
            admission_checks=[copy(entry) for entry in status.admission_checks],
            accepted_checks=replies.accepted_copy(status.admission_checks),
        ),
        job.workload.spec.active and not job.has(DEACTIVATION_TARGET),
        job.workload.metadata.resource_version,
        job.finished and job.phase is not Phase.STOPPING,
    )
