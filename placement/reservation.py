"""A reservation as both the extender and the simulator see it: its phases, and the rules for its slots."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

from msgspec.structs import replace

from placement.card_checker import node_card_faults
from placement.cluster.devices import DevicesOnNode, needs_allocation
from placement.cluster.state import Cluster
from placement.model.cards import GPU, node_requests, share_of
from placement.model.constraints import Labels
from placement.model.gang import PODS, AssignedPod, Gang, Resources, Role
from placement.model.outcome import Placed, Plan
from placement.model.spares import SPARE
from placement.node_checker import unfit
from placement.protocol import GangRef, Stickiness

NEVER = float("inf")

ReservationPhase = Literal["Planned", "Held", "Committed", "Repairing", "Failed", "Releasing"]
TRANSITIONS: dict[ReservationPhase, tuple[ReservationPhase, ...]] = {
    "Planned": ("Held", "Committed", "Releasing"),
    "Held": ("Committed", "Failed", "Releasing"),
    "Committed": ("Repairing", "Failed", "Releasing"),
    "Repairing": ("Committed", "Failed", "Releasing"),
    "Failed": ("Releasing",),
    "Releasing": (),
}
SlotUse = Literal["InUse", "Free", "Finished"]
Ranks = Mapping[str, Collection[int]]
"""Some of a gang's slots, by the name of their role."""


class Lifecycle(NamedTuple):
    """Only `ReservedGang.transition` replaces it. `committed` and `failed` stay set in later phases."""

    phase: ReservationPhase = "Planned"
    committed: bool = False
    failed: bool = False
    reason: str = ""
    message: str = ""
    awaits_victims: bool = False
    """The slots were planned over pods that are still to be evicted."""
    expires_at: float = NEVER
    persist_by: float = NEVER

    @property
    def deadline(self) -> float:
        return min(self.expires_at, self.persist_by)


_COMMITTED = Lifecycle("Committed", committed=True)


@dataclass(slots=True, eq=False)
class ReservedGang:
    """The nodes that are kept for one attempt of a gang."""

    ref: GangRef
    gang: Gang
    plan: Plan
    stickiness: Stickiness = field(default_factory=Stickiness)
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    response: Placed | None = None
    """The response to the Reserve that made it, which also names the victims. It is not stored."""

    @property
    def committed(self) -> bool:
        return self.lifecycle.committed

    @property
    def failed(self) -> bool:
        return self.lifecycle.failed

    @property
    def releasing(self) -> bool:
        return self.lifecycle.phase == "Releasing"

    def transition(self, phase: ReservationPhase, reason: str = "", message: str = "") -> bool:
        """The one way to change the phase, or its reason. Returns whether anything changed."""
        old = self.lifecycle
        if phase != old.phase and phase not in TRANSITIONS[old.phase]:
            raise ValueError(f"reservation {self.ref.reservation_name} cannot go from {old.phase} to {phase}")
        if phase == "Releasing":
            new = old._replace(phase=phase)
        elif phase == "Committed":
            new = _COMMITTED
        else:
            failed = phase == "Failed"
            new = Lifecycle(phase, old.committed, failed, reason, message, old.awaits_victims, old.expires_at)
        self.lifecycle = new
        if new != old and phase != "Releasing":
            self.revise(before_binding=new.committed and not old.committed)
        return new != old

    def revise(self, *, before_binding: bool = False) -> None:
        """Notes a change that has to be stored. A reservation that is only simulated stores nothing."""


def with_avoided_nodes(gang: Gang, plan: Plan, avoid: Mapping[str, tuple[str, ...]]) -> Gang:
    """The gang under today's restrictions. They do not take away the nodes that it has."""
    own = {node for nodes in plan.nodes.values() for node in nodes}
    others = {cause: tuple(node for node in nodes if node not in own) for cause, nodes in avoid.items()}
    return replace(gang, avoid=others)


class SlotObstacle(NamedTuple):
    """Why no pod may be bound to a slot now."""

    reason: Literal["NodeGone", "NodeRefused", "NodeUnfit", "LeftDomain", "CapacityTaken"]
    node: str
    detail: str

    def __str__(self) -> str:
        return f"node {self.node} cannot take its member: {self.detail}"


def slot_obstacle(
    cluster: Cluster,
    owner: ReservedGang,
    role: Role,
    rank: int,
    name: str,
    uncommitted: Iterable[AssignedPod],
) -> SlotObstacle | None:
    """Checks a vacant slot on the node `name`, which the cluster already counts.

    `uncommitted` has the slots that other, uncommitted reservations have there. These do not count,
    because they may be planned over victims, and are checked themselves when they are committed.
    Nor does a spare, since a slot can only have come to its node as a borrower.
    """
    uncommitted = chain(uncommitted, _spares_on(cluster, name))
    node = cluster.nodes.get(name)
    if node is None:
        return SlotObstacle("NodeGone", name, "it is gone")
    if cause := unfit(owner.gang, role, node):
        return SlotObstacle("NodeUnfit", name, cause)
    if label := lost_domain_label(owner.plan, role, rank, node.labels):
        return SlotObstacle("LeftDomain", name, f"it no longer has the label {label}")
    if needs_allocation(cluster, name, role.requests, role.constraints.device_claims):
        uncommitted = list(uncommitted)
        if not DevicesOnNode(cluster, name, {each.key for each in uncommitted}).fit():
            return SlotObstacle("CapacityTaken", name, "the devices that its claims need are taken or gone")
    free = cluster.free(name)
    requests = with_pod_count(role.requests)
    if GPU in role.requests and (node.cards or share_of(role.requests)):
        uncommitted = list(uncommitted)
        if fault := _card_fault(cluster, owner, role, rank, name, {each.key for each in uncommitted}):
            return SlotObstacle("CapacityTaken", name, fault)
        requests.pop(GPU, None)
    short = [resource for resource, amount in requests.items() if amount and free.get(resource, 0) < 0]
    ignored = [with_pod_count(other.requests) for other in uncommitted] if short else []
    for resource in short:
        if free[resource] + sum(other.get(resource, 0) for other in ignored) < 0:
            return SlotObstacle("CapacityTaken", name, f"other pods have taken its {resource}")
    return None


