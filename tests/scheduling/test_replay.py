"""A recorded decision is taken again from its recorded inputs."""

import msgspec
import pytest

from admission.policy.scheduling.replay import replay
from tests.scheduling.builders import WITHIN, World, flavor, nodes, queue


@pytest.fixture
def world():
    machines = nodes(1) + nodes(1, model="a100")
    world = World(
        machines, queue("main", {"h100": 4, "a100": 8}, preemption=WITHIN), flavor("h100"), flavor("a100")
    )
    world.add("first", gpus=6)
    world.add("part", pods=8, least=2)
    world.add("waits", gpus=4)
    world.add("urgent", gpus=8, priority=1)
    world.add("huge", gpus=8, pods=2)
    return world


def test_every_kind_of_decision_replays_to_the_same_result(world):
    replays = world.replays()
    assert all(each.matches for each in replays)
    assert [each.replayed for each in replays[:4]] == [
        "grant 1 pods on a100",
        "grant 4 pods on h100",
        "wait for quota",
        "preempt for 1 pods on a100",
    ]
    assert replays[-1].replayed.startswith("reject (ExceedsMaxQuota)")
    assert replays[2].steps[0] == "h100: 4 nvidia.com/gpu short in main"


def test_other_inputs_give_another_result(world):
    inputs = msgspec.to_builtins(world.decided("QuotaReserved", "first")[0].inputs)
    inputs["path"][0]["used"] = [8]
    assert not replay(inputs).matches


@pytest.mark.parametrize(
    "inputs",
    [
        None,
        {},
        {"kind": "Choice"},
        {"kind": "Quota", "decided": "", "slots": [], "path": [], "options": [], "mayBorrow": True},
    ],
)
def test_a_foreign_or_damaged_record_is_a_value_error(inputs):
    with pytest.raises(ValueError, match=r"Expected|missing|incomplete"):
        replay(inputs)
