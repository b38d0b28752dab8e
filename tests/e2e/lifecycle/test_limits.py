"""Limits on running, waiting and starting really stop jobs."""

from tests.e2e.admission.steps import wait_reason
from tests.e2e.lifecycle.support import FRAGILE, wait_inactive
from tests.harness.builders import job


def test_a_job_is_stopped_at_its_queues_run_time_and_the_next_one_starts(cluster):
    cluster.add_nodes()
    cluster.add_queue(gpus=1, defaultRunSeconds=3)
    cluster.create(job("endless", queue="main", spec=FRAGILE))
    cluster.wait_running(1, job="endless")
    cluster.create(job("next", queue="main", labels={"muster.dev/max-exec-time-seconds": "600"}))
    cluster.wait_running(1, job="next")
    assert not cluster.pods("endless")
    wait_reason(cluster, "endless", "DeactivatedDueToMaximumExecutionTimeExceeded", "Evicted")


def test_a_wait_ends_at_the_queues_limit_after_an_alert(cluster):
    cluster.add_nodes()
    cluster.add_queue(gpus=1)
    cluster.create(job("first", queue="main"))
    cluster.wait_running(1, job="first")
    cluster.patch("ClusterQueue", cluster.name("main"), {"spec": {"maxWaitSeconds": 5}})
    cluster.create(job("late", queue="main"))
    wait_inactive(cluster, "late")
    cluster.wait(
        lambda: {"WaitAlert", "Deactivated"} <= {event["reason"] for event in cluster.events("late")}
    )


def test_pods_that_never_get_ready_are_retried_within_the_budget(cluster):
    cluster.add_nodes()
    cluster.add_queue(lifecycle={"startTimeoutSeconds": 2, "retryLimit": 1, "backoffBaseSeconds": 1})
    never = {"muster.dev/sandbox-ready-after": "never"}
    cluster.create(job("train", pods=2, queue="main", pod_annotations=never, spec=FRAGILE))
    wait_inactive(cluster, "train")
    wait_reason(cluster, "train", "DeactivatedDueToRequeuingLimitExceeded", "Requeued")
    cluster.wait(
        lambda: cluster.workload("train")["status"]["attempt"] == 3 and not cluster.list("Reservation")
    )
    assert not cluster.get("Job", "train")["status"].get("failed")
