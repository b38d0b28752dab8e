"""The resources that a pod requests of its node, by Kubernetes' own formula."""

from collections.abc import Callable, Iterable

from kube.quantity import amounts
from kube.resources import Json
from placement.model.gang import CPU, MEMORY, Resources


def pod_requests(spec: Json, status: Json | None = None) -> Resources:
    """The requests of a stored pod. Given its status, a resize in progress counts at its larger size."""
    status = status or {}
    statuses = {
        container["name"]: container
        for field in ("containerStatuses", "initContainerStatuses")
        for container in status.get(field) or ()
        if container.get("resources")
    }
    if not statuses:
        return _total(spec, container_requests, spec.get("overhead"))
    infeasible = any(
        condition["type"] == "PodResizePending" and condition.get("reason") == "Infeasible"
        for condition in status.get("conditions") or ()
    )

    def of_container(container: Json) -> Resources:
        requested = container_requests(container)
        if (actual := statuses.get(container.get("name"))) is None:
            return requested
        allocated = _larger(
            amounts(actual["resources"].get("requests")), amounts(actual.get("allocatedResources"))
        )
        return allocated if infeasible else _larger(requested, allocated)

    return _total(spec, of_container, spec.get("overhead"))


def template_requests(
    spec: Json, limit_ranges: Iterable[Json] = (), runtime_class: Json | None = None
) -> Resources:
    """What a template's pods will request once the API server has filled in the defaults."""
    defaults: Resources = {}
    for limit_range in limit_ranges:
        for item in limit_range.get("spec", {}).get("limits") or ():
            if item.get("type") == "Container":
                for field in ("defaultRequest", "default", "max", "min"):
                    defaults = amounts(item.get(field)) | defaults
    overhead = ((runtime_class or {}).get("overhead") or {}).get("podFixed") or spec.get("overhead")
    return _total(spec, lambda container: defaults | container_requests(container), overhead)


def fits_within(requests: Resources, limit: Resources) -> bool:
    return all(amount <= limit.get(resource, 0) for resource, amount in requests.items())


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def container_requests(container: Json) -> Resources:
    """A missing request defaults to the limit."""
    resources = container.get("resources") or {}
    return amounts((resources.get("limits") or {}) | (resources.get("requests") or {}))


def _total(spec: Json, of_container: Callable[[Json], Resources], overhead: Json | None) -> Resources:
    total = _containers(spec, of_container)
    if pod_level := spec.get("resources"):
        # The API server fills in pod-level requests before any LimitRange applies.
        declared = _containers(spec, container_requests)
        limits = amounts(pod_level.get("limits"))
        filled = limits | {name: declared[name] for name in (CPU, MEMORY) if limits and name in declared}
        for name, amount in (filled | amounts(pod_level.get("requests"))).items():
            if name in (CPU, MEMORY) or name.startswith("hugepages-"):
                total[name] = amount
    if overhead:
        total = _sum(total, amounts(overhead))
    return total if all(total.values()) else {name: amount for name, amount in total.items() if amount}


def _containers(spec: Json, of_container: Callable[[Json], Resources]) -> Resources:
    sidecars: Resources = {}
    start_up_peak: Resources = {}
    for container in spec.get("initContainers") or ():
        with_sidecars = _sum(sidecars, of_container(container))
        start_up_peak = _larger(start_up_peak, with_sidecars)
        if is_sidecar(container):
            sidecars = with_sidecars
    running = sidecars
    for container in spec.get("containers") or ():
        running = _sum(running, of_container(container))
    return _larger(running, start_up_peak)


def _sum(first: Resources, second: Resources) -> Resources:
    if not first:
        return second
    return first | {name: first.get(name, 0) + amount for name, amount in second.items()}


def _larger(first: Resources, second: Resources) -> Resources:
    if not second or first == second:
        return first
    return first | {name: max(first.get(name, 0), amount) for name, amount in second.items()}
