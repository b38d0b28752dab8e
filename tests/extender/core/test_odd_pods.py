"""A pod in a call is refused or harmless, whichever of its values has the wrong type."""

import copy
import json

import pytest

from extender.core.pods import pod_of
from extender.server import extender_protocol
from kube.api.meta import decode, encode
from kube.api.reservation import Reservation
from tests.extender.scripted import ScriptedExtender
from tests.harness.builders import HOST, container, pod

TERM = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "x"}}}
RICH = pod(
    "p",
    "g",
    annotations={"muster.dev/rank": "0", "muster.dev/podset-preferred-topology": HOST},
    containers=[container(gpus=1, ports=[{"hostPort": 80, "protocol": "TCP", "hostIP": "0.0.0.0"}])],
    nodeSelector={"kubernetes.io/os": "linux"},
    tolerations=[{"key": "a", "operator": "Exists"}],
    affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}},
    topologySpreadConstraints=[TERM | {"maxSkew": 1}],
    volumes=[{"persistentVolumeClaim": {"claimName": "data"}}],
    priority=1,
) | {"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "no"}]}}
RICH["metadata"] |= {"namespace": "ns", "uid": "u", "resourceVersion": "1"}


def paths(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, each in inner:
        yield (*path, step)
        yield from paths(each, (*path, step))


@pytest.mark.parametrize("odd", [None, -1, 1.5, "x", ["x"], {"x": 1}], ids=repr)
def test_an_odd_value_anywhere_is_refused_or_leaves_the_gang_reconcilable(odd):
    planned = 0
    for *above, last in paths(RICH):
        raw = parent = copy.deepcopy(RICH)
        for step in above:
            parent = parent[step]
        parent[last] = odd
        try:
            record = pod_of(extender_protocol.checked_pod(raw, json.dumps(raw).encode()))
        except (extender_protocol.Malformed, *extender_protocol.UNREADABLE):
            continue
        extender = ScriptedExtender(per_rack=1)
        extender.add_group("g", 1)
        extender.ledger.observe(record, extender.now)
        extender.run(0.5, schedule=False)
        if reservation := extender.reservation("g"):
            planned += 1
            assert decode(encode(reservation.to_object(1)), Reservation).spec.gang == reservation.gang, (
                above,
                last,
            )
    assert planned
