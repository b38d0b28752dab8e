"""One measurement each."""

import statistics
import time
from contextlib import ExitStack

from benchmarks.cluster import meter
from benchmarks.cluster.stage import NAMESPACE, NODES_PER_RACK, NODES_PER_ZONE, QUEUES, Stage, job, queue
from benchmarks.cluster.systems import MUSTER_PROCESSES, Muster, System
from kube.resources import Json
from tests.harness import builders
from tests.harness.api import condition
from tests.harness.builders import RACK, ZONE
from tests.harness.waiting import wait

MEMBERS = 8
BLOCKED_NAMESPACE = "blocked"
BLOCKED_QUEUES = 500
WAITING_NAMESPACE = "waiting"
_WITHIN_FOUR_GPUS = ((1, 4), (2, 2), (4, 1), (1, 1), (3, 1), (1, 2))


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
            stage.settle(2.0)  # The last Job's status and Events are written a second after its start.
            began = time.monotonic()
            stage.api.request("POST", stage.api.path("Job", NAMESPACE), body)
            times.append((bound.reached(number * MEMBERS) - began) * 1000)
    print(f"  {system.name}: one Job in {sorted(map(round, times))} ms")
    return statistics.median(times)


def large_gang(stage: Stage, system: System, pods: int) -> float:
    """Seconds until a gang that requires one zone is bound whole. Its pods have 4 GPUs, if that fits."""
    gpus = next(each for each in (4, 2, 1) if each * pods <= 8 * min(stage.nodes, NODES_PER_ZONE))
    with stage.bindings() as bound:
        pids, writes = stage.pids(), meter.writes(stage.sandbox)
        cpu, began = meter.cpu_seconds(pids), time.monotonic()
        stage.create([job(stage.name("large"), system.prefix, "team-0", pods, gpus, ZONE)])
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
    """Each queue's first job takes all its quota and never ends. No two of the others are alike."""
    names = [f"full-{number}" for number in range(min(BLOCKED_QUEUES, stage.nodes // 2))]
    if not have:
        stage.add_namespace(BLOCKED_NAMESPACE)
        queues = (body for name in names for body in queue(name, gpus=4))
        stage.create(queues, BLOCKED_NAMESPACE)
        running = (job(stage.name("full"), Muster.prefix, name, pods=1) for name in names)
        with meter.Bindings(stage.api, BLOCKED_NAMESPACE) as bound:
            stage.create(running, BLOCKED_NAMESPACE)
            bound.reached(len(names))

    def blocked(number: int) -> Json:
        pods, gpus = _WITHIN_FOUR_GPUS[number // len(names) % len(_WITHIN_FOUR_GPUS)]
        name = stage.name("blocked")
        return job(name, Muster.prefix, names[number % len(names)], pods, gpus, cpu=f"{1000 + number}m")

    stage.create(map(blocked, range(have, want)), BLOCKED_NAMESPACE)
    until_pending(stage, BLOCKED_NAMESPACE, want)


def block_gangs(stage: Stage, gangs: int) -> None:
    """Gangs of different sizes that have their quota, and need more of one rack than any rack has."""
    stage.add_namespace(WAITING_NAMESPACE)
    stage.create(queue("waiting", gpus=1_000_000), WAITING_NAMESPACE)

    def gang(number: int) -> Json:
        gpus = (8, 4, 2, 1)[number % 4]
        pods = NODES_PER_RACK * 8 // gpus + 1 + number // 4
        return job(stage.name("waiting"), Muster.prefix, "waiting", pods, gpus, cpu=f"{1000 + number}m")

    stage.create(map(gang, range(gangs)), WAITING_NAMESPACE)
    until_pending(stage, WAITING_NAMESPACE, gangs)


def until_pending(stage: Stage, namespace: str, count: int) -> None:
    def all_judged() -> bool:
        stage.settle()
        workloads = stage.api.request("GET", stage.api.path("Workload", namespace))["items"]
        return sum(condition(one, "QuotaReserved").get("status") == "False" for one in workloads) == count

    wait(all_judged, f"{count} jobs to wait", 900 + count / 20)


def job_after_an_end(stage: Stage, repeats: int = 7) -> float:
    """Median milliseconds to the last binding of a Job that is created as another's Reservation goes."""
    times, api = [], stage.api
    with stage.bindings() as bound:
        for _ in range(repeats):
            before = len(bound)
            ending = job(stage.name("ending"), Muster.prefix, "team-1", pods=1, gpus=1, runtime=2)
            stage.create([ending])
            bound.reached(before + 1)
            reservations = api.path("Reservation", NAMESPACE)
            (own,) = (
                each["metadata"]["name"]
                for each in api.request("GET", reservations)["items"]
                if ending["metadata"]["name"] in each["spec"]["gangName"]
            )
            deadline = time.monotonic() + 120
            while api.request("GET", reservations, fieldSelector=f"metadata.name={own}")["items"]:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the Reservation {own} was not released")
                time.sleep(0.01)
            began = time.monotonic()
            api.request("POST", api.path("Job", NAMESPACE), job(stage.name("next"), Muster.prefix, "team-0"))
            times.append((bound.reached(before + 1 + MEMBERS) - began) * 1000)
    print(f"  one Job after another's end in {sorted(map(round, times))} ms")
    return statistics.median(times)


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
        cpu, began = meter.cpu_seconds(stage.pids()), time.monotonic()
        for name in MUSTER_PROCESSES:
            (stage.sandbox.dir / f"{name}.hold").unlink()
    muster.wait_leading()
    seconds = time.monotonic() - began
    print(f"  restart in {seconds:.1f} s; CPU seconds {meter.since(cpu, meter.cpu_seconds(stage.pids()))}")
    return seconds


def idle(stage: Stage, seconds: float = 10) -> tuple[float, dict[str, float]]:
    """Muster's share of one core, and every write that the API server took, while nothing happens."""
    stage.settle()
    pids = {name: stage.sandbox.pid(name) for name in MUSTER_PROCESSES}
    cpu, writes = meter.cpu_seconds(pids), meter.writes(stage.sandbox)
    time.sleep(seconds)
    share = sum(meter.since(cpu, meter.cpu_seconds(pids)).values()) / seconds
    return share, meter.since(writes, meter.writes(stage.sandbox))
