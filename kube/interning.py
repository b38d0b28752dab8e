"""Keeps one copy of the values that the records of thousands of pods and jobs repeat."""

import sys
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from kube.api.meta import ObjectMeta
from kube.api.workload import Admission, WorkloadSpec, WorkloadStatus
from placement.model.constraints import Constraints, Labels
from placement.model.gang import Gang, Role
from placement.model.outcome import Plan

T = TypeVar("T")


class _Nothing(dict[Any, Any]):
    """msgspec shares a default unless it is a plain dict."""


NOTHING: Mapping[Any, Any] = _Nothing()
"""The default for a map that is nearly always empty. With `{}`, each record would get one of its own."""

_RECENT = 1024
"""Siblings come close together, and what all jobs have in common stays recent."""
_LARGEST_BYTES = 4096
_MOSTLY_EMPTY = (
    "reclaimable_pods",
    "accepted_checks",
    "evictions",
    "unknown_nodes",
    "stranded_pods",
    "past_attempts",
)
"""Fields of a Workload's status."""
_encode = msgspec.msgpack.Encoder(enc_hook=repr).encode
_ONLY_DEFAULTS = _encode({})


@lru_cache(maxsize=_RECENT)
def _copies(kind: Hashable, encoded: bytes) -> list[Any]:
    return []


def interned(value: T, intern_parts: Callable[[T], T] | None = None) -> T:
    """An equal value, which others may hold too, so it must never be changed.

    A value that is new goes through `intern_parts`, since its parts may be known.
    """
    try:
        encoded = _encode(value)
    except OverflowError:  # The sum of a pod's requests can pass 64 bits.
        return value
    kind: Any = type(value)
    # msgspec leaves a field out only if it is the very default, and not a copy of it.
    if encoded == _ONLY_DEFAULTS and kind is not dict:
        return value
    if len(encoded) > _LARGEST_BYTES:
        return intern_parts(value) if intern_parts else value
    copies: list[T] = _copies(kind, encoded)
    if not copies or copies[0] != value:
        first: Any = intern_parts or (_with_interned_text if kind is dict else None)
        copies[:] = [first(value) if first else value]
    return copies[0]


def _with_interned_text(mapping: dict[Any, Any]) -> dict[Any, Any]:
    return {
        sys.intern(key) if type(key) is str else key: sys.intern(item) if type(item) is str else item
        for key, item in mapping.items()
    }


def interned_labels(labels: Labels) -> tuple[Labels, Labels]:
    """A pod's labels in two parts: those that its siblings have too, and those that give its index."""
    shared = labels.copy()
    indexes = {key: shared.pop(key) for key in labels if key.endswith("index")}
    return interned(shared), interned(indexes)


def interned_plan(plan: Plan) -> Plan:
    return replace(
        plan,
        nodes={sys.intern(role): tuple(map(sys.intern, nodes)) for role, nodes in plan.nodes.items()},
        domain=interned(plan.domain),
        role_domains=interned(plan.role_domains),
        slice_domains=interned(plan.slice_domains),
        spanned=interned(plan.spanned),
        cards=interned(plan.cards),
    )


def interned_gang(gang: Gang) -> Gang:
    return interned(gang, _with_interned_roles)


def _with_interned_roles(gang: Gang) -> Gang:
    roles, namespace = tuple(map(_interned_role, gang.roles)), sys.intern(gang.namespace)
    return replace(gang, roles=roles, namespace=namespace, levels=interned(gang.levels))


def _interned_role(role: Role) -> Role:
    requests, rules = interned(role.requests), _interned_constraints(role.constraints)
    return replace(role, requests=requests, constraints=rules, topology=interned(role.topology))


def _interned_constraints(rules: Constraints) -> Constraints:
    if rules == Constraints():
        return rules
    return replace(
        rules,
        labels=interned(rules.labels),
        node_selector=interned(rules.node_selector),
        tolerations=interned(rules.tolerations),
    )


def intern_metadata(metadata: ObjectMeta) -> None:
    metadata.uid, metadata.namespace = sys.intern(metadata.uid), sys.intern(metadata.namespace)
    metadata.name, metadata.labels = sys.intern(metadata.name), interned(metadata.labels)
    metadata.annotations, metadata.finalizers = interned(metadata.annotations), interned(metadata.finalizers)
    for owner in metadata.owner_references:
        names = owner.api_version, owner.kind, owner.name, owner.uid
        owner.api_version, owner.kind, owner.name, owner.uid = map(sys.intern, names)


def interned_spec(spec: WorkloadSpec) -> WorkloadSpec:
    return interned(spec, _with_interned_pod_sets)


def _with_interned_pod_sets(spec: WorkloadSpec) -> WorkloadSpec:
    spec.queue_name = sys.intern(spec.queue_name)
    for role in spec.pod_sets:
        role.name, role.service_account_name = sys.intern(role.name), sys.intern(role.service_account_name)
        role.requests, role.images = interned(role.requests), interned(role.images)
        role.constraints = _interned_constraints(role.constraints)
        role.topology_request = interned(role.topology_request)
    return spec


def intern_admission(admission: Admission) -> None:
    admission.cluster_queue = sys.intern(admission.cluster_queue)
    admission.pod_set_assignments = interned(admission.pod_set_assignments)
    admission.terms = interned(admission.terms)
    admission.domain = interned(admission.domain)
    admission.check_selectors = interned(admission.check_selectors)


def intern_status(status: WorkloadStatus) -> None:
    """For a status that the engine is to keep."""
    if status.admission:
        intern_admission(status.admission)
    for name in _MOSTLY_EMPTY:
        setattr(status, name, interned(getattr(status, name)))
    for condition in status.conditions:
        condition.type, condition.reason = sys.intern(condition.type), sys.intern(condition.reason)
    for entry in status.history:
        entry.action, entry.reason = sys.intern(entry.action), sys.intern(entry.reason)
        entry.flavors, entry.check_versions = interned(entry.flavors), interned(entry.check_versions)
