"""Reads pods and pod templates into placement's types."""

import msgspec

from kube.api.meta import Time
from kube.objects.requests import is_sidecar
from kube.resources import Json
from placement.model.constraints import (
    Constraints,
    HostPort,
    Labels,
    LabelSelector,
    NodeSelector,
    PodAffinityTerm,
    Preferences,
    PreferredNodes,
    PreferredPods,
    Requirement,
    Spread,
    Toleration,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ASSIGNED = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
"""A field selector for the pods that use capacity on a node."""


def constraints_of(pod: Json) -> Constraints:
    """Reads a pod or a pod template. Raises ValueError if a constraint is malformed."""
    spec = pod.get("spec") or {}
    labels = (pod.get("metadata") or {}).get("labels") or {}
    node_affinity = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED) or {}
    return Constraints(
        labels=labels,
        node_selector=spec.get("nodeSelector") or {},
        node_affinity=msgspec.convert(node_affinity.get("nodeSelectorTerms") or (), NodeSelector),
        tolerations=msgspec.convert(spec.get("tolerations") or (), tuple[Toleration, ...]),
        host_ports=host_ports(spec),
        pod_affinity=_affinity_terms(spec, "podAffinity", labels),
        pod_anti_affinity=anti_affinity_terms(spec, labels),
        spread=_spread(spec, "DoNotSchedule", labels),
        preferences=_preferences(spec, labels),
    )


def has_ended(pod: Json) -> bool:
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def ended_at(status: Json) -> float | None:
    """When the last container of a pod stopped. On a lost node none reports that, so when it was given up."""
    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    states = ((each.get("state") or {}).get("terminated") or {} for each in containers)
    ends = [state["finishedAt"] for state in states if state.get("finishedAt")]
    end = (
        max(ends) if ends else condition_of({"status": status}, "DisruptionTarget").get("lastTransitionTime")
    )
    return Time.parse(end) if end else None


def condition_of(raw: Json, kind: str) -> Json:
    """A status condition of any object; empty if it has none of that type."""
    conditions: list[Json] = (raw.get("status") or {}).get("conditions") or []
    for condition in conditions:
        if condition.get("type") == kind:
            return condition
    return {}


def gates_of(spec: Json) -> list[str]:
    return [gate["name"] for gate in spec.get("schedulingGates") or ()]


def claim_names(pod: Json) -> list[str]:
    """The PersistentVolumeClaims that a pod or template names."""
    volumes = (pod.get("spec") or {}).get("volumes") or ()
    return [
        volume["persistentVolumeClaim"]["claimName"]
        for volume in volumes
        if volume.get("persistentVolumeClaim")
    ]


def claim_volumes(spec: Json) -> list[Json]:
    """The volumes that are backed by a claim, which are the only ones that tie a pod to some nodes."""
    volumes = spec.get("volumes") or ()
    return [each for each in volumes if each.get("persistentVolumeClaim") or each.get("ephemeral")]


def ephemeral_claim_names(pod: Json) -> list[str]:
    """The claims that Kubernetes makes for a pod's generic ephemeral volumes."""
    volumes = pod["spec"].get("volumes") or ()
    return [f"{pod['metadata']['name']}-{each['name']}" for each in volumes if each.get("ephemeral")]


def host_ports(spec: Json) -> tuple[HostPort, ...]:
    found = []
    for container in (*filter(is_sidecar, spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        for port in container.get("ports") or ():
            if number := port.get("hostPort") or (spec.get("hostNetwork") and port.get("containerPort")):
                found.append(HostPort(number, port.get("protocol") or "TCP", port.get("hostIP") or "0.0.0.0"))
    return tuple(found)


def _spread(spec: Json, when_unsatisfiable: str, labels: Labels) -> tuple[Spread, ...]:
    return tuple(
        msgspec.convert(_with_label_keys(constraint, labels), Spread)
        for constraint in spec.get("topologySpreadConstraints") or ()
        if constraint.get("whenUnsatisfiable", "DoNotSchedule") == when_unsatisfiable
    )


def _preferences(spec: Json, labels: Labels) -> Preferences | None:
    def terms(kind: str) -> list[Json]:
        return ((spec.get("affinity") or {}).get(kind) or {}).get(_PREFERRED) or []

    nodes = tuple(msgspec.convert(term, PreferredNodes) for term in terms("nodeAffinity"))
    pods = tuple(
        PreferredPods(
            sign * int(term["weight"]),
            msgspec.convert(_with_label_keys(term["podAffinityTerm"], labels), PodAffinityTerm),
        )
        for kind, sign in (("podAffinity", 1), ("podAntiAffinity", -1))
        for term in terms(kind)
    )
    spread = _spread(spec, "ScheduleAnyway", labels)
    return Preferences(nodes, pods, spread) if nodes or pods or spread else None


def anti_affinity_terms(spec: Json, labels: Labels) -> tuple[PodAffinityTerm, ...]:
    return _affinity_terms(spec, "podAntiAffinity", labels)


def _affinity_terms(spec: Json, kind: str, labels: Labels) -> tuple[PodAffinityTerm, ...]:
    terms = ((spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED) or ()
    if not terms:
        return ()
    return tuple(msgspec.convert(_with_label_keys(term, labels), PodAffinityTerm) for term in terms)


def _with_label_keys(term: Json, labels: Labels) -> Json:
    """Folds matchLabelKeys and mismatchLabelKeys into the selector, as Kubernetes does."""
    extra = tuple(
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field) or ()
        if key in labels
    )
    if not extra or term.get("labelSelector") is None:
        return term
    selector = msgspec.convert(term["labelSelector"], LabelSelector)
    expressions = tuple(dict.fromkeys(selector.match_expressions + extra))
    return term | {"labelSelector": LabelSelector(selector.match_labels, expressions)}
