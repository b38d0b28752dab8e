"""The sidecar process. Every replica serves the webhooks; the one that holds the Lease also decides."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from admission import metrics
from admission.audit.log import AuditLog
from admission.checks.service.callback import Callbacks
from admission.controllers.extender_client import connect_extender
from admission.controllers.extender_relay import ExtenderRelay
from admission.jobs.description import known_kinds
from admission.jobs.kueue import Kueue
from admission.leader import ProcessContext, lead
from admission.settings import AdmissionSettings
from admission.webhooks.known_names import KnownNamesCache
from admission.webhooks.narrowing import NarrowingWebhook
from admission.webhooks.registration import WebhookRegistration
from admission.webhooks.server import application
from admission.webhooks.user_input import UserInputWebhook
from kube.runtime import memory
from kube.runtime.address import Address
from kube.runtime.client import connect
from kube.runtime.discovery import Discovery
from kube.runtime.events import EventRecorder
from kube.runtime.lease import Leadership, LeadershipLost
from kube.runtime.write_throttle import WriteThrottle

log = logging.getLogger(__name__)

LEASE = "muster-admission"


class SidecarOptions(NamedTuple):
    kubeconfig: Path | None
    namespace: str
    identity: str
    extender: str
    extender_health: str
    webhook_listen: Address
    health_listen: Address
    audit_dir: Path
    cert_dir: Path | None
    tls_dir: Path | None


async def serve(options: SidecarOptions, settings: AdmissionSettings) -> None:
    """Runs until SIGTERM or SIGINT, on which the Lease is handed over at once."""
    memory.configure()
    main = asyncio.ensure_future(connect_and_run(options, settings))
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, lambda: main.cancelling() or main.cancel())
    with contextlib.suppress(asyncio.CancelledError):
        await main


async def connect_and_run(options: SidecarOptions, settings: AdmissionSettings) -> None:
    async with (
        connect(options.kubeconfig) as client,
        connect_extender(options.extender, options.tls_dir) as extender,
    ):
        with contextlib.closing(AuditLog(options.audit_dir)) as audit:
            throttle = WriteThrottle()
            process = ProcessContext(
                client=client,
                events=EventRecorder(client, "muster-admission", throttle),
                throttle=throttle,
                discovery=Discovery(client),
                leadership=Leadership(
                    client,
                    options.namespace,
                    LEASE,
                    options.identity,
                    duration=settings.lease_seconds,
                    has_standby=bool(options.tls_dir),
                ),
                extender=extender,
                audit=audit,
                namespace=options.namespace,
                settings=settings,
                kinds=known_kinds(settings.jobs.kinds),
                kueue=Kueue(),
                callbacks=Callbacks(client, options.namespace),
            )
            await _run(process, options)


async def _run(process: ProcessContext, options: SidecarOptions) -> None:
    client, kinds, kueue = process.client, process.kinds, process.kueue
    registration = WebhookRegistration(client, options.namespace, options.cert_dir, kinds, kueue)
    narrowing = NarrowingWebhook(client)
    names = KnownNamesCache(client)
    user_input = UserInputWebhook(kinds, kueue, names)
    hooks = application(client, kinds, process.settings.jobs, narrowing, user_input)
    hooks.router.add_post("/checks/callback", process.callbacks.handle)
    serving = asyncio.Event()
    async with _listening(_health_application(serving), options.health_listen):
        await registration.register()
        async with _listening(hooks, options.webhook_listen, registration.tls), asyncio.TaskGroup() as tasks:
            for part in (process.events, process.discovery, registration, narrowing.reservations, names):
                tasks.create_task(part.run())
            if options.extender_health:
                urls = options.extender, options.extender_health
                tasks.create_task(ExtenderRelay(client, options.namespace, options.identity, *urls).run())
            tasks.create_task(kueue.run(process.discovery))
            await kueue.known.wait()
            await registration.register()  # Now with the conditions that depend on Kueue.
            serving.set()
            await process.leadership.lead(lambda: _lead(process))


async def _lead(process: ProcessContext) -> None:
    process.audit.close()  # On a shared volume, the last leader may have rotated the file.
    try:
        await lead(process)
    except* LeadershipLost:
        raise
    except* Exception as errors:
        # Exiting would take the webhooks down too, and the next leader starts from the API alone.
        log.error("the leader's controllers have failed", exc_info=errors)
        metrics.RETRIES.labels("term").inc()
        await asyncio.sleep(1)
        raise LeadershipLost from None


def _health_application(serving: asyncio.Event) -> web.Application:
    async def alive(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        """Ready means that webhook calls may be sent here, which a standby serves as well as the leader."""
        if not serving.is_set():
            return web.Response(status=503, text="no certificate yet\n")
        return web.Response(text="ok\n")

    async def scrape(request: web.Request) -> web.Response:
        body = generate_latest(metrics.REGISTRY)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", scrape)])
    return app


@contextlib.asynccontextmanager
async def _listening(
    app: web.Application, address: Address, tls: SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address, ssl_context=tls, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()
