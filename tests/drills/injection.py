"""One try at a fault. It counts only if it lands during active admission and is seen to take effect."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from tests.drills.stage import Stage


@dataclass(frozen=True)
class Kind:
    name: str
    inject: Callable[["Injection"], object]
    """Calls `strike` just before the damage, repairs what it broke, and says whether it took effect."""
    needs: frozenset[str]
    """Two faults that need the same thing do not overlap."""
    cheap: bool = False


@dataclass
class Injection:
    kind: Kind
    stage: Stage
    chance: Random
    landed_at: float | None = None
    jobs_hit: set[str] = field(default_factory=set)
    counted: bool = False

    def run(self):
        self.counted = bool(self.kind.inject(self)) and self.landed_at is not None
        return self

    def strike(self):
        """Waits for a random moment just after a new step of admission. Returns a gang then in flight."""
        progress, since = self.stage.progress, time.time()

        def moment():
            if progress.stepped_at > since:
                time.sleep(self.chance.uniform(0, 0.25))
                return progress.stepped_at > time.time() - 2 and self.land()
            return None

        starts = self.stage.wait(moment, f"admission to go on, before {self.kind.name}")
        return max(starts, key=lambda start: start.reserved_at)

    def land(self):
        """The gangs that hold a Reservation and are not yet wholly bound. Without any, nothing has landed."""
        if starts := self.stage.progress.in_flight():
            self.landed_at, self.jobs_hit = time.time(), {start.job for start in starts}
        return starts
