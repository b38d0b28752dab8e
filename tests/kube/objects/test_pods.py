import pytest

from kube.objects.pods import REQUIRED, constraints_of
from kube.objects.volumes import Storage, VolumeNotReady, claim_of, storage_class_of, volume_of
from placement.model.constraints import HostPort


def test_host_network_ports_and_sidecar_ports_are_host_ports():
    spec = {
        "hostNetwork": True,
        "initContainers": [
            {"ports": [{"containerPort": 1}]},
            {"restartPolicy": "Always", "ports": [{"containerPort": 2, "protocol": "UDP"}]},
        ],
        "containers": [{"ports": [{"containerPort": 3}]}],
    }
    assert constraints_of({"spec": spec}).host_ports == (HostPort(2, "UDP"), HostPort(3))


def test_label_keys_narrow_the_selector_and_soft_spread_is_left_out():
    term = {"topologyKey": "rack", "labelSelector": {}, "matchLabelKeys": ["run"]}
    spec = {
        "affinity": {"podAntiAffinity": {REQUIRED: [term]}},
        "topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}],
    }
    constraints = constraints_of({"metadata": {"labels": {"run": "7"}}, "spec": spec})
    selector = constraints.pod_anti_affinity[0].label_selector
    assert (selector.matches({"run": "7"}), selector.matches({"run": "8"})) == (True, False)
    assert constraints.spread == ()


def local_volume(host, size="10Gi"):
    terms = [{"matchExpressions": [{"key": "host", "operator": "In", "values": [host]}]}]
    spec = {"storageClassName": "local", "capacity": {"storage": size}}
    return volume_of(
        {"metadata": {}, "spec": spec | {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}
    )


def allowed_hosts(claim_spec, bound=True):
    metadata = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"} if bound else {}}
    local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    storage = Storage(
        {"n/data": claim_of({"metadata": metadata, "spec": claim_spec})},
        {"on-a": local_volume("a"), "on-b": local_volume("b", "1Gi")},
        {"local": storage_class_of(local)},
    )
    (selector,) = storage.for_claims("n", ["data"]).affinity
    return [host for host in "abc" if any(term.matches(host, {"host": host}) for term in selector)]


def unbound(size, storage_class="local"):
    return {"storageClassName": storage_class, "resources": {"requests": {"storage": size}}}


@pytest.mark.parametrize(
    ("claim", "hosts"),
    [({"volumeName": "on-b"}, ["b"]), (unbound("1Gi"), ["a", "b"]), (unbound("5Gi"), ["a"])],
)
def test_volumes_tie_a_pod_to_their_nodes(claim, hosts):
    assert allowed_hosts(claim) == hosts


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (unbound("1Ti"), "no free volume matches"),
        (unbound("1Gi", "other"), "is not bound yet"),
        ({"volumeName": "gone"}, "does not exist"),
    ],
)
def test_a_claim_that_no_node_can_mount_says_why(claim, message):
    with pytest.raises(VolumeNotReady, match=message):
        allowed_hosts(claim)


def test_a_claim_that_names_its_volume_still_waits_for_the_volume_controller():
    with pytest.raises(VolumeNotReady, match="is not bound yet"):
        allowed_hosts({"volumeName": "on-b"}, bound=False)
