from extender.core.ledger import Ledger
from extender.core.pods import pod_of
from tests.extender.scripted import ScriptedExtender


def test_a_terminating_pod_counts_on_its_node_and_an_ended_one_does_not():
    metadata = {"uid": "u", "name": "p", "namespace": "n", "deletionTimestamp": "2026-01-01T00:00:00Z"}
    pod, ledger = {"metadata": metadata, "spec": {"nodeName": "a", "containers": []}}, Ledger()
    ledger.observe(pod_of(pod), 0.0)
    assert ledger.cluster.assigned_pods["u"].terminating
    ledger.observe(pod_of(pod | {"status": {"phase": "Succeeded"}}), 0.0)
    assert not ledger.cluster.assigned_pods


def test_a_replacement_behind_its_terminating_predecessor_is_not_said_to_lack_capacity():
    extender = ScriptedExtender()
    extender.add_gang("g", 2)
    extender.run()
    extender.change("g-1", deletionTimestamp="2026-01-01T00:00:00Z")
    extender.add_pod("again", "g")
    extender.run(3)
    assert extender.status_of("g").reason == "MemberLost"
