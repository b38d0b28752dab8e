"""Every voluntary stop spends its disruption budget first, and waits only as long as its cause allows."""

import pytest

from admission.audit.replay import replay
from admission.policy.config import DisruptionBudget, NodeRestriction
from admission.policy.effects import SpendBudgets, SyncJob, UpdateStatus
from admission.policy.verdicts import Evict, EvictWorkload
from kube.api.meta import Time
from kube.api.workload import DrainRequest
from tests.admission.policy.workload.builders import PREEMPTING, START, ScriptedLifecycle, as_logged, config

REPLICAS = "abcd"


def cover(simulation, uids, allowed, pods=1):
    for uid in uids:
        simulation.report(uid, disruption_budgets=((DisruptionBudget("team/web", allowed), pods),))


def open_window(simulation, uids, starts_in, drain_seconds=300):
    nodes, start = (
        frozenset(node for uid in uids for node in simulation.nodes_of(uid)),
        simulation.now + starts_in,
    )
    window = NodeRestriction("firmware", nodes, start, start + 9000, start - drain_seconds, "Avoid")
    simulation.reconfigure(node_restrictions=(window,))


def order(simulation, uids, deadline=None):
    evictions = (EvictWorkload(uid, "QuotaLowered", "Over quota", budget_deadline=deadline) for uid in uids)
    simulation.engine._apply(Evict(tuple(evictions)))
    simulation.settle()


def evicted(simulation):
    return [each for each in simulation.decisions if each.action == "Evicted"]


CAUSES = {
    "Maintenance": lambda simulation, uids: open_window(simulation, uids, 300),
    "ClusterQueueStopped": lambda simulation, _: simulation.configure(
        config(gpus=64, stopPolicy="HoldAndDrain")
    ),
    "NodeDrain": lambda simulation, uids: [simulation.report(uid, drain=DrainRequest()) for uid in uids],
    "QuotaLowered": order,
}


def service(allowed=1, **spec):
    simulation = ScriptedLifecycle(nodes=8, gpus=64)
    for uid in REPLICAS:
        simulation.add(uid, **spec)
    cover(simulation, REPLICAS, allowed)
    return simulation


@pytest.mark.parametrize("reason", CAUSES)
def test_replicas_that_share_a_budget_leave_one_at_a_time(reason):
    simulation = service()
    simulation.block(SyncJob)
    CAUSES[reason](simulation, REPLICAS)
    simulation.advance(200)
    (first,) = evicted(simulation)
    for uid in set(REPLICAS) - {first.uid}:
        assert simulation.condition(uid, "EvictionBlocked") == ("True", reason)
        assert "team/web" in simulation.message(uid, "EvictionBlocked")
        assert len(simulation.decided(uid, "EvictionBlocked")) == 1


@pytest.mark.parametrize("reason", CAUSES)
def test_a_gang_needs_the_budget_for_all_of_its_pods_and_goes_when_it_has_it(reason):
    simulation = ScriptedLifecycle(nodes=8, gpus=64)
    simulation.add("a", pods=3)
    cover(simulation, "a", allowed=2, pods=3)
    CAUSES[reason](simulation, "a")
    simulation.restart()
    assert "all 3 of its pods" in simulation.message("a", "EvictionBlocked")
    cover(simulation, "a", allowed=3, pods=3)
    assert [each.reason for each in evicted(simulation)] == [reason]
    assert simulation.condition("a", "EvictionBlocked") is None
    assert replay(as_logged(evicted(simulation)[0])).matches


def test_the_next_replica_leaves_as_soon_as_the_budget_has_recovered():
    simulation = service()
    simulation.block(SyncJob)
    CAUSES["NodeDrain"](simulation, "ab")
    cover(simulation, "b", allowed=0)
    simulation.block()
    cover(simulation, "b", allowed=1)
    assert [each.uid for each in evicted(simulation)] == ["a", "b"]


def test_a_window_starts_early_enough_for_every_turn():
    simulation = service()
    open_window(simulation, REPLICAS, 3600)
    simulation.advance(3600 - 4 * 300 - 1)
    assert not evicted(simulation)
    simulation.advance(200)
    assert {each.actor for each in evicted(simulation)} == {"maintenancewindow/firmware"}
    simulation.advance(3 * 300)
    assert simulation.running() == dict.fromkeys(REPLICAS, 2)
    assert not any(simulation.decided(uid, "BudgetOverridden") for uid in REPLICAS)


@pytest.mark.parametrize(
    ("cause", "seconds"),
    [
        (lambda simulation: open_window(simulation, "a", 200), 200),
        (lambda simulation: open_window(simulation, "a", -5), 300),
        (lambda simulation: order(simulation, "a", START + 500), 500),
        (lambda simulation: CAUSES["ClusterQueueStopped"](simulation, "a"), 1800),
    ],
)
@pytest.mark.parametrize("recovery", ["restart", "checkpoint"])
def test_a_budget_protects_until_the_deadline_and_the_notice_ends_by_then(cause, seconds, recovery):
    simulation = service(allowed=0, recovery=recovery)
    cause(simulation)
    assert simulation.engine.desired_job("a").notice_deadline is None
    simulation.advance(10)
    simulation.restart()
    simulation.advance(seconds - 11)
    assert not evicted(simulation)
    assert simulation.engine.desired_job("a").notice_deadline == (
        START + seconds if recovery == "checkpoint" else None
    )
    simulation.advance(1)
    assert {each.uid for each in evicted(simulation)} == ({*REPLICAS} if seconds == 1800 else {"a"})
    assert len(simulation.decided("a", "BudgetOverridden")) == 1


