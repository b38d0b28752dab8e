"""What each tenant has spent, and what its jobs that have passed may still spend."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from admission.checks.budget import costs
from kube.api.budget import Budget

_FRESH_SECONDS = 1.0


class Standing(NamedTuple):
    budget: str
    cluster_queue: str
    namespace: str


class _Promise(NamedTuple):
    turn: int
    """When a budget shrinks, the last to come is the first to go."""
    gpu_seconds: float


class _Balance(NamedTuple):
    """Running only moves cost from `remaining` to `spent`, so a balance that has aged a little is safe."""

    at: float
    terms: object
    spent: float
    remaining: dict[str, tuple[int, float]]
    """By Workload UID, its turn and what it may still spend."""


class Promises:
    def __init__(
        self, spent: Callable[[Budget, str, float], float], remaining: Callable[[Budget, str, float], float]
    ) -> None:
        """The first function takes a tenant, and the second a Workload's UID."""
        self._spent, self._remaining = spent, remaining
        self._turns = itertools.count()
        self._given: dict[Standing, dict[str, _Promise]] = defaultdict(dict)
        self._balances: dict[str, dict[str, _Balance]] = defaultdict(dict)
        """By budget and tenant. Without them, a burst of jobs would cost the square of its size."""

    def turn_of(self, standing: Standing, uid: str, gpu_seconds: float) -> int:
        """A job that comes to ask for more than it was promised goes to the back."""
        earlier = self._given[standing].get(uid)
        return earlier.turn if earlier and gpu_seconds <= earlier.gpu_seconds else next(self._turns)

    def ahead_of(self, budget: Budget, tenant: str, uid: str, turn: int, now: float) -> tuple[float, float]:
        """What is spent, and what is promised to the other jobs whose turn came earlier."""
        terms, balance = budget.spec, self._balances[budget.key].get(tenant)
        if balance is None or balance.terms != terms or not 0 <= now - balance.at < _FRESH_SECONDS:
            remaining = {
                holder: (promise.turn, self._remaining(budget, holder, now))
                for standing, promises in self._given.items()
                if standing.budget == budget.key and costs.tenant_of(terms, *standing[1:]) == tenant
                for holder, promise in promises.items()
            }
            balance = _Balance(now, terms, self._spent(budget, tenant, now), remaining)
            self._balances[budget.key][tenant] = balance
        others = balance.remaining.items()
        return balance.spent, sum(cost for holder, (own, cost) in others if own < turn and holder != uid)

    def give(self, standing: Standing, ask: costs.Ask, uid: str, turn: int, gpu_seconds: float) -> None:
        self._given[standing][uid] = _Promise(turn, gpu_seconds)
        if balance := self._balances[standing.budget].get(ask.tenant):
            balance.remaining[uid] = turn, ask.remaining

    def restore(self, standing: Standing, uid: str) -> None:
        self._given[standing][uid] = _Promise(next(self._turns), math.inf)

    def withdraw(self, standing: Standing, uid: str) -> bool:
        """Whether there was a promise."""
        if self._given[standing].pop(uid, None) is None:
            return False
        for tenant in standing[1:]:
            self._balances[standing.budget].pop(tenant, None)
        return True
