"""Gets an explanation from the sidecar, for a caller who may read only one namespace.

A queued job that the sidecar explains needs neither the policy nor the solvers, so they are imported late.
"""

from admission.policy.explain.names import first_waiting, workloads_named
from kube.api.explanation import Explanation, ExplanationRequest, ExplanationRequestSpec, State, UnqueuedGang
from kube.api.meta import ObjectMeta, decode
from kube.api.workload import Workload
from kube.resources import PODS, Json, Resource
from kube.runtime.client import ApiError, Client
from muster.inspect.explain.exchange import exchange
from muster.inspect.snapshot.capture import pod_group_kinds


async def explain_for_tenant(client: Client, wanted: str, namespace: str, timeout: float) -> Explanation:
    """If the sidecar does not respond, this returns what the object's own status says, with a note."""
    subject = await _find_subject(client, namespace, wanted)
    if isinstance(subject, Explanation):
        return subject
    if isinstance(subject, UnqueuedGang):
        spec = ExplanationRequestSpec(unqueued=subject)
    else:
        spec = ExplanationRequestSpec(subject.metadata.name)
    try:
        response = await exchange(client, ExplanationRequest(ObjectMeta(namespace=namespace), spec), timeout)
    except ApiError as error:
        if error.status != 403:
            raise
        response = error.message
    if isinstance(response, Explanation):
        return response
    recorded = _recorded(subject, namespace)
    recorded.notes.append(f"This is only what Muster last recorded, without advice: {response}.")
    return recorded


def _recorded(subject: Workload | UnqueuedGang, namespace: str) -> Explanation:
    if isinstance(subject, UnqueuedGang):
        state: State = "Running" if subject.reason == "Scheduled" else "Waiting"
        return Explanation(subject.subject, namespace, state, subject.reason, subject.message)
    from admission.policy.explain.explanation import as_recorded

    return as_recorded(subject)


async def _find_subject(client: Client, namespace: str, wanted: str) -> Workload | UnqueuedGang | Explanation:
    listed = await client.list(Workload.resource, namespace)
    if found := workloads_named(_namesakes(listed, wanted.rpartition("/")[2]), wanted):
        return first_waiting(found)
    from muster.inspect.explain.subjects import NamespaceObjects, find_subject

    workloads = [decode(raw, Workload) for raw in listed]
    groups = [
        raw for kind in await pod_group_kinds(client) for raw in await _visible(client, kind, namespace)
    ]
    return find_subject(
        NamespaceObjects(namespace, workloads, groups, await client.list(PODS, namespace)), wanted
    )


def _namesakes(listed: list[Json], name: str) -> list[Workload]:
    """The Workloads that have this name, or whose owner has. Decoding a whole backlog would be slow."""
    return [
        decode(raw, Workload)
        for raw in listed
        if any(
            each["name"] == name for each in (raw["metadata"], *raw["metadata"].get("ownerReferences", ()))
        )
    ]


async def _visible(client: Client, kind: Resource, namespace: str) -> list[Json]:
    try:
        return [raw | {"apiVersion": kind.api_version} for raw in await client.list(kind, namespace)]
    except ApiError as error:
        if error.status != 403:
            raise
        return []
