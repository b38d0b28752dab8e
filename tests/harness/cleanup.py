"""Empties a sandbox between tests, and describes what is in it when a test fails."""

from contextlib import suppress

from tests.harness.api import MUSTER, ApiError
from tests.harness.waiting import wait

# Owners come before what they would make again.
_WORK = ("Job", "Workload", "PodGroup", "Pod", "Reservation")
# Where a test has installed Muster, its Deployment would replace its Pods for ever.
_NOT_MUSTER_ITSELF = "app.kubernetes.io/name!=muster"
_AT_ONCE = {"propagationPolicy": "Background", "gracePeriodSeconds": 0}


def empty(api, created):
    """Removes what the test created, and then every job, pod, node and object of Muster's.

    Namespaces stay: removing one costs the control plane more than most tests do.
    """
    for path in reversed(created):
        if not path.startswith("/api/v1/nodes/") and "/pods/" not in path:
            _delete(api, path)
    created.clear()
    listed = api.request("GET", f"/apis/{MUSTER}")["resources"]
    settings = sorted({entry["kind"] for entry in listed} - set(_WORK))
    for kinds in (_WORK, ["Node", *settings]):
        wait(lambda kinds=kinds: not sum(_sweep(api, kind) for kind in kinds), "an empty cluster", 120)


def _sweep(api, kind):
    found = api.request("GET", api.path(kind), labelSelector=_NOT_MUSTER_ITSELF).get("items", [])
    for namespace in {obj["metadata"].get("namespace") for obj in found}:
        _delete(api, api.path(kind, namespace))
    for metadata in (obj["metadata"] for obj in found):
        if metadata.get("finalizers"):
            with suppress(ApiError):
                path = api.path(kind, metadata.get("namespace"), metadata["name"])
                api.patch(path, {"metadata": {"finalizers": None}})
    return len(found)


def _delete(api, path):
    with suppress(ApiError):  # gone already, or the next sweep will show it
        api.request("DELETE", path, _AT_ONCE)


def state_report(api, most=20):
    lines = []
    try:
        for kind in ("ClusterQueue", *_WORK):
            found = api.request("GET", api.path(kind)).get("items", [])
            lines += [f"{kind} {obj['metadata']['name']}: {_summary(obj)}" for obj in found[:most]]
            if len(found) > most:
                lines.append(f"... and {len(found) - most} more")
        events = api.request("GET", api.path("Event"), fieldSelector="type=Warning")["items"]
        events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        lines += [
            f"Event {e['involvedObject']['name']}: {e['reason']} {e.get('message')}" for e in events[-5:]
        ]
    except (ApiError, OSError, KeyError) as error:
        lines.append(f"cannot read the cluster: {error!r}")
    return "\n".join(lines)


def _summary(obj):
    spec, status = obj.get("spec", {}), obj.get("status", {})
    facts = {
        key: spec[key]
        for key in ("suspend", "nodeName", "schedulingGates", "committed", "plan")
        if key in spec
    }
    facts |= {key: status[key] for key in ("phase", "attempt", "message", "admissionChecks") if key in status}
    facts |= {key: obj["metadata"][key] for key in ("deletionTimestamp",) if key in obj["metadata"]}
    conditions = [
        " ".join(
            filter(None, (f"{entry['type']}={entry['status']}", entry.get("reason"), entry.get("message")))
        )
        for entry in status.get("conditions") or []
        if obj.get("status", {}).get("phase") != "Running" or entry["status"] != "True"
    ]
    return "; ".join([*(f"{key}={value}" for key, value in facts.items()), *conditions])[:900]
