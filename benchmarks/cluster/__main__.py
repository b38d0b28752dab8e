"""Jobs to bound pods: the bare Job controller, Muster and Kueue take turns on one real control plane.

python -m benchmarks.cluster [--kueue BINARY --kueue-manifests PATH] [PART ...]
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks.cluster import runs
from benchmarks.cluster.stage import NODES_PER_ZONE, Stage
from benchmarks.cluster.systems import Bare, Kueue, LeanKueue, Muster, System
from tests.harness.sandbox import Sandbox


def verdict(figure: str, value: float, unit: str, must: float, aim: float) -> None:
    """Which way is better follows from the aim."""
    sign = 1 if aim >= must else -1
    word = "aim met" if sign * value >= sign * aim else "met" if sign * value >= sign * must else "MISSED"
    print(f"= {figure}: {value:.2f} {unit} (must {must:g}, aim {aim:g}): {word}")


def alternate(systems: list[System], rounds: int, **measures: Callable[[System], float]) -> dict:
    """The median of each measure, by system."""
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(rounds):
        for system in systems:
            with system.turn():
                for name, measure in measures.items():
                    samples[name, system.name].append(measure(system))
    medians = {key: statistics.median(values) for key, values in samples.items()}
    for (name, system_name), values in sorted(samples.items()):
        spread = f"{min(values):.1f} to {max(values):.1f}"
        print(f"= {name}, {system_name}: {medians[name, system_name]:.1f} ({spread})")
    return medians


def compare(stage: Stage, muster: Muster, options: argparse.Namespace) -> None:
    """Throughput, one Job, and PodGroups."""
    systems: list[System] = [Bare(muster), muster]
    if options.kueue:
        kueue = Kueue(stage, muster, options.kueue, options.kueue_manifests)
        systems[1:1] = [kueue, LeanKueue(kueue)]
    found = alternate(
        systems,
        options.rounds,
        single_ms=lambda system: runs.single_job(stage, system),
        pods_per_second=lambda system: runs.throughput(stage, system, options.jobs),
    )
    rate, bare_rate = found["pods_per_second", "Muster"], found["pods_per_second", "bare"]
    verdict("pods bound per second", rate / bare_rate, "x bare", 0.8, 1.0)
    for peer in systems[1:-1]:
        verdict("pods bound per second", rate / found["pods_per_second", peer.name], f"x {peer.name}", 2, 2)
    verdict("one 8-pod Job", found["single_ms", "Muster"] / found["single_ms", "bare"], "x bare", 1.25, 1.1)

    groups = options.jobs * 200 // 128

    def group_rate(system: System) -> float:
        return (
            runs.pod_groups(stage, groups)
            if system is muster
            else runs.throughput(stage, system, options.jobs)
        )

    found = alternate([systems[0], muster], options.rounds, beside_groups=group_rate)
    ratio = found["beside_groups", "Muster"] / found["beside_groups", "bare"]
    verdict(f"{groups} PodGroups, half blocked", ratio, "x bare", 0.85, 1.0)


def gang(stage: Stage, muster: Muster, options: argparse.Namespace) -> None:
    """One large gang."""
    pods = options.gang
    pair: list[System] = [Bare(muster), muster]
    found = alternate(pair, options.rounds, gang_seconds=lambda system: runs.large_gang(stage, system, pods))
    ratio = found["gang_seconds", "Muster"] / found["gang_seconds", "bare"]
    verdict(f"a {pods}-pod gang", ratio, "x bare", 1.5, 1.0)


def backlog(stage: Stage, muster: Muster, options: argparse.Namespace) -> None:
    """Throughput behind a growing number of blocked jobs."""
    rates, blocked = {}, 0
    for wanted in (0, options.blocked // 10, options.blocked):
        if wanted:
            runs.block_jobs(stage, blocked, wanted)
        blocked = wanted
        print(f"{blocked} blocked jobs")
        found = alternate(
            [muster], options.rounds, rate=lambda one: runs.throughput(stage, one, options.jobs)
        )
        rates[blocked] = found["rate", "Muster"]
        print(f"= memory with {blocked} blocked jobs: {runs.memory(stage)} MiB")
    verdict(f"throughput with {blocked} blocked jobs", rates[blocked] / rates[0], "x none", 0.8, 0.95)


def waiting(stage: Stage, muster: Muster, options: argparse.Namespace) -> None:
    """One Job just after another ends, while gangs of different sizes wait for nodes."""
    alone = alternate([muster], options.rounds, none_waiting_ms=lambda _: runs.job_after_an_end(stage))
    runs.block_gangs(stage, options.waiting)
    behind = alternate([muster], options.rounds, gangs_waiting_ms=lambda _: runs.job_after_an_end(stage))
    ratio = behind["gangs_waiting_ms", "Muster"] / alone["none_waiting_ms", "Muster"]
    verdict(f"one Job after an end, with {options.waiting} gangs waiting", ratio, "x none", 2, 1.1)


def footprint(stage: Stage, muster: Muster, options: argparse.Namespace) -> None:
    """Memory, restart and idling with every GPU in use."""
    pods = stage.nodes * 8
    runs.fill(stage, pods)
    verdict(f"memory with {pods} pods", runs.memory(stage), "MiB", 300, 250)
    seconds = statistics.median(runs.restart(stage, muster) for _ in range(options.rounds))
    verdict("restart to ready", seconds, "s", 6, 3)
    share, writes = runs.idle(stage)
    print(f"= memory after the restart: {runs.memory(stage)} MiB")  # By now it has loaded the usage too.
    print(f"= idle: {share:.1%} of one core; writes {writes}")


PARTS = {part.__name__: part for part in (compare, gang, backlog, waiting, footprint)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=128, help="of 8 pods and 4 GPUs a pod, in each run")
    parser.add_argument("--gang", type=int, default=1024, help="pods of the large gang")
    parser.add_argument("--blocked", type=int, default=10_000)
    parser.add_argument("--waiting", type=int, default=400, help="gangs that wait for nodes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dir", type=Path, help="keep each part's sandbox, with its logs, here")
    parser.add_argument("--binaries", type=Path, help="a folder with another etcd and the kube-* programs")
    parser.add_argument("--kueue", type=Path, help="Kueue's manager binary")
    parser.add_argument(
        "--kueue-manifests",
        type=Path,
        help="its release's manifests.yaml, or its config/components (default: ../config/components)",
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    if options.jobs * 4 > options.nodes:
        parser.error("each job needs four nodes")
    if "gang" in (options.parts or PARTS) and options.gang > 8 * min(options.nodes, NODES_PER_ZONE):
        parser.error(
            f"the large gang needs a GPU for each pod in one zone, of at most {NODES_PER_ZONE} nodes"
        )
    if options.kueue:
        options.kueue_manifests = options.kueue_manifests or options.kueue.parent.parent / "config/components"
        if missing := [path for path in (options.kueue, options.kueue_manifests) if not path.exists()]:
            parser.error(f"{missing[0]} does not exist")
    return options


def main() -> None:
    options = parse_options()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every restart compiles Muster anew.
    sys.stdout.reconfigure(line_buffering=True)
    arguments = ["--binaries", options.binaries] if options.binaries else []
    for name in options.parts or PARTS:
        print(f"{name}, {options.nodes} nodes: {PARTS[name].__doc__}")
        with (
            tempfile.TemporaryDirectory() as scratch,
            Sandbox(Path(options.dir or scratch, name), *arguments) as sandbox,
        ):
            stage = Stage(sandbox)
            stage.grow_to(options.nodes)
            muster = Muster(stage)
            try:
                PARTS[name](stage, muster, options)
            finally:
                muster.come_back()


if __name__ == "__main__":
    main()
