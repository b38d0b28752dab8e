"""Which admission checks a Workload must pass, and how results and time change their states."""

from msgspec import field

from admission.policy.observations import CheckResult
from admission.policy.reasons import Conclusion
from admission.policy.workload.cache import WorkloadCache
from admission.policy.workload.info import EVICTABLE, WorkloadInfo
from kube.api.admission_check import AdmissionCheckSpec
from kube.api.meta import Time
from kube.api.workload import AdmissionCheckState, CheckState, assigned_flavors
from placement.model.constraints import Record

_MISSING = AdmissionCheckSpec("a controller that does not exist")
_MESSAGE_LENGTH = 1024


class CheckResultInputs(Record, frozen=True, tag="CheckReply", tag_field="ruling"):
    """Decides whether a check's result counts. The conclusion's reason is the check's new state."""

    check: str
    current: CheckState = field(name="held")
    current_attempt: int = field(name="heldAttempt")
    current_version: int = field(name="heldVersion")
    state: CheckState
    attempt: int
    version: int
    message: str = ""
    answerable: bool = True
    admitted: bool = False
    retries: int = 0
    retry_limit: int = 0

    def decide(self) -> Conclusion[CheckState] | None:
        if self.attempt != self.current_attempt or self.current == "Rejected":
            return None
        if self.state == "Rejected":
            return Conclusion("Rejected", self.message)
        if self.version != self.current_version or not self.answerable or self.current == "Retry":
            return None
        withdrawn = self.admitted and self.current == "Ready" and self.state == "Pending"
        if self.state != "Retry" and not withdrawn:
            return Conclusion(self.state, self.message)
        if self.retries >= self.retry_limit:
            message = f"Its retry limit of {self.retry_limit} is spent. {self.message}"
            return Conclusion("Rejected", message.strip())
        return Conclusion("Retry", self.message)


def _spec_of(cache: WorkloadCache, name: str) -> AdmissionCheckSpec:
    check = cache.config.checks.get(name)
    return check.spec if check else _MISSING


def owner_of(cache: WorkloadCache, name: str) -> str:
    spec = _spec_of(cache, name)
    return spec.owner or spec.controller_name


def early_names(cache: WorkloadCache, info: WorkloadInfo) -> list[str]:
    """The checks that run before quota is reserved. A check on certain flavors cannot be one of them."""
    rules = cache.queue(info).admission_checks_strategy.admission_checks
    return [r.name for r in rules if not r.on_flavors and _spec_of(cache, r.name).stage == "BeforeQuota"]


def find(info: WorkloadInfo, name: str) -> AdmissionCheckState | None:
    return next((each for each in info.status.admission_checks if each.name == name), None)


def in_state(info: WorkloadInfo, *states: CheckState) -> list[AdmissionCheckState]:
    return [each for each in info.status.admission_checks if each.state in states]


def describe(cache: WorkloadCache, info: WorkloadInfo, state: CheckState) -> str:
    """The messages of the checks in this state, or an empty string if there are none."""
    return "; ".join(
        f"The check {each.name} (ask {owner_of(cache, each.name)}) says {state}: {each.message}".rstrip(": ")
        for each in in_state(info, state)
    )


def reopen(cache: WorkloadCache, info: WorkloadInfo, check: AdmissionCheckState, message: str = "") -> None:
    """Make the check Pending under a new version. No result for an earlier version counts from here on."""
    check.state, check.message, check.last_transition_time = "Pending", message, Time(cache.now)
    check.reason = check.requeue_after_seconds = None
    check.version += 1
    info.opened_versions = {**info.opened_versions, check.name: check.version}
    if info.phase != "Admitted":
        check.pod_set_updates = []


