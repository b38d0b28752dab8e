"""Feeds the ledger from the API: nodes, pods, namespaces, storage, devices and Topology objects."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from extender.controllers.gang_queue import GangQueue
from extender.controllers.topologies import TopologyController
from extender.core.devices import DeviceCapacity
from extender.core.ledger import Ledger
from extender.core.nominations import reserved_nodes
from extender.core.pods import PodInfo, pod_of
from extender.core.state import Member
from extender.settings import ExtenderSettings
from kube.api.capacity_reservation import CapacityReservation
from kube.api.maintenance import MaintenanceWindow
from kube.api.meta import decode
from kube.api.quarantine import NodeQuarantine
from kube.objects.availability import closed_nodes_of, why_unavailable
from kube.objects.devices.records import CLAIMS, Allocation, allocation_of
from kube.objects.devices.watch import DeviceWatch
from kube.objects.nodes import node_of
from kube.objects.pods import has_ended
from kube.objects.storage_watch import StorageWatch
from kube.objects.volumes import PodVolumes, VolumeNotReady
from kube.resources import NAMESPACES, NODES, PODS, Json
from kube.runtime.client import ApiError, Client
from kube.runtime.informer import Informer
from placement.model.constraints import Labels
from placement.model.gang import Node

_REMEMBERED_DELETIONS = 10_000
_UNWATCHED_SECONDS = 60.0


class Informers:
    def __init__(
        self,
        client: Client,
        ledger: Ledger,
        settings: ExtenderSettings,
        pod_changed: Callable[[str], None],
        queue: GangQueue,
    ) -> None:
        """`queue` is flushed before a loss, so that a gang that was complete is known to have been."""
        self._client, self._queue = client, queue
        self._ledger, self._settings, self._pod_changed = ledger, settings, pod_changed
        self._deleted: OrderedDict[str, None] = OrderedDict()
        self._unwatched: dict[str, float] = {}
        """By UID: when a pod that the watch has not shown yet came in a call."""
        self._storage = StorageWatch(client, ledger.capacity_freed)
        self._device_capacity = DeviceCapacity(ledger)
        self._claims = Informer(client, CLAIMS, allocation_of, self._on_claim)
        self.devices = DeviceWatch(client, self._on_devices, self._claims)
        """It must be synced before the informers start, so that pods are read with their devices."""
        self._unmodelled: dict[str, Json] = {}
        """By UID: waiting pods to read again when the catalog of devices changes."""
        self._nodes = Informer(client, NODES, node_of, self._on_node)
        self._pods = Informer(client, PODS, self._read_pod, self._on_pod, by_uid=True)
        self.topology = TopologyController(client, settings.topology_levels, ledger.capacity_freed)
        self.informers: list[Informer[Any]] = [
            self._nodes,
            Informer(client, NAMESPACES, _labels, self._on_namespace, metadata_only=True),
            self._pods,
            self.topology.informer,
            Informer(
                client,
                CapacityReservation.resource,
                lambda raw: reserved_nodes(decode(raw, CapacityReservation)),
                lambda name, _, nodes: ledger.nominations.set_reserved(name, nodes),
            ),
            *self._storage.informers,
        ]
        self._windows = Informer(client, MaintenanceWindow.resource, closed_nodes_of)
        self._quarantines = Informer(client, NodeQuarantine.resource, _labels)
        self.for_metrics: list[Informer[Any]] = [self._windows, self._quarantines]
        """No decision reads these, so nothing waits for them."""
        ledger.volumes = self._volumes

    def is_available(self, node: Node) -> bool:
        return not why_unavailable(node, self._windows.items, self._quarantines.items)

    @property
    def pods(self) -> Mapping[str, PodInfo]:
        return self._pods.items

    @property
    def pods_version(self) -> str:
        return self._pods.version

    def observe_from_call(self, raw: Json) -> Member | None:
        """Take in a pod from one of kube-scheduler's calls, which may be ahead of the watch or behind it.

        None if it is known to be bound or gone.
        """
        ledger, metadata = self._ledger, raw["metadata"]
        uid = metadata["uid"]
        member = ledger.members.get(uid)
        if member and not member.pod.is_older_than(metadata.get("resourceVersion") or ""):
            return member
        if uid in self._deleted or (member is None and uid in ledger.cluster.assigned_pods):
            return None
        pod = self._pod_of(raw)
        if pod.pending is None:
            return None
        if member:
            ledger.observe(pod, time.time())
            return ledger.members.get(uid) or ledger.add_member(pod, time.time())
        if uid not in self._pods.items:
            self._unwatched[uid] = time.monotonic()
        return ledger.add_member(pod, time.time())

    async def look_up(self, namespace: str, name: str) -> Member | None:
        raw = await self._client.find(PODS, name, namespace)
        return self.observe_from_call(raw) if raw else None

    async def forget_missed_deletions(self) -> None:
        """A pod that came and went while the watch was down is never reported as deleted."""
        while True:
            await asyncio.sleep(_UNWATCHED_SECONDS)
            overdue = time.monotonic() - _UNWATCHED_SECONDS
            for uid in [uid for uid, at in self._unwatched.items() if at < overdue]:
                if member := self._ledger.members.get(uid):
                    try:
                        raw = await self._client.find(PODS, member.pod.name, member.pod.namespace)
                    except ApiError:
                        break
                    if raw and raw["metadata"]["uid"] == uid and not has_ended(raw):
                        continue
                    self._on_pod(uid, member.pod, None)
                self._unwatched.pop(uid, None)

    def _pod_of(self, raw: Json) -> PodInfo:
        pod = pod_of(raw, self._settings.scheduler_names, self.devices.catalog)
        if (known := self._ledger.members.get(pod.uid)) and known.pod.labels == pod.labels:
            pod = replace(pod, labels=known.pod.labels)  # The cluster keeps those of an earlier version.
        if pod.pending and pod.pending.unmodelled:
            self._unmodelled[pod.uid] = raw
        else:
            self._unmodelled.pop(pod.uid, None)
        return pod

    def _read_pod(self, raw: Json) -> PodInfo | None:
        self._storage.storage.users.observe(raw)
        member, version = self._ledger.members.get(raw["metadata"]["uid"]), raw["metadata"]["resourceVersion"]
        if member and member.pod.pending and member.pod.pending.version == version:
            return member.pod  # A filter call has brought this very version.
        pod = self._pod_of(raw)
        return None if pod.end and pod.gang is None else pod

    def _on_pod(self, uid: str, old: PodInfo | None, new: PodInfo | None) -> None:
        if old and old.gang and old.node and (new is None or new.terminating or new.end):
            self._queue.flush(old.gang)
        if new:
            self._unwatched.pop(new.uid, None)
            self._ledger.observe(new, time.time())
            self._pod_changed(new.uid)
        elif old:
            self._storage.storage.users.forget(old.uid)
            self._unmodelled.pop(old.uid, None)
            self._ledger.forget(old.uid)
            self._pod_changed(old.uid)
            self._deleted[old.uid] = None
            if len(self._deleted) > _REMEMBERED_DELETIONS:
                self._deleted.popitem(last=False)
        if (pod := new or old) and pod.node in self._device_capacity.catalog.by_node:
            self._refresh_node(pod.node)

    def _on_claim(self, key: str, old: Allocation | None, new: Allocation | None) -> None:
        for node in self._device_capacity.note(key, old, new):
            self._refresh_node(node)

    def _on_devices(self) -> None:
        before, catalog = self._device_capacity.catalog, self.devices.catalog
        if catalog is not before:
            self._device_capacity.use(catalog, self._claims.items)
            for name in before.by_node.keys() | catalog.by_node.keys():
                self._refresh_node(name)
        for raw in list(self._unmodelled.values()):
            pod = self._pod_of(raw)
            if (member := self._ledger.members.get(pod.uid)) and member.waiting and member.pod != pod:
                self._ledger.update_member(member, pod, time.time())

    def _refresh_node(self, name: str) -> None:
        if node := self._nodes.items.get(name):
            self._on_node(name, None, node)

    def _on_node(self, name: str, old: Node | None, new: Node | None) -> None:
        if new is None:
            self._queue.flush_all()
            self._ledger.remove_node(name)
        else:
            self._device_capacity.update(new)

    def _on_namespace(self, name: str, old: Labels | None, new: Labels | None) -> None:
        self._ledger.cluster.set_namespace(name, new or {})
        if old and new:
            self._ledger.capacity_freed()

    def _volumes(self, namespace: str, claims: tuple[str, ...]) -> PodVolumes | str:
        try:
            return self._storage.storage.for_claims(namespace, claims)
        except VolumeNotReady as cause:
            return str(cause)


def _labels(raw: Json) -> Labels:
    return raw["metadata"].get("labels") or {}
