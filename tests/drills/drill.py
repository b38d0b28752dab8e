"""Runs a programme of faults, several at a time, and then lets the cluster drain."""

import random
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import NamedTuple

import orjson

from tests.drills import verdicts
from tests.drills.faults.nodes import collect_orphans
from tests.drills.injection import Injection
from tests.drills.progress import Progress
from tests.drills.rig import PATIENCE
from tests.drills.stage import WITNESSES, staged

_AT_ONCE = 5
_LOOK_AHEAD = 24
"""How far a fault may jump the programme, so that cheap ones do not all come first."""
_PER_JOB = 10
"""After so many faults a queued job must start before the next, or they would hit an idle cluster."""
_TRIES = 20


class Outcome(NamedTuple):
    injections: list[Injection]
    progress: Progress
    jobs: int
    seconds: float
    verdicts: dict[str, list[str]]
    """Promise -> how it was broken."""
    gaps: int

    @property
    def passed(self):
        return not any(self.verdicts.values())


def run(rig, programme, seed, tell=lambda injection: None, should_stop=lambda: False):
    began, injections, mishaps = time.time(), [], []
    rig.hurry_schedulers()
    with staged(rig, seed) as stage, stage.repeating(lambda: collect_orphans(stage), 2):
        try:
            for injection in _inject(stage, programme, seed, should_stop):
                injections.append(injection)
                tell(injection)
        except AssertionError as error:
            mishaps.append(str(error))
        stage.stream.flowing = False
        stage.happens(lambda: not stage.stream.unfinished(), PATIENCE)
        stage.happens(lambda: stage.stream.leftovers().keys() <= WITNESSES.keys(), 30)
        missed = Counter(kind.name for kind in programme) - Counter(
            one.kind.name for one in injections if one.counted
        )
        mishaps += [f"{count} of {name} did not land" for name, count in missed.items()]
        history = stage.watcher.history()
        (rig.sandbox.dir / "history.jsonl").write_bytes(
            b"\n".join(orjson.dumps(c._asdict()) for c in history)
        )
        found = verdicts.reach(stage, history) | {
            "every fault landed": mishaps + list(map(repr, stage.errors))
        }
    jobs = len(stage.stream.submitted)
    return Outcome(injections, stage.progress, jobs, time.time() - began, found, verdicts.gaps(history))


def _inject(stage, programme, seed, should_stop):
    """Yields each try as it ends. One that did not count is made again."""
    waiting, running, begun_at = [(kind, _TRIES) for kind in programme], {}, []

    def has_credit():
        return len(begun_at) < _PER_JOB or stage.progress.queued_job_whole_at > begun_at[-_PER_JOB]

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        while waiting or running:
            if not running:
                stage.wait(has_credit, "a queued job to start")
            taken = set().union(*(kind.needs for kind, _ in running.values()))
            for kind, tries in waiting[:_LOOK_AHEAD]:
                if len(running) < _AT_ONCE and not kind.needs & taken and has_credit():
                    waiting.remove((kind, tries))
                    injection = Injection(kind, stage, random.Random(f"{seed}/{len(begun_at)}"))
                    running[threads.submit(injection.run)] = (kind, tries)
                    begun_at.append(time.time())
                    taken |= kind.needs
                elif (kind, tries) == waiting[0]:
                    taken |= kind.needs  # Or one that needs much would wait until the end.
            for done in wait(running, timeout=0.3, return_when=FIRST_COMPLETED).done:
                kind, tries = running.pop(done)
                if not done.result().counted and tries > 1:
                    waiting.insert(_LOOK_AHEAD // 2, (kind, tries - 1))
                yield done.result()
            if should_stop():
                waiting.clear()
