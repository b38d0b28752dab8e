"""What a template's claims and ephemeral volumes ask of its pods' nodes."""

import pytest

from kube.objects.volumes import (
    DEFAULT_CLASS,
    Storage,
    VolumeUnavailable,
    claim_of,
    storage_class_of,
    volume_of,
)
from placement.model.constraints import LocalVolumes
from placement.model.gang import HOSTNAME

SPEC = {"storageClassName": "local", "resources": {"requests": {"storage": "1Gi"}}}
NAMED = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}


def ephemeral(name="v", **spec):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": SPEC | spec}}}


def volume(host, **spec):
    terms = [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [host]}]}]
    own = {"storageClassName": "local", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOncePod"]}
    return volume_of(
        {"metadata": {}, "spec": own | {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} | spec}
    )


def storage(*volumes, **claim):
    local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    local["metadata"] = {"annotations": {DEFAULT_CLASS: "true"}}
    claims = {"n/data": claim_of({"metadata": {}, "spec": SPEC | claim})}
    return Storage(claims, dict(enumerate(volumes)), {"local": storage_class_of(local)})


@pytest.mark.parametrize("own", [NAMED, ephemeral(), ephemeral(storageClassName=None)])
def test_only_free_volumes_of_the_right_size_and_mode_count(own):
    useless = {"capacity": {"storage": "1Mi"}}, {"volumeMode": "Block"}, {"claimRef": {"name": "other"}}
    known = storage(volume("a"), volume("a"), volume("b"), *(volume("c", **each) for each in useless))
    found = known.for_spec("n", {"volumes": [own]})
    assert found.local == (LocalVolumes("local", 1, {"a": 2, "b": 1}),)
    assert [host for host in "abc" if found.allows(host, {HOSTNAME: host})] == ["a", "b"]


def test_a_volume_that_names_the_claim_is_the_only_choice():
    known = storage(volume("a"), volume("b", claimRef={"namespace": "n", "name": "data"}))
    found = known.for_claims("n", ["data"])
    assert [host for host in "ab" if found.allows(host, {HOSTNAME: host})] == ["b"] and not found.local


def test_pods_that_share_an_unbound_local_claim_share_a_node_and_one_volume():
    found = storage(volume("a")).for_spec("n", {"volumes": [NAMED]}, pods=4)
    assert found.one_node and not found.local


def test_two_claims_of_a_pod_do_not_count_on_one_volume():
    with pytest.raises(VolumeUnavailable, match="no node has 2 free volumes"):
        storage(volume("a"), volume("b")).for_spec("n", {"volumes": [NAMED, ephemeral("w")]})


def test_a_claim_for_one_pod_is_free_once_its_user_has_ended():
    known, spec = storage(volume("a"), accessModes=["ReadWriteOncePod"]), {"volumes": [NAMED]}
    with pytest.raises(VolumeUnavailable, match="but 2 pods would mount it"):
        known.for_spec("n", spec, pods=2)
    user = {"metadata": {"namespace": "n", "name": "user", "uid": "u"}, "spec": spec | {"nodeName": "a"}}
    known.users.observe(user)
    with pytest.raises(VolumeUnavailable, match="data is ReadWriteOncePod, and the pod user uses it"):
        known.for_spec("n", spec)
    known.users.observe(user | {"status": {"phase": "Succeeded"}})
    assert known.for_spec("n", spec).allows("a", {HOSTNAME: "a"})
