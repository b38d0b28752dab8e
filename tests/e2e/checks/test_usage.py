"""The bill follows the pods' times through an outage and a change of price, and tenants read their own."""

import csv
import json
import time

import pytest
import yaml

from admission.checks.budget import ledger, store
from admission.checks.budget.shards import JOBS_PER_SHARD
from kube.api.budget import UsageRecordSpec
from kube.api.meta import Time
from kube.objects.pods import ended_at
from tests.e2e.checks.support import RUN_TIME, add_check, gated_queue, wait_state
from tests.e2e.checks.test_budget import finish, record
from tests.e2e.install.access import bound
from tests.harness import builders
from tests.harness.api import is_true
from tests.released.test_formats import OBJECTS

CREATED_BY = "muster.dev/created-by"


def usage(cluster, *arguments):
    return json.loads(cluster.muster("usage", "-n", cluster.namespace, "-o", "json", *arguments).stdout)[
        "items"
    ]


def test_a_job_that_ends_in_an_outage_pays_for_its_pods_time_share_and_prices(cluster):
    cluster.add_nodes(per_rack=1, labels={"nvidia.com/gpu.replicas": "4"})
    flavor = cluster.name("gpu")
    budget = builders.muster_object("Budget", "b", limit=1e9, currency="USD", prices={"other": 1})
    gated_queue(cluster, add_check(cluster, "budget", budget, stage="BeforeQuota"))
    cluster.create(builders.job("train", queue="main", gpus=2, labels={RUN_TIME: "600"}))
    wait_state(cluster, "train", "Pending", f"no price for the flavor {flavor}")
    cluster.patch("Budget", "b", {"spec": {"prices": {flavor: 3600}}})
    wait_state(cluster, "train", "Ready", "may cost 300 USD")
    cluster.wait_running(1)
    cluster.stays(cluster.running, 1)

    with cluster.sandbox.down("admission"):
        finish(cluster, "train")
        cluster.wait(lambda: is_true(cluster.get("Job", "train"), "Complete"), "the job to end")
        cluster.stays(lambda: not cluster.running(), 1)
    (pod,) = cluster.pods("train")
    ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
    seconds = Time.parse(ended) - Time.parse(pod["status"]["startTime"])
    cluster.wait(
        lambda: not cluster.workload("train")["metadata"].get("finalizers"), "the usage to be stored"
    )
    assert usage(cluster, "--budget=b")[0]["spent"] == pytest.approx(seconds / 2)

    cluster.patch("Budget", "b", {"spec": {"prices": {flavor: 7200}}})
    cluster.wait(lambda: len(record(cluster)["prices"]["b"]) == 2, "the new price")
    (row,) = usage(cluster, "--budget=b")
    assert (row["gpuHours"] * 3600, row["spent"]) == pytest.approx((seconds / 2, seconds / 2), abs=0.01)


def test_pods_that_are_deleted_in_an_outage_count_until_their_kubelet_stopped_them(cluster):
    cluster.add_nodes(per_rack=1)
    cluster.add_queue(gpus=8)
    cluster.create(builders.job("train", 2, "main", gpus=1))
    cluster.wait_running(2)
    cluster.wait(lambda: [len(job["pods"]) for job in record(cluster)["jobs"].values()] == [2], "the meter")

    with cluster.sandbox.down("admission"):
        for pod in cluster.pods("train"):
            cluster.delete("Pod", pod["metadata"]["name"])
        cluster.wait(lambda: not cluster.running(), "the pods to go")
        cluster.stays(lambda: not cluster.running(), 2)
    killed = [Time.parse(event["lastTimestamp"]) for event in cluster.list("Event", fields="reason=Killing")]
    ends = cluster.wait(lambda: list(record(cluster).get("endedPods", {}).values()), "the pods' ends")
    assert sorted(ends) == sorted(killed)


