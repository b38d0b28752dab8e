"""Equal values become one object, and values that only look alike stay apart."""

import msgspec
import pytest

from kube.api.meta import Quantity, Time
from kube.interning import interned, interned_gang, interned_plan
from placement.model.constraints import Constraints
from placement.model.gang import Gang, Role
from placement.model.outcome import Plan


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"cpu": Quantity("1")},
        lambda: frozenset({1, 2}),
        lambda: [Time(1.5)],
        lambda: Constraints(labels={"a": "b"}),
    ],
)
def test_equal_values_become_one(make):
    assert interned(make()) is interned(make())
    assert interned(make()) == make()


def test_types_and_order_are_kept():
    values = [
        (1,),
        [1],
        frozenset({1}),
        {"a": "1", "b": "2"},
        {"b": "2", "a": "1"},
        {"a": Quantity("1")},
        {"a": "1"},
    ]
    assert [repr(interned(each)) for each in values] == list(map(repr, values))
    assert [type(interned(each)["a"]) for each in values[-2:]] == [Quantity, str]


def test_a_large_value_is_not_held_on_to():
    assert interned(list(range(5000))) is not interned(list(range(5000)))


def test_an_amount_beyond_64_bits_is_kept():
    assert interned({"memory": 2**65}) == {"memory": 2**65}


def test_gangs_and_plans_keep_their_meaning():
    rules = Constraints(labels={"job": "a"}, node_selector={"pool": "gpu"})
    gang = Gang((Role("main", 2, {"cpu": 1}, constraints=rules),), "team", levels=("rack",))
    plan = Plan({"main": ("n1", "n2")}, {"rack": "r1"}, {"main": {"rack": "r1"}}, spanned={"rack": 1})
    assert (interned_gang(gang), interned_plan(plan)) == (gang, plan)


def test_a_value_that_is_new_or_large_has_its_parts_interned():
    def gang(count, *avoided):
        return interned_gang(Gang((Role("main", count, {"cpu": 1}),), avoid={"why": avoided}))

    small, other, large = gang(1), gang(2), gang(1, *map(str, range(5000)))
    assert gang(1) is small
    assert small.roles[0].requests is other.roles[0].requests is large.roles[0].requests


def test_an_interned_plan_is_stored_as_it_was():
    plan = Plan({"main": ("n1",)}, spanned={"rack": 1})
    assert msgspec.json.encode(interned_plan(plan)) == msgspec.json.encode(plan)
    full = Plan(
        {"m": ("n",)}, {"a": "b"}, {"m": {"c": "d"}}, {"m": ({"e": "f"},)}, {"g": 1}, {"m": (("h",),)}
    )
    assert interned_plan(full) == full
