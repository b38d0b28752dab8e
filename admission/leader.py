"""Builds the leader's engine and controllers, and starts them in order. Each leader starts from the API."""

import asyncio
import contextlib
import logging
import time
from typing import Any, NamedTuple

from admission import metrics
from admission.adoption.controller import AdoptionController
from admission.audit.log import AuditLog
from admission.audit.segments import SegmentWriter
from admission.audit.trail import AuditTrail
from admission.checks.runner import BuiltinChecks
from admission.checks.service.callback import Callbacks
from admission.controllers.capacity import CapacityNotifier
from admission.controllers.capacity_reservations import CapacityReservationController
from admission.controllers.config import ConfigController
from admission.controllers.decisions import DecisionRecorder
from admission.controllers.engine_loop import EngineLoop
from admission.controllers.explanation_requests import Explainer
from admission.controllers.extender_client import ExtenderClient
from admission.controllers.gauges import QueueGauges
from admission.controllers.handle import Handle
from admission.controllers.nodes import NodeCache
from admission.controllers.nominations import exchange_nominations
from admission.controllers.queue_status import QueueStatusController
from admission.controllers.reservations import watch_reservations
from admission.controllers.workloads import WorkloadController
from admission.idle.controller import IdleController
from admission.jobs.compute_domains import ComputeDomainController
from admission.jobs.description import Kinds
from admission.jobs.disruption_budgets import DisruptionBudgetController
from admission.jobs.kueue import Kueue
from admission.jobs.reconciler import JobReconciler
from admission.jobs.watches import JobWatches
from admission.policy.effects import Decision
from admission.policy.engine import Engine
from admission.settings import AdmissionSettings
from kube.runtime.client import Client
from kube.runtime.discovery import Discovery
from kube.runtime.events import EventRecorder
from kube.runtime.informer import Informer
from kube.runtime.lease import Leadership, LeadershipLost
from kube.runtime.memory import trim_heap, while_listing
from kube.runtime.write_throttle import WriteThrottle

log = logging.getLogger(__name__)


class ProcessContext(NamedTuple):
    """What every replica has for as long as its process lives, whether it leads or not."""

    client: Client
    events: EventRecorder
    throttle: WriteThrottle
    discovery: Discovery
    leadership: Leadership
    extender: ExtenderClient
    audit: AuditLog
    namespace: str
    settings: AdmissionSettings
    kinds: Kinds
    kueue: Kueue
    callbacks: Callbacks


async def lead(process: ProcessContext) -> None:
    """Runs until it is cancelled or raises LeadershipLost."""
    began = time.monotonic()
    client, events, settings, kinds = process.client, process.events, process.settings, process.kinds
    engine = Engine(settings.lifecycle, settings.scheduling, process.leadership.epoch)
    loop = EngineLoop(engine, process.extender, process.leadership)
    segments = SegmentWriter(client, settings.audit, process.leadership.epoch)
    audit = AuditTrail(process.audit, segments, process.leadership)
    recorder = DecisionRecorder(audit, events)
    loop.effect_handlers[Decision] = lambda made: recorder.record(made, engine.workloads.get(made.uid))
    capacity = CapacityNotifier(loop)
    config = ConfigController(client, events, loop)
    nodes = NodeCache(client, loop, settings.lifecycle.quarantine_conditions)
    workloads = WorkloadController(client, loop, process.throttle, audit)
    queue_status = QueueStatusController(
        client, loop, config, process.throttle, settings.queue_status_seconds
    )
    calendar = CapacityReservationController(client, events, loop, config)
    shared = client, events, process.throttle, process.discovery, process.namespace
    handle = Handle(*shared, loop, capacity, config, nodes, workloads)
    jobs = JobReconciler(handle, settings.jobs.max_gang_size)
    watches = JobWatches(handle, kinds, process.kueue, settings.jobs.gate_above, jobs)
    budgets = DisruptionBudgetController(handle)
    adoption = AdoptionController(handle, kinds, jobs.related)
    checks = BuiltinChecks(handle, watches, process.callbacks, settings.checks)
    explainer = Explainer(
        handle,
        jobs.related.devices,
        engine.status_update,
        process.extender.call,
        settings.lifecycle,
        settings.scheduling,
    )
    loop.after_effects.append(lambda: audit.observe_quarantines(engine.config.quarantined))
    nodes.on_change.append(capacity.changed)
    nodes.on_node.append(config.observe_node)
    jobs.related.devices.listeners.append(capacity.changed)

    gauges = contextlib.ExitStack()
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_restart_when_kueue_changes(process.kueue))
            with while_listing():
                # The caches fill in the order in which the engine needs them.
                watches.start(tasks)
                tasks.create_task(jobs.related.devices.run())
                await _sync(tasks, *config.informers.values(), *jobs.informers)
                await jobs.related.devices.synced.wait()
                config.apply()
                cluster = tasks.create_task(_sync(tasks, nodes.informer, watches.pods))
                await _sync(tasks, workloads.informer)
                await _sync(tasks, watch_reservations(client, loop, capacity))
                await cluster
                await watches.wait_for_jobs()
                jobs.start()
                tasks.create_task(checks.run())
                await checks.synced()
                config.apply()
                loop.submit(engine.mark_synced)

            queues = workloads.queue, jobs.queue, budgets.queue
            for controller in (loop, capacity, *queues, config, adoption, explainer, jobs.real_pods):
                tasks.create_task(controller.run())
            for writes in (queue_status.statuses, queue_status.counts, queue_status.objects):
                tasks.create_task(writes.run())
            tasks.create_task(ComputeDomainController(handle).run())
            tasks.create_task(IdleController(handle, watches, queue_status, settings.prometheus).run())
            tasks.create_task(calendar.queue.run())
            tasks.create_task(audit.run())
            tasks.create_task(workloads.finalizers.run())
            tasks.create_task(exchange_nominations(loop))
            tasks.create_task(trim_heap())
            # Until now they would count too few.
            metrics.REGISTRY.register(queue_gauges := QueueGauges(engine))
            gauges.callback(metrics.REGISTRY.unregister, queue_gauges)
            metrics.LEADING.set(1)
            seconds = time.monotonic() - began
            log.info("state rebuilt", extra={"workloads": len(engine.workloads), "seconds": seconds})
    finally:
        jobs.stop()
        watches.stop()
        metrics.LEADING.set(0)
        gauges.close()
        await audit.close()


async def _sync(tasks: asyncio.TaskGroup, *informers: Informer[Any]) -> None:
    for informer in informers:
        tasks.create_task(informer.run())
    for informer in informers:
        await informer.synced.wait()


async def _restart_when_kueue_changes(kueue: Kueue) -> None:
    """A new start lists every job again, and so finds out whether Muster or Kueue now admits it."""
    await kueue.changed()
    raise LeadershipLost("Kueue was installed or removed")
