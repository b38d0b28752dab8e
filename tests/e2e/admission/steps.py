"""Steps that several of these tests take."""

import pytest

from tests.harness.api import ApiError, condition


def wait_reason(cluster, name, text, kind="QuotaReserved"):
    """Until a condition of the job's Workload has the text in its reason or message."""

    def check():
        found = condition(cluster.workload(name), kind)
        assert found and text in f"{found['reason']} {found.get('message')}", found
        return found

    return cluster.wait(check, f"{kind} of {name} to say {text}")


def set_active(cluster, name, active):
    cluster.patch("Workload", cluster.workload(name)["metadata"]["name"], {"spec": {"active": active}})


def annotate(cluster, pod, annotations):
    cluster.patch("Pod", pod, {"metadata": {"annotations": annotations}})


def wait_restarted(cluster, name, count):
    """Until that many pods run, all of one later attempt than the first. Returns their nodes by name."""

    def check():
        running = cluster.running(name)
        pods = [pod for pod in cluster.pods(name) if pod["metadata"]["name"] in running]
        attempts = {pod["metadata"]["annotations"]["muster.dev/attempt"] for pod in pods}
        assert (len(pods), len(attempts - {"1"})) == (count, 1) and "1" not in attempts, attempts
        return running

    return cluster.wait(check, f"{count} restarted pods of {name}")


def refused(text):
    return pytest.raises(ApiError, match=text)


def core(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
