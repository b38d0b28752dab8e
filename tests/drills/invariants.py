"""The invariants that a drill must not violate, checked against the watcher's record."""

import itertools
import json
import time
from collections import defaultdict

from tests.drills.cluster import BYSTANDERS, QUOTAS
from tests.drills.faults.capacity_reservations import POOL as RESERVED_POOL
from tests.drills.long_running import NOTEBOOK
from tests.drills.progress import attempt_of, job_in
from tests.drills.replicas import retry_call
from tests.harness.api import condition, is_true
from tests.harness.budget_rules import overspent
from tests.harness.judge import Judge
from tests.harness.progress_rules import longest_stalls

GPU_TWICE = "no GPU given twice"
QUOTA = "no quota exceeded"
RELEASE = "no unsafe or double release"
SPLIT = "no gang split across racks"
PARTIAL = "no partial gang left"
LEAK = "no Reservation or quota leaked"
_INVARIANT_OF = {
    "node over its limit": GPU_TWICE,
    "spare given twice": GPU_TWICE,
    "useless spare": SPLIT,
    "faulty node": "no pod bound to a faulty node",
    "quota over its limit": QUOTA,
    "unsafe release": RELEASE,
    "double release": RELEASE,
    "split gang": SPLIT,
    "partly bound gang": PARTIAL,
    "leaked Reservation": LEAK,
}
_LONGEST_PARTIAL_SECONDS = 90
_LONGEST_STALL_SECONDS = 120
"""The drill's start timeout of 60 s, and as long again to stop the job while other faults go on."""
_WORK = ("Pod", "Job", "Workload", "PodGroup", "Reservation")


def check_all(env, history):
    found = {invariant: [] for invariant in _INVARIANT_OF.values()}
    judge = Judge(history, stale_seconds=env.replicas.lease)
    # The watcher excuses decisions that cross a change of quota. None may exceed the highest quota, though.
    never_lowered = [c for c in history if c.kind != "ClusterQueue" or c.obj["metadata"]["generation"] == 1]
    beyond_any = [text for text in Judge(never_lowered).broken if text.startswith("quota")]
    for text in dict.fromkeys([*judge.broken, *judge.unsettled(), *beyond_any]):
        found[_INVARIANT_OF[text.partition(":")[0]]].append(text)
    found[RELEASE] += [*_unapproved(env, history), *_overlapping_attempts(history)]
    found[PARTIAL] += [
        f"{job} stood partly bound for {seconds:.0f} s"
        for job, seconds in partly_bound(env.progress)
        if seconds > _LONGEST_PARTIAL_SECONDS
    ]
    found[LEAK] += [
        f"{job} is over, and still has {what}"
        for job, what in env.stream.leftovers().items()
        if job in env.progress.finished_at
    ]
    unfinished = [f"{job} has not finished" for job in env.stream.unfinished()]
    budgets = retry_call(env.cluster.list, "PodDisruptionBudget")
    return found | {
        "no disruption budget overspent": [text for budget in budgets for text in overspent(history, budget)],
        f"no quota held without progress for {_LONGEST_STALL_SECONDS} s": [
            f"{name} stalled for {seconds:.0f} s"
            for name, seconds in longest_stalls(history, time.time()).items()
            if seconds > _LONGEST_STALL_SECONDS
        ],
        "no queue edit evicts": sorted(set(_evicted_by_edits(history))),
        "every job finishes": [*unfinished, env.cluster.report()] if unfinished else [],
        "running jobs untouched": [*_disturbed_bystanders(env, history), *_replaced_by_growth(env)],
        "no unhandled error in Muster": list(dict.fromkeys(_tracebacks(env.sandbox))),
    }


def gaps(history):
    """How often the watcher had to list again, and so may have missed passing states."""
    times = sorted(change.at for change in history if change.listed and change.kind in _WORK)
    return sum(later - earlier > 1 for earlier, later in itertools.pairwise([0, *times]))


def partly_bound(progress):
    for start in list(progress.starts.values()):
        if start.first_bound_at and start.nodes:
            yield start.job, (start.bound_at or start.released_at or time.time()) - start.first_bound_at


