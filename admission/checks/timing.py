"""When a check has to look at a job, and when what it found is worth a write."""

from collections.abc import Callable

from admission.checks.finding import Finding
from admission.policy.entry import Entry
from kube.api.admission_check import AdmissionCheck
from kube.api.meta import is_true
from kube.api.workload import FINISHED, AdmissionCheckState


def open_states(
    entry: Entry | None, check_named: Callable[[str], AdmissionCheck | None]
) -> dict[str, AdmissionCheckState]:
    """The job's entries that await an answer, or have one that could still turn back."""
    if entry is None or not entry.workload.spec.active:
        return {}
    status = entry.workload.status
    if not status.admission_checks or is_true(status.conditions, FINISHED):
        return {}
    return {
        state.name: state
        for state in status.admission_checks
        if state.state in ("Pending", "Ready")
        and (check := check_named(state.name)) is not None
        and (status.admission is not None or check.spec.stage == "BeforeQuota")
        and not (entry.leaving and state.state == "Pending")
    }


def renewal_time(check: AdmissionCheck, state: AdmissionCheckState, renewed_at: float) -> float | None:
    """Half-way through the lifetime, which leaves the other half for tries that fail."""
    lifetime = check.spec.ready_lifetime_seconds
    if lifetime is None or (state.state != "Ready" and not renewed_at):
        return None
    return max(renewed_at, state.last_transition_time or 0.0) + lifetime / 2


def is_news(
    check: AdmissionCheck, state: AdmissionCheckState, finding: Finding, renewed_at: float, now: float
) -> bool:
    if state.state == "Pending":
        return finding.state != "Pending" or finding.message != state.message
    if finding.state == "Ready":
        due = renewal_time(check, state, renewed_at)
        return due is not None and due <= now
    return finding.state != "Pending"


def next_look(
    check: AdmissionCheck, state: AdmissionCheckState, finding: Finding | None, renewed_at: float, now: float
) -> float | None:
    moments = [finding.look_again_at if finding else None]
    if state.state == "Ready" or (finding and finding.state == "Ready"):
        due = renewal_time(check, state, renewed_at)
        if due is not None:
            moments.append(due if due > now else now + (check.spec.ready_lifetime_seconds or 0) / 8)
    return min((moment for moment in moments if moment is not None), default=None)
