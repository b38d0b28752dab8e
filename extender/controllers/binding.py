"""The bind verb: keeps each call open at the barrier, then writes its Binding and finds out the result."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from extender import metrics
from extender.controllers import pod_writes
from extender.controllers.node_lock import NodeLocks
from extender.controllers.reservations import Spawn
from extender.core import single_pods
from extender.core.barrier import is_short_of_minimum
from extender.core.cards import needs_cards
from extender.core.ledger import Ledger
from extender.core.pods import MESSAGE_PREFIX, GangKey, PodInfo
from extender.core.state import Member
from extender.settings import LONGEST_BARRIER_SECONDS
from kube.objects import hami
from kube.resources import PODS, Json
from kube.runtime.backoff import Backoff
from kube.runtime.client import ApiError, Client
from kube.runtime.lease import Leadership
from kube.runtime.write_throttle import WriteThrottle

log = logging.getLogger(__name__)

GONE = f"{MESSAGE_PREFIX}the pod is gone"
BINDINGS_AT_ONCE = 128
"""Each Binding sets off further writes, by its kubelet and kube-scheduler. The gang's own must go first."""
_TRIES = 5


@dataclass(eq=False)
class Binder:
    client: Client
    leadership: Leadership
    ledger: Ledger
    spawn: Spawn
    pods_version: Callable[[], str]
    throttle: WriteThrottle
    _calls: dict[str, asyncio.Future[str]] = field(default_factory=dict)
    _calls_by_gang: Counter[GangKey | None] = field(default_factory=Counter)
    _sending: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BINDINGS_AT_ONCE))

    def __post_init__(self) -> None:
        self._locks = NodeLocks(self.client)

    async def bind(self, member: Member, node: str) -> str:
        """Returns the error for kube-scheduler, which is empty if the pod is bound to the node."""
        uid, progress = member.pod.uid, member.progress
        if member.node or uid in self._calls:
            metrics.DUPLICATES_STOPPED.labels("bind").inc()
        if member.node and (member.pod.node or member.node != node):
            return _already(member.node, node)
        if progress is None or member.pod.terminating:
            return GONE
        self.respond(uid, f"{MESSAGE_PREFIX}a later bind call took over")
        call: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._calls[uid] = call
        self._calls_by_gang[gang := member.pod.gang] += 1
        if member.assumed:
            pass  # The Binding of an earlier call is under way, and ends this one too.
        elif member.pod.gang:
            progress.bind_node = node
            early = is_short_of_minimum(member, self._calls_by_gang[member.pod.gang])
            (self.ledger.enqueue_lazily if early else self.ledger.enqueue)(member.pod.gang)
        elif single_pods.fits(self.ledger, member.pod, node):
            self.ledger.assume(member, node)
            self.send(member)
        else:
            self.respond(uid, f"{MESSAGE_PREFIX}the capacity on the node is taken or reserved")
        try:
            async with asyncio.timeout(LONGEST_BARRIER_SECONDS + 10):
                return await call
        except TimeoutError:
            return f"{MESSAGE_PREFIX}the rest of the gang did not come"
        finally:
            self._calls_by_gang[gang] -= 1
            if not self._calls_by_gang[gang]:
                del self._calls_by_gang[gang]
            if self._calls.get(uid, call) is call:
                self._calls.pop(uid, None)
                progress.bind_node = progress.filtered_node = ""
                progress.eligible_since = progress.refused_at = None
                if member.pod.gang and not member.node:
                    self.ledger.enqueue(member.pod.gang)

    def respond(self, uid: str, error: str) -> None:
        if (call := self._calls.pop(uid, None)) and not call.done():
            call.set_result(error)

    def recheck(self, uid: str) -> None:
        """After a pod changed: end its call if it no longer waits at the barrier."""
        if uid in self._calls:
            member = self.ledger.members.get(uid)
            if (member is None and uid not in self.ledger.cluster.assigned_pods) or (
                member
                and not member.node
                and not (member.waiting and member.progress and member.progress.bind_node)
            ):
                self.respond(uid, GONE)

    def send(self, member: Member) -> None:
        """For a member that the ledger already counts on its node. It goes on if its caller hangs up."""
        self.throttle.note()
        # kube-scheduler's calls may have shown a later version of the pod than the watch has.
        own = member.pod.pending.version if member.pod.pending else ""
        version = max(int(self.pods_version()), int(own) if own.isdecimal() else 0)
        annotations = member.slot.binding_annotations(version) if member.slot else {}
        pod, node = member.pod, member.assumed
        if needs_cards(self.ledger.cluster, pod, node):
            self.spawn(self._send_with_cards(member, annotations))
        else:
            self.spawn(self._send(pod, node, annotations))

    def close(self) -> None:
        for uid in list(self._calls):
            self.respond(uid, f"{MESSAGE_PREFIX}this extender no longer leads")

    async def _send(self, pod: PodInfo, node: str, annotations: dict[str, str]) -> None:
        async with self._sending:
            self._finish(pod, node, await self._write(pod, node, annotations))

    async def _send_with_cards(self, member: Member, annotations: dict[str, str]) -> None:
        """Its turn on the node may come late, when the card has failed or the gang was rolled back."""
        pod, node, uses, had_slot = member.pod, member.assumed, member.assumed_cards, member.slot is not None

        async def write() -> str:
            known = self.ledger.cluster.nodes.get(node)
            cards = [card for use in uses for card in (known.cards if known else ()) if card.id == use.card]
            if not (pod.pending and uses and len(cards) == len(uses)):
                return f"{MESSAGE_PREFIX}node {node} has no usable card for the pod"
            if had_slot and member.slot is None:
                return f"{MESSAGE_PREFIX}the pod has lost its slot"
            given = hami.binding_annotations(node, cards, pod.requests, pod.pending.containers, time.time())
            async with self._sending:
                return await self._write(pod, node, annotations | given)

        self._finish(pod, node, await self._locks.bind(pod, node, write))

    def _finish(self, pod: PodInfo, node: str, error: str) -> None:
        if error:
            log.warning(
                "not bound", extra={"pod": f"{pod.namespace}/{pod.name}", "node": node, "error": error}
            )
            if (current := self.ledger.members.get(pod.uid)) and current.assumed:
                self.ledger.assume(current, "")
        self.respond(pod.uid, error)

    async def _write(self, pod: PodInfo, node: str, annotations: dict[str, str]) -> str:
        version = pod.pending.version if pod.pending else ""
        backoff, in_doubt, failure = Backoff(), False, ""
        for _ in range(_TRIES):
            await self.leadership.wait_until_leading()
            try:
                path = PODS.path(pod.namespace, pod.name, "binding")
                await self.client.request("POST", path, _binding(pod, version, node, annotations), timeout=10)
                return ""
            except ApiError as error:
                failure = f"{MESSAGE_PREFIX}the Binding failed: {error.message}"
                in_doubt = in_doubt or error.outcome_unknown
                if not (error.transient or error.status == 409):
                    break
                if error.transient:
                    await backoff.pause()
            with contextlib.suppress(ApiError):
                current = await self.client.find(PODS, pod.name, pod.namespace)
                if (settled := _settled(current, pod, node)) is not None:
                    return settled
                assert current is not None
                version = current["metadata"]["resourceVersion"]
                await self.leadership.confirm()  # The change may be a later leader's.
        return await self._fence(pod, node, failure) if in_doubt else failure

    async def _fence(self, pod: PodInfo, node: str, failure: str) -> str:
        """A Binding still on its way names an older resourceVersion, so after this write it can only fail."""
        backoff = Backoff()
        while True:
            try:
                try:
                    current: Json | None = await self.client.patch(
                        PODS, pod.name, pod_writes.touched(pod), pod.namespace
                    )
                except ApiError as error:
                    if error.transient:
                        raise
                    current = await self.client.find(PODS, pod.name, pod.namespace)
                settled = _settled(current, pod, node)
                return failure if settled is None else settled
            except ApiError:
                await backoff.pause()


def _settled(current: Json | None, pod: PodInfo, node: str) -> str | None:
    """The error for kube-scheduler, if the pod as it was just read leaves no doubt."""
    if current is None or current["metadata"]["uid"] != pod.uid:
        return GONE
    if bound := current["spec"].get("nodeName"):
        return _already(bound, node)
    return GONE if "deletionTimestamp" in current["metadata"] else None


def _already(bound: str, node: str) -> str:
    return "" if bound == node else f"{MESSAGE_PREFIX}the pod is bound to node {bound} already"


def _binding(pod: PodInfo, version: str, node: str, annotations: dict[str, str]) -> Json:
    identity = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid, "resourceVersion": version}
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": identity | {"annotations": annotations},
        "target": {"apiVersion": "v1", "kind": "Node", "name": node},
    }
