"""A queued Job from submission to completion, and back to the queue."""

import json

from tests.harness.api import condition, is_true
from tests.harness.builders import RACK, job


def test_a_job_is_held_admitted_run_and_gives_everything_back(cluster):
    cluster.add_nodes(racks=2)
    cluster.add_queue(gpus=16)
    created = cluster.create(job("first", pods=2, gpus=8, queue="main", required=RACK))
    assert created["spec"]["suspend"] is True
    assert created["spec"]["template"]["spec"]["schedulerName"] == "muster"
    running = cluster.wait_running(2, job="first")
    assert len(cluster.domains(running.values())) == 1
    for pod in cluster.pods("first"):
        assert pod["spec"]["nodeName"] in json.dumps(pod["spec"]["affinity"]), "not narrowed"

    cluster.create(job("second", pods=2, gpus=8, queue="main", runtime=0.2))
    reserved = cluster.wait(lambda: condition(cluster.workload("second"), "QuotaReserved"))
    assert reserved["status"] == "False"
    cluster.wait(lambda: any(event["reason"] == reserved["reason"] for event in cluster.events("second")))
    assert not cluster.pods("second")
    queue = cluster.name("main")
    cluster.wait(lambda: cluster.get("ClusterQueue", queue)["status"]["pendingWorkloads"] == 1)

    cluster.delete("Job", "first")
    cluster.wait_condition("Job", "second", "Complete")
    cluster.wait(lambda: not cluster.workload("second")["metadata"].get("finalizers"))
    assert is_true(cluster.workload("second"), "Finished")
    cluster.wait(lambda: not cluster.list("Reservation") and len(cluster.list("Workload")) == 1)
    cluster.wait(lambda: not cluster.get("ClusterQueue", queue)["status"].get("reservingWorkloads"))
