"""Why a gang does not fit, for the person who waits: the cause, the numbers, and what came closest."""

from collections.abc import Iterator

import numpy as np

from placement.bounds import Supply, holds
from placement.eligibility import Exclusion
from placement.inventory import Ints, Mask
from placement.model import Role
from placement.outcome import Candidate, Cause, NoFit
from placement.problem import Problem
from placement.topology import describe, domain_of
from placement.wording import amount, plural, some

_NAMED = 3


def explain(problem: Problem) -> NoFit:
    """For a gang that is proved not to fit."""
    if not problem.inventory.size:
        return NoFit("TotalCapacity", "The cluster has no nodes.")
    shape = problem.shape
    if mismatch := shape.memo.get("mismatch", lambda: [_mismatch(problem)])[0]:
        return mismatch
    candidates = _candidates(problem)
    cause, text = (
        _contradiction(problem)
        or _missing_labels(problem, candidates)
        or _total_capacity(problem)
        or ("Fragmentation", _fragmentation(problem))
    )
    if shape.home and candidates:
        text += (
            " Closest: "
            + "; ".join(f"{describe(each.domain)} takes {each.members}" for each in candidates)
            + "."
        )
    if candidates and candidates[0].obstacle and cause == "Fragmentation":
        text += f" The best place is short: {candidates[0].obstacle}."
    excluded = (
        _excluded(problem) if problem.neighbours else shape.memo.get("excluded", lambda: _excluded(problem))
    )
    return NoFit(cause, text + excluded, candidates)


def _essential(problem: Problem) -> Iterator[tuple[int, Role]]:
    roles = problem.shape.roles
    return ((index, role) for index, role in enumerate(roles) if role.floor or len(roles) == 1)


def _mismatch(problem: Problem) -> NoFit | None:
    """A role that no node suits, however empty."""
    shape, inventory = problem.shape, problem.inventory
    when_empty = problem.capacity(inventory.allocatable)
    for index, role in _essential(problem):
        selected = shape.eligibility[index].selected
        if not selected.any():
            wanted = (
                f" ({describe(role.constraints.node_selector)})" if role.constraints.node_selector else ""
            )
            return NoFit(
                "ShapeMismatch",
                f"No node matches the node selector and affinity of role {role.name}{wanted}.",
            )
        if when_empty[index, selected].any():
            continue
        largest = inventory.allocatable[shape.lines][:, selected].max(axis=1).tolist()
        for name, asked, most in zip(shape.resources, shape.demand[index].tolist(), largest, strict=True):
            if asked > most:
                asking = f"A member of role {role.name} needs {amount(name, role.requests.get(name, asked))}"
                if not most:
                    return NoFit("ShapeMismatch", f"{asking}, and no matching node offers any.")
                text = f"{asking}, and the largest matching node has {amount(name, most)}."
                return NoFit("ShapeMismatch", text, oversized=True)
        needs = " and ".join(amount(name, value) for name, value in role.requests.items() if value)
        text = f"A member of role {role.name} needs {needs}, and no matching node has all of that."
        return NoFit("ShapeMismatch", text, oversized=True)
    return None


def _candidates(problem: Problem) -> tuple[Candidate, ...]:
    """Each domain's count is exact for one role. For several it is what the bounds allow."""
    shape, home = problem.shape, problem.shape.home
    ids, size = (home.ids, home.size) if home else (problem.tree.ids[0], 1)
    if len(shape.roles) == 1:
        rows = (problem.caps[0] > 0).nonzero()[0]
        members = holds(problem, 0, rows, ids, size)[None]
        most = members[0]
    else:
        supply = Supply(problem, ids, size)
        members, most = supply.members, supply.most()
    found = []
    for domain in np.argsort(-most, kind="stable")[:_NAMED].tolist():
        if most[domain] or not found:
            labels = (
                domain_of(problem.inventory.nodes[home.samples[domain]].labels, home.path) if home else {}
            )
            count = (
                min(int(most[domain]), shape.needed - 1)
                if shape.needed > sum(shape.floors) or most[domain] >= shape.total
                else int(most[domain])
            )
            found.append(Candidate(labels, count, _obstacle(problem, members[:, domain].tolist())))
    return tuple(found)


def _obstacle(problem: Problem, members: list[int]) -> str:
    for index, role in enumerate(problem.shape.roles):
        if members[index] < role.floor:
            rules = [
                f"{each.cause} over {each.key}" if each.key else each.cause for each in problem.limits[index]
            ]
            rules += [f"slices of {each.size} in one {each.key}" for each in role.topology.slices]
            if role.topology.required and len(members) > 1:
                rules.append(f"one {role.topology.required} for the role")
            given = f", given {' and '.join(rules)}" if rules else ""
            return f"room for {members[index]} of {plural(role.floor, 'member')} of role {role.name}{given}"
    if problem.entangled:
        return "the members' affinity, anti-affinity, spread or host ports cannot all be met"
    return "the roles do not fit there together" if len(members) > 1 else ""


