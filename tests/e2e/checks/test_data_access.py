from tests.e2e.checks.support import check_state, example, gated_queue, wait_state, wait_stopped
from tests.harness import builders


def test_rights_are_reviewed_before_the_start_and_at_each_renewal(cluster):
    cluster.add_nodes()
    cluster.create(*example("data-access"))
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "trainer"}})
    cluster.patch("AdmissionCheck", "data-access", {"spec": {"readyLifetimeSeconds": 3}})
    gated_queue(cluster, "data-access")
    dataset = {"muster.dev/datasets": "scans-2030"}
    volume = [{"name": "v", "persistentVolumeClaim": {"claimName": "payroll"}}]
    cluster.create(
        builders.job("allowed", queue="main", annotations=dataset, serviceAccountName="trainer"),
        builders.job("other-account", queue="main", annotations=dataset),
        builders.job("other-volume", queue="main", volumes=volume, serviceAccountName="trainer"),
    )
    wait_state(cluster, "other-account", "Rejected", "default may not use datasets.muster.dev/scans-2030")
    wait_state(cluster, "other-volume", "Rejected", "trainer may not use persistentvolumeclaims/payroll")
    running = cluster.wait_running(1, job="allowed")
    version = check_state(cluster, "allowed")["version"]
    cluster.wait(lambda: check_state(cluster, "allowed")["version"] >= version + 2, "two renewals")
    assert cluster.running("allowed") == running

    cluster.delete("Role", "training-data")
    wait_state(cluster, "allowed", "Rejected", "trainer may not use")
    wait_stopped(cluster, "allowed")
