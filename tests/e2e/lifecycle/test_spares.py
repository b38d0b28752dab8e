"""Spare nodes and fatal node conditions, as an operator meets them."""

import json
import signal
from collections import ChainMap

import pytest

from kube import keys
from kube.api.meta import Time
from tests.e2e.admission.steps import wait_reason
from tests.e2e.lifecycle.support import FRAGILE, audit
from tests.harness.api import ApiError, condition
from tests.harness.builders import RACK, job, pod, pod_group

ONE_SPARE = {keys.SPARE_NODES: "1"}


def wait_spares(cluster, nodes, lent=()):
    def check():
        spares = cluster.workload("train")["status"]["spares"]
        assert (spares.get("nodes", []), spares.get("lentNodes", [])) == (list(nodes), list(lent))
        return True

    cluster.wait(check, f"the spares {nodes}")


def test_a_spare_is_kept_lent_recalled_used_and_refilled(cluster):
    nodes = cluster.add_nodes(per_rack=3)
    cluster.add_queue("main", gpus=24, cohortName=cluster.name("org"))
    cluster.add_queue("guest", gpus=0, cohortName=cluster.name("org"))
    for value in ("two", "-1", "257"):
        with pytest.raises(ApiError, match="spare-nodes must be a whole number from 0 to 256"):
            cluster.create(job("wrong", queue="main", annotations={keys.SPARE_NODES: value}))
    options = {"pods": 2, "gpus": 8, "queue": "main", "required": RACK}
    cluster.create(job("greedy", annotations={keys.SPARE_NODES: "2"}, **options))
    wait_reason(cluster, "greedy", "asks for 2 spare nodes, but can have at most 1")
    cluster.delete("Job", "greedy")

    # The lost pod takes long to stop, and its replacement must not wait for that.
    slow = {"pod_annotations": {keys.SANDBOX_TERMINATION: "never"}, "terminationGracePeriodSeconds": 3600}
    cluster.create(job("train", annotations=ONE_SPARE, **slow, **options))
    (kept, _), (lost, faulty) = (running := cluster.wait_running(2, job="train")).items()
    (spare,) = set(nodes) - set(running.values())
    wait_spares(cluster, [spare])
    for name in ("extender", "admission"):
        cluster.sandbox.restart(name, signal.SIGTERM)
    cluster.create(pod("outsider", gpus=8, nodeSelector={"test": cluster.prefix}))
    cluster.wait(lambda: "reserved for a gang" in str(cluster.get("Pod", "outsider")["status"]))
    cluster.delete("Pod", "outsider")

    cluster.create(job("filler", gpus=8, queue="guest"))
    assert list(cluster.wait_running(1, job="filler").values()) == [spare]
    wait_spares(cluster, [spare], lent=[spare])
    assert "with 1 lent" in cluster.muster("explain", "job/train", "-n", cluster.namespace).stdout

    cluster.set_condition(faulty, "SysLogsXIDError", True)
    cluster.wait(lambda: spare in cluster.running("train").values(), "the replacement")
    assert kept in cluster.running("train") and cluster.find("Pod", lost)
    assert not cluster.pods("filler")
    drawn = json.loads(cluster.muster("top", "-o", "json").stdout)["domains"]
    problems = {node["name"]: node["problem"] for domain in drawn for node in domain["nodes"]}
    assert problems[faulty] == "Fatal condition SysLogsXIDError"

    cluster.delete("Job", "filler")
    cluster.wait(lambda: len(cluster.list("Workload")) == 1)
    cluster.delete("Pod", lost, grace=0)
    cluster.set_condition(faulty, "SysLogsXIDError", False)
    wait_spares(cluster, [faulty])
    cluster.patch("Job", "train", {"metadata": {"annotations": {keys.SPARE_NODES: "0"}}})
    cluster.wait(lambda: "spares" not in cluster.workload("train")["status"], "the spare to be given up")
    assert cluster.workload("train")["status"]["attempt"] == 1
    expected = {"SparesReserved", "SpareLent", "MembersLost", "SpareUsed", "SparesReleased"}
    cluster.wait(lambda: expected <= {each["action"] for each in audit(cluster, "-n", cluster.namespace)})


def test_idle_spares_are_billed_and_a_job_without_retries_restarts_on_one(cluster):
    nodes = cluster.add_nodes(per_rack=3)
    cluster.add_queue(gpus=24, spareNodes={"default": 1})
    cluster.create(job("train", pods=2, gpus=8, queue="main", required=RACK, spec=FRAGILE))
    faulty = min(cluster.wait_running(2, job="train").values())

    status = cluster.wait(lambda: "spares" in (found := cluster.workload("train")["status"]) and found)
    cluster.sandbox.restart("admission")  # Before the usage is stored, which waits five seconds.

    def billed_and_due():
        stored = (each["spec"].get("jobs", {}) for each in cluster.list("UsageRecord"))
        meter = ChainMap(*stored)[uid]
        assert sum(meter["gpus"].values()) == 24
        starts = [each["status"]["startTime"] for each in cluster.pods("train")]
        spare_from = max(map(Time.parse, (status["idleSparesChangedAt"], admitted["lastTransitionTime"])))
        due = sum(8 * (meter["countedUntil"] - start) for start in (*map(Time.parse, starts), spare_from))
        return meter.get("attemptGpuSeconds", 0), due

    workload = cluster.workload("train")
    uid, admitted = workload["metadata"]["uid"], condition(workload, "Admitted")
    billed, due = cluster.wait(billed_and_due, "the spare to be metered")
    assert billed == pytest.approx(due, abs=0.01)
    cluster.create(job("rival", gpus=8, queue="main"))
    label = {f"{keys.FATAL_CONDITION_PREFIX}InfiniBandDown": "true"}
    cluster.patch("Node", faulty, {"metadata": {"labels": label}})
    cluster.set_condition(faulty, "InfiniBandDown", True)
    cluster.wait(lambda: set(cluster.running("train").values()) == set(nodes) - {faulty}, "the restart")
    assert cluster.workload("train")["status"]["attempt"] == 2
    wait_reason(cluster, "rival", "fatal condition InfiniBandDown")


def test_a_pod_group_leaves_a_faulty_node_and_single_pods_keep_off_it(cluster):
    nodes = cluster.add_nodes(per_rack=2)
    own = {"gpus": 8, "nodeSelector": {"test": cluster.prefix}}
    cluster.create(pod_group("g", 1, RACK), job("member", group="g", **own))
    (faulty,) = cluster.wait_running(1, group="g").values()
    cluster.set_condition(faulty, "KernelDeadlock", True)
    cluster.wait(lambda: not any(each["spec"].get("nodeName") == faulty for each in cluster.pods(group="g")))
    cluster.delete("Job", "member")
    cluster.delete("PodGroup", "g")
    cluster.create(pod("first", **own), pod("second", **own))
    cluster.wait(lambda: "fatal condition KernelDeadlock" in str(cluster.pods()))
    assert set(cluster.wait_running(1).values()) == set(nodes) - {faulty}
