"""A tenant's use of each resource now, and its decaying average over the past."""

from kube.api.meta import Time
from kube.api.queues import UsageMemory
from placement.model import Resources


class Memory:
    """Changes only when use does; the average at any later time follows by formula."""

    __slots__ = ("at", "average", "half_life", "held")

    def __init__(self, half_life: float, stored: UsageMemory | None, now: float) -> None:
        self.half_life = half_life
        self.at: float = stored.at if stored else now
        self.average: dict[str, float] = dict(stored.average) if stored else {}
        self.held: Resources = dict(stored.held) if stored else {}
        if self.held:
            # What is held now comes back with the Workloads.
            self.add(dict(self.held), -1, now)

    def add(self, resources: Resources, sign: int, now: float) -> None:
        if now > self.at:
            self.average = self.blend(now, 1.0)
            self.at = now
        for resource, amount in resources.items():
            self.held[resource] = self.held.get(resource, 0) + sign * amount
            self.average.setdefault(resource, 0.0)

    def blend(self, now: float, part_of_past: float) -> dict[str, float]:
        """Present use, mixed with this part of the average."""
        kept: float = part_of_past * 0.5 ** (max(0.0, now - self.at) / self.half_life)
        held = self.held
        return {
            resource: held.get(resource, 0) * (1 - kept) + average * kept
            for resource, average in self.average.items()
        }

    def stored(self) -> UsageMemory | None:
        if not self.average:
            return None
        return UsageMemory(
            at=Time(int(self.at)),
            average={resource: round(average, 3) for resource, average in self.average.items()},
            held={resource: amount for resource, amount in self.held.items() if amount},
        )
