"""The API server refuses wrong queues and flavors, and names the field."""

import pytest

from tests.harness.api import ApiError
from tests.harness.builders import HOST, RACK, cluster_queue, muster_object

GROUP = {
    "coveredResources": ["cpu"],
    "flavors": [{"name": "f", "resources": [{"name": "cpu", "nominalQuota": 1}]}],
}
LIMITED = {"name": "f", "resources": [{"name": "cpu", "nominalQuota": 1, "lendingLimit": 1}]}
MEMORY = {
    "coveredResources": ["memory"],
    "flavors": [{"name": "f", "resources": [{"name": "memory", "nominalQuota": 1}]}],
}
RENAMED = GROUP | {"flavors": [GROUP["flavors"][0] | {"name": "other"}]}
BORROW = {"policy": "LowerPriority"}


def queue(**spec):
    return cluster_queue("wrong", "f", **spec)


WRONG = [
    (queue(gpus="-1"), "spec.resourceGroups[0].flavors[0].resources[0].nominalQuota"),
    (queue(gpus="lots"), "resources[0].nominalQuota"),
    (queue(gpu_limits={"borrowingLimit": 1}), "need cohortName"),
    (queue(resourceGroups=[GROUP | {"coveredResources": ["cpu", "memory"]}]), "spec.resourceGroups[0]"),
    (queue(resourceGroups=[GROUP | {"flavors": GROUP["flavors"] * 2}]), "spec.resourceGroups[0].flavors[1]"),
    (queue(resourceGroups=[GROUP, RENAMED]), "a resource may be in only one"),
    (queue(resourceGroups=[GROUP, MEMORY]), "a flavor may be in only one"),
    (muster_object("Cohort", "wrong", resourceGroups=[GROUP, MEMORY]), "spec.resourceGroups"),
    (queue(resourceGroups=[GROUP | {"coveredResources": ["memory"]}]), "exactly the coveredResources"),
    (queue(queueingStrategy="LIFO"), "spec.queueingStrategy"),
    (queue(fairSharing={"weight": -1}), "spec.fairSharing.weight"),
    (queue(concurrentAdmissionPolicy={"migration": {"mode": "RetainFirstAdmission"}}), "not supported"),
    (queue(flavorFungibility={"preference": "BorrowingOverPreemption"}), "spec.flavorFungibility"),
    (queue(preemption={"borrowWithinCohort": BORROW}), "spec.preemption"),
    (queue(preemption={"fairSharing": True}), "spec.preemption"),
    (
        queue(preemption={"borrowWithinCohort": {"maxPriorityThreshold": 1}}),
        "spec.preemption.borrowWithinCohort",
    ),
    (queue(loanTermSeconds=60), "loanTermSeconds needs cohortName"),
    (queue(defaultRunSeconds=61, maxRunSeconds=60), "defaultRunSeconds"),
    (queue(allowedRecoveryModes=["checkpoint"]), "defaultRecovery"),
    (
        queue(namespaceSelector={"matchExpressions": [{"key": "a", "operator": "Like"}]}),
        "spec.namespaceSelector",
    ),
    (
        queue(namespaceSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}),
        "spec.namespaceSelector",
    ),
    (muster_object("Cohort", "wrong", resourceGroups=[GROUP | {"flavors": [LIMITED]}]), "need parentName"),
    (muster_object("ResourceFlavor", "wrong", topologyName="racks"), "nodeLabels"),
    (muster_object("ResourceFlavor", "wrong", nodeTaints=[{"key": "a", "effect": "Never"}]), "nodeTaints"),
    (
        muster_object("ResourceFlavor", "wrong", tolerations=[{"operator": "Exists", "value": "a"}]),
        "tolerations",
    ),
    (muster_object("ResourceFlavor", "wrong", nodeLabels={"model": "A 100"}), "spec.nodeLabels"),
    (muster_object("Topology", "wrong", levels=[{"nodeLabel": HOST}, {"nodeLabel": RACK}]), "last level"),
]


def test_wrong_objects_are_refused(cluster):
    messages = []
    for wrong, _ in WRONG:
        with pytest.raises(ApiError) as refusal:
            cluster.create(wrong)
        messages.append(refusal.value.message)
    assert [
        (words, message) for (_, words), message in zip(WRONG, messages, strict=True) if words not in message
    ] == []


def test_a_queue_that_uses_all_of_kueues_fields_applies(cluster):
    cluster.add_queue(
        cohortName="org",
        gpu_limits={"borrowingLimit": "2", "lendingLimit": 1},
        queueingStrategy="StrictFIFO",
        stopPolicy="None",
        namespaceSelector={"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]},
        admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"},
        fairSharing={"weight": "0.5"},
        flavorFungibility={"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"},
        preemption={"reclaimWithinCohort": "Any", "borrowWithinCohort": BORROW | {"maxPriorityThreshold": 0}},
    )
    cluster.wait_condition("ClusterQueue", cluster.name("main"), "Active")


def test_separate_resource_groups_apply(cluster):
    stored = cluster.create(queue(resourceGroups=[RENAMED, MEMORY]))
    assert len(stored["spec"]["resourceGroups"]) == 2
