"""A watcher that has never said no proves nothing."""

import os
from pathlib import Path

from tests.e2e.lifecycle.support import add_check
from tests.harness.builders import job
from tests.harness.cluster import Cluster
from tests.harness.judge import Judge
from tests.harness.sandbox import Sandbox
from tests.harness.watcher import Watcher

BROKEN = Path(__file__).parents[2] / "drills" / "broken"


def test_the_watcher_catches_a_build_that_ignores_quota_and_checks_and_frees_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BROKEN), prepend=os.pathsep)
    with Sandbox(tmp_path) as sandbox, Watcher(sandbox) as watcher, Cluster(sandbox) as cluster:
        cluster.add_nodes()
        cluster.add_queue(gpus=2, **add_check(cluster))
        cluster.create(job("first", 2, "main"))
        cluster.wait_running(2, job="first")
        cluster.create(job("second", 2, "main", runtime=0))
        cluster.wait_condition("Workload", cluster.workload("second")["metadata"]["name"], "Finished")
        judge = Judge(watcher.history())

    found = {text.partition(":")[0] for text in [*judge.broken, *judge.unsettled()]}
    assert found == {"quota over its limit", "unsafe release", "leaked Reservation"}
