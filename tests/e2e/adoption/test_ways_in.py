"""Observing, adopting, a canary beside the default scheduler, and the switch to plain gangs."""

import json

import pytest

from kube import keys
from tests.e2e.admission.steps import annotate, wait_reason
from tests.harness.api import is_true
from tests.harness.builders import GPU, HOST, RACK, RUNTIME, job, pod_group


def adopt(cluster, name, queue):
    cluster.patch("Job", name, {"metadata": {"labels": {keys.ADOPT_INTO: queue}}})


def wait_used(cluster, gpus):
    def used():
        status = cluster.get("ClusterQueue", cluster.name("main"))["status"]
        totals = {each["name"]: each["total"] for each in status["flavorsUsage"][0]["resources"]}
        assert totals[GPU] == str(gpus), totals
        return True

    cluster.wait(used, f"{gpus} GPUs to be charged")


def versions(cluster):
    found = (*cluster.list("Job"), *cluster.list("Pod"), *cluster.list("Workload"))
    return {each["metadata"]["uid"]: (each["spec"], each["metadata"].get("annotations")) for each in found}


def test_observing_changes_nothing_and_a_canary_is_compared_with_the_rest(cluster):
    cluster.add_nodes(racks=1)
    other = cluster.add_nodes(racks=1)
    # A cordon makes the default scheduler split this job over the two racks.
    for node in (other[0], cluster.name("r1-n1")):
        cluster.patch("Node", node, {"spec": {"unschedulable": True}})
    cluster.create(job("a-split", 2, gpus=8, required=RACK))
    cluster.wait_running(2, job="a-split")
    cluster.create(
        job("b-next", 2, gpus=8, spec={"suspend": True}), job("c-huge", 4, gpus=8, spec={"suspend": True})
    )
    for node in (other[0], cluster.name("r1-n1")):
        cluster.patch("Node", node, {"spec": {"unschedulable": False}})
    before = versions(cluster)

    with cluster.sandbox.down("admission"):
        cluster.add_queue(gpus=24)
        report = cluster.muster("observe", "--queue", "main", "-n", cluster.namespace, "-o", "json")
        print(table := cluster.muster("observe", "--queue", "main").stdout)
    assert "zone=1 rack=2 hostname=2   Start" in table
    split, second, huge = json.loads(report.stdout)["jobs"]
    assert (split["decision"], split["domains"][RACK], split["plannedDomains"][RACK]) == ("Start", 2, 1)
    assert (second["decision"], huge["decision"]) == ("Wait", "Refuse") and GPU in second["reason"]
    assert versions(cluster) == before

    cluster.create(job("canary", 2, queue="main", gpus=4, required=RACK))
    cluster.wait_running(2, job="canary")
    rows = json.loads(cluster.muster("canary", "--queue", "main", "-o", "json").stdout)["rows"]
    found = [(row["side"], row["started"], row["waiting"], row["meanDomains"][HOST]) for row in rows[:2]]
    assert found == [("muster", 1, 0, 1), ("other", 1, 2, 2)] and rows[0]["medianWaitSeconds"] < 60
    print(table := cluster.muster("canary", "--level", RACK).stdout)
    assert table.splitlines()[2].split()[:4] == ["2-4", "other", "1", "2"]


def test_running_jobs_are_charged_undisturbed_through_a_restart_until_they_end(cluster):
    cluster.add_nodes(per_rack=3)
    cluster.add_queue(gpus=12, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    cluster.create(job("old", 2, gpus=4), pod_group("g", 2), job("gang", 2, gpus=4, group="g"))
    pods = cluster.wait_running(4)
    adopt(cluster, "old", "typo")
    adopt(cluster, "gang", "main")
    cluster.wait(lambda: any("no LocalQueue typo" in event["message"] for event in cluster.events("old")))
    adopt(cluster, "old", "main")
    wait_used(cluster, 16)
    cluster.create(job("new", 1, queue="main", gpus=8))
    wait_reason(cluster, "new", GPU)
    assert "left running" in cluster.muster("explain", "job/old", "-n", cluster.namespace).stdout

    with cluster.sandbox.down("admission"):
        adopt(cluster, "gang", None)
    wait_used(cluster, 8)
    assert cluster.running() == pods and is_true(cluster.workload("old"), "Admitted")

    for name in cluster.running("old"):
        annotate(cluster, name, {RUNTIME: "0"})
    cluster.wait_running(1, job="new")
    assert is_true(cluster.workload("old"), "Finished") and cluster.running("gang").items() < pods.items()
    assert "Adopted" in [event["reason"] for event in cluster.events("old")]

    adopt(cluster, "gang", "main")
    wait_used(cluster, 16)
    for suspend, gpus in ((True, 8), (False, 16)):
        cluster.patch("Job", "gang", {"spec": {"suspend": suspend}})
        wait_used(cluster, gpus)
    cluster.delete("Job", "gang")
    wait_used(cluster, 8)


@pytest.mark.unwatched  # Its gangs span the racks that they asked not to.
def test_plain_gangs_start_whole_without_topology_and_keep_their_events(cluster):
    cluster.add_nodes(racks=4, per_rack=1)
    cluster.add_queue()
    cluster.create(job("wide", 2, queue="main", gpus=8, required=RACK))
    cluster.create(pod_group("g", 2, RACK), job("group", 2, gpus=8, group="g"))
    wait_reason(cluster, "wide", "rack")
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {keys.PLAIN_GANGS: "true"}}})
    for name in ("wide", "group"):
        assert len(cluster.domains(cluster.wait_running(2, job=name).values())) == 2
    cluster.create(job("late", 2, queue="main", gpus=8, required=RACK))
    cluster.wait(lambda: "Admitted" in [event["reason"] for event in cluster.events("wide")])
    cluster.wait(
        lambda: cluster.events("g") and any(GPU in event["message"] for event in cluster.events("late"))
    )
    assert not cluster.pods("late")

    pods = cluster.running()
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {keys.PLAIN_GANGS: None}}})
    wait_reason(cluster, "late", "rack")
    assert cluster.running() == pods
