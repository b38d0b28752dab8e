"""How long a standby takes to replace a crashed leader, with the shipped configuration."""

import signal
import time

from tests.drills.rig import EXTENDER, PARTS, SCHEDULER, SIDECAR
from tests.drills.stage import staged

TARGET_SECONDS = 20
_SERVING = {
    EXTENDER: "muster_extender_leading 1.0",
    SIDECAR: "muster_admission_leader 1.0",
    SCHEDULER: 'leader_election_master_status{name="kube-scheduler"} 1',
}


def measure(rig, seed):
    """Yields (part, signal, seconds until the standby leads with its state rebuilt)."""
    with staged(rig, seed) as stage:
        for part in PARTS:
            for how in (signal.SIGKILL, signal.SIGTERM):
                yield part, how, _replace_leader(stage, part, how)


def _replace_leader(stage, part, how):
    # Just after a renewal is the worst moment, since the standby then waits for the whole lease.
    leader = stage.rig.leader(part, since=time.time())
    (standby,) = {part, f"{part}-2"} - {leader}
    began = time.time()
    with stage.sandbox.down(leader, how):
        stage.wait(lambda: _SERVING[part] in stage.sandbox.fetch(standby, "/metrics"), f"{standby} to lead")
        seconds = time.time() - began
        stage.wait(lambda: stage.progress.stepped_at > began + seconds, "admission to go on")
    return seconds
