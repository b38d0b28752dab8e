"""Caches, on every replica, the names that a job or a queue can refer to."""

import asyncio
from collections import Counter
from typing import Any

from admission.webhooks.references import KnownNames, QueueReferences
from kube import keys
from kube.api.admission_check import AdmissionCheck
from kube.api.capacity_reservation import CapacityReservation
from kube.api.flavors import ResourceFlavor, Topology
from kube.api.meta import decode
from kube.api.queues import ClusterQueue, Cohort, LocalQueue, WorkloadPriorityClass
from kube.interning import interned
from kube.resources import NAMESPACES, NODES, PRIORITY_CLASSES, Json, Resource
from kube.runtime.client import Client
from kube.runtime.informer import Informer


class KnownNamesCache:
    def __init__(self, client: Client) -> None:
        self._informers: list[Informer[Any]] = []
        self._node_labels: Counter[str] = Counter()

        def watch(resource: Resource, parse: Any = bool, *, whole: bool = False) -> dict[str, Any]:
            on_change = self._node_changed if resource == NODES else None
            self._informers.append(Informer(client, resource, parse, on_change, metadata_only=not whole))
            return self._informers[-1].items

        watch(NODES, _label_keys)
        self._names = KnownNames(
            local_queues=watch(LocalQueue.resource, lambda raw: raw["spec"]["clusterQueue"], whole=True),
            cluster_queues=watch(ClusterQueue.resource, _queue_references, whole=True),
            topologies=watch(Topology.resource, lambda raw: decode(raw, Topology).node_labels, whole=True),
            cohorts=watch(Cohort.resource),
            flavors=watch(ResourceFlavor.resource),
            checks=watch(AdmissionCheck.resource),
            priority_classes=watch(WorkloadPriorityClass.resource),
            pod_priority_classes=watch(PRIORITY_CLASSES),
            managed_namespaces=watch(NAMESPACES, _managed),
            node_labels=self._node_labels,
            capacity_reservations=watch(
                CapacityReservation.resource, lambda raw: raw["spec"]["clusterQueue"], whole=True
            ),
        )

    @property
    def names(self) -> KnownNames | None:
        """None until everything has been listed."""
        return self._names if all(informer.synced.is_set() for informer in self._informers) else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())

    def _node_changed(self, name: str, old: tuple[str, ...] | None, new: tuple[str, ...] | None) -> None:
        self._node_labels.update(new or ())
        if old:
            self._node_labels -= Counter(old)


def _label_keys(node: Json) -> tuple[str, ...]:
    return interned(tuple(node["metadata"].get("labels") or ()))


def _queue_references(queue: Json) -> QueueReferences:
    spec = queue.get("spec") or {}
    return QueueReferences(spec.get("cohortName"), spec.get("allowedPriorityClasses"))


def _managed(namespace: Json) -> bool | None:
    return (namespace["metadata"].get("labels") or {}).get(keys.MANAGED_NAMESPACE) == "true" or None
