"""Every kind of fault, and the seeded order in which a drill injects them."""

from functools import partial

from tests.drills.faults import admission, network, nodes, processes
from tests.drills.injection import Kind
from tests.drills.rig import EXTENDER, PARTS, SCHEDULER, SIDECAR

MINIMUM_OF_EACH = 10
_WORDS = {EXTENDER: "extender", SIDECAR: "sidecar", SCHEDULER: "scheduler"}


def _kind(name, inject, *needs, cheap=False):
    return Kind(name, inject, frozenset(needs), cheap)


def _partition(injection):
    return network.partition(injection.chance.choice([EXTENDER, SIDECAR]), injection)


# Kubernetes has no write that depends on another object, so nobody can answer for a change that was made
# while they were paused or cut off. Faults that change labels, room or quota therefore need that process.
KINDS = (
    *(_kind(f"kill-{_WORDS[part]}", partial(processes.kill, part), part) for part in PARTS),
    *(
        _kind(
            f"kill-{_WORDS[part]}-mid-gang", partial(processes.kill_between_bindings, part), part, "bindings"
        )
        for part in PARTS
    ),
    *(_kind(f"pause-{_WORDS[part]}", partial(processes.pause, part), part) for part in (EXTENDER, SIDECAR)),
    _kind("api-restart", processes.restart_api_server, *PARTS),
    _kind("rolling-restart", processes.roll, *PARTS),
    _kind("partition", _partition, EXTENDER, SIDECAR),
    _kind("dropped-watches", network.drop_watches, "network", cheap=True),
    _kind("410", network.expire_watches, "network", cheap=True),
    _kind("429", partial(network.refuse, [429]), "network", cheap=True),
    _kind("5xx", partial(network.refuse, [500, 502, 503, 504]), "network", cheap=True),
    _kind("lost-answer", network.lose_answers, "network", cheap=True),
    _kind("check-controller-down", admission.stop_controller, "controller", cheap=True),
    _kind("duplicate-callback", admission.duplicate_callback, "service", cheap=True),
    _kind("stale-callback", admission.stale_callback, "service"),
    _kind("quota-reclaimed", admission.reclaim_quota, "quota"),
    _kind("quota-lowered", admission.lower_quota, "quota", SIDECAR),
    _kind("node-lost", partial(nodes.lose, False), "nodes"),
    _kind("rack-lost", partial(nodes.lose, True), "nodes"),
    _kind("node-flapping", nodes.flap, "nodes", cheap=True),
    _kind("node-relabelled", nodes.relabel, "nodes", EXTENDER),
    _kind("room-taken", nodes.take_room, "nodes", EXTENDER),
)


def programme(kinds, faults, chance):
    """As many of each kind as the total allows, up to the minimum. The rest are cheap ones, if any."""
    each = min(faults // len(kinds), MINIMUM_OF_EACH)
    rest = faults - each * len(kinds)
    if each < MINIMUM_OF_EACH:
        extra = chance.sample(kinds, rest)
    else:
        extra = chance.choices([kind for kind in kinds if kind.cheap] or kinds, k=rest)
    chosen = [*kinds] * each + extra
    chance.shuffle(chosen)
    return chosen
