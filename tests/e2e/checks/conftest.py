import pytest


@pytest.fixture
def install(cluster):
    """Installs a CRD that has another project's names and no schema. The test plays its controller."""

    def install_crd(resource, status=False):
        name = f"{resource.plural}.{resource.group}"
        version = {
            "name": resource.version,
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            "subresources": {"status": {}} if status else {},
        }
        names = {"kind": resource.kind, "plural": resource.plural}
        spec = {"group": resource.group, "scope": "Namespaced", "names": names, "versions": [version]}
        cluster.wait(lambda: not cluster.find("CustomResourceDefinition", name), "an earlier CRD to go")
        crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        cluster.create(crd | {"metadata": {"name": name}, "spec": spec})
        cluster.wait_condition("CustomResourceDefinition", name, "Established")
        cluster.wait(lambda: cluster.list(resource.kind) == [], f"{name} to be served")

    return install_crd
