"""Which admission checks a Workload must pass, and how results and time change their states."""

from admission.policy.facts import CheckResult
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import HOLDING, Job, Phase
from admission.policy.lifecycle.rulings import CheckReply
from kube.api.admission_check import AdmissionCheckSpec
from kube.api.meta import Time
from kube.api.workload import AdmissionCheckState, CheckState

_MISSING = AdmissionCheckSpec("a controller that does not exist")
_MESSAGE_LENGTH = 1024


def spec_of(books: Books, name: str) -> AdmissionCheckSpec:
    check = books.config.checks.get(name)
    return check.spec if check else _MISSING


def owner_of(books: Books, name: str) -> str:
    spec = spec_of(books, name)
    return spec.owner or spec.controller_name


def early_names(books: Books, job: Job) -> list[str]:
    """A check on certain flavors cannot run early, since no flavor has been chosen yet."""
    return [
        rule.name
        for rule in books.queue(job).admission_checks_strategy.admission_checks
        if not rule.on_flavors and spec_of(books, rule.name).stage == "BeforeQuota"
    ]


def find(job: Job, name: str) -> AdmissionCheckState | None:
    return next((entry for entry in job.status.admission_checks if entry.name == name), None)


def in_state(job: Job, state: CheckState) -> list[AdmissionCheckState]:
    return [entry for entry in job.status.admission_checks if entry.state == state]


def all_ready(job: Job) -> bool:
    return all(entry.state == "Ready" for entry in job.status.admission_checks)


def complaint(books: Books, job: Job, state: CheckState) -> str:
    """What the checks in this state have to say; empty if there are none."""
    return "; ".join(
        f"The check {entry.name} (ask {owner_of(books, entry.name)}) says {state}: {entry.message}".rstrip(
            ": "
        )
        for entry in in_state(job, state)
    )


def reopen(job: Job, entry: AdmissionCheckState, now: float, message: str = "") -> None:
    """Put the question anew. No answer to an earlier version counts from here on."""
    entry.state, entry.message, entry.last_transition_time = "Pending", message, Time(now)
    entry.requeue_after_seconds = None
    entry.version += 1
    job.opened[entry.name] = entry.version
    if job.phase is not Phase.ADMITTED:
        entry.pod_set_updates = []


def align(books: Books, job: Job, now: float) -> None:
    """Give the Workload an entry for each check that applies now. A running job gets no new ones."""
    rules, status = books.queue(job).admission_checks_strategy.admission_checks, job.status
    if not rules and not status.admission_checks:
        return
    if status.admission:
        flavors = {name for role in status.admission.pod_set_assignments for name in role.flavors.values()}
        allowed = [
            rule.name for rule in rules if not rule.on_flavors or flavors.intersection(rule.on_flavors)
        ]
        needed = [] if job.phase is Phase.ADMITTED else allowed
    else:
        allowed, needed = [rule.name for rule in rules], early_names(books, job)
    kept = [entry for entry in status.admission_checks if entry.name in allowed]
    missing = [name for name in needed if not find(job, name)]
    if not missing and len(kept) == len(status.admission_checks):
        return
    for name in missing:
        kept.append(
            AdmissionCheckState(name, "Pending", attempt=status.attempt, version=job.opened.get(name, 0))
        )
        reopen(job, kept[-1], now)
    status.admission_checks = kept
    books.inform(job, urgent=True)


def open_late_checks(books: Books, job: Job, now: float) -> None:
    """Quota has been granted, so the time to answer starts now."""
    early = early_names(books, job)
    for entry in job.status.admission_checks:
        if entry.name not in early and entry.state != "Ready":
            reopen(job, entry, now)
    align(books, job, now)


def next_attempt(books: Books, job: Job, now: float, attempt: int = 0) -> None:
    """Raise the attempt. An early check stays Ready unless the job has been released on it."""
    status = job.status
    status.attempt = max(attempt, status.attempt + 1)
    early = early_names(books, job) if status.admission_checks else []
    for entry in status.admission_checks:
        entry.attempt = status.attempt
        if entry.state == "Ready":
            entry.retry_count = 0
        spent = entry.state == "Ready" and job.released
        if entry.state != "Rejected" and (spent or entry.name not in early):
            reopen(job, entry, now)


def answerable(books: Books, job: Job, name: str) -> bool:
    if job.phase in HOLDING:
        return True
    return _is_queued(job) and name in early_names(books, job)


def _is_queued(job: Job) -> bool:
    return job.phase is Phase.WAITING or (job.phase is Phase.RETURNING and not job.finished)


def accept(books: Books, job: Job, result: CheckResult, now: float, *, written: bool = False) -> bool:
    """As in Kueue, a Ready that is `written` into the status may come ahead of the attempt's quota."""
    ahead = written and result.state == "Ready" and _is_queued(job) and not job.parked
    entry = find(job, result.check)
    if entry is None or job.finished:
        return False
    reply = CheckReply(
        check=entry.name,
        held=entry.state,
        held_attempt=entry.attempt,
        held_version=entry.version,
        state=result.state,
        attempt=result.attempt,
        version=result.version,
        message=result.message[:_MESSAGE_LENGTH],
        answerable=ahead or answerable(books, job, entry.name),
        admitted=job.phase is Phase.ADMITTED,
        retries=entry.retry_count,
        retry_limit=spec_of(books, entry.name).retry_limit,
    )
    ruling = reply.rule()
    if ruling is None:
        return False
    if ruling.reason == entry.state == "Pending":
        reworded = entry.message != ruling.message
        if reworded:
            entry.message = ruling.message
            books.inform(job)
        return reworded
    waited = now - (entry.last_transition_time or now) if entry.state == "Pending" else None
    entry.state = ruling.reason  # type: ignore[assignment]
    entry.message, entry.last_transition_time = ruling.message, Time(now)
    entry.version += 1
    entry.requeue_after_seconds = result.requeue_after_seconds
    entry.retry_count += entry.state == "Retry"
    if job.phase is not Phase.ADMITTED:
        entry.pod_set_updates = list(result.pod_set_updates)
    books.decide(
        job,
        now,
        "Check",
        ruling.reason,
        ruling.message,
        actor=result.actor or spec_of(books, entry.name).controller_name,
        check=entry.name,
        warning=entry.state in ("Retry", "Rejected"),
        seconds=waited,
        inputs=reply,
    )
    books.inform(job, urgent=entry.state != "Ready")
    books.stir(job)
    return True


def overrule(
    books: Books, job: Job, entry: AdmissionCheckState, state: CheckState, why: str, now: float
) -> None:
    accept(books, job, CheckResult(entry.name, entry.attempt, entry.version, state, why, "muster"), now)


def keep_time(books: Books, job: Job, now: float) -> None:
    """Time out checks that stay Pending, and ask again those whose Ready has expired."""
    for entry in job.status.admission_checks:
        if not answerable(books, job, entry.name):
            continue
        spec, since = spec_of(books, entry.name), entry.last_transition_time or now
        lifetime = spec.ready_lifetime_seconds
        if entry.state == "Ready" and lifetime and job.due(since + lifetime, now):
            reopen(job, entry, now, f"Ready expired after {lifetime} s and must be renewed")
            books.decide(job, now, "Check", "Pending", entry.message, check=entry.name)
            books.inform(job, urgent=True)
            since = now
        if entry.state == "Pending" and job.due(since + spec.timeout_seconds, now):
            outcome: CheckState = "Retry" if spec.on_timeout == "Retry" else "Rejected"
            overrule(books, job, entry, outcome, f"No answer within {spec.timeout_seconds} s", now)
