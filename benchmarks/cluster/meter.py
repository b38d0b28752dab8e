"""What the cluster benchmark reads: the moment of each binding, and the processes' CPU, memory and writes."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlencode

import orjson
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.api import Api
from tests.harness.sandbox import Sandbox

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_WRITE_VERBS = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}


class Bindings:
    """Counts the pods of one namespace as a watch first shows them with a node."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._path = api, api.path("Pod", namespace)
        self._version = api.request("GET", self._path, limit=1)["metadata"]["resourceVersion"]
        self._seen: set[str] = set()
        self._last = 0.0
        self._grew = threading.Condition()
        self._open = True
        self._connection = api.connect()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> "Bindings":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        with suppress(OSError, AttributeError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join(5)

    def __len__(self) -> int:
        return len(self._seen)

    def reached(self, count: int, timeout: float = 600) -> float:
        """The clock time of the latest binding, once there are `count`."""
        with self._grew:
            if not self._grew.wait_for(lambda: len(self) >= count, timeout):
                raise TimeoutError(f"only {len(self)} of {count} pods were bound after {timeout} s")
            return self._last

    def _follow(self) -> None:
        while self._open:
            query = {"watch": "true", "resourceVersion": self._version, "fieldSelector": "spec.nodeName!="}
            with suppress(Exception):  # The API server drops a slow watch: go on from the last version.
                headers = self._api.headers | _METADATA_ONLY
                self._connection.request("GET", f"{self._path}?{urlencode(query)}", headers=headers)
                for line in self._connection.getresponse():
                    self._take(orjson.loads(line)["object"]["metadata"])
            self._connection.close()

    def _take(self, metadata: dict[str, str]) -> None:
        # An error, such as an expired version, has neither field: the next watch starts from the present.
        self._version = metadata.get("resourceVersion", "")
        if "uid" in metadata and metadata["uid"] not in self._seen:
            with self._grew:
                self._seen.add(metadata["uid"])
                self._last = time.monotonic()
                self._grew.notify()


def cpu_seconds(pids: dict[str, int]) -> dict[str, float]:
    return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20


def writes(sandbox: Sandbox) -> dict[str, float]:
    """How many writes the API server has taken so far, by resource."""
    text = sandbox.api.request("GET", "/metrics")
    wanted = "\n".join(line for line in text.splitlines() if line.startswith("apiserver_request_total"))
    totals: dict[str, float] = {}
    for family in text_string_to_metric_families(wanted + "\n"):
        for sample in family.samples:
            if sample.labels["verb"] in _WRITE_VERBS:
                resource = "/".join(filter(None, (sample.labels["resource"], sample.labels["subresource"])))
                totals[resource] = totals.get(resource, 0) + sample.value
    return totals


def since(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    changes = {name: round(value - before.get(name, 0), 2) for name, value in after.items()}
    return {name: change for name, change in changes.items() if change}


def wait_until_quiet(pids: dict[str, int], seconds: float, timeout: float = 300) -> None:
    """Until the processes together use under a quarter of a core, so that no run pays for the last one."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        before = sum(cpu_seconds(pids).values())
        time.sleep(seconds)
        if sum(cpu_seconds(pids).values()) - before < seconds / 4:
            return
