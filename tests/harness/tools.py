"""Programs that tests need, installed the way the sandbox installs its control plane."""

import os

from muster.sandbox.tools import DEFAULT_KUBERNETES, control_plane, install

KUBERNETES = os.environ.get("MUSTER_TEST_KUBERNETES", DEFAULT_KUBERNETES)
_PACKAGES = {"helm": "kubernetes-helm", "promtool": "prometheus"}


def tool(program):
    """The path of kubectl, helm, kustomize, shellcheck, promtool or another conda-forge program."""
    if program in ("kubectl", "kube-scheduler"):
        return str(control_plane(KUBERNETES) / program)
    package = _PACKAGES.get(program, program)
    return str(install(package, [package]) / program)
