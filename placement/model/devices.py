"""DRA devices, and the claims on them that a plain count cannot describe.

A pod's requests have the fewest devices of each class that it can get, so the solvers' sums hold for every
claim. What a sum cannot say is in the pod's `DeviceClaim`s, which `placement.devices` allocates.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

CLASS_SUFFIX = ".deviceclass.resource.k8s.io/devices"
"""A DeviceClass's name plus this suffix is the name that ResourceQuota gives to its devices."""
CHANNEL = f"compute-domain-default-channel.nvidia.com{CLASS_SUFFIX}"
"""The IMEX channel of a ComputeDomain. A node has one, and no queue needs quota for it."""

DeviceId = tuple[str, str, str]
"""Driver, pool and device."""


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Like `constraints.Record`, whose module needs this one."""


class Device(_Record, frozen=True):
    """The names of attributes and capacities include their domain."""

    id: DeviceId
    attributes: dict[str, str | int | bool] = {}
    versions: dict[str, str] = {}
    """The attributes that are semantic versions."""
    capacity: dict[str, str] = {}
    consumes: dict[str, int] = {}
    """Of its pool's shared counters, in thousandths."""
    resources: tuple[str, ...] = ()
    """Those of the classes that select it."""
    failing: tuple[str, ...] = ()
    """Those of the classes whose selector fails on it. kube-scheduler gives up when it meets one."""


class NodeDevices(_Record, frozen=True, dict=True, gc=True):
    devices: tuple[Device, ...]
    """In the order in which kube-scheduler tries them."""
    counters: dict[str, int] = {}
    counted: tuple[str, ...] = ()
    """The resources of the node that stand for these devices."""
    independent: bool = True
    """Taking a device affects only the count of one class."""

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """What the allocator has derived from these devices."""
        return {}


class DeviceAssumptions(NamedTuple):
    """Plans are made with neither. They serve to find out why a gang with claims was not placed."""

    unknown_fits: bool = False
    """Pods get their devices where the allocator gives up."""
    best_order: bool = False
    """Pods arrive in an order in which all get their devices, if there is one."""


class HeldDevices(_Record, frozen=True):
    """What one allocated ResourceClaim has on a node."""

    claim: str
    devices: tuple[DeviceId, ...]
    holders: tuple[str, ...] = ()
    """The keys of the pods with which it ends. Without any, no eviction frees it."""


class DeviceOption(_Record, frozen=True):
    """A request for an exact number of devices, or one alternative of a prioritised list."""

    resource: str
    count: int = 1
    selectors: tuple[str, ...] = ()
    """CEL expressions, besides those of the class."""
    same: tuple[int, ...] = ()
    """The indexes of the claim's `matchAttributes` that apply to it."""


class DeviceRequest(_Record, frozen=True):
    options: tuple[DeviceOption, ...]
    """The first that can be allocated is taken."""


class DeviceClaim(_Record, frozen=True):
    requests: tuple[DeviceRequest, ...]
    match_attributes: tuple[str, ...] = ()
    shared: str = ""
    """The `namespace/name` of a ResourceClaim, which is allocated once for all the pods that name it."""

    @property
    def options(self) -> Iterator[DeviceOption]:
        return (option for request in self.requests for option in request.options)

    @property
    def is_count(self) -> bool:
        special = self.shared or self.match_attributes or any(option.selectors for option in self.options)
        return not special and all(len(request.options) == 1 for request in self.requests)

    def least(self) -> Counter[str]:
        """What each pod takes of each class, whichever alternatives it gets."""
        total = Counter[str]()
        for request in () if self.shared else self.requests:
            if len({option.resource for option in request.options}) == 1:
                total[request.options[0].resource] += min(option.count for option in request.options)
        return total

    def most(self) -> Counter[str]:
        total = Counter[str]()
        for request in self.requests:
            largest = Counter[str]()
            for option in request.options:
                largest[option.resource] = max(largest[option.resource], option.count)
            total += largest
        return total


DeviceClaims = tuple[DeviceClaim, ...]


def further_charges(roles: Iterable[tuple[DeviceClaims, int]]) -> Iterator[dict[str, int | Fraction]]:
    """For each role's claims and fewest members: what one member is charged beyond its requests.

    kube-scheduler chooses among alternatives after quota is given, so the most of each class is charged.
    A shared claim is divided among the members of the first role that names it.
    """
    charged: set[str] = set()
    for claims, members in roles:
        further: dict[str, int | Fraction] = {}
        for claim in claims:
            if claim.shared and (claim.shared in charged or not members):
                continue
            charged.add(claim.shared)
            for name, count in (claim.most() - claim.least()).items():
                if name != CHANNEL:
                    further[name] = further.get(name, 0) + (
                        Fraction(count, members) if claim.shared else count
                    )
        yield further
