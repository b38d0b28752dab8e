"""Checks that are away or repeat themselves, and quota that is taken back."""

import time

from tests.drills.outside_checks import READY, RETRY, send
from tests.drills.rig import insist
from tests.drills.stage import QUOTAS

_CHANCE_SECONDS = 20
"""How long a fault waits for a job to come its way."""


def stop_controller(injection):
    stage = injection.stage
    stage.controller.down = True
    try:
        if not stage.happens(stage.controller.pending, _CHANCE_SECONDS):
            return False
        injection.land()
        time.sleep(injection.chance.uniform(1, 2))
        return True
    finally:
        stage.controller.down = False


def _with_a_question(injection, fault):
    service, got = injection.stage.service, []
    service.volunteers.put(got)
    (question,) = injection.stage.wait(lambda: got, "a question to the check's service")
    try:
        return fault(service, question, question["workload"]["metadata"]["uid"])
    finally:
        service.resume(question["workload"]["metadata"]["uid"])


def duplicate_callback(injection):
    def fault(service, question, uid):
        injection.stage.happens(injection.land, 2)
        service.approved.add((uid, question["attempt"]))
        return injection.stage.happens(lambda: send(question, READY) == "Duplicate", 3)

    return _with_a_question(injection, fault)


def stale_callback(injection):
    """A Ready for the last attempt arrives while the next one waits for its own answer."""

    def fault(service, question, uid):
        def asked_again():
            return service.withheld[uid]["attempt"] > question["attempt"]

        injection.stage.happens(lambda: send(question, RETRY), 5)
        if not injection.stage.happens(asked_again, _CHANCE_SECONDS):
            return False
        injection.stage.happens(injection.land, 2)
        delivered = injection.stage.happens(lambda: send(question, READY), 2)
        time.sleep(0.5)  # In which a sidecar that believed it would release the job.
        return delivered

    return _with_a_question(injection, fault)


def reclaim_quota(injection):
    """The lender wants all of its share. It took effect if a borrower was preempted."""
    stage = injection.stage

    def lender_is_idle():
        return "owner" not in map(stage.stream.submitted.get, stage.stream.unfinished())

    if not stage.happens(lender_is_idle, _CHANCE_SECONDS):
        return False
    injection.strike()
    before = len(stage.progress.preempted)
    name = stage.stream.submit("owner", QUOTAS["owner"] // 8, 8, runtime=0.2)
    stage.happens(
        lambda: name in stage.progress.finished_at or len(stage.progress.preempted) > before, _CHANCE_SECONDS
    )
    return len(stage.progress.preempted) > before


def lower_quota(injection):
    """The lender's share leaves the cohort, for longer than the watcher allows a decision to be stale."""
    stage = injection.stage

    def set_quota(gpus):
        path = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota"
        change = [{"op": "replace", "path": path, "value": str(gpus)}]
        return insist(stage.cluster.patch, "ClusterQueue", stage.cluster.name("owner"), change, how="json")

    injection.strike()
    lowered = set_quota(0)
    time.sleep(stage.rig.lease + 1)
    set_quota(QUOTAS["owner"])
    return lowered
