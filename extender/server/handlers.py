"""Each verb from its request body to its response, on the leader."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from extender import metrics
from extender.controllers.binding import GONE
from extender.core import scheduling, single_pods
from extender.core.pods import MESSAGE_PREFIX, pod_of
from extender.core.state import Member
from extender.leader import Leader
from extender.server import extender_protocol
from kube.objects.requests import pod_requests
from kube.runtime.client import ApiError
from kube.topology_levels import topology_levels
from placement.solve.node_scoring import scores


class Unavailable(Exception):
    pass


async def filter_nodes(leader: Leader, body: bytes) -> object:
    args = extender_protocol.decode(body, extender_protocol.FilterArgs)
    offered = args.offered()
    with _reading_pod():
        member = leader.informers.observe_from_call(extender_protocol.checked_pod(args.pod, body))
    if member is None:
        result = scheduling.reject_all(offered, GONE)
    elif member.pod.gang is None:
        result = single_pods.filter_pod(leader.ledger, member.pod, offered)
    else:
        _count_duplicate(member)
        result = scheduling.filter_member(leader.ledger, member, offered, time.time())
    return extender_protocol.filter_result(args, offered, result)


async def prioritize(leader: Leader, body: bytes) -> object:
    args = extender_protocol.decode(body, extender_protocol.FilterArgs)
    offered, pod = args.offered(), extender_protocol.checked_pod(args.pod, body)
    with _reading_pod():
        requests = pod_requests(pod["spec"])
    levels = topology_levels(leader.informers.topology.topologies)
    scored = zip(offered, scores(leader.ledger.cluster, requests, offered, levels), strict=True)
    return [{"Host": name, "Score": score} for name, score in scored]


async def bind(leader: Leader, body: bytes) -> object:
    args = extender_protocol.decode(body, extender_protocol.BindArgs)
    member = leader.ledger.members.get(args.pod_uid)
    if assigned := None if member else leader.ledger.cluster.assigned_pods.get(args.pod_uid):
        return {"Error": "" if assigned.node == args.node else f"{MESSAGE_PREFIX}the pod is bound already"}
    try:
        # Unknown, if an earlier leader handled the filter call.
        member = member or await leader.informers.look_up(args.pod_namespace, args.pod_name)
    except ApiError as error:
        return {"Error": f"{MESSAGE_PREFIX}{error.message}"}
    named = args.pod_uid, args.pod_namespace, args.pod_name
    if member is None or (member.pod.uid, member.pod.namespace, member.pod.name) != named:
        return {"Error": GONE}
    return {"Error": await leader.binder.bind(member, args.node)}


async def preempt(leader: Leader, body: bytes) -> object:
    args = extender_protocol.decode(body, extender_protocol.PreemptArgs)
    with _reading_pod():
        pod = pod_of(extender_protocol.checked_pod(args.pod, body), leader.settings.scheduler_names)
    proposed = args.node_name_to_meta_victims or args.node_name_to_victims or {}
    uids = {node: victims.uids() for node, victims in proposed.items()}
    allowed = {
        node: {"Pods": [{"UID": uid} for uid in uids[node]], "NumPDBViolations": proposed[node].violations}
        for node in single_pods.allowed_preemptions(leader.ledger, pod, uids)
    }
    return {"NodeNameToMetaVictims": allowed}


async def placer_request(leader: Leader, body: bytes) -> object:
    # It runs as the leader's own task, so a caller that hangs up leaves nothing half done.
    task = leader.spawn(leader.placer.serve(extender_protocol.placer_request(body)))
    await asyncio.wait([task])
    if task.cancelled() or task.exception():
        raise Unavailable("this extender no longer leads")
    return task.result()


HANDLERS: dict[str, Callable[[Leader, bytes], Awaitable[object]]] = {
    "/filter": filter_nodes,
    "/prioritize": prioritize,
    "/bind": bind,
    "/preempt": preempt,
    "/v1/ask": placer_request,
}


@contextmanager
def _reading_pod() -> Iterator[None]:
    try:
        yield
    except extender_protocol.UNREADABLE as error:
        raise extender_protocol.Malformed(f"Pod: unreadable: {error!r}") from None


def _count_duplicate(member: Member) -> None:
    """A queued pod with no slot is an extra one, or one of an earlier attempt. Each counts once."""
    key, progress = member.pod.gang, member.progress
    if key and not key.api_group and member.slot is None and progress and not progress.rejected_at:
        metrics.DUPLICATES_STOPPED.labels("pod").inc()
