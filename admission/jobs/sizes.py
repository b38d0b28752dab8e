"""The counts in a Workload's spec, where they differ from those that its job was submitted with.

A job with a minimum asks for no more pods than its namespace's ResourceQuotas allow. A running elastic job
asks for whatever its owner or its autoscaler has scaled it to.
"""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from admission.jobs.info import JobInfo
from admission.jobs.job import GenericJob
from admission.jobs.observe import live_members
from admission.jobs.resource_quota import ResourceQuotaCheck
from admission.jobs.workload_spec import DesiredWorkload
from kube.api.workload import PodSet, Workload, WorkloadSpec


def counts_of(spec: WorkloadSpec) -> dict[str, int]:
    return {each.name: each.count for each in spec.pod_sets}


def with_counts(spec: WorkloadSpec, counts: Mapping[str, int], min_counts: Mapping[str, int]) -> WorkloadSpec:
    def resized(pod_set: PodSet) -> PodSet:
        count = counts.get(pod_set.name, pod_set.count)
        least = min_counts.get(pod_set.name, count)
        return replace(pod_set, count=count, min_count=least if least < count else None)

    return replace(spec, pod_sets=list(map(resized, spec.pod_sets)))


def within_resource_quota(
    desired: DesiredWorkload, info: JobInfo, workload: Workload | None, quotas: ResourceQuotaCheck
) -> DesiredWorkload:
    """For a suspended job. One that has its quota is not rolled back because more has become free."""
    if not (info.job and (min_counts := info.job.min_counts) and quotas.applies(info)):
        return desired
    most = counts_of(desired.spec)
    least = {role: min(count, min_counts.get(role, count)) for role, count in most.items()}
    if workload and workload.status.admission:
        kept = counts_of(workload.spec)
        counts = {role: min(count, max(least[role], kept.get(role, 0))) for role, count in most.items()}
    else:
        counts = _in_whole_slices(desired.spec, quotas.creatable(info, least, most), least, most)
    return desired._replace(spec=with_counts(desired.spec, counts, min_counts))


def running_counts(
    info: JobInfo, job: GenericJob, spec: WorkloadSpec, quotas: ResourceQuotaCheck
) -> dict[str, int]:
    """For a running elastic job. It gets no quota or nodes for pods that could not be created."""
    if not quotas.applies(info):
        return job.needed
    if not (info.history and info.history.bound):
        return {role: min(count, job.needed.get(role, count)) for role, count in counts_of(spec).items()}
    live = Counter(pod.role for pod in live_members(info.pods.values()))
    missing = {role: max(0, count - live[role]) for role, count in job.needed.items()}
    more = quotas.creatable(info, dict.fromkeys(missing, 0), missing)
    # A role that Muster does not resize has no minimum to fall to, so it keeps the count that it has.
    minimums = counts_of(spec) | dict(job.min_counts)
    least = {role: min(count, minimums.get(role, 0)) for role, count in job.needed.items()}
    counts = {role: min(count, live[role] + more[role]) for role, count in job.needed.items()}
    return _in_whole_slices(spec, counts, least, job.needed)


def _in_whole_slices(
    spec: WorkloadSpec, counts: dict[str, int], least: Mapping[str, int], most: Mapping[str, int]
) -> dict[str, int]:
    sizes = {
        each.name: max([each.growth_step, *(part.size for part in each.topology_request.slices)])
        for each in spec.pod_sets
    }
    return {
        role: count if count == most[role] else max(least[role], count - count % sizes.get(role, 1))
        for role, count in counts.items()
    }
