"""Reports the extender's Reservations to the engine, and keeps only a fingerprint of each."""

import sys
from typing import NamedTuple

import msgspec

from admission.controllers.capacity import CapacityNotifier
from admission.controllers.engine_loop import EngineLoop
from kube.api.meta import ObjectMeta, decode
from kube.api.reservation import Reservation
from kube.interning import interned, interned_gang, interned_plan
from kube.resources import Json
from kube.runtime.client import Client
from kube.runtime.informer import Informer


class _Fingerprint(NamedTuple):
    workload_uid: str | None
    """None for a PodGroup's Reservation."""
    attempt: int
    plan_hash: int


def _compact(reservation: Reservation) -> Reservation:
    """A new leader holds all of them at once. Of the metadata, the engine reads only the namespace."""
    spec = reservation.spec
    spec.gang, spec.plan = interned_gang(spec.gang), interned_plan(spec.plan)
    spec.gang_uid, spec.gang_name = sys.intern(spec.gang_uid), sys.intern(spec.gang_name)
    metadata = interned(ObjectMeta("", reservation.metadata.namespace))
    return Reservation(metadata, spec, reservation.status)


def watch_reservations(
    client: Client, loop: EngineLoop, capacity: CapacityNotifier
) -> Informer[_Fingerprint]:
    def parse(raw: Json) -> _Fingerprint:
        spec = raw["spec"]
        uid = sys.intern(spec["gangUID"]) if spec["gangKind"] == "Workload" else None
        if uid:
            reservation = _compact(decode(raw, Reservation))
            loop.submit(loop.engine.observe_reservation, uid, spec["attempt"], reservation)
        return _Fingerprint(uid, spec["attempt"], hash(msgspec.json.encode(spec["plan"]["nodes"])))

    def changed(key: str, old: _Fingerprint | None, new: _Fingerprint | None) -> None:
        if old is None:
            return
        if new is None and old.workload_uid:
            loop.submit(loop.engine.observe_reservation, old.workload_uid, old.attempt, None)
        capacity.changed(engine_knows=old.workload_uid is not None)

    return Informer(client, Reservation.resource, parse, changed, by_uid=True)
