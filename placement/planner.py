"""The way in: place a gang, with victims if it may have some, and let no plan out unchecked."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from placement.checker import violations
from placement.cluster import Cluster
from placement.effort import Effort
from placement.inventory import Mask
from placement.layout import arrange
from placement.model import Gang
from placement.outcome import Budget, NoFit, Outcome, Placed, Undecided
from placement.problem import Problem
from placement.protocol import Bound, Victim
from placement.refusal import explain
from placement.scopes import malformed
from placement.search import search
from placement.wording import some

Planner = Callable[[Cluster, Gang, Budget, Sequence[Victim], Sequence[Bound]], Outcome]

SPENT = Undecided("The solver's budget ran out before it found a placement or proved that there is none.")


def plan(
    cluster: Cluster,
    gang: Gang,
    budget: Budget = Budget(),
    victims: Sequence[Victim] = (),
    bounds: Sequence[Bound] = (),
) -> Outcome:
    """Place the gang as the cluster stands, or else with the cheapest victims that `bounds` allow."""
    effort = Effort(budget)
    outcome = _decide(cluster, gang, effort, victims, bounds)
    refused = sorted({name for role in gang.roles for name in role.refused_nodes})
    if refused and isinstance(outcome, NoFit):
        forgiving = replace(gang, roles=tuple(replace(role, refused_nodes=()) for role in gang.roles))
        if not isinstance(_decide(cluster, forgiving, effort, victims, bounds), NoFit):
            nodes = some(refused[:3], len(refused))
            return Undecided(f"The gang fits only with nodes that refused a member before: {nodes}.")
    return outcome


def _decide(
    cluster: Cluster, gang: Gang, effort: Effort, victims: Sequence[Victim], bounds: Sequence[Bound]
) -> Outcome:
    if not victims and not bounds:
        return place(cluster, gang, effort)
    from placement.preemption import preempt  # It builds on this module.

    return preempt(cluster, gang, effort, victims, bounds)


def place(cluster: Cluster, gang: Gang, effort: Effort, within: Mask | None = None) -> Outcome:
    """Place the gang without evicting anyone, optionally on some nodes only."""
    if fault := malformed(gang):
        return NoFit("Contradiction", f"The request cannot be met anywhere: {fault}.")
    problem = Problem(cluster, gang, within=within)
    assignment, proved = search(problem, effort)
    if assignment is None:
        return explain(problem) if proved else SPENT
    found = arrange(problem, assignment, cluster)
    if faults := violations(cluster, gang, found):
        return Undecided(f"The checker refused the plan: {faults[0]}.")
    return Placed(found, proved)
