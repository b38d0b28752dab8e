"""Two replicas with a configuration file: hand-overs, certificates, and a kind that is described there."""

import signal
from pathlib import Path

import pytest

from kube import keys
from tests.e2e.admission.steps import core, refused, set_active, wait_reason
from tests.harness.api import is_true
from tests.harness.builders import job, template

pytestmark = pytest.mark.sandbox("--replicas", "2", "--config", str(Path(__file__).with_name("muster.yaml")))

REPLICAS = ("admission", "admission-2")


def leader(cluster, among=REPLICAS):
    def leads(name):
        return "muster_admission_leader 1.0" in cluster.sandbox.fetch(name, "/metrics")

    return cluster.wait(lambda: next(filter(leads, among), None), "a leader")


def test_a_leader_that_was_paused_gives_nothing_away_when_it_wakes(cluster):
    cluster.add_nodes()
    cluster.add_queue(gpus=2)
    cluster.create(job("first", pods=2, queue="main"))
    cluster.wait_running(2, job="first")
    cluster.create(job("second", pods=2, queue="main"), job("third", pods=2, queue="main"))
    wait_reason(cluster, "third", "WaitingForQuota")

    old = leader(cluster)
    (new,) = set(REPLICAS) - {old}
    with cluster.sandbox.paused(old):
        cluster.delete("Job", "first")
        set_active(cluster, "second", False)
        leader(cluster, [new])
        running = cluster.wait_running(2, job="third")
        set_active(cluster, "second", True)
    cluster.wait(lambda: "leadership lost" in cluster.sandbox.log(old))
    cluster.stays(lambda: cluster.running() == running)

    with cluster.sandbox.down(new, signal.SIGTERM):
        leader(cluster, [old])
        assert cluster.running() == running
        cluster.delete("Job", "third")
        cluster.wait_running(2, job="second")


def test_a_ca_bundle_that_an_upgrade_wiped_is_written_again(cluster):
    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    cluster.patch("MutatingWebhookConfiguration", "muster", wipe, how="json")
    cluster.wait(
        lambda: cluster.get("MutatingWebhookConfiguration", "muster")["webhooks"][0]["clientConfig"][
            "caBundle"
        ]
    )


def test_a_node_with_a_bad_condition_is_quarantined(cluster):
    bad, good = cluster.add_nodes()
    cluster.add_queue()
    conditions = [{"type": "Ready", "status": "True"}, {"type": "GPUUnhealthy", "status": "True"}]
    cluster.patch("Node", bad, {"status": {"conditions": conditions}}, "status")
    assert "GPUUnhealthy" in cluster.wait(lambda: cluster.get("NodeQuarantine", bad))["spec"]["reason"]
    cluster.create(job("train", queue="main"))
    assert list(cluster.wait_running(1).values()) == [good]


def install_trainers(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.org",
        "scope": "Namespaced",
        "names": {"kind": "Trainer", "plural": "trainers"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    rbac, role = "rbac.authorization.k8s.io", cluster.name("trainers")
    rules = [
        {"apiGroups": ["example.org"], "resources": ["trainers"], "verbs": ["get", "list", "watch", "patch"]}
    ]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "muster", "namespace": "muster-system"}],
    }
    cluster.create(
        core("ClusterRole", role, f"{rbac}/v1", rules=rules),
        core("ClusterRoleBinding", role, f"{rbac}/v1", **binding),
        core("CustomResourceDefinition", "trainers.example.org", "apiextensions.k8s.io/v1", spec=spec),
    )
    cluster.wait_condition("CustomResourceDefinition", "trainers.example.org", "Established")


def test_a_described_kind_installed_later_is_queued_like_a_job(cluster):
    cluster.add_nodes()
    cluster.add_queue()
    install_trainers(cluster)
    groups = [
        {"name": "head", "template": template(gpus=0)},
        {"name": "work", "size": 2, "template": template(gpus=8)},
    ]
    trainer = core("Trainer", "llm", "example.org/v1", spec={"groups": groups})
    trainer["metadata"]["labels"] = {keys.QUEUE_NAME: "main"}
    assert cluster.wait(lambda: cluster.create(trainer))["spec"]["paused"]
    resumed = cluster.wait(lambda: (now := cluster.get("Trainer", "llm"))["spec"]["paused"] is False and now)

    owner = {"apiVersion": "example.org/v1", "kind": "Trainer", "name": "llm", "controller": True}
    for group in resumed["spec"]["groups"]:
        for index in range(group.get("size", 1)):
            metadata = group["template"]["metadata"] | {"name": f"{group['name']}-{index}"}
            metadata["labels"]["example.org/index"] = str(index)
            metadata["ownerReferences"] = [owner | {"uid": resumed["metadata"]["uid"]}]
            cluster.create(core("Pod", "", spec=group["template"]["spec"]) | {"metadata": metadata})
    cluster.wait_running(3)
    assert cluster.get("Pod", "work-1")["metadata"]["annotations"][keys.RANK] == "1"
    with refused("admitted with 2 pods, not 3"):
        cluster.patch(
            "Trainer", "llm", [{"op": "replace", "path": "/spec/groups/1/size", "value": 3}], how="json"
        )

    cluster.patch("Trainer", "llm", {"spec": {"done": True}})
    cluster.wait(lambda: is_true(cluster.workload("llm"), "Finished"))
