"""What a job's own wishes and its queue's defaults come to together."""

from kube.api.queues import ClusterQueueSpec
from kube.api.workload import Recovery, WorkloadSpec


def run_limit(workload: WorkloadSpec, queue: ClusterQueueSpec) -> int | None:
    """Seconds of running, over all attempts, after which the job is stopped."""
    return workload.maximum_execution_time_seconds or min(
        filter(None, (queue.default_run_seconds, queue.max_run_seconds)), default=None
    )


def recovery_of(workload: WorkloadSpec, queue: ClusterQueueSpec) -> Recovery:
    return workload.recovery or queue.default_recovery
