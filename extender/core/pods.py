"""The slim record that the extender keeps of a pod, and the one place where it is read from JSON."""

import sys
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from extender.core.labels import compact_labels
from kube import keys
from kube.interning import interned
from kube.objects.devices.catalog import NO_DEVICES, Catalog, ClaimNotModelled
from kube.objects.devices.topology import with_claim_topology
from kube.objects.hami import GpuContainer, card_uses, gpu_containers
from kube.objects.membership import Membership, controller_of, membership_of
from kube.objects.pods import (
    anti_affinity_terms,
    claim_names,
    condition_of,
    constraints_of,
    ephemeral_claim_names,
    gates_of,
    host_ports,
)
from kube.objects.requests import pod_requests
from kube.objects.shares import share_fault
from kube.resources import Json
from placement.model.cards import CardUse
from placement.model.constraints import Constraints, HostPort, NodeSelector, PodAffinityTerm
from placement.model.devices import DeviceClaims
from placement.model.gang import AssignedPod, Resources, TopologyRequest

MESSAGE_PREFIX = "muster: "
"""Starts each of the extender's rejections. Nothing else on a pod tells them from kube-scheduler's own."""

_NO_MEMBERSHIP = Membership()
_NOT_REFUSALS = ("", "Evicted", "DeadlineExceeded", "Terminated", "Preempting", "NodeLost")

PodEnd = Literal["", "Succeeded", "Failed", "Refused"]


class GangKey(NamedTuple):
    """A PodGroup by its API group, or, with an empty group, the Reservation of a queued job."""

    api_group: str
    namespace: str
    name: str


class UnboundPod(Struct, frozen=True):
    """What matters only until the pod is bound."""

    version: str
    constraints: Constraints
    named_nodes: frozenset[str] | None = None
    """The only nodes that its affinity allows, if it is narrowed by name."""
    claims: tuple[str, ...] = ()
    topology: TopologyRequest = TopologyRequest()
    priority: int = 0
    names_muster: bool = True
    gated: bool = False
    """By Muster's gang gate."""
    has_other_gates: bool = False
    unmodelled: str = ""
    """Why its resource claims or its share of a GPU cannot be counted. Such a pod gets no slot."""
    share_fault: str = ""
    """The latter, which also keeps a pod outside gangs from being bound."""
    containers: tuple[GpuContainer, ...] = ()
    rejection: str = ""
    """kube-scheduler's message, while it finds the pod unschedulable."""
    rejected_by: Literal["", "Extender", "Scheduler"] = ""


