"""The extender's writes to pods, Bindings aside. Each names the pod's UID, so none can hit a namesake."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from extender.core.pods import PodInfo
from kube import keys
from kube.api.meta import Time
from kube.resources import PODS, Json
from kube.runtime.backoff import Backoff
from kube.runtime.client import ApiError, Client

log = logging.getLogger(__name__)


async def wake(client: Client, pod: PodInfo, node: str) -> None:
    """Lift the pod's gate, or else wake it. A nomination has kube-scheduler try that node first."""
    gated = pod.pending is not None and pod.pending.gated
    patch = partial(client.patch, PODS, pod.name, namespace=pod.namespace, metadata_only=True)
    if node:
        body = (_named(pod) if gated else touched(pod)) | {"status": {"nominatedNodeName": node}}
        await _retry(pod, lambda: patch(body, subresource="status"))
    if gated:
        lifted = _named(pod) | {"spec": {"schedulingGates": [{"name": keys.GANG_GATE, "$patch": "delete"}]}}
        await _retry(pod, lambda: patch(lifted, kind="strategic-merge"))
    elif not node:
        await _retry(pod, lambda: patch(touched(pod)))


async def delete(client: Client, pod: PodInfo) -> None:
    await _retry(pod, lambda: client.delete(PODS, pod.name, pod.namespace, uid=pod.uid))


def touched(pod: PodInfo) -> Json:
    """A patch that changes nothing that matters, and so raises the pod's resourceVersion."""
    return {"metadata": {"uid": pod.uid, "annotations": {keys.WOKEN_AT: Time(time.time()).text()}}}


def _named(pod: PodInfo) -> Json:
    return {"metadata": {"uid": pod.uid}}


async def _retry(pod: PodInfo, write: Callable[[], Awaitable[object]]) -> None:
    backoff = Backoff(longest=5.0)
    while True:
        try:
            await write()
            return
        except ApiError as error:
            if error.status not in (404, 409, 422):
                log.warning(
                    "pod not written", extra={"pod": f"{pod.namespace}/{pod.name}", "error": error.message}
                )
            if not error.transient:
                return
        await backoff.pause()
