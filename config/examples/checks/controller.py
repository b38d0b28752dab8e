"""An admission check in a process of its own: it passes jobs that declare a run time.

pip install kubernetes-asyncio && python controller.py
"""

import asyncio
from datetime import UTC, datetime

from kubernetes_asyncio import client, config, watch

CONTROLLER = "example.com/run-time"
MUSTER = ("muster.dev", "v1alpha1")


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def decide(workload):
    if "maximumExecutionTimeSeconds" in workload["spec"]:
        return "Ready", "The job declares its run time"
    return "Rejected", "Set the label muster.dev/max-exec-time-seconds"


async def activate(api):
    """A check counts once it is Active. Returns the names of this controller's checks."""
    listed = await api.list_cluster_custom_object(*MUSTER, "admissionchecks")
    own = [check for check in listed["items"] if check["spec"]["controllerName"] == CONTROLLER]
    for check in own:
        if not check.get("status", {}).get("conditions"):
            active = {"type": "Active", "status": "True", "reason": "Active", "lastTransitionTime": now()}
            check["status"] = {"conditions": [active]}
            await api.replace_cluster_custom_object_status(
                *MUSTER, "admissionchecks", check["metadata"]["name"], check
            )
    return {check["metadata"]["name"] for check in own}


async def answer(api, workload, checks):
    """The write is conditional, and leaves `attempt` and `version` alone, so a late answer does no harm."""
    entries = workload.get("status", {}).get("admissionChecks", [])
    pending = [entry for entry in entries if entry["name"] in checks and entry["state"] == "Pending"]
    if not pending:
        return
    for entry in pending:
        entry["state"], entry["message"] = decide(workload)
        entry["lastTransitionTime"] = now()
    namespace, name = workload["metadata"]["namespace"], workload["metadata"]["name"]
    try:
        await api.replace_namespaced_custom_object_status(*MUSTER, namespace, "workloads", name, workload)
    except client.ApiException as error:
        if error.status not in (404, 409):  # After a conflict the watch brings the newer Workload.
            raise


async def main():
    await config.load_config()
    async with client.ApiClient() as connection:
        api = client.CustomObjectsApi(connection)
        while True:  # Each round sees every Workload again, and finds new AdmissionChecks.
            checks = await activate(api)
            async with watch.Watch() as watcher:
                stream = watcher.stream(
                    api.list_cluster_custom_object, *MUSTER, "workloads", timeout_seconds=60
                )
                async for event in stream:
                    if event["type"] in ("ADDED", "MODIFIED"):
                        await answer(api, event["object"], checks)


if __name__ == "__main__":
    asyncio.run(main())
