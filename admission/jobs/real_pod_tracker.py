"""Keeps each job's `real_pods`: predicted while it waits, and corrected from the pods that it makes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from admission.jobs.info import JobInfo
from admission.jobs.job import GenericJob
from admission.jobs.pod_prediction import PodPredictor
from admission.jobs.pods import JobPod
from admission.jobs.real_pod import (
    RealPod,
    as_real,
    has_template,
    observed_pod,
    stored_real_pods,
    template_digest,
)
from admission.jobs.related_objects import RelatedObjects
from admission.jobs.roles import JobRole
from admission.jobs.unusable_slots import shape_mismatch, volume_mismatch
from admission.policy.effects import DesiredJob
from admission.policy.reasons import PendingCause
from kube import quantity
from kube.api.workload import PodSet, PodSetUpdate, Workload
from kube.interning import interned
from kube.objects.devices.catalog import ClaimNotModelled
from kube.objects.pods import claim_names, claim_volumes
from kube.objects.requests import pod_requests
from kube.resources import Json
from kube.runtime.client import Client
from placement.model.gang import Node, Resources
from placement.model.outcome import Plan


class _AlikePods(NamedTuple):
    """Unbound pods of one role that have the same spec, and what was planned for that role."""

    pods: list[JobPod]
    spec: Json
    pod_set: PodSet
    updates: list[PodSetUpdate]
    planned: tuple[str, ...]


class RealPodTracker:
    def __init__(
        self,
        client: Client,
        own_namespace: str,
        related: RelatedObjects,
        nodes: Mapping[str, Node],
        jobs: Mapping[str, JobInfo],
        observe_again: Callable[[str], None],
    ) -> None:
        self.predictor = PodPredictor(
            client, own_namespace, related.expected_requests, self._prediction_changed
        )
        self._related, self._nodes, self._jobs, self._observe_again = related, nodes, jobs, observe_again
        self._awaiting_volumes: set[str] = set()
        related.on_storage_change.append(self._storage_changed)
        related.on_defaults_change.append(self.predictor.expire)

    async def run(self) -> None:
        await self.predictor.run(self._awaits)

    def predicted(self, info: JobInfo) -> AbstractAsyncContextManager[None]:
        """Enters at once if like jobs came before. A new result drops the job's desired Workload."""
        return self.predictor.predicted([each.template for each in info.real_pods.values()])

    def resolve(self, info: JobInfo, roles: list[JobRole], workload: Workload | None) -> dict[str, RealPod]:
        """The best that is known of each role's pods: from a real one, a dry run, or an earlier leader."""
        known = (stored_real_pods(workload.metadata.annotations) if workload else {}) | info.real_pods
        info.real_pods = {}
        for role in filter(has_template, roles):
            try:
                digest = template_digest(info.namespace, role)
            except (ValueError, TypeError, AttributeError, KeyError):
                continue  # Making its pod set raises InvalidJob, which names the field.
            last = known.get(role.name)
            last = last if last and last.template == digest else RealPod(digest)
            if not last.observed:
                last = self.predictor.lookup(last, info.key, info.namespace, role)
            info.real_pods[role.name] = last
        info.real_pods = interned(info.real_pods)
        return info.real_pods

    def unusable_slot(
        self, info: JobInfo, workload: Workload, desired: DesiredJob | None, plan: Plan | None
    ) -> PendingCause | None:
        """Why some pod of the running attempt can never be bound. What it shows is kept for the next."""
        if not (desired and plan and info.job and info.history):
            return None
        waiting = [pod for pod in info.pods.values() if pod.unbound_spec and info.history.includes(pod)]
        siblings: dict[tuple[str, bytes], list[JobPod]] = {}
        for pod in waiting:
            siblings.setdefault((pod.role, pod.unbound_spec), []).append(pod)
        found, pod_sets = None, {each.name: each for each in workload.spec.pod_sets}
        for (role, encoded), pods in siblings.items():
            if role not in pod_sets:
                continue
            updates = [update for update in desired.updates if update.name == role]
            alike = _AlikePods(
                pods, msgspec.json.decode(encoded), pod_sets[role], updates, plan.nodes.get(role, ())
            )
            if why := self._shape_mismatch(info, alike):
                # Its other roles may differ too, and are corrected in the same step.
                self._correct(info, info.job, workload, alike)
                message = f"The pod {pods[0].name} {why}, so the job is planned again from its real pods"
                found = found or PendingCause("PendingEvaluation", message)
            elif (
                alike.spec["volumes"]
                and not info.history.bound
                and (cause := self._volume_cause(info, alike))
            ):
                self._correct_volumes(info, info.job, workload, alike)
                found = found or cause
        return found

    def _requests(self, info: JobInfo, spec: Json) -> Resources:
        requests = pod_requests(spec)
        with suppress(ClaimNotModelled):
            requests = self._related.devices.catalog.add_claims(requests, info.namespace, spec).requests
        return requests

    def _shape_mismatch(self, info: JobInfo, alike: _AlikePods) -> str:
        names = (node for pod in alike.pods for node in _slot_nodes(pod, alike.planned))
        nodes = (self._nodes[node] for node in names if node in self._nodes)
        return shape_mismatch(
            alike.spec, self._requests(info, alike.spec), alike.pod_set, alike.updates, nodes
        )

    def _volume_cause(self, info: JobInfo, alike: _AlikePods) -> PendingCause | None:
        self._awaiting_volumes.add(info.key)
        storage = self._related.volumes.storage
        nodes = {name: self._nodes[name] for name in alike.planned if name in self._nodes}
        for pod in alike.pods:
            if why := volume_mismatch(storage, info.namespace, pod.name, alike.spec, nodes):
                return PendingCause("VolumeNotReady", f"The pod {pod.name} {why}")
        return None

    def _correct(self, info: JobInfo, job: GenericJob, workload: Workload, alike: _AlikePods) -> None:
        name, roles = alike.pod_set.name, job.describe()[1]
        if known := self.resolve(info, roles, workload).get(name):
            template = next(role.template["spec"] for role in roles if role.name == name)
            largest = quantity.amounts(alike.pod_set.requests)
            for each in (known.at_least, self._requests(info, alike.spec)):
                largest |= {key: max(amount, largest.get(key, 0)) for key, amount in each.items()}
            self._keep(info, name, observed_pod(known, template, alike.spec, largest, alike.updates))

    def _correct_volumes(self, info: JobInfo, job: GenericJob, workload: Workload, alike: _AlikePods) -> None:
        """A claim that is named after its pod is that pod's own, and says nothing of its role."""
        name, roles, volumes = alike.pod_set.name, job.describe()[1], alike.spec["volumes"]
        known = self.resolve(info, roles, workload).get(name)
        if known and not any(alike.pods[0].name in claim for claim in claim_names({"spec": alike.spec})):
            role = next(as_real(role, info.real_pods) for role in roles if role.name == name)
            if volumes != claim_volumes(role.template["spec"]):
                self._keep(info, name, replace(known, spec=known.spec | {"volumes": volumes}, observed=True))

    def _keep(self, info: JobInfo, role: str, observed: RealPod) -> None:
        if not info.real_pods[role].observed:
            self.predictor.expire(info.namespace)  # Like jobs may rest on the same wrong prediction.
        info.real_pods = info.real_pods | {role: observed}
        info.desired_workload = info.role_usage = None

    def _awaits(self, key: str, digest: str) -> bool:
        info = self._jobs.get(key)
        if not (info and info.job) or info.job.finished or info.job.attempt is not None:
            return False
        return any(each.template == digest for each in info.real_pods.values())

    def _prediction_changed(self, key: str) -> None:
        if info := self._jobs.get(key):
            info.desired_workload = info.role_usage = None
            self._observe_again(key)

    def _storage_changed(self) -> None:
        keys, self._awaiting_volumes = self._awaiting_volumes, set()
        for key in keys:
            self._observe_again(key)


def _slot_nodes(pod: JobPod, planned: tuple[str, ...]) -> tuple[str, ...]:
    return planned if pod.rank is None else planned[pod.rank : pod.rank + 1]
