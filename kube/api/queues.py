"""The objects that hold quota and say how it is shared."""

from typing import Annotated, Literal

from msgspec import Meta, field

from kube.api.meta import (
    Column,
    Conditions,
    Count,
    Name,
    Object,
    Part,
    Positive,
    Quantity,
    Rule,
    keyed_by,
    muster_resource,
)
from kube.api.workload import Recovery
from placement.constraints import LabelSelector

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class ResourceQuota(Part):
    name: Annotated[str, Meta(min_length=1, max_length=317)]
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    """The most that may be used above the nominal quota. Unset means no limit."""
    lending_limit: Quantity | None = None
    """The most of the nominal quota that others may take. Unset means all."""


class FlavorQuotas(Part):
    name: Name
    resources: Annotated[list[ResourceQuota], Meta(min_length=1, max_length=64), keyed_by("name")]


class ResourceGroup(Part):
    """Resources that a pod set takes from one flavor together."""

    covered_resources: Annotated[
        list[Annotated[str, Meta(max_length=317)]], Meta(min_length=1, max_length=64)
    ]
    flavors: Annotated[list[FlavorQuotas], Meta(min_length=1, max_length=64), keyed_by("name")]
    """Tried in order."""


ResourceGroups = Annotated[list[ResourceGroup], Meta(max_length=16)]


class FairSharing(Part):
    weight: Quantity = Quantity("1")


class FlavorFungibility(Part):
    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class BorrowWithinCohort(Part):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: int | None = None


class Preemption(Part):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = field(default_factory=BorrowWithinCohort)


class CheckRule(Part):
    name: Name
    on_flavors: Annotated[list[Name], Meta(max_length=64)] = []
    """Empty means every flavor."""


class AdmissionChecksStrategy(Part):
    admission_checks: Annotated[list[CheckRule], Meta(max_length=64), keyed_by("name")] = []


class ClusterQueueSpec(Part):
    resource_groups: ResourceGroups = []
    cohort_name: Name | None = None
    namespace_selector: LabelSelector | None = None
    """The namespaces that may use this queue. Unset matches none; {} matches all."""
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    flavor_fungibility: FlavorFungibility = field(default_factory=FlavorFungibility)
    preemption: Preemption = field(default_factory=Preemption)
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = field(default_factory=FairSharing)
    admission_checks_strategy: AdmissionChecksStrategy = field(default_factory=AdmissionChecksStrategy)
    reserve_after_seconds: Count = 600
    """The wait after which room is gathered for a blocked gang."""
    default_recovery: Recovery = "restart"
    """For jobs without the annotation muster.dev/recovery."""
    default_run_seconds: Positive | None = None
    """The run time of a job that declares none."""
    max_run_seconds: Positive | None = None
    """A job that declares more is rejected; one that declares nothing is stopped then."""
    max_wait_seconds: Positive | None = None
    """A job that has waited this long is deactivated."""


class ResourceUsage(Part):
    name: str
    total: Quantity
    borrowed: Quantity | None = None


class FlavorUsage(Part):
    name: str
    resources: list[ResourceUsage]


class FairSharingStatus(Part):
    weighted_share: int


class QueueStatus(Part):
    conditions: Conditions = []
    pending_workloads: int | None = None
    reserving_workloads: int | None = None
    admitted_workloads: int | None = None
    flavors_reservation: list[FlavorUsage] = []
    flavors_usage: list[FlavorUsage] = []
    fair_sharing: FairSharingStatus | None = None


_QUEUE_COLUMNS = (
    Column("Active", '.status.conditions[?(@.type=="Active")].status'),
    Column("Pending", ".status.pendingWorkloads", "integer"),
    Column("Admitted", ".status.admittedWorkloads", "integer"),
)


class ClusterQueue(Object):
    """A team's quota, and the rules for using it."""

    resource = muster_resource("ClusterQueue", "clusterqueues", namespaced=False)
    short_names = ("mcq",)
    columns = (Column("Cohort", ".spec.cohortName"), *_QUEUE_COLUMNS)

    spec: ClusterQueueSpec = field(default_factory=ClusterQueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class LocalQueueSpec(Part):
    cluster_queue: Name
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = field(default_factory=FairSharing)

    rules = (Rule("self.clusterQueue == oldSelf.clusterQueue", "clusterQueue is immutable"),)


class LocalQueue(Object):
    """A namespace's way into a ClusterQueue, and one class of its jobs."""

    resource = muster_resource("LocalQueue", "localqueues", namespaced=True)
    short_names = ("mlq",)
    columns = (Column("ClusterQueue", ".spec.clusterQueue"), *_QUEUE_COLUMNS)

    spec: LocalQueueSpec
    status: QueueStatus = field(default_factory=QueueStatus)


class CohortSpec(Part):
    parent_name: Name | None = None
    resource_groups: ResourceGroups = []
    """Quota that the members share, on top of their own."""
    fair_sharing: FairSharing = field(default_factory=FairSharing)


class CohortStatus(Part):
    conditions: Conditions = []
    fair_sharing: FairSharingStatus | None = None


class Cohort(Object):
    """ClusterQueues and further Cohorts that lend each other unused quota."""

    resource = muster_resource("Cohort", "cohorts", namespaced=False)
    short_names = ("mcohort",)
    columns = (Column("Parent", ".spec.parentName"),)

    spec: CohortSpec = field(default_factory=CohortSpec)
    status: CohortStatus = field(default_factory=CohortStatus)


class WorkloadPriorityClass(Object):
    """A priority in the queue that leaves the pods' own priority alone."""

    resource = muster_resource("WorkloadPriorityClass", "workloadpriorityclasses", namespaced=False)
    short_names = ("mwpc",)
    columns = (Column("Value", ".value", "integer"),)

    value: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
    description: str = ""
