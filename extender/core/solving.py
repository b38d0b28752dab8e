"""The solver's work for each request, as a function that another thread can run on a snapshot."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from extender.core import reshaping
from extender.core.actions import Place, Replan
from placement import planner, repair
from placement.cluster import Cluster
from placement.outcome import Budget, Outcome, Placed

Work = Callable[[Cluster, Budget], Outcome]


def place(request: Place, refused: Collection[tuple[str, str]]) -> Work:
    gang, running = reshaping.excluding(request.gang, refused), request.running
    if running is None:
        return lambda cluster, budget: planner.plan(cluster, gang, budget)
    vacant = {role.name: range(role.count) for role in gang.roles if role.name not in running.nodes}
    if not vacant:
        return lambda cluster, budget: Placed(running)
    loose = replace(gang, roles=tuple(replace(role, min_count=0) for role in gang.roles), min_count=0)
    return lambda cluster, budget: repair.repair(cluster, loose, running, vacant, budget)


def replan(request: Replan) -> Work:
    gang, previous, vacant = (
        reshaping.excluding(request.gang, request.hold.refused),
        request.previous,
        request.vacant,
    )
    gang = replace(gang, min_count=min(gang.min_count, request.hold.size))
    own_places = [seat.standing for seat in reshaping.moving(request)]

    def work(cluster: Cluster, budget: Budget) -> Outcome:
        for key in own_places:
            cluster.remove(key)
        return repair.repair(cluster, gang, previous, vacant, budget)

    return work
