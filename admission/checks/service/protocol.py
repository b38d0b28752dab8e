"""The HTTP check's request and reply, and the rules for which callbacks count."""

import base64
import hmac
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from admission.policy.workload.info import WorkloadInfo
from kube.api.meta import Count, Part, Time, encode, is_true
from kube.api.workload import FINISHED, AdmissionCheckState, CheckState, PodSetUpdate, Workload
from kube.resources import Json

MAX_BYTES = 65536

CallbackResult = Literal["Applied", "Duplicate", "Stale", "Early"]


class Reply(Part):
    """The body of a 200, and of a callback."""

    state: CheckState
    message: str = ""
    requeue_after_seconds: Count | None = None
    pod_set_updates: Annotated[list[PodSetUpdate], Meta(max_length=32)] = []


class Ticket(Part):
    """Identifies the one request that a callback may reply to. It is signed, so no replica stores it."""

    namespace: str
    name: str
    uid: str
    check: str
    attempt: int
    version: int
    state: CheckState
    since: str = ""
    """When the check took that state. A new leader may reuse a version that its predecessor never stored."""


def _since(state: AdmissionCheckState) -> str:
    return (state.last_transition_time or Time(0)).text()


def ticket_for(info: WorkloadInfo, state: AdmissionCheckState) -> Ticket:
    metadata, attempt = info.workload.metadata, info.workload.status.attempt
    subject = metadata.namespace, metadata.name, metadata.uid
    return Ticket(*subject, state.name, attempt, state.version, state.state, _since(state))


def request_body(workload: Workload, ticket: Ticket, callback: Json) -> Json:
    metadata, admission = encode(workload.metadata), workload.status.admission
    wanted = ("namespace", "name", "uid", "labels", "annotations", "ownerReferences")
    return {
        "id": f"{ticket.uid}/{ticket.check}/{ticket.attempt}/{ticket.version}/{ticket.since}",
        "check": ticket.check,
        "attempt": ticket.attempt,
        "renewal": ticket.state == "Ready",
        "workload": {
            "metadata": {name: metadata[name] for name in wanted if name in metadata},
            "spec": encode(workload.spec),
            "admission": encode(admission) if admission else None,
        },
        "callback": callback,
    }


def read_reply(payload: bytes) -> Reply:
    """Raises ValueError, which names the field."""
    if len(payload) > MAX_BYTES:
        raise ValueError(f"it is longer than {MAX_BYTES} bytes")
    try:
        return msgspec.json.decode(payload, type=Reply)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def sign(ticket: Ticket, key: bytes) -> str:
    payload = base64.urlsafe_b64encode(msgspec.json.encode(ticket)).decode()
    return f"{_signature(payload, key)}.{payload}"


def verify(token: str, key: bytes) -> Ticket | None:
    signature, _, payload = token.partition(".")
    if not token.isascii() or not hmac.compare_digest(signature, _signature(payload, key)):
        return None
    return msgspec.json.decode(base64.urlsafe_b64decode(payload), type=Ticket)


def _signature(payload: str, key: bytes) -> str:
    return hmac.new(key, payload.encode(), "sha256").hexdigest()


def callback_result(ticket: Ticket, reply: Reply, workload: Workload | None) -> CallbackResult:
    """Ready counts only for the very request that was sent.

    Retry and Rejected count for the whole attempt.
    """
    if (
        workload is None
        or workload.metadata.uid != ticket.uid
        or is_true(workload.status.conditions, FINISHED)
    ):
        return "Stale"
    status = workload.status
    state = next((state for state in status.admission_checks if state.name == ticket.check), None)
    if status.attempt > ticket.attempt:
        return "Stale"
    if state is None or (status.attempt, state.version) < (ticket.attempt, ticket.version):
        return "Early"  # The leader sent the request before its status write was stored.
    if reply.state in ("Retry", "Rejected"):
        if state.state == reply.state:
            return "Duplicate"
        return "Stale" if state.state == "Rejected" else "Applied"
    if state.version == ticket.version and state.state == "Pending" and _is_later(ticket, state):
        return "Early"  # The stored request is a deposed leader's, and will be overwritten.
    same_request = state.version == ticket.version and ticket.since in ("", _since(state))
    current = same_request and state.state == ticket.state
    if current and (reply.state == "Ready" or (state.state == "Pending" and reply.message != state.message)):
        return "Applied"
    return "Duplicate" if state.state == reply.state else "Stale"


def _is_later(ticket: Ticket, state: AdmissionCheckState) -> bool:
    return bool(ticket.since) and Time.parse(ticket.since) > (state.last_transition_time or 0)


def with_reply(state: AdmissionCheckState, reply: Reply, now: float) -> AdmissionCheckState:
    return msgspec.structs.replace(
        state,
        state=reply.state,
        message=reply.message[:1000],
        last_transition_time=state.last_transition_time if reply.state == "Pending" else Time(now),
        requeue_after_seconds=reply.requeue_after_seconds,
        pod_set_updates=reply.pod_set_updates or state.pod_set_updates,
    )
