"""What tenants may spend, what was approved, and what they have used."""

from typing import Annotated, Literal

from msgspec import Meta

from kube.api.meta import OPAQUE, Column, Name, Object, Part, Rule, Time, muster_resource

Amount = Annotated[float, Meta(ge=0)]
Period = Literal["Day", "Week", "Month", "Quarter", "Year"]
TenantKind = Literal["ClusterQueue", "Namespace"]


class BudgetSpec(Part):
    limit: Amount
    """What each tenant may spend in each period, in GPU-hours or in the currency."""
    period: Period = "Month"
    """A calendar period, in UTC. A week begins on Monday."""
    per: TenantKind = "ClusterQueue"
    tenant_limits: dict[str, Amount] = {}
    """Limits by tenant name, which override limit."""
    currency: Annotated[str, Meta(min_length=1, max_length=16)] | None = None
    """If unset, amounts are in GPU-hours."""
    prices: dict[str, Amount] = {}
    """The price of one GPU-hour, by ResourceFlavor."""
    approval_above: Amount | None = None
    """A job that may cost more waits for `muster approve`."""

    rules = (Rule("has(self.currency) == has(self.prices)", "currency and prices go together"),)


class Budget(Object):
    """Parameters of an AdmissionCheck whose controllerName is muster.dev/budget."""

    resource = muster_resource("Budget", "budgets", namespaced=False)
    short_names = ("mbudget",)
    columns = (
        Column("Limit", ".spec.limit", "number"),
        Column("Currency", ".spec.currency"),
        Column("Period", ".spec.period"),
        Column("Per", ".spec.per"),
    )

    spec: BudgetSpec


class BudgetApprovalSpec(Part):
    namespace: Name
    workload: Name
    amounts: dict[str, Amount]
    """The most that the job may cost, by Budget."""
    approved_by: str
    """The user who wrote these amounts, as the API server authenticated them."""


class BudgetApproval(Object):
    """Lets the Workload whose UID is its name exceed approvalAbove. Tenants cannot create it."""

    resource = muster_resource("BudgetApproval", "budgetapprovals", namespaced=False)
    short_names = ("mapproval",)
    columns = (
        Column("Namespace", ".spec.namespace"),
        Column("Workload", ".spec.workload"),
        Column("Approved by", ".spec.approvedBy"),
    )

    spec: BudgetApprovalSpec


class UsageAmount(Part):
    gpu_seconds: float = 0.0
    redone_gpu_seconds: float = 0.0
    """The part that repeated lost work, and is not billed."""
    after_price_change: dict[str, float] = {}
    """By the Unix time of a change of prices within the day, the GPU-seconds billed until the next one."""


class UsageTotal(UsageAmount):
    borrowed: UsageAmount | None = None
    """The part that ran beyond the ClusterQueue's nominal quota."""


Days = dict[str, dict[str, UsageTotal]]
"""Usage by UTC date and flavor."""


class Devices(Part):
    """What one pod has of one accelerator resource."""

    flavor: str
    resource: str
    units: float
    """In the unit of quota, of which a share of a GPU is a fraction."""
    gpus: float
    """Less than the units, if they are MIG slices or time-sliced replicas."""


class JobMeter(Part):
    """The meter of an unfinished job that has run."""

    attempt: int
    gpus: dict[str, float] = {}
    """The GPUs in use, by flavor. Empty between attempts."""
    counted_until: float = 0.0
    attempt_gpu_seconds: float = 0.0
    owed_gpu_seconds: float = 0.0
    """Work that was lost through no fault of the job, and is not yet redone."""
    pods: dict[str, int] = {}
    """The running pods, each with its index in `sizes`."""
    sizes: list[tuple[Devices, ...]] = []
    peak_gpus: float = 0.0
    started_at: float = 0.0
    borrowed: dict[str, float] = {}
    """By flavor, the fraction of its GPUs that is beyond nominal quota."""


class JobUsage(Part):
    """One job's part of the totals. A job may have one on several pages, and only the first names it."""

    job: str = ""
    user: str = ""
    labels: dict[str, str] = {}
    days: Days = {}


class Prices(Part):
    since: int
    currency: str
    prices: dict[str, float]


class UsageRecordSpec(Part):
    cluster_queue: str
    namespace: str
    written_at: Time | None = None
    days: Annotated[dict[str, dict[str, UsageTotal]], OPAQUE] = {}
    """Usage by UTC date and flavor."""
    jobs: Annotated[dict[str, JobMeter], OPAQUE] = {}
    """Meters by Workload UID. They change in one write with days, so no second is counted twice."""
    ended_pods: Annotated[dict[str, float], OPAQUE] = {}
    """The pods that have been counted in full and ended after settledBefore, with their ends."""
    settled_before: float | None = None
    """Every pod that ended before this Unix time has been counted."""
    pods_since: float = 0.0
    """Before this Unix time, jobs were metered by their admissions, so no pod is counted for it."""
    prices: Annotated[dict[str, list[Prices]], OPAQUE] = {}
    """By Budget, the prices that have held, oldest first."""
    job_usage: Annotated[dict[str, JobUsage], OPAQUE] = {}
    """Recent usage by Workload UID. It moves to a page when it grows."""
    pages: Annotated[dict[str, str], OPAQUE] = {}
    """By number, the date on which each page was filled."""
    page: str = ""
    """If set, this is the page of that number, and holds only jobUsage."""
    shard: int = 0
    """A namespace with many running jobs has several records in a ClusterQueue. Its usage is their sum."""


class UsageRecord(Object):
    """The GPU time of one namespace in one ClusterQueue. Only the sidecar writes it."""

    resource = muster_resource("UsageRecord", "usagerecords", namespaced=False)
    short_names = ("musage",)
    columns = (Column("Queue", ".spec.clusterQueue"), Column("Namespace", ".spec.namespace"))

    spec: UsageRecordSpec


class LocalUsageRecord(Object):
    """A copy of a UsageRecord in the namespace that it is about, where its tenant may read it."""

    resource = muster_resource("LocalUsageRecord", "localusagerecords", namespaced=True)
    short_names = ("mlusage",)
    columns = (Column("Queue", ".spec.clusterQueue"),)

    spec: UsageRecordSpec
