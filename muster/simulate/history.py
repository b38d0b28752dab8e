"""What happened to each job in a replay: the raw material of every figure."""

from typing import Literal

from msgspec import Struct

from muster.simulate.trace import Job


class Stint(Struct):
    """One attempt's time on its nodes."""

    start: float
    speed: float
    pairs: int
    crossing_pairs: int
    saved_at: float
    """Work up to this time is kept."""
    end: float | None = None
    stalled_at: float | None = None
    """When one of its nodes fell silent."""
    ending: Literal["finished", "preempted", "stopped"] = "stopped"


class History(Struct):
    job: Job
    stints: list[Stint] = []
    fate: str = ""
    """The policy's last word on a job that never finished."""

    @property
    def finished(self) -> bool:
        return any(stint.ending == "finished" for stint in self.stints)

    def waits(self, end: float) -> list[tuple[float, float]]:
        """The spans in which it waited to start. A job that never started waited until the replay's end."""
        if not self.stints:
            return [(self.job.submit, end)]
        froms = [self.job.submit, *(stint.end for stint in self.stints)]
        return [
            (since, stint.start)
            for since, stint in zip(froms, self.stints, strict=False)
            if since is not None
        ]


class Replayed(Struct):
    histories: list[History]
    end: float
    samples: list[tuple[float, int, int]]
    """The observer's: time, GPUs allocated, free GPUs on partly used nodes."""
    duplicate_runs: int
    overcommitted_pods: int
    cpu_seconds: float
