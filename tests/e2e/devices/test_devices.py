"""Extended resources, and DRA devices that the real kube-scheduler allocates from published slices."""

from pathlib import Path

import pytest
import yaml

from tests.harness import builders
from tests.harness.api import condition

EXAMPLE = Path(__file__).parents[3] / "config/examples/devices/dra.yaml"
DRA, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"
DEVICES = f"{DRIVER}.deviceclass.resource.k8s.io/devices"
*QUEUE, TEMPLATE, JOB = yaml.safe_load_all(EXAMPLE.read_text())
CLAIMS = JOB["spec"]["template"]["spec"]["resourceClaims"]


def dra_object(kind, name, **spec):
    return {"apiVersion": DRA, "kind": kind, "metadata": {"name": name}, "spec": spec}


def named(obj, name):
    return obj | {"metadata": obj["metadata"] | {"name": name}}


def waiting(cluster, job, reason):
    def check():
        found = condition(cluster.workload(job), "QuotaReserved")
        return found["reason"] == reason and found["message"]

    return cluster.wait(check, f"{job} to wait with {reason}")


@pytest.fixture
def nodes(cluster):
    """Two racks of two nodes, with four devices each."""
    if DRA not in str(cluster.request("GET", "/apis")):
        pytest.skip(f"this Kubernetes does not serve {DRA}")
    expression = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    cluster.create(dra_object("DeviceClass", DRIVER, selectors=[{"cel": {"expression": expression}}]))
    names = cluster.add_nodes(racks=2, per_rack=2, gpus=0)
    devices = [{"name": f"gpu-{index}", "attributes": {"type": {"string": "gpu"}}} for index in range(4)]
    for name in names:
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        cluster.create(
            dra_object("ResourceSlice", name, driver=DRIVER, nodeName=name, pool=pool, devices=devices)
        )
    return names


def test_claimed_devices_count_in_placement_and_in_quota(cluster, nodes):
    stranger = builders.pod(
        "stranger",
        gpus=0,
        schedulerName="default-scheduler",
        nodeSelector={builders.HOST: nodes[0]},
        resourceClaims=CLAIMS,
    )
    cluster.create(*QUEUE, TEMPLATE, stranger)
    cluster.wait_running(1)
    cluster.create(JOB)
    assert set(cluster.wait_running(2, job="train").values()) == set(nodes[2:])
    [assignment] = cluster.workload("train")["status"]["admission"]["podSetAssignments"]
    assert assignment["resourceUsage"][DEVICES] == "8"
    assert sum("allocation" in claim["status"] for claim in cluster.list("ResourceClaim")) == 3

    cluster.create(named(JOB, "next"))
    assert DEVICES in waiting(cluster, "next", "WaitingForQuota")
    quota = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota"
    cluster.patch("ClusterQueue", "dra", [{"op": "replace", "path": quota, "value": 16}], how="json")
    waiting(cluster, "next", "TopologyPlacementFailed")
    cluster.delete("Pod", "stranger")
    assert set(cluster.wait_running(2, job="next").values()) == set(nodes[:2])


def test_a_claim_that_cannot_be_counted_waits_with_the_reason_until_it_can(cluster, nodes):
    everything = {
        "requests": [{"name": "gpus", "exactly": {"deviceClassName": DRIVER, "allocationMode": "All"}}]
    }
    members = [builders.pod(f"m{n}", group="pair", gpus=0, resourceClaims=CLAIMS) for n in range(2)]
    cluster.create(*QUEUE, TEMPLATE | {"spec": {"spec": {"devices": everything}}}, JOB)
    cluster.create(builders.pod_group("pair", 2, required=builders.RACK), *members)
    assert "asks for all devices" in waiting(cluster, "train", "ClaimNotModelled")
    cluster.wait(
        lambda: "asks for all" in condition(cluster.get("PodGroup", "pair"), "PodGroupScheduled")["message"]
    )
    cluster.delete("ResourceClaimTemplate", "four-gpus")
    cluster.create(TEMPLATE)
    racks = [
        cluster.domains(cluster.wait_running(2, **whose).values())
        for whose in ({"job": "train"}, {"group": "pair"})
    ]
    assert sorted(map(sorted, racks)) == [["r1"], ["r2"]]


@pytest.mark.parametrize("resource", ["amd.com/gpu", "nvidia.com/mig-1g.10gb", "google.com/tpu"])
def test_any_extended_resource_is_counted(cluster, resource):
    cluster.add_nodes(per_rack=1, gpus=0, resources={resource: 2})
    roomy = cluster.add_nodes(per_rack=1, gpus=0, resources={resource: 4})
    quotas = [{"name": cluster.add_flavor(), "resources": [{"name": resource, "nominalQuota": 4}]}]
    cluster.add_queue(resourceGroups=[{"coveredResources": [resource], "flavors": quotas}])
    containers = [builders.container(resources={"limits": {resource: 2}})]
    cluster.create(builders.job("pair", 2, "main", required=builders.RACK, containers=containers))
    assert set(cluster.wait_running(2, job="pair").values()) == set(roomy)
    cluster.create(builders.job("more", 1, "main", containers=containers))
    assert resource in waiting(cluster, "more", "WaitingForQuota")
