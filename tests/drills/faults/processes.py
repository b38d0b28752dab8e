"""Processes that are killed, paused and replaced."""

import asyncio
import threading
import time
from contextlib import ExitStack

import yaml

from muster.shipped import MANIFESTS
from tests.drills.progress import job_in
from tests.drills.rig import EXTENDER, PARTS, insist


def kill(part, injection):
    rig = injection.stage.rig
    rig.leader(part)
    injection.strike()
    leader = rig.leader(part)
    with rig.sandbox.down(leader):
        _await_standby_or_not(part, leader, injection)
    return True


def _await_standby_or_not(part, dead, injection):
    """Half the time the process comes back at once, as after a container's crash."""
    if injection.chance.random() < 0.5:
        injection.stage.rig.leader(part, other_than=dead)


class _BetweenBindings:
    """Lets the first Binding of one gang through, and holds the others."""

    def __init__(self):
        self.job = self.sender = None
        self.first_stored = self.second_held = self.lose_the_rest = False
        self.over = threading.Event()

    async def __call__(self, call, onward):
        if self.over.is_set() or not call.request.path.endswith("/binding"):
            return await onward()
        job = job_in(call.request.path)
        if self.job is None:
            self.job, self.sender = job, call.client
            response = await onward()
            self.first_stored = response.status == 201
            return response
        if job != self.job:
            return await onward()
        self.second_held = True
        while not self.over.is_set():
            await asyncio.sleep(0.02)
        return call.hang_up() if self.lose_the_rest else await onward()


def kill_between_bindings(part, injection):
    stage, trap = injection.stage, _BetweenBindings()
    stage.rig.leader(part)
    with ExitStack() as outage:
        with stage.proxy.applying(trap):
            try:
                stage.wait(lambda: trap.job, "a Binding")
                if not stage.happens(lambda: trap.first_stored and trap.second_held, 2):
                    return False
                victim = trap.sender if part == EXTENDER else stage.rig.leader(part)
                injection.land()
                outage.enter_context(stage.sandbox.down(victim))
                trap.lose_the_rest = part == EXTENDER
            finally:
                trap.over.set()
        _await_standby_or_not(part, victim, injection)
    return trap.job in injection.jobs_hit


def pause(part, injection):
    """Until the standby has the Lease, and has had a moment to use it."""
    rig = injection.stage.rig
    rig.leader(part)
    injection.strike()
    leader = rig.leader(part)
    with rig.sandbox.paused(leader):
        rig.leader(part, other_than=leader)
        time.sleep(injection.chance.uniform(0, 1))
    return True


def restart_api_server(injection):
    """With kube-controller-manager, whose watches would soon back off for a minute at each restart."""
    sandbox = injection.stage.sandbox
    injection.strike()
    with sandbox.down("kube-controller-manager"):
        sandbox.restart("kube-apiserver")
    return _await_leaders(injection.stage.rig)


def _await_leaders(rig):
    now = time.time()
    return [rig.leader(part, since=now) for part in PARTS]


def roll(injection):
    """As an upgrade or a rollback does: the CRDs are applied, then one Pod after the other is replaced."""
    stage = injection.stage
    definitions = [
        yaml.load(path.read_text(), yaml.CSafeLoader) for path in sorted((MANIFESTS / "crds").glob("*.yaml"))
    ]
    injection.strike()
    for definition in definitions:
        # A changed schema makes the API server end the kind's watches, which an identical one would not.
        if definition["spec"]["names"]["kind"] in ("Workload", "Reservation", "PodGroup", "ClusterQueue"):
            definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["title"] = f"{time.time()}"
        insist(stage.cluster.apply, definition)
    for suffix in injection.chance.sample(["", "-2"], 2):
        stage.rig.replace([part + suffix for part in PARTS])
    return _await_leaders(stage.rig)
