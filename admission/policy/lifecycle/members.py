"""A running gang's members: ready, unknown on a silent node, lost, or given up by an operator."""

import msgspec

from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import HOLDING, Job, Phase
from admission.policy.lifecycle.rulings import Stop, listed
from admission.policy.limits import recovery_of
from kube import keys
from kube.api.meta import Time, find_condition
from kube.api.workload import PODS_READY, ForcedRelease


def watch_readiness(books: Books, job: Job, now: float) -> None:
    status, facts = job.status, job.facts
    condition = find_condition(status.conditions, PODS_READY)
    was_ready = condition is not None and condition.status == "True"
    ready = facts.ready and facts.running_attempt == status.attempt and not facts.silent_nodes
    if ready == was_ready:
        return
    if ready:
        reason = "Recovered" if condition and condition.reason == "WaitForRecovery" else "Started"
        since = condition.last_transition_time if condition else job.started_at
        books.decide(job, now, "PodsReady", reason, "Every member is ready", seconds=now - (since or now))
        job.mark(PODS_READY, True, reason, "", now)
        if status.requeue_state:
            status.requeue_state = msgspec.structs.replace(status.requeue_state, rollbacks=0)
    else:
        job.mark(PODS_READY, False, "WaitForRecovery", "", now)
    books.inform(job)


def watch_nodes(books: Books, job: Job, now: float) -> None:
    """Members on a silent node may still be running, so they are only unknown until the grace has passed."""
    status, silent = job.status, job.facts.silent_nodes
    if not (silent or status.unknown_nodes or job.facts.gone_nodes or job.lost_nodes):
        return
    if set(silent) != status.unknown_nodes.keys():
        fresh = tuple(node for node in silent if node not in status.unknown_nodes)
        status.unknown_nodes = {node: status.unknown_nodes.get(node, Time(now)) for node in silent}
        if fresh:
            message = f"{listed(fresh)} stopped reporting"
            books.decide(job, now, "MembersUnknown", "NodeSilent", message, warning=True)
        books.inform(job, urgent=True)
    _explain(books, job, now)
    if job.phase is not Phase.ADMITTED:
        return
    grace = books.queue(job).lifecycle.lost_node_grace_seconds
    overdue = [node for node, since in status.unknown_nodes.items() if job.due(since + grace, now)]
    lost = tuple(sorted({*overdue, *job.facts.gone_nodes}))
    if fresh := tuple(node for node in lost if node not in job.lost_nodes):
        reason, cause = (
            ("NodeSilent", f"silent for {grace} s") if fresh[0] in overdue else ("NodeGone", "gone")
        )
        books.decide(job, now, "MembersLost", reason, f"{listed(fresh)}: {cause}", warning=True)
        books.store(job)
        confirm_replacement(books, job)
    job.lost_nodes = lost


def _explain(books: Books, job: Job, now: float) -> None:
    condition, silent = find_condition(job.status.conditions, PODS_READY), job.facts.silent_nodes
    if condition is None or (condition.status == "True" and not silent):
        return
    message = f"Members on {listed(silent)} are unknown" if silent else ""
    if silent and job.phase is Phase.STOPPING:
        message += (
            ". Quota is held until the node returns, is deleted or is tainted out-of-service,"
            " or until `muster release --force`"
        )
    reason = "WaitForRecovery" if condition.status == "True" else condition.reason
    if job.mark(PODS_READY, False, reason, message, now):
        books.inform(job)


def confirm_replacement(books: Books, job: Job) -> None:
    if refusal := books.scheduler.confirm(job):
        job.fault = Stop("NodeFailures", f"A lost member may not be replaced: {refusal}", "retry")


def repair_began(books: Books, job: Job) -> None:
    if job.phase is not Phase.ADMITTED or not job.ran:
        return
    if recovery_of(job.workload.spec, books.queue(job)) == "none":
        job.fault = Stop("NodeFailures", "A member was lost", "retry")
    else:
        confirm_replacement(books, job)


def hear_forced_release(books: Books, job: Job, now: float) -> None:
    """The command removes the stuck pods only after it has seen its request in the status."""
    text = job.workload.metadata.annotations.get(keys.FORCE_RELEASE, "")
    if not text or text == job.status.forced_release:
        return
    try:
        request = msgspec.json.decode(text, type=ForcedRelease)
    except msgspec.DecodeError:
        return
    if request.attempt != job.status.attempt:
        return
    job.status.forced_release = text
    message = f"Members on {listed(request.nodes)} are declared gone: {request.reason}".rstrip(": ")
    books.decide(job, now, "ForceReleased", "Forced", message, actor=request.actor, warning=True)
    books.store(job)
    if job.phase in HOLDING:
        job.fault = Stop("NodeFailures", message)


def was_ready(job: Job) -> bool:
    """Whether this attempt has ever been whole."""
    condition = find_condition(job.status.conditions, PODS_READY)
    return condition is not None and condition.reason != "WaitForStart"
