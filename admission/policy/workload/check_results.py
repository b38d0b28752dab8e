"""Reads the results that outside controllers write into `status.admissionChecks`.

Each status that Muster writes also has `acceptedChecks`, its own copy of the states. A result is whatever
differs from that copy, so echoes, lost writes and restarts need no memory, and a controller may drop fields.
"""

import zlib

from admission.policy.observations import CheckResult
from admission.policy.workload import checks
from admission.policy.workload.cache import WorkloadCache
from admission.policy.workload.info import StoredChecks, WorkloadInfo
from kube.api.meta import Time
from kube.api.workload import AcceptedCheck, AdmissionCheckState, WorkloadStatus


def accepted_copy(check: AdmissionCheckState) -> AcceptedCheck:
    since = check.last_transition_time or Time(0)
    return AcceptedCheck(check.name, check.state, check.version, since, check.retry_count, _checksum(check))


def _checksum(check: AdmissionCheckState) -> int:
    return zlib.crc32(check.message.encode(errors="replace"))


def as_accepted(stored: WorkloadStatus) -> list[AdmissionCheckState]:
    """The checks as Muster wrote them, without the results that it has yet to accept."""
    written, states = {each.name: each for each in stored.admission_checks}, []
    for own in stored.accepted_checks:
        check = AdmissionCheckState(own.name, own.state, own.since, retry_count=own.retry_count)
        check.attempt, check.version = stored.attempt, own.version
        if (seen := written.get(own.name)) and seen.state == own.state:
            check.message, check.pod_set_updates = seen.message, seen.pod_set_updates
            check.reason, check.requeue_after_seconds = seen.reason, seen.requeue_after_seconds
        states.append(check)
    return states


def observe(cache: WorkloadCache, info: WorkloadInfo, stored: WorkloadStatus) -> None:
    state, written = info.stored_checks, {each.name: each for each in stored.admission_checks}
    if stored.accepted_checks:
        state.foreign = () if stored.epoch == cache.epoch else _opened_by_another(state, stored)
        state.last_accepted = stored.attempt, stored.accepted_checks
    elif state.last_accepted and written:
        cache.update_status(info, urgent=True)  # A controller wrote only the fields that it knows.
    else:
        state.last_accepted = None
        return
    attempt, accepted = state.last_accepted
    for own in accepted:
        check, seen = checks.find(info, own.name), written.get(own.name)
        if check is None:
            continue
        if seen is None or (seen.state == "Ready" and own.name in state.foreign):
            cache.update_status(info, urgent=True)
        elif not _is_result(info, check, own, seen):
            reworded = _checksum(seen) != own.message_checksum
            if reworded and check.version == own.version and seen.state == check.state:
                check.message = seen.message
        else:
            counted = checks.accept(cache, info, _result(info, check, own, seen, attempt), written=True)
            # Correct only a check that is open. A controller that answers a closed one would never stop.
            if not counted and checks.is_answerable(cache, info, own.name):
                cache.update_status(info, urgent=True)


def _opened_by_another(state: StoredChecks, stored: WorkloadStatus) -> tuple[str, ...]:
    """Two leaders count versions from the same start, so only its time tells their requests apart."""
    before = state.last_accepted[1] if state.last_accepted else []
    known = {(own.name, own.since) for own in before if own.name not in state.foreign}
    return tuple(own.name for own in stored.accepted_checks if (own.name, own.since) not in known)


def _is_result(
    info: WorkloadInfo, check: AdmissionCheckState, own: AcceptedCheck, seen: AdmissionCheckState
) -> bool:
    version, before = info.stored_checks.last_states.get(own.name, (0, own.state))
    info.stored_checks.last_states = {**info.stored_checks.last_states, own.name: (own.version, seen.state)}
    renewed = seen.state == own.state == "Ready" and (seen.last_transition_time or 0) > own.since + 1e-3
    changed = seen.state != (before if version == own.version else own.state)
    return changed or (renewed and check.version == own.version)


def _result(
    info: WorkloadInfo, check: AdmissionCheckState, own: AcceptedCheck, seen: AdmissionCheckState, stored: int
) -> CheckResult:
    """The engine may be ahead of the `stored` attempt that the controller read. That makes no result late."""
    attempt, version = seen.attempt or stored, seen.version or own.version
    if version != own.version:
        version = 0
    elif own.version >= info.opened_versions.get(own.name, 0):
        version = check.version
    if attempt != stored:
        attempt = 0
    elif seen.state == "Rejected" or version == check.version:
        attempt = check.attempt
    delay, updates = seen.requeue_after_seconds, tuple(seen.pod_set_updates)
    actor = seen.answered_by or ""
    return CheckResult(own.name, attempt, version, seen.state, seen.message, actor, delay, updates)