def reconcile(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """Also times out the checks that stay Pending, and reopens those whose Ready has expired."""
    _sync_with_queue(cache, info)
    for check in info.status.admission_checks:
        if not is_answerable(cache, info, check.name):
            continue
        spec, since = _spec_of(cache, check.name), check.last_transition_time or cache.now
        lifetime = spec.ready_lifetime_seconds
        if check.state == "Ready" and lifetime and cache.is_due(since + lifetime):
            reopen(cache, info, check, f"Ready expired after {lifetime} s and must be renewed")
            cache.record(info, "Check", "Pending", check.message, check=check.name)
            cache.update_status(info, urgent=True)
            since = cache.now
        if check.state == "Pending" and cache.is_due(since + spec.timeout_seconds):
            state: CheckState = "Retry" if spec.on_timeout == "Retry" else "Rejected"
            override(cache, info, check.name, state, f"No answer within {spec.timeout_seconds} s")


def _sync_with_queue(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """Give the Workload a state for each check that applies now. An admitted one gets no new checks."""
    rules, status = cache.queue(info).admission_checks_strategy.admission_checks, info.status
    if status.admission:
        flavors = assigned_flavors(status.admission)
        allowed = [r.name for r in rules if not r.on_flavors or flavors.intersection(r.on_flavors)]
        needed = [] if info.phase == "Admitted" else allowed
    else:
        allowed, needed = [rule.name for rule in rules], early_names(cache, info)
    kept = [each for each in status.admission_checks if each.name in allowed]
    missing = [name for name in needed if not find(info, name)]
    if not missing and len(kept) == len(status.admission_checks):
        return
    for name in missing:
        version = info.opened_versions.get(name, 0)
        kept.append(AdmissionCheckState(name, "Pending", attempt=status.attempt, version=version))
        reopen(cache, info, kept[-1])
    status.admission_checks = kept
    cache.update_status(info, urgent=True)


def open_late_checks(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """Quota has been reserved, so the time-outs of the checks that need it start now."""
    early = early_names(cache, info)
    for check in info.status.admission_checks:
        if check.name not in early and check.state != "Ready":
            reopen(cache, info, check)
    _sync_with_queue(cache, info)


def next_attempt(cache: WorkloadCache, info: WorkloadInfo) -> None:
    """Raise `status.attempt`. An early check stays Ready unless the job has been resumed on it."""
    status = info.status
    status.attempt += 1
    early = early_names(cache, info) if status.admission_checks else []
    for check in status.admission_checks:
        check.attempt = status.attempt
        if check.state == "Ready":
            check.retry_count = 0
        spent = check.state == "Ready" and info.attempt.start.resumed
        if check.state != "Rejected" and (spent or check.name not in early):
            reopen(cache, info, check)


def is_answerable(cache: WorkloadCache, info: WorkloadInfo, name: str) -> bool:
    return info.phase in EVICTABLE or (_is_queued(info) and name in early_names(cache, info))


def _is_queued(info: WorkloadInfo) -> bool:
    return info.phase in ("Pending", "Releasing") and not info.finished


def accept(cache: WorkloadCache, info: WorkloadInfo, result: CheckResult, *, written: bool = False) -> bool:
    """As in Kueue, a Ready that is `written` into the status may come before the attempt has quota."""
    check = find(info, result.check)
    if check is None or info.finished:
        return False
    ahead = written and result.state == "Ready" and _is_queued(info) and not info.deactivated
    spec, admitted = _spec_of(cache, check.name), info.phase == "Admitted"
    inputs = CheckResultInputs(
        check=check.name,
        current=check.state,
        current_attempt=check.attempt,
        current_version=check.version,
        state=result.state,
        attempt=result.attempt,
        version=result.version,
        message=result.message[:_MESSAGE_LENGTH],
        answerable=ahead or is_answerable(cache, info, check.name),
        admitted=admitted,
        retries=check.retry_count,
        retry_limit=spec.retry_limit,
    )
    found = inputs.decide()
    if found is None:
        return False
    said = result.reason, found.message
    if found.reason == check.state == "Pending" and said == (check.reason, check.message):
        return False
    check.reason, check.message = said
    if found.reason == check.state == "Pending":
        cache.update_status(info)
        return True
    waited = cache.now - (check.last_transition_time or cache.now) if check.state == "Pending" else None
    check.state, check.last_transition_time = found.reason, Time(cache.now)
    check.version += 1
    check.requeue_after_seconds = result.requeue_after_seconds
    check.retry_count += check.state == "Retry"
    if not admitted:
        check.pod_set_updates = list(result.pod_set_updates)
    state, actor = check.state, result.actor or spec.controller_name
    bad = state in ("Retry", "Rejected")
    cache.record(
        info,
        "Check",
        state,
        check.message,
        inputs,
        actor=actor,
        check=check.name,
        warning=bad,
        seconds=waited,
    )
    cache.update_status(info, urgent=state != "Ready")
    cache.enqueue(info)
    return True


def override(cache: WorkloadCache, info: WorkloadInfo, name: str, state: CheckState, why: str) -> None:
    """Give a result in the place of the check's controller."""
    check = find(info, name)
    assert check
    accept(cache, info, CheckResult(name, check.attempt, check.version, state, why, "muster"))
