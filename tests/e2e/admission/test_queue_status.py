"""The counts of all queues share one rate of writes, and nothing else in a status waits for it."""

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
    cluster.sandbox.wait_ready("admission")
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