def test_a_tenant_reads_its_own_usage_by_user_job_label_and_quota(cluster, tmp_path):
    cluster.add_nodes(per_rack=1)
    cluster.add_queue("lender", gpus=6, cohortName="all")
    cluster.add_queue(gpus=2, cohortName="all")
    cluster.kubectl("create", "serviceaccount", "alice")
    alice = f"system:serviceaccount:{cluster.namespace}:alice"
    tenant = bound(cluster, "muster-tenant", "RoleBinding", alice)
    forged = {CREATED_BY: "bob"}
    tenant.create(builders.job("train", queue="main", gpus=8, labels={"cost": "0042"}, annotations=forged))
    cluster.wait_running(1)
    tenant.patch("Job", "train", {"metadata": {"annotations": forged}})
    assert cluster.get("Job", "train")["metadata"]["annotations"][CREATED_BY] == alice
    cluster.stays(cluster.running, 1)
    tenant.delete("Job", "train")
    cluster.wait(lambda: not cluster.list("Workload"), "the Workload to go")
    cluster.wait(
        lambda: [one for one in tenant.list("LocalUsageRecord") if one["spec"].get("days")], "the copy"
    )

    kubeconfig = yaml.safe_load(cluster.sandbox.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "alice").stdout.strip()}
    (tmp_path / "alice").write_text(yaml.safe_dump(kubeconfig))
    own = "usage", f"--kubeconfig={tmp_path / 'alice'}", "-o", "csv"
    splits = "--by=user", "--by=job", "--by=label:cost", "--by=quota"
    borrowed, guaranteed = csv.DictReader(
        cluster.muster(*own, *splits, "-n", cluster.namespace).stdout.splitlines()
    )
    assert list(borrowed.values())[:4] == [alice, "Job/train", "'0042", "borrowed"]
    assert float(borrowed["gpuHours"]) == pytest.approx(3 * float(guaranteed["gpuHours"]), rel=0.01)
    refused = cluster.muster(*own, "-n", "default", check=False)
    assert refused.returncode and "forbidden" in refused.stderr and not refused.stdout


def test_a_new_leader_takes_over_a_released_record_and_repairs_a_tenants_copy(cluster):
    """The record's two jobs are gone, as after an uninstall. Only its names and its dates are changed."""
    released = next(raw["spec"] for raw in OBJECTS if raw["kind"] == "UsageRecord")
    written, (totals,) = time.time() - 100, released["days"].values()
    shift = written - Time.parse(released["writtenAt"])
    jobs = {uid: job | {"countedUntil": job["countedUntil"] + shift} for uid, job in released["jobs"].items()}
    spec = released | {"namespace": cluster.namespace, "writtenAt": Time(written).text(), "jobs": jobs}
    spec["days"] = {str(ledger.day_of(written)): totals}
    name = store.name_of(UsageRecordSpec(spec["clusterQueue"], cluster.namespace))

    def copy_is_current():
        copy = cluster.find("LocalUsageRecord", name)
        return copy and copy["spec"] == record(cluster) and not copy["spec"].get("jobs")

    with cluster.sandbox.down("admission"):
        cluster.create(builders.muster_object("UsageRecord", name, **spec))
        last_seen = Time.parse(
            cluster.within("muster-system").get("Lease", "muster-admission")["spec"]["renewTime"]
        )
    cluster.wait(copy_is_current, "the meters to be closed")
    running = sum(job["gpus"]["t1-gpu"] * (last_seen - job["countedUntil"]) for job in jobs.values())
    (row,) = usage(cluster, "--since", str(ledger.day_of(written - 100)))
    assert row["gpuHours"] * 3600 == pytest.approx(totals["t1-gpu"]["gpuSeconds"] + running, abs=0.01)

    with cluster.sandbox.down("admission"):  # As if it had crashed between the record and its copy.
        cluster.patch("LocalUsageRecord", name, {"spec": spec})
    cluster.wait(copy_is_current, "the copy to be repaired")


def test_a_tenant_with_many_jobs_has_several_records_which_count_each_pod_once(cluster):
    count = JOBS_PER_SHARD + 12
    cluster.add_nodes(per_rack=count // 8)
    cluster.add_queue(gpus=count)
    for number in range(count):
        cluster.create(builders.job(f"job-{number}", queue="main", gpus=1))
    cluster.wait_running(count)

    def meters():
        own = (each["spec"] for each in cluster.list("LocalUsageRecord"))
        return {spec.get("shard", 0): len(spec.get("jobs", ())) for spec in own}

    cluster.wait(lambda: meters() == {0: JOBS_PER_SHARD, 1: 12}, "the meters")
    with cluster.sandbox.down("admission"):
        finish(cluster, None)
        cluster.wait(lambda: not cluster.running(), "the pods to end")
    cluster.wait(lambda: meters() == {0: 0, 1: 0}, "the meters to be closed", 60)
    with cluster.sandbox.down("admission"):
        statuses = [pod["status"] for pod in cluster.pods()]
    cluster.wait(
        lambda: not any(each["metadata"].get("finalizers") for each in cluster.list("Workload")), "ends"
    )
    ran = sum(ended_at(status) - Time.parse(status["startTime"]) for status in statuses)
    rows = usage(cluster, "--by=job")
    assert sum(row["gpuHours"] for row in rows) * 3600 == pytest.approx(ran, abs=0.5)
    assert all(row["job"] for row in rows)
