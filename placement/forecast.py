"""Where a blocked gang would fit soonest, given when others are expected to leave."""

from collections.abc import Mapping

from placement.checker import violations
from placement.cluster import Cluster
from placement.model import Gang
from placement.outcome import Budget, NoFit, Placed, Plan, Undecided
from placement.planner import Planner, plan
from placement.protocol import Soonest


def soonest(
    cluster: Cluster,
    gang: Gang,
    departures: Mapping[str, float],
    budget: Budget = Budget(),
    planner: Planner = plan,
) -> Soonest | NoFit | Undecided:
    """`at` is 0 if the gang fits now. Bisects on time, since departures only make room.

    A gang with pod affinity may also lose its place when a pod leaves, and then a later time is found, or none.
    """
    outcome = planner(cluster, gang, budget, (), ())
    if isinstance(outcome, Placed):
        return Soonest(0.0, outcome.plan)
    leavers = sorted((at, owner) for owner, at in departures.items() if cluster.residents_of(owner))
    ends = [
        index + 1
        for index, (at, _) in enumerate(leavers)
        if leavers[index + 1 : index + 2] == [] or leavers[index + 1][0] > at
    ]
    share = Budget(budget.deterministic_seconds / (len(ends).bit_length() + 1))

    found: tuple[int, Plan] | None = None
    blocked, gone = cluster, 0
    low, high = 0, len(ends)
    while low < high:
        middle = (low + high) // 2
        later = blocked.without(_keys(cluster, [owner for _, owner in leavers[gone : ends[middle]]]))
        outcome = planner(later, gang, share, (), ())
        if isinstance(outcome, Placed):
            found, high = (ends[middle], outcome.plan), middle
        else:
            blocked, gone, low = later, ends[middle], middle + 1
    if found is None:
        assert not isinstance(outcome, Placed)
        return outcome
    count, place = found
    return Soonest(
        leavers[count - 1][0], place, _in_the_way(cluster, gang, place, [o for _, o in leavers[:count]])
    )


def _keys(cluster: Cluster, owners: list[str]) -> list[str]:
    return [resident.key for owner in owners for resident in cluster.residents_of(owner)]


def _in_the_way(cluster: Cluster, gang: Gang, place: Plan, owners: list[str]) -> tuple[str, ...]:
    """Those that must really leave for this plan. The latest are the first to be let stay."""
    nodes = {name for ranks in place.nodes.values() for name in ranks}
    near = [owner for owner in owners if any(each.node in nodes for each in cluster.residents_of(owner))]
    cleared = cluster.without(_keys(cluster, near))
    if violations(cleared, gang, place):
        near, cleared = owners, cluster.without(_keys(cluster, owners))
    spare = {name: cleared.free(name) for name in nodes}
    for role in gang.roles:
        for name in place.nodes[role.name]:
            for resource, amount in role.requests.items():
                spare[name][resource] = spare[name].get(resource, 0) - amount
    asked = {resource for role in gang.roles for resource, amount in role.requests.items() if amount}

    needed = []
    for owner in reversed(near):
        residents = cluster.residents_of(owner)
        # Most are too large to stay, which is far cheaper to see than by checking the whole plan.
        if not any(
            0 <= spare[each.node].get(resource, 0) < each.requests.get(resource, 0)
            for each in residents
            if each.node in nodes
            for resource in asked
            if len(gang.roles) == 1
        ):
            for resident in residents:
                cleared.add(resident)
            if not violations(cleared, gang, place):
                continue
            for resident in residents:
                cleared.remove(resident.key)
        needed.append(owner)
    return tuple(reversed(needed))
