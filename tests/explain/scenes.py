"""Snapshots of small clusters, on which jobs were submitted through the real policy."""

import msgspec

from admission.policy.offline import reservation_of
from kube.api.meta import Time, encode
from kube.files import Document
from muster.explain.local import explain_in
from muster.snapshot.store import Snapshot
from muster.snapshot.world import World
from muster.whatif.outcome import compare
from muster.whatif.proposal import propose
from tests.harness import builders
from tests.harness.builders import HOST, RACK, ZONE, muster_object

NOW = 1_800_000_000.0
RUN_TIME = "muster.dev/max-exec-time-seconds"


def racks(count=2, per_rack=2):
    return [
        builders.node(f"r{rack}-n{index}", labels={"pool": "gpu", ZONE: "z1", RACK: f"r{rack}"})
        for rack in range(1, count + 1)
        for index in range(1, per_rack + 1)
    ]


def job(name, pods=1, namespace="team", seconds=None, **options):
    labels = {RUN_TIME: str(seconds)} if seconds else {}
    made = builders.job(name, pods, "main", labels=labels, **{"gpus": 8, **options})
    made["metadata"]["namespace"] = namespace
    return made


def queue(gpus=1000, **spec):
    return builders.cluster_queue("main", "gpu", gpus=gpus, **spec)


def window(starts_in, **spec):
    times = {"start": Time(NOW + starts_in).text(), "durationSeconds": 3600}
    return muster_object("MaintenanceWindow", "firmware", nodeSelector={}, **times, **spec)


def documents(objects):
    return [Document("test.yaml", each) for each in objects]


def scene(nodes, *objects, checks=()):
    """Jobs are submitted in their order, each after the one before has had its turn."""
    levels = [{"nodeLabel": key} for key in (ZONE, RACK, HOST)]
    locals_ = [muster_object("LocalQueue", "main", clusterQueue="main") for _ in range(2)]
    locals_[1]["metadata"]["namespace"] = "secret"
    basics = [
        muster_object("Topology", "dc", levels=levels),
        muster_object("ResourceFlavor", "gpu", nodeLabels={"pool": "gpu"}, topologyName="dc"),
        queue(),
        *locals_,
    ]
    active = {"status": {"conditions": [{"type": "Active", "status": "True"}]}}
    empty = World(Snapshot(taken_at=NOW, objects={"admissionchecks": [each | active for each in checks]}))
    proposal = propose(empty, documents([*nodes, *basics, *objects]), [], [], "team")
    offline = proposal.world.offline()
    for workload, _ in proposal.submitted:
        workload.metadata.uid = workload.metadata.name = f"w-{workload.metadata.owner_references[0].name}"
        offline.submit(workload)
        offline.advance(1)
    state = {
        "workloads": [encode(each) for each in offline.workloads.values()],
        "reservations": [encode(reservation_of(hold)) for hold in offline.desk.holds.values()],
    }
    stored = msgspec.json.decode(msgspec.json.encode(proposal.world.snapshot.objects | state))
    return World(Snapshot(taken_at=offline.now, objects=stored))


def advice(world, name="job/x"):
    return {each.kind: each for each in explain_in(world, name, "team").advice}


def what_if(world, *objects, drain=(), add=()):
    fates = compare(world, propose(world, documents(objects), list(drain), list(add), "team"), 180)
    return {each.job: each.would for each in fates if each.changed}
