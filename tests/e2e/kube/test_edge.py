"""The watch cache, discovery and leadership, against the real API server."""

import asyncio
import contextlib

import pytest

from kube.resources import CONFIG_MAPS, CRDS, LEASES
from kube.runtime.client import connect
from kube.runtime.discovery import Discovery
from kube.runtime.informer import Informer
from kube.runtime.lease import Leadership, LeadershipLost


@pytest.fixture
async def client(cluster):
    async with connect(cluster.sandbox.kubeconfig) as connected:
        yield connected


@contextlib.asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def next_of(queue):
    return await asyncio.wait_for(queue.get(), 30)


async def test_a_new_list_reports_what_was_missed_and_skips_what_cannot_be_read(cluster, client):
    async def put(name, number):
        metadata = {"name": name, "namespace": cluster.namespace, "labels": {"seen": "yes"}}
        await client.create(CONFIG_MAPS, {"metadata": metadata, "data": {"number": number}})

    changes = asyncio.Queue()
    informer = Informer(
        client,
        CONFIG_MAPS,
        lambda raw: int(raw["data"]["number"]),
        lambda key, old, new: changes.put_nowait((key.partition("/")[2], old, new)),
        namespace=cluster.namespace,
        label_selector="seen",
    )
    await put("broken", "x")
    await put("replaced", "1")
    async with running(informer.run()):
        assert await next_of(changes) == ("replaced", None, 1)
        await put("gone", "2")
        assert await next_of(changes) == ("gone", None, 2)
    for name in ("replaced", "gone"):
        await client.delete(CONFIG_MAPS, name, cluster.namespace)
    await put("replaced", "1")
    async with running(informer.run()):
        missed = [await next_of(changes) for _ in range(3)]
    assert missed == [("replaced", 1, None), ("replaced", None, 1), ("gone", 2, None)]


async def test_a_new_list_by_uid_reports_an_object_as_gone_before_its_namesake(cluster, client):
    async def put(number):
        metadata = {"name": "same", "namespace": cluster.namespace, "labels": {"seen": "yes"}}
        stored = await client.create(CONFIG_MAPS, {"metadata": metadata, "data": {"number": number}})
        return stored["metadata"]["uid"]

    changes = asyncio.Queue()
    informer = Informer(
        client,
        CONFIG_MAPS,
        lambda raw: raw["data"]["number"],
        lambda *change: changes.put_nowait(change),
        namespace=cluster.namespace,
        label_selector="seen",
        by_uid=True,
        batched=True,
    )
    first = await put("0")
    async with running(informer.run()):
        assert await next_of(changes) == (first, None, "0")
        for number in range(1, 40):
            await client.patch(CONFIG_MAPS, "same", {"data": {"number": str(number)}}, cluster.namespace)
        assert [(await next_of(changes))[2] for _ in range(1, 40)] == list(map(str, range(1, 40)))
    await client.delete(CONFIG_MAPS, "same", cluster.namespace)
    second = await put("0")
    async with running(informer.run()):
        assert [await next_of(changes) for _ in range(2)] == [(first, "39", None), (second, None, "0")]


async def test_a_kind_is_followed_as_it_is_installed_and_removed(cluster, client):
    group = f"{cluster.prefix}.example.com"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    names = {"kind": "Thing", "plural": "things"}
    spec = {"group": group, "scope": "Cluster", "names": names, "versions": [version]}
    discovery, served = Discovery(client), asyncio.Queue()
    async with running(discovery.run()), running(discovery.follow(group, "things", ["v1"], served.put)):
        assert await next_of(served) is None
        await client.create(CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})
        assert (await next_of(served)).kind == "Thing"
        await client.delete(CRDS, f"things.{group}")
        assert await next_of(served) is None


async def test_discovery_outlasts_a_refusal(cluster, client, caplog):
    discovery, served = Discovery(client), asyncio.Queue()
    async with running(discovery.run()), running(discovery.follow("apps", "deployments", [], served.put)):
        await next_of(served)
        client.headers["Impersonate-User"] = "system:anonymous"
        async with running(discovery.follow("batch", "jobs", [], served.put)):
            await asyncio.to_thread(cluster.wait, lambda: "discovery failed" in caplog.text)
            client.headers.clear()
            assert (await next_of(served)).kind == "Job"


async def test_leadership_is_handed_over_and_a_deposed_leader_is_fenced(cluster, client):
    terms = asyncio.Queue()

    def replica(identity):
        leadership = Leadership(client, cluster.namespace, "lead", identity, address=identity, duration=600)

        async def work():
            terms.put_nowait((identity, leadership.epoch))
            await asyncio.Event().wait()

        return leadership, leadership.lead(work)

    (first, first_run), (second, second_run) = replica("a"), replica("b")
    async with contextlib.AsyncExitStack() as standby:
        async with running(first_run):
            assert await next_of(terms) == ("a", 1)
            await standby.enter_async_context(running(second_run))
            await first.confirm()
        assert await next_of(terms) == ("b", 2)
        usurper = {"spec": {"holderIdentity": "c", "leaseTransitions": 3}}
        await client.patch(LEASES, "lead", usurper, cluster.namespace)
        with pytest.raises(LeadershipLost):
            await second.confirm()
        assert not second.leading
    assert terms.empty()


async def test_a_replica_that_is_told_to_stop_as_it_loses_the_lease_stops(cluster, client):
    leadership = Leadership(client, cluster.namespace, "stop", "a", duration=600)

    async def work():
        try:
            await client.patch(
                LEASES, "stop", {"spec": {"holderIdentity": "b", "leaseTransitions": 2}}, cluster.namespace
            )
            await asyncio.Event().wait()
        finally:
            leading.cancel()
            await asyncio.sleep(0)

    leading = asyncio.create_task(leadership.lead(work))
    await asyncio.wait([leading], timeout=30)
    assert leading.cancelled()


async def test_a_list_in_compressed_pages_is_whole_and_can_be_left_early(cluster, client, monkeypatch):
    monkeypatch.setattr("kube.runtime.client._FIRST_PAGE_SIZE", 1)
    monkeypatch.setattr("kube.runtime.client._PAGE_SIZE", 2)
    text = "x" * 200_000  # The API server compresses from 128 KiB on.
    for name in "abcdef":
        metadata = {"name": name, "namespace": cluster.namespace, "labels": {"paged": "yes"}}
        await client.create(CONFIG_MAPS, {"metadata": metadata, "data": {"text": name + text}})
    listed = await client.list(CONFIG_MAPS, cluster.namespace, label_selector="paged")
    assert [each["data"]["text"] for each in listed] == [name + text for name in "abcdef"]

    before = asyncio.all_tasks()
    async with contextlib.aclosing(client.pages(CONFIG_MAPS, cluster.namespace)) as pages:
        await anext(pages)
        (following,) = asyncio.all_tasks() - before
    await asyncio.wait([following])
    assert following.cancelled()
