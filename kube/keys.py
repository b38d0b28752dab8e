"""The labels, annotations, gates and finalizers that Muster reads or writes."""

GROUP = "muster.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
SCHEDULER_NAME = "muster"

# Set by users.
QUEUE_NAME = f"{GROUP}/queue-name"
PRIORITY_CLASS = f"{GROUP}/priority-class"
MAX_EXEC_TIME_SECONDS = f"{GROUP}/max-exec-time-seconds"
JOB_MIN_PARALLELISM = f"{GROUP}/job-min-parallelism"
POD_GROUP = f"{GROUP}/pod-group"
REQUIRED_TOPOLOGY = f"{GROUP}/required-topology"
PREFERRED_TOPOLOGY = f"{GROUP}/preferred-topology"
RECOVERY = f"{GROUP}/recovery"
DATASETS = f"{GROUP}/datasets"
ON_MEMBER_LOSS = f"{GROUP}/on-member-loss"
REPLACEMENT_TIMEOUT_SECONDS = f"{GROUP}/replacement-timeout-seconds"
PODSET_REQUIRED_TOPOLOGY = f"{GROUP}/podset-required-topology"
PODSET_PREFERRED_TOPOLOGY = f"{GROUP}/podset-preferred-topology"
PODSET_UNCONSTRAINED_TOPOLOGY = f"{GROUP}/podset-unconstrained-topology"
PODSET_SLICE_REQUIRED_TOPOLOGY = f"{GROUP}/podset-slice-required-topology"
PODSET_SLICE_SIZE = f"{GROUP}/podset-slice-size"
PODSET_SLICE_CONSTRAINTS = f"{GROUP}/podset-slice-required-topology-constraints"
PODSET_GROUP_NAME = f"{GROUP}/podset-group-name"
JOB_COMPLETIONS_EQUAL_PARALLELISM = f"{GROUP}/job-completions-equal-parallelism"
ELASTIC_JOB = f"{GROUP}/elastic-job"
MANAGED_NAMESPACE = f"{GROUP}/managed"
"""Label of a namespace: with "true", GPU pods there need a queue, and the LocalQueue `default` applies."""

# Checkpoints, as annotations of a member pod.
NOTICE = f"{GROUP}/stop-at"
"""Set by the sidecar: the RFC 3339 time at which the gang will be stopped."""
NOTICE_ACKNOWLEDGED = f"{GROUP}/stop-acknowledged"
"""Set by the job, on a member or on itself, to the notice's value: it may be stopped now."""
LAST_CHECKPOINT = f"{GROUP}/last-checkpoint"
"""Set by the job, on a member or on itself: the RFC 3339 time of its last checkpoint."""

# Set by the sidecar on jobs and Workloads.
JOB_UID = f"{GROUP}/job-uid"
"""Label of a Workload."""
RESUME_REQUESTED = f"{GROUP}/resume-requested"
"""Annotation of a job: its owner has set `suspend: false` since it was last started or suspended."""
PAUSED_BY_OWNER = f"{GROUP}/paused-by-owner"
"""Annotation of a Workload: it is inactive only because its job was suspended by hand."""
RELEASE = f"{GROUP}/release"
"""Annotation of a job: the attempt under which it was resumed, and how to undo what that changed."""

# Set by the sidecar on the pods of an admitted job.
WORKLOAD = f"{GROUP}/workload"
"""Label: the Workload's name."""
POD_SET = f"{GROUP}/pod-set"
"""Annotation: the pod's role."""
RESERVATION = f"{GROUP}/reservation"
"""Annotation: the Reservation, in the pod's namespace, that holds its place."""
ATTEMPT = f"{GROUP}/attempt"
"""Annotation: rises with each start of the gang, so pods can use it as a fencing token."""
RANK = f"{GROUP}/rank"
"""Annotation: the pod's rank within its role, where the job kind gives it a stable one."""
RANK_FROM = f"{GROUP}/rank-from"
"""Annotation: how the rank follows from the labels that the job's controller sets."""
DRAIN_REQUESTED = f"{GROUP}/drain-requested"
"""Annotation: someone asked to evict this member, so its gang is to move."""

WOKEN_AT = f"{GROUP}/woken-at"
"""Annotation: the extender changes it to make kube-scheduler try a rejected pod again."""

GANG_GATE = f"{GROUP}/gang"
"""Scheduling gate: added by the sidecar, lifted by the extender when the pod may go to the barrier."""
ADMISSION_GATE = f"{GROUP}/admission"
"""Scheduling gate on queued pods whose owner cannot be suspended; lifted by the sidecar."""
IN_USE_FINALIZER = f"{GROUP}/resource-in-use"

FORCE_RELEASE = f"{GROUP}/force-release"
"""Annotation, by `muster release --force` on a Workload: who gives up on which attempt, and why."""

KUEUE_GROUP = "kueue.x-k8s.io"


def user_value(entries: dict[str, str] | None, key: str) -> str | None:
    """Read a user's label or annotation under Muster's prefix, or else under Kueue's."""
    if not entries:
        return None
    return entries.get(key, entries.get(KUEUE_GROUP + key.removeprefix(GROUP)))
