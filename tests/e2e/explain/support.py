"""Explains through the command line, and carries out the commands that it prints."""

import json
import shlex

from tests.harness.api import condition


def wait_blocked(cluster, job, reason, kind="QuotaReserved"):
    cluster.wait(lambda: condition(cluster.workload(job), kind)["reason"] == reason, f"{job} to be {reason}")
    return condition(cluster.workload(job), kind)["message"]


def muster(cluster, *arguments, **options):
    return cluster.muster(*arguments, "-n", cluster.namespace, **options)


def explain(cluster, name, *flags):
    return json.loads(muster(cluster, "explain", name, "-o", "json", *flags).stdout)


def follow(cluster, explanation, kind):
    advice = {each["kind"]: each for each in explanation["advice"]}
    assert kind in advice, explanation
    for command in advice[kind]["commands"]:
        program, *arguments = shlex.split(command)
        {"kubectl": cluster.kubectl, "muster": cluster.muster}[program](*arguments)


def add_tenant(cluster):
    """The flags that act as a user who has the shipped tenant role in this namespace, and nothing else."""
    rbac = "rbac.authorization.k8s.io"
    cluster.create(
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "tenant"},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "muster-tenant"},
            "subjects": [{"apiGroup": rbac, "kind": "User", "name": "tenant"}],
        }
    )
    return "--as", "tenant"
