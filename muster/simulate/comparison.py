"""Gives one experiment to each system, and gathers the figures."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from muster.simulate.choices import System
from muster.simulate.experiment import Experiment
from muster.simulate.figures import Report
from muster.simulate.metrics import measure
from muster.simulate.replay import Replay
from muster.simulate.trace import GPU


def compare(
    experiment: Experiment, systems: Sequence[System], on_job: Callable[[System], None] = lambda _: None
) -> Report:
    """`on_job` is called whenever a job finishes."""
    gpus, window = experiment.machines.total(GPU), experiment.window
    with _collecting_rarely():
        results = [
            measure(system, Replay(experiment, system, partial(on_job, system)).run(), gpus, window)
            for system in systems
        ]
    return Report(
        source=experiment.source,
        scenario=experiment.settings.scenario,
        jobs=len(experiment.jobs),
        gpus=gpus,
        window=window,
        assumptions=experiment.assumptions,
        results=results,
    )


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A replay keeps most of what it allocates, so frequent garbage collection costs a tenth for nothing."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
