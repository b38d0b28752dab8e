"""An outside controller's results, and the audit trail that they leave."""

from tests.e2e.admission.steps import set_active, wait_reason
from tests.e2e.lifecycle.support import (
    FRAGILE,
    add_check,
    audit,
    check_of,
    wait_attempt,
    wait_inactive,
    write_check,
)
from tests.harness.builders import HOST, job


def wait_open(cluster, attempt):
    def check():
        status = cluster.workload("train")["status"]
        return (
            status["admission"]
            and status["attempt"] == attempt
            and check_of(cluster, "train")["state"] == "Pending"
        )

    cluster.wait(check, f"the check of attempt {attempt} to be open")


def test_results_revoke_come_late_outlast_a_restart_and_are_audited(cluster):
    cluster.add_nodes()
    cluster.add_queue(**add_check(cluster), lifecycle={"backoffBaseSeconds": 0})
    cluster.create(job("train", pods=2, queue="main", spec=FRAGILE))
    wait_open(cluster, 1)
    first_ready = check_of(cluster, "train") | {"state": "Ready"}
    write_check(cluster, "train", first_ready)
    wait_attempt(cluster, "train", 1, 2)

    write_check(cluster, "train", {"state": "Retry", "message": "licence server is down"})
    wait_open(cluster, 2)
    write_check(cluster, "train", first_ready)
    wait_open(cluster, 2)
    assert (cluster.pods("train"), check_of(cluster, "train")["retryCount"]) == ([], 1)

    with cluster.sandbox.down("admission"):
        write_check(cluster, "train", {"state": "Ready"})
    wait_attempt(cluster, "train", 2, 2)
    write_check(cluster, "train", {"state": "Rejected", "message": "no licence"})
    wait_inactive(cluster, "train")
    wait_reason(cluster, "train", "no licence")
    assert not cluster.pods("train")
    assert not cluster.get("Job", "train")["status"].get("failed")

    history = audit(cluster, "job/train", "-n", cluster.namespace)
    assert [item["reason"] for item in history][-3:] == ["DeactivatedDueToAdmissionCheck"] * 3
    cluster.delete("Job", "train")
    cluster.wait(lambda: not cluster.list("Workload"))
    logged = audit(
        cluster, "train", "-n", cluster.namespace, "--log", cluster.sandbox.dir / "audit", "--replay"
    )
    assert [
        (item["attempt"], item["reason"], item["actor"]) for item in logged if item["action"] == "Check"
    ] == [
        (attempt, state, "example.com/gate")
        for attempt, state in [(1, "Ready"), (1, "Retry"), (2, "Ready"), (2, "Rejected")]
    ]
    assert [item["attempt"] for item in logged if item["action"] == "QuotaReserved"] == [1, 2]


def test_an_early_check_holds_nothing_times_out_and_must_be_renewed(cluster):
    cluster.add_nodes()
    spec = {"stage": "BeforeQuota", "timeoutSeconds": 3, "onTimeout": "Reject", "readyLifetimeSeconds": 2}
    cluster.add_queue(**add_check(cluster, owner="the finance team", **spec))
    cluster.create(job("train", queue="main"))
    wait_reason(cluster, "train", "ask the finance team")
    assert not cluster.list("Reservation")
    wait_inactive(cluster, "train")
    wait_reason(cluster, "train", "No answer within 3 s")

    set_active(cluster, "train", True)
    wait_reason(cluster, "train", "AdmissionGated")
    write_check(cluster, "train", {"state": "Ready"})
    cluster.wait_running(1, job="train")
    cluster.wait(lambda: "must be renewed" in check_of(cluster, "train")["message"])
    wait_inactive(cluster, "train")
    cluster.wait(lambda: not cluster.pods("train"))


def test_a_checks_node_selector_moves_the_plan_and_an_editor_is_named(cluster):
    nodes = cluster.add_nodes()
    cluster.add_queue(**add_check(cluster))
    cluster.create(job("train", queue="main"))
    wait_open(cluster, 1)
    (planned,) = cluster.list("Reservation")[0]["spec"]["plan"]["nodes"]["main"]
    (other,) = set(nodes) - {planned}
    update = {"name": "main", "nodeSelector": {HOST: other}}
    write_check(cluster, "train", {"state": "Ready", "podSetUpdates": [update]})
    assert list(wait_attempt(cluster, "train", 1, 1).values()) == [other]

    name = cluster.workload("train")["metadata"]["name"]
    cluster.acting_as("operator", "system:masters").patch("Workload", name, {"spec": {"active": False}})
    cluster.wait(
        lambda: "operator" in [each.get("actor") for each in cluster.workload("train")["status"]["history"]]
    )
