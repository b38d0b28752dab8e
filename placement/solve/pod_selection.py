"""Which pods an affinity term or a spread constraint selects, by kube-scheduler's rules."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from placement.cluster.nodes import Ints, NodeTable
from placement.cluster.state import Cluster
from placement.model.constraints import Constraints, LabelSelector, PodAffinityTerm, Spread
from placement.model.gang import AssignedPod, Gang

_LABELS_COMPARED = 3


def selects(
    cluster: Cluster, term: PodAffinityTerm, term_ns: str, namespace: str, labels: Mapping[str, str]
) -> bool:
    """Whether a term of a pod in the namespace `term_ns` selects a pod with this namespace and labels."""
    if term.label_selector is None or not term.label_selector.matches(labels):
        return False
    if term.namespace_selector is None:
        return namespace in (term.namespaces or (term_ns,))
    selector = term.namespace_selector
    return namespace in term.namespaces or selector.matches(cluster.namespace_labels(namespace))


def affinity_roles(cluster: Cluster, gang: Gang, terms: Sequence[PodAffinityTerm]) -> list[int]:
    """The roles that satisfy these affinity terms. Only a pod that all terms select satisfies any of them."""
    ns, labels = gang.namespace, (role.constraints.labels for role in gang.roles)
    return [i for i, each in enumerate(labels) if all(selects(cluster, term, ns, ns, each) for term in terms)]


def spread_roles(gang: Gang, spread: Spread) -> list[int]:
    return [i for i, role in enumerate(gang.roles) if _counts(spread, role.constraints.labels)]


def _counts(spread: Spread, labels: Mapping[str, str]) -> bool:
    """Whether a pod of the same namespace adds to the skew. An empty selector counts nothing."""
    selector = spread.label_selector
    return selector is not None and selector != LabelSelector() and selector.matches(labels)


def selected_pods(cluster: Cluster, terms: Sequence[PodAffinityTerm], term_ns: str) -> list[AssignedPod]:
    pods = _candidates(cluster, terms[0].label_selector)
    return [p for p in pods if all(selects(cluster, term, term_ns, p.namespace, p.labels) for term in terms)]


def spread_pods(cluster: Cluster, spread: Spread, term_ns: str) -> list[AssignedPod]:
    pods = (pod for pod in _candidates(cluster, spread.label_selector) if not pod.terminating)
    return [pod for pod in pods if pod.namespace == term_ns and _counts(spread, pod.labels)]


def spread_domains(node_table: NodeTable, constraints: Constraints, spread: Spread) -> Ints:
    """Each node's domain for one of a pod's spread constraints, or -1 if the constraint ignores the node."""
    included = [node_table.label(each.topology_key).labelled for each in constraints.spread]
    if spread.node_affinity_policy == "Honor":
        included.append(node_table.eligibility(constraints).selected)
    if spread.node_taints_policy == "Honor":
        included.append(node_table.eligibility(constraints).tolerated)
    return np.where(np.all(included, axis=0), node_table.label(spread.topology_key).ids, -1)


def _candidates(cluster: Cluster, selector: LabelSelector | None) -> Iterable[AssignedPod]:
    """The pods that match one label of the selector, in an order that is the same in every process."""
    if selector is None:
        return ()
    # The label with the fewest pods, since a selector often has one label for the job and one for its kind.
    wanted: list[tuple[str, tuple[str, ...]]] = [(k, (v,)) for k, v in selector.match_labels.items()]
    wanted += [(each.key, each.values) for each in selector.match_expressions if each.operator == "In"]

    def find() -> list[AssignedPod]:
        groups = (
            [pod for value in set(values) for pod in cluster.pods_with_label(key, value)]
            for key, values in wanted[:_LABELS_COMPARED]
        )
        found = min(groups, key=len) if wanted else cluster.assigned_pods.iter_values()
        return sorted((each for each in found if each.node in cluster.nodes), key=lambda each: each.key)

    return cluster.memo.get(("labelled", *wanted), find)
