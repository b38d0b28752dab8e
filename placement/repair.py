"""New places for some ranks of a running gang, inside the domains recorded when it was placed."""

from collections.abc import Collection, Iterator, Mapping
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from placement.cluster import Cluster
from placement.constraints import Labels, NodeSelectorTerm, Requirement
from placement.effort import Effort
from placement.eligibility import matching
from placement.inventory import Mask
from placement.layout import spanned
from placement.model import Gang, Role, TopologyRequest
from placement.outcome import Budget, NoFit, Outcome, Placed, Plan
from placement.planner import place, plan
from placement.scopes import scopes, slice_paths
from placement.shape import shape_of
from placement.topology import Path, describe, domain_of, path_to

Pin = tuple[Path, Labels]
"""A recorded domain."""


def repair(
    cluster: Cluster,
    gang: Gang,
    previous: Plan,
    vacant: Mapping[str, Collection[int]],
    budget: Budget = Budget(),
) -> Outcome:
    """Replace every vacant rank or none. Then add as many of the ranks past the end as fit, in order."""
    mending = _Mending(cluster, gang, previous, vacant, budget)
    lost = {
        role.name: sorted(
            rank for rank in set(vacant.get(role.name, ())) if rank < len(mending.nodes[role.name])
        )
        for role in gang.roles
    }
    if refusal := mending.fill(
        [part for role in gang.roles for part in mending.parts(role, lost[role.name])]
    ):
        return refusal
    for role in gang.roles:
        end = max(vacant.get(role.name, ()), default=-1) + 1
        while (start := len(mending.nodes[role.name])) < end:
            ranks = range(start, min(end, _next_boundary(role, start) or end))
            part, _ = next(mending.parts(role, list(ranks)))
            mending.fill([(replace(part, min_count=1), list(ranks))])
            if len(mending.nodes[role.name]) < ranks.stop:
                break
    return Placed(mending.result(), mending.optimal)


