"""A reconcile is put off only for a change after which it would have nothing to do."""

import pytest

from extender.core.actions import BindPod
from extender.core.barrier import is_short_of_minimum
from placement.model.cards import GPU
from placement.model.gang import Role
from tests.extender.scripted import ScriptedExtender

REQUESTS = {GPU: 8, "cpu": 1000}


@pytest.mark.parametrize(
    ("roles", "first_bind"),
    [
        ([Role("main", 4, REQUESTS)], 4),
        ([Role("main", 4, REQUESTS, min_count=2)], 2),
        ([Role("main", 4, REQUESTS, finished_ranks=(3,))], 3),
        ([Role("main", 2, REQUESTS), Role("later", 2, REQUESTS, stage=1)], 2),
    ],
)
def test_a_bind_call_that_opens_the_barrier_is_never_put_off(roles, first_bind):
    extender = ScriptedExtender(per_rack=4)
    extender.reserve(0, roles=tuple(roles))
    put_off = []
    for rank in range(first_bind):
        assert not extender.actions(BindPod)
        extender.add_queued(f"pod-{rank}", rank)
        extender.offer(f"pod-{rank}")
        put_off.append(is_short_of_minimum(extender.member(f"pod-{rank}"), rank + 1))
        extender.reconcile()
    assert extender.actions(BindPod) and not put_off[-1]
    assert all(put_off[:-1]) or roles[0].finished_ranks or roles[-1].stage


def test_only_pods_that_are_on_their_way_to_a_slot_are_put_off():
    extender = ScriptedExtender(per_rack=2)
    extender.reserve(2)
    urgent = []
    extender.ledger.enqueue = urgent.append
    extender.add_queued("first", 0)
    extender.add_queued("second", 1)
    assert not urgent
    extender.add_queued("extra")
    assert len(urgent) == 1
    rejected = {"type": "PodScheduled", "reason": "Unschedulable", "message": "0/2 nodes are available"}
    extender.change("first", {"conditions": [rejected]})
    assert len(urgent) == 2
    extender.change("second", deletionTimestamp="2026-01-01T00:00:00Z")
    assert len(urgent) > 2