class PodInfo(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    requests: Resources
    node: str = ""
    labels: Mapping[str, str] = {}
    host_ports: tuple[HostPort, ...] = ()
    pod_anti_affinity: tuple[PodAffinityTerm, ...] = ()
    terminating: bool = False
    end: PodEnd = ""
    gang: GangKey | None = None
    reservation: str = ""
    role: str = ""
    rank: int | None = None
    controller: str = ""
    pending: UnboundPod | None = None
    names_muster: bool = False
    cards: tuple[CardUse, ...] = ()
    device_claims: DeviceClaims = ()

    def assigned_pod(self, node: str, owner: str = "", role: str = "", rank: int = 0) -> AssignedPod:
        traits = self.requests, self.namespace, self.labels, self.host_ports, self.pod_anti_affinity
        place = owner, role, rank, self.terminating
        return AssignedPod(
            self.uid, node, *traits, *place, cards=self.cards, device_claims=self.device_claims
        )

    def rank_order(self) -> tuple[int, int, str]:
        return self.rank or 0, len(self.name), self.name

    def shape(self) -> object:
        """All that decides whether and where a waiting pod can be planned."""
        own = self.pending
        return own and (self.requests, self.terminating, own.constraints, own.has_other_gates, own.unmodelled)

    def is_older_than(self, version: str) -> bool:
        """Whether this is an unbound version of the pod before that one. resourceVersions are numbers."""
        own = self.pending
        return own is not None and (len(own.version), own.version) < (len(version), version)


def pod_of(
    raw: Json, scheduler_names: Collection[str] = (keys.SCHEDULER_NAME,), devices: Catalog = NO_DEVICES
) -> PodInfo:
    metadata, spec = raw["metadata"], raw["spec"]
    namespace, names_muster = metadata["namespace"], spec.get("schedulerName") in scheduler_names
    membership, gang = membership_of(raw) or _NO_MEMBERSHIP, None
    if membership.pod_group:
        gang = (
            interned_key(membership.pod_group.api_group, namespace, membership.pod_group.name)
            if names_muster
            else None
        )
    elif membership is not _NO_MEMBERSHIP:
        gang = interned_key("", namespace, membership.reservation)
    end, node = _end_of(raw), sys.intern(spec.get("nodeName") or "")
    requests, labels = interned(pod_requests(spec, raw.get("status"))), metadata.get("labels") or {}
    pending = None if end or node else _pending(raw, names_muster)
    claims: DeviceClaims = ()
    if spec.get("resourceClaims") and names_muster:
        try:
            claimed = devices.add_claims(requests, namespace, spec)
            requests, claims = interned(claimed.requests), claimed.claims
            pending = pending and replace(
                pending,
                constraints=replace(pending.constraints, device_claims=claims),
                topology=with_claim_topology(pending.topology, claimed),
            )
        except ClaimNotModelled as cause:
            pending = pending and replace(pending, unmodelled=str(cause))
    if gang and not gang.name and pending and pending.has_other_gates:
        gang = None  # It waits in a queue, perhaps among thousands, and is of no concern until admitted.
    controller = controller_of(raw) if gang and gang.api_group else None
    return PodInfo(
        uid=metadata["uid"],
        namespace=sys.intern(namespace),
        name=metadata["name"],
        requests=requests,
        node=node,
        labels=compact_labels({} if end else labels),
        host_ports=() if end else host_ports(spec),
        pod_anti_affinity=() if end else anti_affinity_terms(spec, labels),
        terminating=bool(metadata.get("deletionTimestamp")),
        end=end,
        gang=gang,
        reservation=membership.reservation,
        role=membership.role,
        rank=membership.rank,
        controller=sys.intern(controller.uid) if controller else "",
        pending=pending,
        cards=card_uses(raw) if node and not end else (),
        device_claims=claims,
        names_muster=names_muster,
    )


@lru_cache(maxsize=1024)
def interned_key(api_group: str, namespace: str, name: str) -> GangKey:
    return GangKey(api_group, sys.intern(namespace), sys.intern(name))


def _end_of(raw: Json) -> PodEnd:
    status = raw.get("status") or {}
    if status.get("phase") == "Succeeded":
        # Only a pod that is deleted while it runs gets a grace period. Its work is not finished.
        return "Failed" if raw["metadata"].get("deletionGracePeriodSeconds") else "Succeeded"
    if status.get("phase") != "Failed":
        return ""
    # A kubelet's admission has an open set of reasons, such as OutOfcpu or TopologyAffinityError.
    return "Failed" if (status.get("reason") or "") in _NOT_REFUSALS else "Refused"


def _pending(raw: Json, names_muster: bool) -> UnboundPod:
    spec, constraints = raw["spec"], constraints_of(raw)
    constraints = replace(constraints, labels=interned(constraints.labels))
    gates, scheduled = gates_of(spec), condition_of(raw, "PodScheduled")
    annotations = raw["metadata"].get("annotations") or {}
    rejection = scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else ""
    fault = share_fault(raw) if names_muster else ""
    return UnboundPod(
        unmodelled=fault,
        share_fault=fault,
        containers=tuple(gpu_containers(spec)),
        version=raw["metadata"].get("resourceVersion") or "",
        constraints=constraints,
        named_nodes=_named_nodes(constraints.node_affinity),
        claims=(*claim_names(raw), *ephemeral_claim_names(raw)),
        topology=TopologyRequest(
            required=keys.user_value(annotations, keys.PODSET_REQUIRED_TOPOLOGY) or "",
            preferred=keys.user_value(annotations, keys.PODSET_PREFERRED_TOPOLOGY) or "",
            group=keys.user_value(annotations, keys.PODSET_GROUP_NAME) or "",
        ),
        priority=int(spec.get("priority") or 0),
        names_muster=names_muster,
        gated=keys.GANG_GATE in gates,
        has_other_gates=any(gate != keys.GANG_GATE for gate in gates),
        rejection=rejection,
        rejected_by="Extender" if MESSAGE_PREFIX in rejection else "Scheduler" if rejection else "",
    )


def _named_nodes(affinity: NodeSelector) -> frozenset[str] | None:
    names: set[str] = set()
    for term in affinity:
        listed = [set(field.values) for field in term.match_fields if field.operator == "In"]
        if not listed:
            return None
        names |= set.intersection(*listed)
    return frozenset(names) if affinity else None
