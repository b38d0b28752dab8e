"""The labels of a bound pod. Those of siblings differ only by an index, so the rest is kept once."""

from collections.abc import Iterator, Mapping
from itertools import chain

from kube.interning import interned_labels
from placement.model.constraints import Labels


class IndexedLabels(Mapping[str, str]):
    __slots__ = ("_indexes", "_shared")

    def __init__(self, shared: Labels, indexes: Labels) -> None:
        self._shared, self._indexes = shared, indexes

    def __getitem__(self, key: str) -> str:
        return self._shared[key] if key in self._shared else self._indexes[key]

    def __contains__(self, key: object) -> bool:
        return key in self._shared or key in self._indexes

    def __iter__(self) -> Iterator[str]:
        return chain(self._shared, self._indexes)

    def __len__(self) -> int:
        return len(self._shared) + len(self._indexes)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, IndexedLabels):
            return self._shared == other._shared and self._indexes == other._indexes
        return self._shared | self._indexes == other


def compact_labels(labels: Labels) -> Mapping[str, str]:
    shared, indexes = interned_labels(labels)
    return IndexedLabels(shared, indexes) if indexes else shared