def _contradiction(problem: Problem) -> tuple[Cause, str] | None:
    """Rules that keep members apart, and allow too few in any one required domain however much room it has."""
    rules, shape = problem.neighbours, problem.shape
    for roles, domains in shape.required if rules else ():
        assert rules
        one = domains.path[-1]
        for apart in rules.apart:
            if apart.key and {apart.first, apart.second} <= set(roles):
                first, second = shape.roles[apart.first], shape.roles[apart.second]
                needed = first.floor if first is second else 2 * bool(first.floor and second.floor)
                if (apart.ids >= 0).all() and (
                    parts := _parts(domains.ids, apart.ids)
                ) < needed <= apart.ids.max() + 1 + needed * (apart.key == one):
                    return "Contradiction", (
                        f"Anti-affinity and co-location contradict each other: {plural(needed, 'member')} must each "
                        f"have their own {apart.key}, yet share one {one}, which has at most {parts}."
                    )
        for skew in rules.skews:
            role, spread = shape.roles[skew.role], skew.spread
            parts = _parts(domains.ids, skew.census.ids)
            pinned = parts < max(len(skew.domains), spread.min_domains)
            level = (
                int(skew.census.staying[skew.domains].min(initial=0))
                if not len(skew.domains)
                else int(np.sort(skew.census.staying[skew.domains])[min(parts, len(skew.domains) - 1)])
            )
            most = parts * (spread.max_skew + level)
            if skew.role in roles and skew.role in skew.counted and pinned and parts and most < role.floor:
                return "Contradiction", (
                    f"Topology spread and co-location contradict each other: with maxSkew {spread.max_skew} over "
                    f"{spread.topology_key}, one {one} takes at most {most} of the {role.floor} members of role {role.name}."
                )
    return None


def _parts(outer: Ints, inner: Ints) -> int:
    """The most inner domains that an outer one overlaps."""
    both = (outer >= 0) & (inner >= 0)
    pairs = np.unique(outer[both] * len(inner) + inner[both])
    return int(np.bincount(pairs // len(inner)).max(initial=0))


def _missing_labels(problem: Problem, candidates: tuple[Candidate, ...]) -> tuple[Cause, str] | None:
    """Nodes without a label have the room that is lacking."""
    shape = problem.shape
    for index, role in _essential(problem):
        for nodes, cause in shape.unlabelled[index]:
            if not nodes.any():
                continue
            key = cause.removeprefix("missing label ")
            if nodes[shape.eligibility[index].selected].all():
                return "MissingLabels", f"No node that role {role.name} may use has the label {key}."
            room = int(problem.capacity(problem.free)[index, nodes & shape.eligibility[index].allowed].sum())
            if room and room + (candidates[0].members if candidates else 0) >= shape.needed:
                return "MissingLabels", (
                    f"The gang needs {plural(shape.needed, 'member')}, and there is room for {room} "
                    f"on nodes that lack the label {key}."
                )
    return None


def _usable(problem: Problem) -> Mask:
    usable = problem.shape.allowed.copy()
    for index, exclusions in enumerate(problem.neighbours.exclusions if problem.neighbours else ()):
        for exclusion in exclusions:
            usable[index] &= ~exclusion.nodes
    anyone: Mask = usable.any(axis=0)
    return anyone if problem.within is None else anyone & problem.within


def _total_capacity(problem: Problem) -> tuple[Cause, str] | None:
    shape, usable = problem.shape, _usable(problem)
    spare = np.maximum(problem.free[shape.lines], 0)
    for index, (name, need, free) in enumerate(
        zip(shape.resources, shape.least, (spare @ (usable * 1.0)).tolist(), strict=True)
    ):
        if need <= free:
            continue
        nodes = int(usable.sum())
        text = f"The gang needs {amount(name, need)}, and the {plural(nodes, 'node')} that it may use "
        text += f"{'has' if nodes == 1 else 'have'} {amount(name, free)} free."
        selected = np.any([each.selected for each in shape.eligibility], axis=0)
        if not selected.all():
            at_best = problem.inventory.allocatable[shape.lines[index]] @ (selected * 1.0)
            if at_best < need <= free + spare[index] @ (~selected * 1.0):
                return (
                    "ShapeMismatch",
                    f"{text} The rest is on nodes that its node selector or affinity rules out.",
                )
        return "TotalCapacity", text
    return None


def _fragmentation(problem: Problem) -> str:
    shape = problem.shape
    members = plural(shape.needed, "member")
    if not shape.home:
        return f"There is enough free in total, but not in pieces that take {members}."
    text = f"There is enough free in total, but no single {shape.home.path[-1]} has room for {members}."

    def largest() -> int:
        assert shape.home
        room = (problem.capacity(problem.inventory.allocatable) * shape.allowed).sum(axis=0)
        return int(np.bincount(shape.home.ids + 1, room)[1:].max(initial=0))

    if (most := shape.memo.get("largest", largest)) < shape.needed:
        text += f" Even when empty, none would take more than {most}."
    return text


def _excluded(problem: Problem) -> str:
    """The nodes that would suit some role but for a cause, by cause."""
    shape, names = problem.shape, problem.inventory.names
    suitable = problem.capacity(problem.inventory.allocatable) > 0
    causes: dict[str, Mask] = {}
    for index, role in enumerate(shape.roles):
        exclusions = [*shape.eligibility[index].exclusions, *shape.unlabelled[index], *shape.avoided]
        exclusions += problem.neighbours.exclusions[index] if problem.neighbours else ()
        exclusions.append(Exclusion(problem.inventory.mask_of(role.refused_nodes), "refused a member"))
        for nodes, cause in exclusions:
            if (nodes := nodes & suitable[index] & shape.eligibility[index].selected).any():
                causes[cause] = nodes | causes.get(cause, False)
    parts = [
        f"{some([names[row] for row in nodes.nonzero()[0][:_NAMED]], int(nodes.sum()))} ({cause})"
        for cause, nodes in list(causes.items())[:6]
    ]
    return f" Ruled out: {'; '.join(parts)}." if parts else ""
