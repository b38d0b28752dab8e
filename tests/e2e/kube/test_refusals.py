"""An API server that has just started refuses everyone for a moment, and no write may be dropped for that.

The real one plays it here: a call gets no response, and the next ones come from a user without roles.
"""

import asyncio
import socket

import pytest

from admission.checks.budget.store import UsageStore
from extender.controllers import pod_writes
from extender.core.pods import pod_of
from kube import keys
from kube.api.budget import UsageRecordSpec
from kube.api.meta import encode
from kube.resources import PODS
from kube.runtime.client import ApiError, connect
from tests.harness.builders import pod


@pytest.fixture
async def client(cluster):
    async with connect(cluster.sandbox.kubeconfig) as connected:
        connected.headers["Impersonate-User"] = "system:anonymous"
        yield connected


async def get_no_response(cluster, client):
    with socket.socket() as deaf, pytest.MonkeyPatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        patch.setattr(client._credentials, "server", f"https://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(ApiError, match="no answer"):
            await client.list(PODS, cluster.namespace)


async def refusal(cluster, client):
    with pytest.raises(ApiError) as raised:
        await client.list(PODS, cluster.namespace)
    assert raised.value.status == 403 and not raised.value.outcome_unknown
    return raised.value


async def test_a_refusal_is_transient_only_soon_after_a_call_without_a_response(cluster, client, monkeypatch):
    assert not (await refusal(cluster, client)).transient
    await get_no_response(cluster, client)
    assert (await refusal(cluster, client)).transient
    monkeypatch.setattr("kube.runtime.client._STARTING_SECONDS", 0)
    assert not (await refusal(cluster, client)).transient


async def test_a_pod_is_woken_once_the_refusals_end(cluster, client, caplog):
    waiting = pod_of(cluster.create(pod("waiting")))
    await get_no_response(cluster, client)
    waking = asyncio.create_task(pod_writes.wake(client, waiting, ""))
    await asyncio.to_thread(cluster.wait, lambda: "pod not written" in caplog.text)
    client.headers.clear()
    await asyncio.wait_for(waking, 30)
    assert keys.WOKEN_AT in cluster.get("Pod", "waiting")["metadata"]["annotations"]


async def test_a_refused_copy_of_usage_is_not_taken_for_a_deleted_namespace(cluster, client):
    record = UsageRecordSpec("queue", cluster.namespace)
    await UsageStore(client).copy(record, encode(record))
    await get_no_response(cluster, client)
    with pytest.raises(ApiError, match="forbidden"):
        await UsageStore(client).copy(record, encode(record))
