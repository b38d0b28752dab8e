"""Nodes that go, flap, move or fill up. Each fault hits a node that is reserved for a gang in flight."""

import itertools
import time

from tests.drills.progress import job_in
from tests.drills.rig import insist
from tests.harness import builders
from tests.harness.builders import HOST, RACK

_numbers = itertools.count(1)


def _labels(stage):
    """Node -> labels, without the witnesses' rack."""
    nodes = insist(stage.cluster.list, "Node", f"test={stage.cluster.prefix}")
    return {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}


def _strike_a_node(injection):
    labels = _labels(injection.stage)
    while not (reserved := sorted(labels.keys() & injection.strike().nodes)):
        pass
    return injection.chance.choice(reserved), labels


def lose(whole_rack, injection):
    """The nodes fall silent and are deleted, and then their pods. New machines take their places."""
    stage, cluster = injection.stage, injection.stage.cluster
    node, labels = _strike_a_node(injection)
    lost = [
        name for name in labels if name == node or (whole_rack and labels[name][RACK] == labels[node][RACK])
    ]
    for name in lost:
        insist(cluster.set_ready, name, False)
    time.sleep(injection.chance.uniform(0, 2))
    for name in lost:
        insist(cluster.delete, "Node", name)
    time.sleep(0.5)
    for name in lost:
        place = {key: value for key, value in labels[name].items() if key != HOST}
        insist(cluster.create, builders.node(cluster.name(f"new-{next(_numbers)}"), labels=place))
    injection.jobs_hit |= collect_orphans(stage)
    return lost


def collect_orphans(stage):
    """Does at once what Kubernetes' pod garbage collector does after a minute. Returns the pods' jobs."""
    nodes, jobs = {None, *(node["metadata"]["name"] for node in insist(stage.cluster.list, "Node"))}, set()
    for pod in stage.progress.all("Pod"):
        name = pod["metadata"]["name"]
        if pod["spec"].get("nodeName") not in nodes and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            insist(stage.cluster.patch, "Pod", name, {"status": {"phase": "Failed"}}, "status")
            insist(stage.cluster.delete, "Pod", name, grace=0)
            jobs.add(job_in(name))
    return jobs - {None}


def flap(injection):
    node, _ = _strike_a_node(injection)
    for ready in (False, True) * 3:
        insist(injection.stage.cluster.set_ready, node, ready)
        time.sleep(injection.chance.uniform(0.02, 0.4))
    return True


def relabel(injection):
    """Two nodes change racks for good, so that every rack keeps its size."""
    node, labels = _strike_a_node(injection)
    other = injection.chance.choice([name for name in labels if labels[name][RACK] != labels[node][RACK]])
    for name, like in ((node, other), (other, node)):
        insist(
            injection.stage.cluster.patch, "Node", name, {"metadata": {"labels": {RACK: labels[like][RACK]}}}
        )
    return True


def take_room(injection):
    """Another scheduler binds a pod that needs the whole node. It took effect if the kubelet ran it."""
    stage, name = injection.stage, f"stranger-{next(_numbers)}"
    for _ in range(10):
        start = injection.strike()
        pods = [pod for pod in stage.progress.all("Pod") if pod["status"]["phase"] in ("Pending", "Running")]
        if empty := sorted(
            (_labels(stage).keys() & start.nodes) - {pod["spec"].get("nodeName") for pod in pods}
        ):
            break
    else:
        return False
    runtime = stage.rig.lease + 1
    insist(
        stage.cluster.create,
        builders.pod(name, gpus=8, runtime=runtime, schedulerName="other", nodeName=empty[0]),
    )

    def outcome():
        phase = stage.cluster.get("Pod", name)["status"]["phase"]
        return phase != "Pending" and phase

    return stage.happens(outcome, 5) in ("Running", "Succeeded")