def test_past_the_deadline_a_budget_is_still_spent_as_far_as_it_goes_and_the_rest_is_recorded():
    simulation = service()
    simulation.block(SyncJob)
    order(simulation, REPLICAS, START)
    assert len(evicted(simulation)) == 4
    assert sum(len(simulation.decided(uid, "BudgetOverridden")) for uid in REPLICAS) == 3


def test_a_deadline_holds_even_if_the_budget_cannot_be_written():
    simulation = service()
    simulation.blocked = (SpendBudgets,)
    order(simulation, "a", START + 100)
    simulation.advance(99)
    assert not evicted(simulation)
    simulation.advance(1)
    assert evicted(simulation)


def test_a_notice_is_given_again_if_the_budget_went_to_another_meanwhile():
    simulation = service(recovery="checkpoint")
    CAUSES["NodeDrain"](simulation, "a")
    cover(simulation, REPLICAS, allowed=0)
    simulation.advance(1000)
    assert (evicted(simulation), simulation.status("a").notice) == ([], None)
    cover(simulation, REPLICAS, allowed=1)
    assert simulation.status("a").notice.deadline == simulation.now + 120


def test_a_drain_that_was_given_up_does_not_stop_the_job_later():
    simulation = service(allowed=0)
    simulation.report("a", drain=DrainRequest(expires_at=Time(START + 30)))
    simulation.advance(30)
    assert simulation.condition("a", "EvictionBlocked") is None
    cover(simulation, REPLICAS, allowed=4)
    assert not evicted(simulation)


def test_a_victim_whose_budget_was_taken_is_spared_when_its_preemptor_goes():
    simulation = ScriptedLifecycle(preemption=PREEMPTING)
    simulation.add("low", pods=2, recovery="checkpoint")
    cover(simulation, ["low"], allowed=2, pods=2)
    simulation.add("high", priority=9)
    cover(simulation, ["low"], allowed=0, pods=2)
    simulation.advance(120)
    assert simulation.condition("low", "EvictionBlocked") == ("True", "Preempted")
    simulation.finish("high")
    cover(simulation, ["low"], allowed=2, pods=2)
    simulation.advance(1000)
    assert (simulation.running(), simulation.condition("low", "EvictionBlocked")) == ({"low": 1}, None)


def test_a_drain_waits_without_a_limit_and_its_wait_does_not_count_for_a_stopped_queue():
    simulation = service(allowed=0)
    CAUSES["NodeDrain"](simulation, "a")
    simulation.advance(100_000)
    CAUSES["ClusterQueueStopped"](simulation, "a")
    simulation.advance(1799)
    assert not evicted(simulation)
    simulation.advance(1)
    assert not simulation.running()


def test_a_budget_stays_spent_until_the_pods_are_deleted(monkeypatch):
    simulation, paid = service(), []
    monkeypatch.setattr(simulation, "_spend_budgets", lambda _: paid.append(simulation.now - START) or "")
    simulation.block(SyncJob)
    CAUSES["NodeDrain"](simulation, "a")
    simulation.advance(100)
    simulation.restart()
    simulation.advance(1000)
    assert paid == [0, 45, 90, 100]


def test_a_hold_does_not_wait_for_a_budget():
    simulation = service(allowed=0)
    simulation.set_active("a", False)
    assert "a" not in simulation.running()


@pytest.mark.parametrize("cause", CAUSES)
def test_a_budget_that_was_not_observed_yet_holds_the_stop_too(cause, monkeypatch):
    simulation = ScriptedLifecycle(nodes=8, gpus=64)
    simulation.add("a")
    monkeypatch.setattr(simulation, "_spend_budgets", lambda _: "team/new")
    CAUSES[cause](simulation, "a")
    assert (simulation.running(), simulation.condition("a", "EvictionBlocked")) == ({"a": 1}, ("True", cause))


@pytest.mark.parametrize(("cause", "deadline"), [("Maintenance", 300), ("ClusterQueueStopped", 1805)])
def test_a_stop_that_gets_no_response_says_so_and_keeps_its_deadline(cause, deadline):
    simulation = ScriptedLifecycle(nodes=8, gpus=64)
    simulation.add("a")
    simulation.blocked = (SpendBudgets,)
    CAUSES[cause](simulation, "a")
    simulation.advance(deadline - 1)
    assert simulation.running() == {"a": 1}
    assert "has not been able to read" in simulation.message("a", "EvictionBlocked")
    simulation.advance(1)
    assert [each.reason for each in evicted(simulation)] == [cause]


@pytest.mark.parametrize("cause", ["ClusterQueueStopped", "QuotaLowered"])
def test_a_job_that_was_not_resumed_yet_is_stopped_without_asking(cause):
    simulation = ScriptedLifecycle(nodes=8, gpus=64)
    simulation.blocked = (UpdateStatus, SpendBudgets)
    simulation.add("a")
    assert simulation.engine.workloads["a"].phase == "Admitted"
    CAUSES[cause](simulation, "a")
    assert [each.reason for each in evicted(simulation)] == [cause]
