"""Stock client limits on every Kubernetes component, node sampling, and no `nodeCacheCapable`."""

from pathlib import Path

from tests.e2e.extender import test_single_pods as single_pods
from tests.e2e.extender.support import bound
from tests.harness.builders import ZONE, job, pod_group
from tests.harness.cluster import Cluster
from tests.harness.sandbox import Sandbox

SCHEDULER = Path(__file__).with_name("plain-scheduler.yaml")


def test_every_verb_works_on_whole_nodes_and_a_gang_of_512_pods_is_bound_whole(tmp_path):
    # A sandbox of its own, since at these limits clearing up would take longer than the test.
    with Sandbox(
        tmp_path, "--without", "admission", "--stock-limits", "--scheduler-config", SCHEDULER
    ) as sandbox:
        with Cluster(sandbox) as cluster:
            single_pods.test_they_are_packed_to_spare_whole_nodes(cluster)
        with Cluster(sandbox) as cluster:
            single_pods.test_kube_scheduler_may_preempt_a_single_pod_but_no_gang_member(cluster)

        cluster = Cluster(sandbox).add_namespace("large")
        cluster.add_nodes(racks=3, per_rack=16, zone="small")
        nodes = cluster.add_nodes(racks=4, per_rack=16, zone="exact")
        cluster.create(pod_group("g", 512, ZONE), job("train", 512, group="g"))

        group = cluster.wait_condition("PodGroup", "g", "PodGroupScheduled", timeout=200)
        placed = bound(cluster)
        assert len(placed) == 512 and set(placed.values()) == set(nodes)
        assert group["status"]["generation"] == 1 and "BarrierTimeout" not in sandbox.log("extender")
