"""The questions that change nothing, answered the same way live and in the simulator."""

from msgspec.structs import replace

from placement.cluster import Cluster
from placement.forecast import soonest
from placement.model import Gang, Resident
from placement.outcome import Budget, NoFit, Plan
from placement.planner import Planner, plan
from placement.protocol import Answer, Forecast, GangRef, Probe, Reserve
from placement.shortfall import nodes_needed


def consider(
    cluster: Cluster, question: Reserve | Probe | Forecast, budget: Budget = Budget(), planner: Planner = plan
) -> Answer:
    if isinstance(question, Forecast):
        return soonest(cluster, question.gang, question.departures, budget, planner)
    if isinstance(question, Probe) and (question.without_owners or question.extra_nodes):
        owners = question.without_owners
        cluster = cluster.without([each.key for owner in owners for each in cluster.residents_of(owner)])
        for node in question.extra_nodes:
            cluster.set_node(node)
    outcome = planner(cluster, question.gang, budget, question.victims, question.bounds)
    if isinstance(question, Probe) and question.want_shortfall and isinstance(outcome, NoFit):
        return replace(outcome, shortfall=nodes_needed(cluster, question.gang, budget))
    return outcome


def residents(ref: GangRef, gang: Gang, plan: Plan) -> list[Resident]:
    """The places of a plan, as they stand in the ledger."""
    prefix = ref.reservation_name
    return [
        role.resident(f"{prefix}/{role.name}/{rank}", node, gang.namespace, ref.uid, rank)
        for role in gang.roles
        for rank, node in enumerate(plan.nodes.get(role.name, ()))
    ]
