import yaml

from muster.shipped import CONFIG
from tests.harness import builders

EXAMPLE = CONFIG / "examples/kueue/v1beta1.yaml"


def kueue_crd(kind):
    plural = "topologies" if kind == "Topology" else kind.lower() + ("es" if kind.endswith("s") else "s")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.kueue.x-k8s.io"},
        "spec": {
            "group": "kueue.x-k8s.io",
            "scope": "Namespaced" if kind == "LocalQueue" else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_the_converted_example_applies_and_runs_a_job_with_kueues_label(cluster):
    cluster.add_nodes(labels={builders.MODEL: "H100"})
    cluster.kubectl("apply", "--validate=strict", "-f", "-", input=cluster.muster("import", EXAMPLE).stdout)
    cluster.create(builders.job("train", pods=2, gpus=8, labels={"kueue.x-k8s.io/queue-name": "vision"}))
    cluster.wait_running(2, job="train")
    assert cluster.workload("train")["status"]["admission"]["clusterQueue"] == "vision"


def test_a_live_cluster_converts_as_its_files_do(cluster):
    assert "does not serve kueue.x-k8s.io" in cluster.muster("import", check=False).stderr
    *objects, configuration = yaml.safe_load_all(EXAMPLE.read_text())
    definitions = [kueue_crd(kind) for kind in {obj["kind"] for obj in objects}]
    cluster.create(*definitions)
    for definition in definitions:
        kind = definition["spec"]["names"]["kind"]
        cluster.wait(lambda kind=kind: cluster.list(f"{kind}.kueue.x-k8s.io") == [], f"{kind} to be served")
    data = {"controller_manager_config.yaml": yaml.dump(configuration)}
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kueue-manager-config"},
        "data": data,
    }
    cluster.create(*objects, config_map)

    live = cluster.muster("import").stdout
    assert live.replace(f"  namespace: {cluster.namespace}\n", "") == cluster.muster("import", EXAMPLE).stdout
    cluster.kubectl("apply", "--validate=strict", "--dry-run=server", "-f", "-", input=live)