def _spares_on(cluster: Cluster, name: str) -> Iterator[AssignedPod]:
    yield from (pod for pod in cluster.pods_on_node(name) if pod.role == SPARE)


def _card_fault(
    cluster: Cluster, owner: ReservedGang, role: Role, rank: int, name: str, ignored: set[str]
) -> str:
    """Checks the slot as if it came to the node last."""
    own = role.assigned_pod("", name, "", cards=owner.plan.cards_of(role.name, rank))
    slot = owner.ref.uid, role.name, rank
    pods = (pod for pod in cluster.pods_on_node(name) if pod.key not in ignored)
    others = [pod for pod in pods if pod.terminating or (pod.owner, pod.role, pod.rank) != slot]
    return next(node_card_faults(cluster.nodes[name], others, [own]), "")


def slice_index(role: Role, rank: int) -> int:
    """The number of the rank's narrowest slice, or 0 in a role that has no slices."""
    return rank // role.topology.slices[-1].size if role.topology.slices else 0


def lost_domain_label(plan: Plan, role: Role, rank: int, labels: Labels) -> str:
    """A label of the slot's recorded domains that its node lacks now, as `key=value`."""
    index = slice_index(role, rank)
    slices = plan.slice_domains.get(role.name, ())[index : index + 1]
    for domain in (plan.domain, plan.role_domains.get(role.name, {}), *slices):
        for key, value in domain.items():
            if labels.get(key) != value:
                return f"{key}={value}"
    return ""


def with_pod_count(requests: Resources) -> Resources:
    """What a pod takes from its node's totals, its pod slot included."""
    return node_requests(requests) | {PODS: 1}


def surplus_ranks(role: Role, uses: Sequence[SlotUse], count: int) -> set[int]:
    """The ranks to drop to get down to `count`: finished slices, then free ones, then the highest ranks."""
    excess, size = len(uses) - count, role.topology.slices[0].size if role.topology.slices else 1
    slices = [range(len(uses))[start : start + size] for start in reversed(range(0, len(uses), size))]
    chosen: set[int] = set()
    for ranks in sorted(slices, key=lambda ranks: any(uses[rank] != "Finished" for rank in ranks)):
        if len(chosen) + len(ranks) <= excess and all(uses[rank] != "InUse" for rank in ranks):
            chosen.update(ranks)
    others = [rank for rank in reversed(range(len(uses))) if rank not in chosen]
    return chosen.union(others[: max(0, excess - len(chosen))])


def without_ranks(reservation: ReservedGang, dropped: Ranks, min_count: int) -> tuple[Gang, Plan]:
    """The gang and the plan that remain. Higher ranks move down to close the gaps."""
    plan, nodes, roles = reservation.plan, {}, []
    slice_domains, kept_ranks = dict(plan.slice_domains), {}
    for role in reservation.gang.roles:
        names, gone = plan.nodes.get(role.name, ()), dropped.get(role.name, ())
        kept = kept_ranks[role.name] = [rank for rank in range(len(names)) if rank not in gone]
        nodes[role.name] = tuple(names[rank] for rank in kept)
        if gone:
            role = replace(role, count=len(kept), min_count=min(role.min_members, len(kept)))
            if role.name in slice_domains:
                size, domains = role.topology.slices[-1].size, slice_domains[role.name]
                slice_domains[role.name] = tuple(domains[rank // size] for rank in kept[::size])
        roles.append(role)
    gang = replace(reservation.gang, roles=tuple(roles), min_count=max(0, min_count))
    return gang, replace(plan, nodes=nodes, slice_domains=slice_domains, cards=plan.cards_for(kept_ranks))


def growth(plan: Plan, wanted: Gang) -> tuple[Gang, Ranks]:
    """The gang to solve for, and the ranks that it has beyond the plan. None of them is required."""
    sizes = {role.name: len(plan.nodes.get(role.name, ())) for role in wanted.roles}
    roles = tuple(replace(role, min_count=min(role.min_members, sizes[role.name])) for role in wanted.roles)
    added = {role.name: range(sizes[role.name], role.count) for role in roles}
    return replace(wanted, roles=roles), {name: ranks for name, ranks in added.items() if ranks}


def with_admitted(gang: Gang, admitted: Mapping[str, int], sizes: Mapping[str, int]) -> Gang:
    """The gang with a limit on each role that has more slots than are admitted, and on no other."""
    limits = {name: count for name, count in admitted.items() if count < sizes.get(name, 0)}
    return replace(gang, roles=tuple(replace(role, admitted=limits.get(role.name)) for role in gang.roles))
