"""Which gangs are still starting on the plan that they were committed with, and which slots had a pod."""

from itertools import takewhile

from msgspec import Struct

_START_SECONDS = 30.0
_START_SECONDS_PER_POD = 0.1


class _StartingGang(Struct):
    nodes: dict[str, list[str]]
    """By role and rank."""
    committed_at: float
    deadline: float
    narrowed: set[tuple[str, int]] = set()


class StartingGangs:
    """Another replica may have seen a slot's first pod, so only the time tells it from a replacement.

    Deadlines move with the controllers' lag. Pods that are not narrowed cost kube-scheduler ten times as
    much, so a burst of jobs would otherwise be slowest when the control plane is already behind.
    """

    def __init__(self) -> None:
        self._gangs: dict[str, _StartingGang] = {}
        self._lag = self._lag_seen_at = 0.0
        """The longest recent time from a commit to the gang's first pod."""

    def add(self, key: str, nodes: dict[str, list[str]], now: float) -> None:
        for expired in list(takewhile(lambda name: self._is_over(self._gangs[name], now), self._gangs)):
            del self._gangs[expired]
        seconds = _START_SECONDS + _START_SECONDS_PER_POD * sum(map(len, nodes.values()))
        self._gangs[key] = _StartingGang(nodes, now, now + seconds)

    def remove(self, key: str) -> None:
        self._gangs.pop(key, None)

    def take_slot(self, key: str, role: str, rank: int | None, now: float, *, dry_run: bool) -> list[str]:
        """The nodes for a new pod; none if it may be a replacement."""
        if (gang := self._gangs.get(key)) is None or self._is_over(gang, now):
            return []
        nodes = gang.nodes.get(role, [])
        slot = rank if rank is not None else sum(1 for taken, _ in gang.narrowed if taken == role)
        if slot >= len(nodes) or (role, slot) in gang.narrowed:
            return []
        if not dry_run:
            if not gang.narrowed and (lag := now - gang.committed_at) >= self._recent_lag(now):
                self._lag, self._lag_seen_at = lag, now
            gang.narrowed.add((role, slot))
            if len(gang.narrowed) == sum(map(len, gang.nodes.values())):
                self.remove(key)
        return [nodes[slot]] if rank is not None else list(dict.fromkeys(nodes))

    def _recent_lag(self, now: float) -> float:
        return self._lag if now < self._lag_seen_at + _START_SECONDS else 0.0

    def _is_over(self, gang: _StartingGang, now: float) -> bool:
        return now - self._recent_lag(now) >= gang.deadline
