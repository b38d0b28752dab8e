"""Infers a PodGroup's gang from its pods: those that placement cannot tell apart form one role."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

import msgspec
from msgspec.structs import replace

from extender.core.pods import PodInfo
from extender.core.slot_assignment import Volumes, no_volumes, roles_for, selected_labels, shared_constraints
from extender.core.state import ReservationInfo
from extender.podgroups.dialects import GangRequest, PodGroupInfo
from kube import keys
from kube.api.flavors import Topology
from kube.objects.devices.topology import follows_claims
from kube.topology_levels import pod_group_levels
from placement.cluster.state import Cluster
from placement.model.constraints import Constraints
from placement.model.gang import Gang, Node, Role, TopologyRequest
from placement.model.outcome import Plan
from placement.model.scopes import domain_of, path_to

PLAIN_TOPOLOGY = TopologyRequest(group=keys.PLAIN_GANGS)
"""It requires nothing. It is stored with the gang, so turning the switch back spares a running one."""


def plain_if_switched(gang: Gang, cluster: Cluster) -> Gang:
    """A label on the namespace switches its PodGroups back to plain gangs, which ignore topology."""
    if cluster.namespace_labels(gang.namespace).get(keys.PLAIN_GANGS) != "true":
        return gang
    roles = tuple(
        role if follows_claims(role.topology) else replace(role, topology=TopologyRequest())
        for role in gang.roles
    )
    return replace(gang, roles=roles, topology=PLAIN_TOPOLOGY)


def why_unplannable(pod: PodInfo, volumes: Volumes) -> str:
    """Why a waiting pod cannot be counted yet."""
    assert pod.pending is not None
    if pod.pending.unmodelled:
        return pod.pending.unmodelled
    if pod.pending.has_other_gates:
        return "it has a scheduling gate that is not Muster's"
    mounted = volumes(pod.namespace, pod.pending.claims)
    return mounted if isinstance(mounted, str) else ""


def gang_of(
    group: PodGroupInfo,
    pods: Collection[PodInfo],
    topologies: Sequence[Topology] = (),
    volumes: Volumes = no_volumes,
) -> Gang:
    """`pods` are the group's waiting pods that can be planned, and any bound ones to adopt."""
    request = group.request
    roles = _with_minimums(request, roles_of(pods, volumes, by_name=bool(request.role_minimums)))
    gang = Gang(roles, group.key.namespace, request.min_count, request.topology)
    return replace(gang, levels=pod_group_levels(topologies, gang))


def roles_of(
    pods: Collection[PodInfo], volumes: Volumes, *, by_name: bool = False, taken: Collection[str] = ()
) -> list[tuple[Role, list[PodInfo]]]:
    rules = {pod.uid: _constraints(pod, volumes) for pod in pods}
    selected = selected_labels(rules.values())
    kinds: dict[bytes, list[PodInfo]] = {}
    for pod in sorted(pods, key=PodInfo.rank_order):
        own = rules[pod.uid]
        shape = pod.requests, shared_constraints(own, selected), own.volume_affinity, _topology(pod)
        signature = msgspec.msgpack.encode((shape, bool(pod.node), by_name and pod.role), order="sorted")
        kinds.setdefault(signature, []).append(pod)
    names, found = set(taken), []
    for alike in kinds.values():
        first = alike[0]
        common = {k: v for k, v in first.labels.items() if all(pod.labels.get(k) == v for pod in alike)}
        hint = first.role[:63] if first.role and all(pod.role == first.role for pod in alike) else "members"
        name = next(name for n in count(1) if (name := hint if n == 1 else f"{hint}-{n}") not in names)
        names.add(name)
        constraints = replace(rules[first.uid], labels=common)
        if len({pod.pending and pod.pending.claims for pod in alike}) < len(alike):
            constraints = replace(constraints, local_volumes=())  # Pods that share a claim share its volume.
        found.append((Role(name, len(alike), first.requests, 0, constraints, _topology(first)), alike))
    return found


def running_plan(
    group: PodGroupInfo, gang: Gang, pods: Collection[PodInfo], nodes: Mapping[str, Node], volumes: Volumes
) -> Plan:
    """Where the bound ones among a gang's pods are, with the required domain that has the most of them."""
    kinds = roles_of(pods, volumes, by_name=bool(group.request.role_minimums))
    placed = {role.name: tuple(pod.node for pod in alike) for role, alike in kinds if alike[0].node}
    labelled = [nodes[name].labels for names in placed.values() for name in names if name in nodes]
    key = gang.topology.required
    path = path_to(key, gang.levels)
    domains = Counter(tuple(domain_of(labels, path).items()) for labels in labelled if key in labels)
    return Plan(placed, dict(max(domains, key=domains.__getitem__, default=())))


def with_new_pods(reservation: ReservationInfo, pods: Iterable[PodInfo], volumes: Volumes) -> Gang:
    """The reservation's gang, enlarged by the pods that have no slot."""
    counts = {role.name: len(reservation.slots[role.name]) for role in reservation.gang.roles}
    others = []
    for pod in pods:
        affinity, alike = _constraints(pod, volumes).volume_affinity, roles_for(reservation, pod)
        if role := next((role for role in alike if role.constraints.volume_affinity == affinity), None):
            counts[role.name] += 1
        else:
            others.append(pod)
    known = (replace(role, count=counts[role.name]) for role in reservation.gang.roles)
    new = (role for role, _ in roles_of(others, volumes, taken=counts))
    return replace(reservation.gang, roles=(*known, *new))


def _with_minimums(request: GangRequest, kinds: list[tuple[Role, list[PodInfo]]]) -> tuple[Role, ...]:
    owed, roles = dict(request.role_minimums), []
    for role, pods in kinds:
        minimum = min(role.count, owed.get(pods[0].role, 0))
        if minimum:
            owed[pods[0].role] -= minimum
        roles.append(replace(role, min_count=minimum))
    return tuple(roles)


def _constraints(pod: PodInfo, volumes: Volumes) -> Constraints:
    if pod.pending is None:
        rules = Constraints(
            dict(pod.labels), host_ports=pod.host_ports, pod_anti_affinity=pod.pod_anti_affinity
        )
        return replace(rules, device_claims=pod.device_claims)
    rules, claims = pod.pending.constraints, pod.pending.claims
    if not claims or isinstance(mounted := volumes(pod.namespace, claims), str):
        return rules
    return replace(rules, volume_affinity=mounted.affinity, local_volumes=mounted.local)


def _topology(pod: PodInfo) -> TopologyRequest:
    return pod.pending.topology if pod.pending else TopologyRequest()
