"""Maps whose copies share their contents, so that the cost of a snapshot does not grow with the pods."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import chain
from typing import Any, Generic, TypeVar

from placement.model.gang import AssignedPod

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_SHARDS = 64
_SMALL_GROUP = 16


class CopyOnWriteMap(Mapping[K, V]):
    """A map whose copies share each shard until one of them writes to it. It has no stable order."""

    def __init__(self) -> None:
        self._shards: list[dict[K, V]] = [{}] * _SHARDS
        self._owned: set[int] = set()

    def __getitem__(self, key: K) -> V:
        return self._shards[hash(key) % _SHARDS][key]

    def __contains__(self, key: object) -> bool:
        return key in self._shards[hash(key) % _SHARDS]

    def __iter__(self) -> Iterator[K]:
        return chain.from_iterable(self._shards)

    def __len__(self) -> int:
        return sum(map(len, self._shards))

    def get(self, key: K, default: Any = None) -> Any:
        return self._shards[hash(key) % _SHARDS].get(key, default)

    def iter_values(self) -> Iterator[V]:
        """The values, several times faster than `values()`."""
        return chain.from_iterable(map(dict.values, self._shards))

    def shard_for_writing(self, key: K) -> dict[K, V]:
        index = hash(key) % _SHARDS
        if index not in self._owned:
            self._shards[index] = self._shards[index].copy()
            self._owned.add(index)
        return self._shards[index]

    def set_or_remove(self, key: K, value: V) -> None:
        """An empty value removes the key."""
        shard = self.shard_for_writing(key)
        if value:
            shard[key] = value
        else:
            shard.pop(key, None)

    def copy(self) -> "CopyOnWriteMap[K, V]":
        clone: CopyOnWriteMap[K, V] = CopyOnWriteMap()
        clone._shards = self._shards.copy()
        self._owned = set()
        return clone


class PodIndex(Generic[K]):
    """Pods by group. Copies share each group until one of them writes to it."""

    def __init__(self) -> None:
        self._groups: CopyOnWriteMap[K, dict[str, AssignedPod]] = CopyOnWriteMap()
        self._owned: dict[K, dict[str, AssignedPod]] = {}

    def members(self, group: K) -> tuple[AssignedPod, ...]:
        members = self._groups.get(group)
        return tuple(members.values()) if members else ()

    def iter_values(self) -> Iterator[Collection[AssignedPod]]:
        return map(dict.values, self._groups.iter_values())

    def put(self, group: K, pod: AssignedPod) -> None:
        self._own(group)[pod.key] = pod

    def drop(self, group: K, key: str) -> None:
        members = self._own(group)
        del members[key]
        if not members:
            del self._groups.shard_for_writing(group)[group], self._owned[group]
        elif len(members) < _SMALL_GROUP:
            del self._owned[group]  # The next write copies it. Otherwise swaps would double its table.

    def copy(self) -> "PodIndex[K]":
        clone: PodIndex[K] = PodIndex()
        clone._groups, self._owned = self._groups.copy(), {}
        return clone

    def _own(self, group: K) -> dict[str, AssignedPod]:
        members = self._owned.get(group)
        if members is None:
            shard = self._groups.shard_for_writing(group)
            members = self._owned[group] = shard[group] = dict(shard.get(group, ()))
        return members
