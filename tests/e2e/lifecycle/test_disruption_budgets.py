"""Drains and maintenance windows against the real Eviction API and disruption controller."""

import time

from kube import keys
from kube.api.meta import Time
from tests.e2e.admission.steps import core, refused, wait_reason, wait_restarted
from tests.e2e.lifecycle.support import FRAGILE, audit, evict, wait_attempt
from tests.harness.api import is_true
from tests.harness.builders import RACK, job, muster_object, pod

WEB = {"app": "web"}


def deployment(replicas, ready_after):
    template = pod("any", gpus=1, labels=WEB, annotations={"muster.dev/sandbox-ready-after": ready_after})
    del template["metadata"]["name"], template["apiVersion"], template["kind"]
    template["spec"]["restartPolicy"] = "Always"
    spec = {"replicas": replicas, "selector": {"matchLabels": WEB}, "template": template}
    metadata = {"name": "web", "labels": {keys.QUEUE_NAME: "main"}}
    return core("Deployment", "web", "apps/v1", spec=spec) | {"metadata": metadata}


def add_budget(cluster, healthy, labels=WEB, **spec):
    spec["selector"] = {"matchLabels": labels}
    cluster.create(core("PodDisruptionBudget", "web", "policy/v1", spec=spec))

    def counted():
        status = cluster.get("PodDisruptionBudget", "web")["status"]
        return status.get("observedGeneration") and status["currentHealthy"] == healthy

    cluster.wait(counted, "the budget's status")


def wait_moved(cluster, nodes):
    """Until four replicas are ready on these nodes. Returns the fewest that were ready on the way."""
    seen = []

    def moved():
        pods = (each for each in cluster.pods() if "deletionTimestamp" not in each["metadata"])
        seen.append([each["spec"]["nodeName"] for each in pods if is_true(each, "Ready")])
        return len(seen[-1]) == 4 and set(seen[-1]) <= set(nodes)

    cluster.wait(moved, "every replica to move")
    return min(map(len, seen))


def test_a_drain_and_a_window_each_move_a_service_one_replica_at_a_time(cluster):
    (first,) = cluster.add_nodes(per_rack=1)
    cluster.add_queue()
    cluster.create(deployment(4, ready_after="0.7"))
    add_budget(cluster, healthy=4, minAvailable=3)
    second = cluster.add_nodes(per_rack=1)
    cluster.kubectl("cordon", first)
    one, other, *_ = names = list(cluster.running())
    evict(cluster, one)
    with refused("disruption budget"):
        evict(cluster, other)
    for name in names[1:]:
        cluster.wait(lambda name=name: evict(cluster, name) is None)
    wait_moved(cluster, second)
    cluster.wait(
        lambda: (
            len(
                audit(
                    cluster,
                    "--log",
                    cluster.sandbox.dir / "audit",
                    "-n",
                    cluster.namespace,
                    "--action",
                    "PodEvicted",
                )
            )
            == 4
        )
    )

    third = cluster.add_nodes(per_rack=1)
    start = Time(time.time() + 1000).text("seconds")
    selector = {"matchLabels": {RACK: "r2"}}
    cluster.create(
        muster_object(
            "MaintenanceWindow",
            "fix",
            nodeSelector=selector,
            start=start,
            durationSeconds=60,
            drainSeconds=900,
        )
    )
    assert wait_moved(cluster, third) == 3


def test_a_drain_takes_an_unready_or_pending_pod_if_the_api_server_would(cluster):
    cluster.add_nodes()
    cluster.add_queue()
    never = {"muster.dev/sandbox-ready-after": "never"}
    cluster.create(job("train", pods=2, queue="main", spec=FRAGILE, pod_labels=WEB, pod_annotations=never))
    name, _ = cluster.wait_running(2, job="train")
    add_budget(cluster, healthy=0, minAvailable=2)
    with refused("disruption budget"):
        evict(cluster, name)
    cluster.patch("PodDisruptionBudget", "web", {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})
    with refused("leaves whole"):
        evict(cluster, name)
    name, _ = wait_restarted(cluster, "train", 2)

    # As while its image is pulled. The API server ignores budgets for a Pending pod.
    cluster.patch("PodDisruptionBudget", "web", {"spec": {"unhealthyPodEvictionPolicy": "IfHealthyBudget"}})
    cluster.patch("Pod", name, {"status": {"phase": "Pending"}}, "status")
    with refused("leaves whole"):
        evict(cluster, name)
    wait_attempt(cluster, "train", 3, 2)
    assert not cluster.get("Job", "train")["status"].get("failed")


def test_a_gang_waits_until_its_budget_allows_all_of_it_and_then_tells_who_moved_it(cluster):
    cluster.add_nodes()
    cluster.add_queue()
    cluster.create(job("train", pods=2, queue="main", spec=FRAGILE, pod_labels=WEB))
    before = cluster.wait_running(2, job="train")
    add_budget(cluster, healthy=2, minAvailable=1)
    with refused("leaves whole"):
        evict(cluster, next(iter(before)))
    wait_reason(cluster, "train", "does not allow all 2 of its pods", "EvictionBlocked")
    assert cluster.running("train") == before
    cluster.patch("PodDisruptionBudget", "web", {"spec": {"minAvailable": 0}})
    wait_restarted(cluster, "train", 2)
    assert not cluster.get("Job", "train")["status"].get("failed")

    cluster.muster("revoke", "job/train", "-n", cluster.namespace)
    cluster.muster("hold", "localqueue/main", "--drain", "-n", cluster.namespace)
    me = cluster.kubectl("auth", "whoami", "-o", "jsonpath={.status.userInfo.username}").stdout
    wait_reason(cluster, "train", "LocalQueueStopped", "Evicted")
    explained = cluster.muster("explain", "job/train", "-n", cluster.namespace).stdout
    for reason in ("NodeDrain", "Revoked", "LocalQueueStopped"):
        assert f"by {me}: {reason}" in explained


def test_a_budget_for_one_rank_holds_the_whole_gang(cluster):
    cluster.add_nodes()
    cluster.add_queue()
    cluster.create(job("train", pods=2, queue="main"))
    add_budget(cluster, healthy=1, labels={"batch.kubernetes.io/job-completion-index": "0"}, minAvailable=1)
    cluster.patch("LocalQueue", "main", {"spec": {"stopPolicy": "HoldAndDrain"}})
    cluster.wait(lambda: is_true(cluster.workload("train"), "EvictionBlocked"), "the budget to refuse")
    assert len(cluster.running()) == 2
    cluster.delete("PodDisruptionBudget", "web")
    cluster.wait(lambda: not cluster.running(), "the gang to stop", 20)  # Before a timed retry.


def test_a_drained_queue_empties_although_its_budget_cannot_recover(cluster):
    cluster.add_nodes()
    cluster.add_queue(lifecycle={"drainTimeoutSeconds": 2})
    cluster.create(deployment(2, ready_after="0"))
    add_budget(cluster, healthy=2, minAvailable=1)
    cluster.patch("LocalQueue", "main", {"spec": {"stopPolicy": "HoldAndDrain"}})
    cluster.wait(lambda: not cluster.running(), "both replicas to stop")
    actions = [entry["action"] for each in cluster.list("Workload") for entry in each["status"]["history"]]
    assert (actions.count("EvictionBlocked"), actions.count("BudgetOverridden")) == (1, 1)
