"""Writes the kustomize base from the Helm chart, so that both install the same thing: `make manifests`."""

import subprocess
from pathlib import Path

import yaml

from muster.sandbox.tools import install

FOLDER = Path(__file__).parent
KUBE_SCHEDULER = "1.34.3"
_TEMPLATES = ("config", "deployment", "services", "network-policy")
_NOTICE = "# Written by `make manifests`. Edit the chart or base/ instead.\n"


def rendered() -> dict[Path, str]:
    helm = install("kubernetes-helm", ["kubernetes-helm"]) / "helm"
    command = [str(helm), "template", "muster", str(FOLDER / "chart"), "--namespace=muster-system"]
    # One replica, because the certificates of two cannot be shipped.
    command += ["--set=replicas=1", f"--kube-version={KUBE_SCHEDULER}"]
    command += [f"--show-only=templates/{name}.yaml" for name in _TEMPLATES]
    workload = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    files = (
        sorted(FOLDER.glob("crds/*.yaml")) + sorted(FOLDER.glob("base/*.yaml")) + [FOLDER / "workload.yaml"]
    )
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": [str(path.relative_to(FOLDER)) for path in files],
    }
    return {
        FOLDER / "workload.yaml": f"{_NOTICE}{workload.strip()}\n",
        FOLDER / "kustomization.yaml": _NOTICE + yaml.safe_dump(kustomization),
    }


if __name__ == "__main__":
    for path, text in rendered().items():
        path.write_text(text)
