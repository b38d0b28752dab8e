"""Explains on a snapshot, for a caller who may see the whole cluster. Muster need not be running."""

import time

from admission.policy.advice.explaining import explain_unqueued, explain_workload
from admission.policy.advice.trials import Inquiry
from kube.api.explanation import Explanation, Unqueued
from kube.api.workload import Workload
from muster.explain.subjects import Namespace, find
from muster.snapshot.world import World


def explain_in(world: World, wanted: str, namespace: str, seconds: float = 30.0) -> Explanation:
    """Raises ValueError if nothing has that name."""
    subject = find(Namespace.of(world.snapshot, namespace), wanted, world.volumes)
    deadline = time.monotonic() + seconds
    inquiry = Inquiry(world.situation, world.ask, lambda: time.monotonic() > deadline)
    if isinstance(subject, Workload):
        return explain_workload(inquiry, world.situation.workloads[subject.metadata.uid])
    return explain_unqueued(inquiry, namespace, subject) if isinstance(subject, Unqueued) else subject