def shrink(gang: Gang, previous: Plan, counts: Mapping[str, int]) -> Plan:
    """The plan without the ranks from these counts on. What it says of domains spanned is left as it was."""
    nodes = {role: ranks[: counts.get(role, len(ranks))] for role, ranks in previous.nodes.items()}
    sizes = {role.name: role.topology.slices[-1].size for role in gang.roles if role.topology.slices}
    slices = {
        role: each[: -(-len(nodes[role]) // sizes[role])] for role, each in previous.slice_domains.items()
    }
    return replace(previous, nodes=nodes, slice_domains=slices)


def _next_boundary(role: Role, rank: int) -> int | None:
    """Where the narrowest slice that is already begun ends."""
    begun = [layer.size for layer in role.topology.slices if rank % layer.size]
    return (rank // begun[-1] + 1) * begun[-1] if begun else None


def _inside(path: Path, labels: Labels) -> tuple[NodeSelectorTerm]:
    requirements = (
        Requirement(key, "In", (labels[key],)) if key in labels else Requirement(key, "DoesNotExist")
        for key in path
    )
    return (NodeSelectorTerm(tuple(requirements)),)


class _Mending:
    """The plan under repair. Vacant ranks become a gang of their own, with a role for each set of pins."""

    def __init__(
        self,
        cluster: Cluster,
        gang: Gang,
        previous: Plan,
        vacant: Mapping[str, Collection[int]],
        budget: Budget,
    ) -> None:
        self._cluster, self._gang, self._budget = cluster.snapshot(), gang, budget
        self._inventory, _ = self._cluster.arrays()
        self.nodes = {role.name: list(previous.nodes.get(role.name, ())) for role in gang.roles}
        self._near = {
            name
            for role, ranks in self.nodes.items()
            for rank, name in enumerate(ranks)
            if rank not in vacant.get(role, ())
        }
        self._domain = dict(previous.domain)
        self._role_domains = {role: dict(labels) for role, labels in previous.role_domains.items()}
        self._slices = {role: list(each) for role, each in previous.slice_domains.items()}
        self._pins: dict[str, list[Pin]] = {}
        self.optimal = True

    def parts(self, role: Role, ranks: list[int]) -> Iterator[tuple[Role, list[int]]]:
        groups = [(pins, list(same)) for pins, same in groupby(ranks, lambda rank: self._pins_of(role, rank))]
        for pins, same in groups:
            name = role.name if len(groups) == 1 else f"{role.name} (from rank {same[0]})"
            keys = {path[-1] for path, _ in pins}
            request = role.topology
            topology = TopologyRequest(
                "" if request.required in keys else request.required,
                request.preferred,
                request.slices[len(self._slice_pins(role, same[0])) :],
                request.group,
            )
            # Like a volume, a recorded domain binds the pod without changing which nodes its spread counts.
            reach = (*role.constraints.volume_affinity, *(_inside(*pin) for pin in pins))
            constraints = replace(role.constraints, volume_affinity=reach)
            self._pins[name] = pins
            yield (
                replace(
                    role,
                    name=name,
                    count=len(same),
                    min_count=None,
                    constraints=constraints,
                    topology=topology,
                    stage=role.stage,
                ),
                same,
            )

    def fill(self, parts: list[tuple[Role, list[int]]]) -> Outcome | None:
        """Place these parts and take them into the plan, or say why not."""
        if not parts:
            return None
        pins = [pin for part, _ in parts for pin in self._pins[part.name]]
        for path, labels in pins:
            if not matching(self._inventory, _inside(path, labels)).any():
                return NoFit("MissingLabels", f"No node is left in the gang's domain {describe(labels)}.")
        topology = replace(self._gang.topology, required="") if self._domain else self._gang.topology
        rest = replace(self._gang, roles=tuple(part for part, _ in parts), min_count=0, topology=topology)
        outcome = self._nearest(rest)
        if isinstance(outcome, NoFit) and pins:
            where = " and ".join(list(dict.fromkeys(describe(labels) for _, labels in pins))[:3])
            cause = "Fragmentation" if outcome.cause == "MissingLabels" else outcome.cause
            message = (
                f"The gang must stay in {where}, which has no room for its replacements. {outcome.message}"
            )
            return replace(outcome, cause=cause, message=message)
        if not isinstance(outcome, Placed):
            return outcome
        self.optimal &= outcome.optimal
        for part, ranks in parts:
            self._adopt(part, ranks, outcome.plan)
        return None

    def result(self) -> Plan:
        used = {name for ranks in self.nodes.values() for name in ranks}
        known = [self._cluster.nodes[name] for name in used if name in self._cluster.nodes]
        return Plan(
            {role: tuple(ranks) for role, ranks in self.nodes.items()},
            self._domain,
            self._role_domains,
            {role: tuple(each) for role, each in self._slices.items()},
            spanned(shape_of(self._inventory, self._gang), known),
        )

    def _nearest(self, rest: Gang) -> Outcome:
        """Keep to the racks that the gang is in already, else to its wider domains, else go anywhere."""
        tree, effort = shape_of(self._inventory, self._gang).tree, Effort(self._budget)
        near = self._inventory.mask_of(self._near)
        for depth in range(tree.rack, 0, -1) if near.any() else ():
            within: Mask = np.isin(tree.ids[depth], tree.ids[depth][near])
            outcome = place(self._cluster, rest, effort, within)
            if isinstance(outcome, Placed) and outcome.plan.counts == {
                each.name: each.count for each in rest.roles
            }:
                return outcome
        return plan(self._cluster, rest, self._budget)

    def _pins_of(self, role: Role, rank: int) -> list[Pin]:
        gang, pins = self._gang, []
        for roles, key in scopes(gang, "required"):
            recorded = (
                self._domain if key == gang.topology.required else self._role_domains.get(role.name, {})
            )
            if key in recorded and any(gang.roles[index] is role for index in roles):
                path = path_to(key, gang.levels)
                pins.append((path, domain_of(recorded, path)))
        return pins + self._slice_pins(role, rank)

    def _slice_pins(self, role: Role, rank: int) -> list[Pin]:
        """The domains of the slices around a rank that are recorded already, widest first."""
        recorded, pins = self._slices.get(role.name, []), []
        for path, size in slice_paths(self._gang, role):
            first = rank // size * size // role.topology.slices[-1].size
            if first < len(recorded):
                pins.append((path, domain_of(recorded[first], path)))
        return pins

    def _adopt(self, part: Role, ranks: list[int], found: Plan) -> None:
        gang = self._gang
        role = next(
            each
            for each in gang.roles
            if part.name == each.name or part.name.startswith(f"{each.name} (from")
        )
        for rank, name in zip(ranks, found.nodes[part.name], strict=False):
            self.nodes[role.name][rank : rank + 1] = [name]
            self._near.add(name)
            self._cluster.add(role.resident(f"repair/{role.name}/{rank}", name, gang.namespace))
            labels = self._cluster.nodes[name].labels
            for roles, key in scopes(gang, "required"):
                peers = [gang.roles[index].name for index in roles]
                domain = domain_of(labels, path_to(key, gang.levels))
                if key == gang.topology.required:
                    self._domain = self._domain or domain
                elif role.name in peers:
                    for peer in peers:
                        self._role_domains[peer] = domain | self._role_domains.get(peer, {})
            if role.topology.slices:
                *_, (path, size) = slice_paths(gang, role)
                if rank // size == len(recorded := self._slices.setdefault(role.name, [])):
                    recorded.append(domain_of(labels, path))
