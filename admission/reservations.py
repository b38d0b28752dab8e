"""Passes the extender's Reservations on to the policy, and keeps only a fingerprint of each."""

from typing import NamedTuple

import msgspec

from admission.driver import Driver
from admission.nodes import CapacityNews
from kube.api.meta import decode
from kube.api.reservation import Reservation
from kube.client import Client
from kube.informer import Informer
from kube.resources import Json


class _Seen(NamedTuple):
    workload_uid: str | None
    """None for a PodGroup's."""
    attempt: int
    places: int


class Reservations:
    def __init__(self, client: Client, driver: Driver, capacity: CapacityNews) -> None:
        self.informer = Informer(client, Reservation.resource, self._take, self._seen)
        self._driver, self._capacity = driver, capacity

    def _take(self, raw: Json) -> _Seen:
        spec = raw["spec"]
        uid = spec["gangUID"] if spec["gangKind"] == "Workload" else None
        if uid:
            self._report(uid, spec["attempt"], decode(raw, Reservation))
        return _Seen(uid, spec["attempt"], hash(msgspec.json.encode(spec["plan"]["nodes"])))

    def _seen(self, key: str, old: _Seen | None, new: _Seen | None) -> None:
        if old is None:
            return
        if new is None and old.workload_uid:
            self._report(old.workload_uid, old.attempt, None)
        self._capacity.changed(policy_knows=old.workload_uid is not None)

    def _report(self, uid: str, attempt: int, reservation: Reservation | None) -> None:
        self._driver.tell(lambda now: self._driver.engine.report_reservation(uid, attempt, reservation, now))
