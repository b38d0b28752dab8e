"""The counts of all queues share one rate of writes, and nothing else in a status waits for it."""

import asyncio
import threading

from kube.runtime.client import Client
from tests.e2e.admission.own_sidecar import with_own_sidecar
from tests.harness.api import condition, is_true
from tests.harness.builders import job


def hold_a_queue_while_counts_wait(cluster):
    def queues():
        return [cluster.get("LocalQueue", "main"), cluster.get("ClusterQueue", cluster.name("main"))]

    def pending():
        return sorted(each["status"].get("pendingWorkloads", 0) for each in queues())

    cluster.add_nodes()
    cluster.add_queue(gpus=1)
    cluster.wait(lambda: all(is_true(each, "Active") for each in queues()))
    cluster.create(job("large", pods=2, queue="main"))
    cluster.wait(lambda: cluster.workload("large")["status"]["conditions"])
    cluster.stays(lambda: pending() != [1, 1], seconds=2.5)

    cluster.patch("ClusterQueue", cluster.name("main"), {"spec": {"stopPolicy": "Hold"}})
    cluster.wait(lambda: all(condition(each, "Active")["status"] == "False" for each in queues()))
    assert pending() == [1, 1]


async def test_a_condition_is_written_while_counts_wait_their_turn(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr("admission.controllers.queue_status._COUNT_WRITES_PER_SECOND", 1e-4)
    await with_own_sidecar(cluster, tmp_path, hold_a_queue_while_counts_wait)


async def test_a_count_that_is_undone_while_the_watch_is_behind_is_not_left(cluster, monkeypatch, tmp_path):
    watch, is_flowing = Client.watch, threading.Event()

    async def pausable(self, resource, *arguments, **options):
        async for event in watch(self, resource, *arguments, **options):
            while resource.kind == "LocalQueue" and not is_flowing.is_set():
                await asyncio.sleep(0.05)
            yield event

    def submit_and_delete(cluster):
        def pending(kind="LocalQueue", name="main"):
            return cluster.get(kind, name)["status"].get("pendingWorkloads", 0)

        cluster.add_queue(gpus=1)
        cluster.wait(lambda: is_true(cluster.get("LocalQueue", "main"), "Active"))
        cluster.stays(lambda: pending() == 0)
        is_flowing.clear()
        cluster.create(job("large", pods=2, queue="main"))
        cluster.wait(lambda: pending() == pending("ClusterQueue", cluster.name("main")) == 1)
        cluster.delete("Job", "large")
        cluster.wait(lambda: pending("ClusterQueue", cluster.name("main")) == 0)
        cluster.stays(lambda: pending() == 1)
        is_flowing.set()
        cluster.wait(lambda: pending() == 0, timeout=20)

    is_flowing.set()
    monkeypatch.setattr(Client, "watch", pausable)
    await with_own_sidecar(cluster, tmp_path, submit_and_delete)
