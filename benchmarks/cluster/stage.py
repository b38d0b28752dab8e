"""The one control plane on which the systems take turns, and the work that they are given."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.cluster.meter import Bindings, wait_until_quiet
from kube.resources import Json
from tests.harness import builders
from tests.harness.api import MUSTER, kind_of
from tests.harness.builders import HOST, RACK, ZONE
from tests.harness.sandbox import Sandbox, is_running
from tests.harness.waiting import wait

NODES_PER_RACK = 16
RACKS_PER_ZONE = 64
NODES_PER_ZONE = NODES_PER_RACK * RACKS_PER_ZONE
QUEUES = 8
NAMESPACE = "bench"
_SUBMITTERS = 8


class Stage:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.api = sandbox, sandbox.api
        self.nodes = 0
        self.guests: dict[str, int] = {}
        """Processes from outside the sandbox, by name."""
        self._serial = itertools.count()
        self.add_namespace(NAMESPACE)

    def name(self, stem: str) -> str:
        return f"{stem}-{next(self._serial)}"

    def pids(self) -> dict[str, int]:
        own = {name: self.sandbox.pid(name) for name in self.sandbox.names()}
        return {name: pid for name, pid in (own | self.guests).items() if is_running(pid)}

    def settle(self, seconds: float = 0.5) -> None:
        wait_until_quiet(self.pids(), seconds)

    def add_namespace(self, name: str) -> None:
        self.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def create(self, objects: Iterable[Json], namespace: str = NAMESPACE) -> None:
        def post(body: Json) -> None:
            self.api.request("POST", self.api.path(kind_of(body), namespace), body)

        with ThreadPoolExecutor(_SUBMITTERS) as pool:
            list(pool.map(post, objects))

    def grow_to(self, nodes: int) -> None:
        def node(index: int) -> Json:
            rack = index // NODES_PER_RACK
            labels = {"pool": "gpu", ZONE: f"z{rack // RACKS_PER_ZONE}", RACK: f"r{rack}"}
            return builders.node(f"node-{index}", labels=labels)

        self.create(map(node, range(self.nodes, nodes)))
        self.nodes = nodes

    def add_queues(self, api_version: str = MUSTER) -> None:
        """The same objects serve Muster and Kueue. Quota is ample, so only placement limits the work."""
        levels = [{"nodeLabel": key} for key in (ZONE, RACK, HOST)]
        objects = [
            builders.muster_object("Topology", "racks", levels=levels),
            builders.muster_object("ResourceFlavor", "gpu", nodeLabels={"pool": "gpu"}, topologyName="racks"),
        ]
        for number in range(QUEUES):
            objects += queue(f"team-{number}", gpus=40_000)
        self.create(body | {"apiVersion": api_version} for body in objects)

    @contextmanager
    def bindings(self) -> Iterator[Bindings]:
        """Starts on a quiet cluster, and leaves the namespace empty."""
        with Bindings(self.api, NAMESPACE) as bound:
            self.settle()
            yield bound
        self.clear()

    def clear(self) -> None:
        at_once = {"propagationPolicy": "Background", "gracePeriodSeconds": 0}
        for kind in ("Job", "PodGroup"):
            self.api.request("DELETE", self.api.path(kind, NAMESPACE), at_once)
        kinds = ["Pod", "Workload", "Reservation", *(["Workload.kueue.x-k8s.io"] if self.guests else [])]

        def gone() -> bool:
            # Thousands of pods outlast the API server's timeout, and `wait` then tries again.
            self.api.request("DELETE", self.api.path("Pod", NAMESPACE), at_once)
            return not any(
                self.api.request("GET", self.api.path(k, NAMESPACE), limit=1)["items"] for k in kinds
            )

        wait(gone, "the last run's objects to go", 300)


def queue(name: str, gpus: int) -> list[Json]:
    local = builders.muster_object("LocalQueue", name, clusterQueue=name)
    return [builders.cluster_queue(name, "gpu", gpus=gpus), local]


def job(
    name: str, prefix: str, queue_name: str, pods: int = 8, gpus: int = 4, level: str = RACK, **pod: object
) -> Json:
    """`prefix` is that of the queueing system's keys; without one the Job is not queued."""
    return builders.job(
        name,
        pods=pods,
        gpus=gpus,
        labels={f"{prefix}/queue-name": queue_name} if prefix else {},
        pod_annotations={f"{prefix}/podset-required-topology": level} if prefix else {},
        **pod,
    )
