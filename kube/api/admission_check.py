"""A gate that every job of a queue must pass before it is released."""

from typing import Annotated, Literal

from msgspec import Meta, field

from kube.api.meta import Column, Conditions, Count, Name, Object, Part, Positive, Rule, muster_resource


class ParametersReference(Part):
    api_group: str
    kind: str
    name: Name


class AdmissionCheckSpec(Part):
    controller_name: Annotated[str, Meta(min_length=1, max_length=253)]
    parameters: ParametersReference | None = None
    owner: str = ""
    """Whom to ask when the check is slow or says no. Shown to waiting jobs. Unset, the controller."""
    stage: Literal["AfterQuota", "BeforeQuota"] = "AfterQuota"
    """BeforeQuota runs the check first, so that a slow answer holds no GPUs."""
    timeout_seconds: Positive = 3600
    """How long the check may stay Pending in one attempt."""
    on_timeout: Literal["Retry", "Reject"] = "Retry"
    ready_lifetime_seconds: Positive | None = None
    """After this, Ready must be renewed. Unset, it lasts for the attempt."""
    retry_limit: Count = 10
    """One Retry more than this counts as Rejected."""

    rules = (Rule("self.controllerName == oldSelf.controllerName", "controllerName is immutable"),)


class AdmissionCheckStatus(Part):
    conditions: Conditions = []


class AdmissionCheck(Object):
    """A condition for release. It counts once its controller has set the condition Active."""

    resource = muster_resource("AdmissionCheck", "admissionchecks", namespaced=False)
    short_names = ("mcheck",)
    columns = (
        Column("Controller", ".spec.controllerName"),
        Column("Active", '.status.conditions[?(@.type=="Active")].status'),
        Column("Stage", ".spec.stage"),
        Column("Owner", ".spec.owner"),
    )

    spec: AdmissionCheckSpec
    status: AdmissionCheckStatus = field(default_factory=AdmissionCheckStatus)
