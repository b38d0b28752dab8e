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

GANG_GATE = f"{GROUP}/gang"
"""Scheduling gate: added by the sidecar, lifted by the extender when the pod may go to the barrier."""
ADMISSION_GATE = f"{GROUP}/admission"
"""Scheduling gate on queued pods whose owner cannot be suspended; lifted by the sidecar."""
IN_USE_FINALIZER = f"{GROUP}/resource-in-use"

KUEUE_GROUP = "kueue.x-k8s.io"


def user_value(entries: dict[str, str] | None, key: str) -> str | None:
    """Read a user's label or annotation under Muster's prefix, or else under Kueue's."""
    if not entries:
        return None
    return entries.get(key, entries.get(KUEUE_GROUP + key.removeprefix(GROUP)))
