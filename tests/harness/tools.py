"""Programs that tests need, installed the way the sandbox installs its control plane."""

import os
import shutil

import pytest

from muster.sandbox.tools import DEFAULT_KUBERNETES, control_plane, install

KUBERNETES = os.environ.get("MUSTER_TEST_KUBERNETES", DEFAULT_KUBERNETES)
_PACKAGES = {"helm": "kubernetes-helm"}


def tool(program):
    """The path of kubectl, helm, kustomize, shellcheck, prometheus or another conda-forge program."""
    if program in ("kubectl", "kube-scheduler"):
        return str(control_plane(KUBERNETES) / program)
    package = _PACKAGES.get(program, program)
    return str(install(package, [package]) / program)


def system_tool(program):
    """A program that conda-forge lacks. The test is skipped without it, except in CI, which installs it."""
    if path := shutil.which(program):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on the PATH")
