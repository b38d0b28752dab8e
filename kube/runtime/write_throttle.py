"""Delays writes that only inform, such as Events, while jobs are starting.

The API server limits both.
"""

import math
import time
from collections.abc import Callable

_QUIET_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 15.0


class WriteThrottle:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._noted_at = -math.inf

    def note(self) -> None:
        """Records that a job has just made progress towards its start."""
        self._noted_at = self._clock()

    def delay(self, waited: float) -> float:
        """How much longer a write that has `waited` this long should wait. 0 means that it may go ahead."""
        return max(0.0, min(self._noted_at + _QUIET_SECONDS - self._clock(), LONGEST_DELAY_SECONDS - waited))
