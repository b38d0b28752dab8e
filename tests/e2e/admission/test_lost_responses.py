"""The sidecar against a real API server whose responses to writes get lost after the write was stored."""

import itertools

from kube.runtime.client import ApiError, Client
from tests.e2e.admission.own_sidecar import with_own_sidecar
from tests.e2e.admission.steps import set_active, wait_restarted
from tests.harness.builders import job


def submit_evict_and_finish(cluster):
    cluster.add_nodes()
    cluster.add_queue(gpus=2)
    cluster.create(job("train", pods=2, queue="main", spec={"backoffLimit": 0}))
    cluster.wait_running(2, job="train")
    cluster.create(job("next", pods=2, queue="main", runtime=0.1))
    set_active(cluster, "train", False)
    cluster.wait_condition("Job", "next", "Complete")
    set_active(cluster, "train", True)
    wait_restarted(cluster, "train", 2)
    cluster.wait(lambda: not cluster.workload("next")["metadata"].get("finalizers"))
    assert len(cluster.list("Workload")) == 2 and len(cluster.list("Reservation")) == 1


async def test_every_other_write_commits_and_then_times_out(cluster, monkeypatch, tmp_path):
    request, counters, lost = Client.request, {}, set()

    async def losing_responses(self, method, path, *arguments, **options):
        response = await request(self, method, path, *arguments, **options)
        ours = method != "GET" and ("/workloads" in path or "/jobs" in path)
        if ours and next(counters.setdefault((method, path), itertools.count())) % 2 == 0:
            lost.add((method, path.split("/")[6]))
            raise ApiError(504, "the response was lost")
        return response

    monkeypatch.setattr(Client, "request", losing_responses)
    await with_own_sidecar(cluster, tmp_path, submit_evict_and_finish)
    assert lost >= {("POST", "workloads"), ("PUT", "workloads"), ("PATCH", "workloads"), ("PATCH", "jobs")}
