"""What every way of installing Muster must be able to do."""

from tests.harness.builders import RACK, job, pod, pod_group


def run_gang_with_cpu_only_launcher(cluster):
    """A configuration that hid pods without GPUs from the extender would start the launcher alone."""
    cluster.add_nodes(racks=2, per_rack=2)
    cluster.create(pod_group("mpi", 3, required=RACK), pod("launcher", group="mpi", gpus=0))
    cluster.patch("Pod", "launcher", {"spec": {"schedulingGates": None}})  # leaves it all to the extender
    cluster.wait(lambda: any(event["reason"] == "FailedScheduling" for event in cluster.events("launcher")))
    assert "nodeName" not in cluster.get("Pod", "launcher")["spec"]
    cluster.create(*(pod(f"worker-{rank}", group="mpi", gpus=8) for rank in range(2)))
    assert len(cluster.domains(cluster.wait_running(3, group="mpi").values())) == 1


def run_queued_job(cluster):
    cluster.add_nodes(racks=1, per_rack=2)
    cluster.create(job("train", pods=2, gpus=8, queue=cluster.add_queue(), required=RACK, runtime=0.1))
    cluster.wait_condition("Job", "train", "Complete")
