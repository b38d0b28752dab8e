"""The watcher on a real API server: it sees damage that was undone before anybody looked."""

import pytest

from tests.harness.builders import RACK, pod, pod_group


@pytest.mark.unwatched
def test_a_split_gang_and_an_overfull_node_are_seen_even_after_the_pods_are_gone(cluster, watcher):
    first, second = cluster.add_nodes(racks=2, per_rack=1)
    cluster.create(pod_group("gang", 3, required=RACK))
    with cluster.sandbox.paused("kube-scheduler"), cluster.sandbox.paused("extender"):
        for rank, node in enumerate([first, second, second]):
            name = f"member-{rank}"
            cluster.create(pod(name, group="gang", gpus=8))
            cluster.patch("Pod", name, {"spec": {"schedulingGates": None}})
            binding = {"metadata": {"name": name}, "target": {"name": node}}
            cluster.request("POST", cluster.api.path("Pod", cluster.namespace, name, "binding"), binding)
        for rank in range(3):
            cluster.delete("Pod", f"member-{rank}", grace=0)
    assert {text.partition(":")[0] for text in watcher.violations()} == {"split gang", "node over its limit"}