def _unapproved(env, history):
    approvals = {"checked": env.controller.approved, "called": env.service.approved}
    admitted = {
        (
            c.obj["spec"]["queueName"],
            c.obj["metadata"]["name"],
            c.obj["metadata"]["uid"],
            c.obj["status"].get("attempt", 1),
        )
        for c in history
        if c.kind == "Workload" and is_true(c.obj, "Admitted")
    }
    for queue, name, uid, attempt in sorted(admitted):
        if queue in approvals and (uid, attempt) not in approvals[queue]:
            yield f"attempt {attempt} of {name} was admitted, but its check never approved it"


def _overlapping_attempts(history):
    nodes, live = set(), defaultdict(dict)
    for change in history:
        metadata = change.obj["metadata"]
        if change.kind == "Node":
            (nodes.discard if change.deleted else nodes.add)(metadata["name"])
        elif (
            change.kind == "Pod" and (node := change.obj["spec"].get("nodeName")) and job_in(metadata["name"])
        ):
            pods, attempt = live[job_in(metadata["name"])], attempt_of(change.obj)
            if change.deleted or change.obj["status"]["phase"] in ("Succeeded", "Failed"):
                pods.pop(metadata["uid"], None)
            elif metadata["uid"] not in pods:
                if not change.listed and any(a != attempt and n in nodes for a, n in pods.values()):
                    yield f"{metadata['name']} was bound beside another attempt (revision {change.revision})"
                pods[metadata["uid"]] = (attempt, node)


def _disturbed_bystanders(env, history):
    """Once a bystander's pod is Running, nothing at all may be written to it."""
    running = set()
    for change in history:
        name = change.obj["metadata"]["name"]
        if change.kind == "Pod" and job_in(name) in BYSTANDERS:
            if name in running or name not in env.bystander_pods:
                yield f"the pod {name} was made or changed at revision {change.revision}"
            if change.obj["status"]["phase"] == "Running":
                running.add(name)


def _replaced_by_growth(env):
    present = {pod["metadata"]["uid"] for pod in env.progress.all("Pod")}
    for pod in env.elastic_pods:
        if pod["metadata"]["uid"] not in present:
            yield f"{pod['metadata']['name']}, which the elastic job never gave up, is gone"


def _evicted_by_edits(history):
    """The queues outside the cohort are edited too, and only two of their pools are ever emptied."""
    for change in history:
        if change.kind == "Workload" and is_true(change.obj, "Evicted"):
            reason, queue = condition(change.obj, "Evicted")["reason"], change.obj["spec"]["queueName"]
            # An attempt of a replica can end before its next pod runs. That stops no work.
            had_no_pod = queue == "services" and not is_true(change.obj, "PodsReady")
            taken_back = queue == RESERVED_POOL and reason == "Preempted"
            expected = had_no_pod or taken_back or reason in ("Maintenance", "NodeDrain")
            if change.obj["metadata"]["name"].startswith(f"job-{NOTEBOOK}-"):
                expected = reason == "DeactivatedDueToIdleGpus"
            expected = expected or (reason == "RolledBack" and _was_never_admitted(change.obj))
            if reason == "QuotaLowered" or (queue not in QUOTAS and not expected):
                yield f"{change.obj['metadata']['name']} was evicted: {reason}"


def _was_never_admitted(workload):
    """Its last eviction directly followed its quota, as when the extender stops before it stores the plan."""
    actions = [entry["action"] for entry in workload["status"].get("history", ())]
    before_evictions = [first for first, second in itertools.pairwise(actions) if second == "Evicted"]
    return before_evictions[-1:] == ["QuotaReserved"]


def _tracebacks(sandbox):
    for name in ("extender", "extender-2", "admission", "admission-2"):
        for line in sandbox.log(name).splitlines():
            if "Traceback (most recent call last)" in line:
                text = " ".join(map(str, json.loads(line).values())) if line.startswith("{") else line
                yield f"{name}.log: {text[-300:]}"
