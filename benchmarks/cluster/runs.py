"""One measurement each."""

import statistics
import time
from contextlib import ExitStack

from benchmarks.cluster import meter
from benchmarks.cluster.stage import NAMESPACE, QUEUES, Stage, job, queue
from benchmarks.cluster.systems import MUSTER_PROCESSES, Muster, System
from tests.harness import builders
from tests.harness.api import condition
from tests.harness.builders import RACK, ZONE
from tests.harness.waiting import wait

MEMBERS = 8
BLOCKED_NAMESPACE = "blocked"
BLOCKED_QUEUES = 500


def throughput(stage: Stage, system: System, jobs: int) -> float:
    """Pods bound per second, from the first Job's creation to the last binding."""
    work = [job(stage.name("job"), system.prefix, f"team-{number % QUEUES}") for number in range(jobs)]
    with stage.bindings() as bound:
        pids, writes = stage.pids(), meter.writes(stage.sandbox)
        cpu, began = meter.cpu_seconds(pids), time.monotonic()
        stage.create(work)
        rate = jobs * MEMBERS / (bound.reached(jobs * MEMBERS) - began)
        print(f"  {system.name}: {rate:.0f} pods/s; CPU seconds {meter.since(cpu, meter.cpu_seconds(pids))}")
        print(f"    writes {meter.since(writes, meter.writes(stage.sandbox))}")
    return rate


def single_job(stage: Stage, system: System, repeats: int = 7) -> float:
    """Median milliseconds from a Job's creation to its last binding, on a quiet cluster."""
    times = []
    with stage.bindings() as bound:
        for number in range(1, repeats + 1):
            body = job(stage.name("single"), system.prefix, "team-0")
            stage.settle()
            began = time.monotonic()
            stage.api.request("POST", stage.api.path("Job", NAMESPACE), body)
            times.append((bound.reached(number * MEMBERS) - began) * 1000)
    print(f"  {system.name}: one Job in {sorted(map(round, times))} ms")
    return statistics.median(times)


def large_gang(stage: Stage, system: System, pods: int) -> float:
    """Seconds until a gang that requires one zone is bound whole."""
    with stage.bindings() as bound:
        pids, writes = stage.pids(), meter.writes(stage.sandbox)
        cpu, began = meter.cpu_seconds(pids), time.monotonic()
        stage.create([job(stage.name("large"), system.prefix, "team-0", pods=pods, level=ZONE)])
        seconds = bound.reached(pods) - began
        spent = meter.since(cpu, meter.cpu_seconds(pids))
        print(f"  {system.name}: {pods} pods in {seconds:.1f} s; CPU seconds {spent}")
        print(f"    writes {meter.since(writes, meter.writes(stage.sandbox))}")
    return seconds


def pod_groups(stage: Stage, groups: int) -> float:
    """Pods bound per second from the first PodGroup's creation. Every other group's pods fit no node."""
    names = [stage.name("group") for _ in range(groups)]
    feasible = groups // 2 * MEMBERS
    with stage.bindings() as bound:
        stage.create(
            builders.pod(f"{name}-{member}", group=name, gpus=4 if number % 2 else 16)
            for number, name in enumerate(names)
            for member in range(MEMBERS)
        )
        stage.settle()
        pids = stage.pids()
        cpu, began = meter.cpu_seconds(pids), time.monotonic()
        stage.create(builders.pod_group(name, MEMBERS, required=RACK) for name in names)
        rate = feasible / (bound.reached(feasible) - began)
        print(f"  PodGroups: {rate:.0f} pods/s; CPU seconds {meter.since(cpu, meter.cpu_seconds(pids))}")
    return rate


def block_jobs(stage: Stage, have: int, want: int) -> None:
    """Each queue has quota for one job. The first takes it and never ends; the others wait for it."""
    if not have:
        stage.add_namespace(BLOCKED_NAMESPACE)
        queues = (body for number in range(BLOCKED_QUEUES) for body in queue(f"full-{number}", gpus=4))
        stage.create(queues, BLOCKED_NAMESPACE)
    first = have + BLOCKED_QUEUES if have else 0
    stage.create(
        (
            job(stage.name("blocked"), Muster.prefix, f"full-{number % BLOCKED_QUEUES}", pods=1)
            for number in range(first, want + BLOCKED_QUEUES)
        ),
        BLOCKED_NAMESPACE,
    )

    def all_judged() -> bool:
        stage.settle()
        workloads = stage.api.request("GET", stage.api.path("Workload", BLOCKED_NAMESPACE))["items"]
        return sum(condition(one, "QuotaReserved").get("status") == "False" for one in workloads) == want

    wait(all_judged, f"{want} jobs to wait", 900)


def fill(stage: Stage, pods: int) -> None:
    """Leaves that many pods of queued 8-pod Jobs running, one GPU each."""
    wave = 250
    with meter.Bindings(stage.api, NAMESPACE) as bound:
        for first in range(0, pods // MEMBERS, wave):
            numbers = range(first, min(first + wave, pods // MEMBERS))
            stage.create(
                job(stage.name("fill"), Muster.prefix, f"team-{n % QUEUES}", gpus=1) for n in numbers
            )
            bound.reached(numbers.stop * MEMBERS)
    stage.settle()


def memory(stage: Stage) -> float:
    """Resident MiB of the extender and the sidecar together."""
    sizes = {name: round(meter.resident_mib(stage.sandbox.pid(name))) for name in MUSTER_PROCESSES}
    print(f"  resident MiB {sizes}")
    return sum(sizes.values())


def restart(stage: Stage, muster: Muster) -> float:
    """Seconds from the death of both processes until both lead again with their state rebuilt."""
    with ExitStack() as dead:
        for name in MUSTER_PROCESSES:
            dead.enter_context(stage.sandbox.down(name))
        began = time.monotonic()
        for name in MUSTER_PROCESSES:
            (stage.sandbox.dir / f"{name}.hold").unlink()
    muster.wait_leading()
    seconds = time.monotonic() - began
    print(f"  restart in {seconds:.1f} s")
    return seconds


def idle(stage: Stage, seconds: float = 10) -> tuple[float, dict[str, float]]:
    """Muster's share of one core, and every write that the API server took, while nothing happens."""
    stage.settle()
    pids = {name: stage.sandbox.pid(name) for name in MUSTER_PROCESSES}
    cpu, writes = meter.cpu_seconds(pids), meter.writes(stage.sandbox)
    time.sleep(seconds)
    share = sum(meter.since(cpu, meter.cpu_seconds(pids)).values()) / seconds
    return share, meter.since(writes, meter.writes(stage.sandbox))
