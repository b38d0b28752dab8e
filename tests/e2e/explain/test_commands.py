"""The commands that read and those that hold or resume, run as an administrator and as a tenant."""

import json

from kube import keys
from tests.e2e.admission.steps import annotate, wait_restarted
from tests.e2e.explain.support import add_tenant, explain, follow, muster, wait_blocked
from tests.harness.api import condition
from tests.harness.builders import RACK, job


def two_jobs(cluster):
    names = cluster.add_nodes()
    running = job("a", 2, cluster.add_queue(), required=RACK, gpus=8)
    running["spec"]["template"]["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": "hunter2"}]}
    cluster.kubectl("apply", "-f", "-", input=json.dumps(running))
    cluster.wait_running(2, job="a")
    cluster.create(job("b", queue="main", gpus=8))
    wait_blocked(cluster, "b", "TopologyPlacementFailed")
    return names


def test_commands_read_a_live_cluster_and_a_snapshot(cluster, tmp_path):
    names, file = two_jobs(cluster), tmp_path / "cluster.json"
    cluster.muster("snapshot", str(file))
    assert "hunter2" not in file.read_text()

    assert "2 pods on" in muster(cluster, "explain", "job/a", "--snapshot", str(file)).stdout
    assert "AAAAAAAA AAAAAAAA" in cluster.muster("top", "--snapshot", str(file)).stdout
    outcomes = json.loads(muster(cluster, "what-if", "--drain", names[0], "-o", "json").stdout)["jobs"]
    assert {each["job"]: each["would"] for each in outcomes} == {"job/a": "be evicted", "job/b": "start"}
    assert len(cluster.running("a")) == 2 and not cluster.get("Node", names[0])["spec"].get("unschedulable")

    cluster.wait(lambda: cluster.get("ClusterQueue", cluster.name("main"))["status"]["pendingWorkloads"] == 1)
    row = cluster.muster("queues").stdout.splitlines()[1].split()
    assert row[1:5] + row[-3:] == [cluster.name("main"), "Active", "1", "1", "1000", "16", "0"]
    completed = cluster.muster("__complete", "hold", "-n", cluster.namespace, "job/").stdout
    assert completed.split() == ["job/a", "job/b", ":4"]


def test_a_job_is_explained_while_the_sidecar_is_down(cluster):
    two_jobs(cluster)
    tenant, with_sidecar = add_tenant(cluster), explain(cluster, "job/b")
    with cluster.sandbox.down("admission"):
        listed, recorded = explain(cluster, "job/b"), explain(cluster, "job/b", *tenant, "--timeout", "1")
    assert listed["advice"] and listed["advice"] == with_sidecar["advice"]
    assert listed["reason"] == recorded["reason"] == "TopologyPlacementFailed"
    assert not recorded.get("advice") and "the sidecar did not answer" in recorded["notes"][-1]
    assert not cluster.list("ClusterExplanationRequest") and not cluster.list("ExplanationRequest")


def test_hold_and_resume_use_the_callers_own_rights(cluster):
    two_jobs(cluster)
    tenant = add_tenant(cluster)
    refused = muster(cluster, "hold", "job/b", *tenant, check=False)
    assert refused.returncode == 1 and "cannot patch" in refused.stderr and "muster-admin" in refused.stderr
    waiting = json.loads(muster(cluster, "queues", "-o", "json", *tenant).stdout)["waiting"]
    assert [each["job"] for each in waiting] == ["Job/b"]
    unanswered = explain(cluster, "job/b", "--timeout", "0", *tenant)
    assert unanswered["reason"] == "TopologyPlacementFailed" and "did not answer" in unanswered["notes"][0]

    muster(cluster, "hold", "job/a", *tenant)
    cluster.wait_running(1, job="b")
    muster(cluster, "hold", "job/b")
    cluster.wait(lambda: not cluster.pods(), "both to stop")
    muster(cluster, "resume", "job/a", *tenant)
    cluster.wait_running(2, job="a")

    cluster.delete("Job", "a")
    cluster.wait(lambda: not cluster.list("Reservation"), "the nodes to be free")
    held = explain(cluster, "job/b")
    assert held["state"] == "Held"
    follow(cluster, held, "Resume")
    cluster.wait_running(1, job="b")


def test_a_tenants_hold_gives_notice_and_a_resume_during_it_is_not_lost(cluster):
    cluster.add_nodes()
    cluster.add_queue(lifecycle={"checkpointGraceSeconds": 600})
    tenant = add_tenant(cluster)
    cluster.create(job("a", queue="main", annotations={keys.RECOVERY: "checkpoint"}))
    (name,) = cluster.wait_running(1, job="a")
    muster(cluster, "hold", "job/a", *tenant)
    deadline = cluster.wait(lambda: cluster.get("Pod", name)["metadata"]["annotations"].get(keys.NOTICE))
    muster(cluster, "resume", "job/a", *tenant)
    annotate(cluster, name, {keys.NOTICE_ACKNOWLEDGED: deadline})
    wait_restarted(cluster, "a", 1)


def test_a_queue_is_held_and_resumed(cluster):
    cluster.add_nodes()
    cluster.add_queue()
    cluster.muster("hold", f"clusterqueue/{cluster.name('main')}")
    cluster.wait(lambda: condition(cluster.get("LocalQueue", "main"), "Active")["status"] == "False")
    cluster.create(job("x", queue="main"))
    wait_blocked(cluster, "x", "Suspended")
    follow(cluster, explain(cluster, "job/x"), "OpenQueue")
    cluster.wait_running(1, job="x")
