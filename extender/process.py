"""The extender process: its listeners, its Lease, and a new Leader each time it leads."""

import asyncio
import contextlib
import ipaddress
import signal
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from extender.controllers.binding import BINDINGS_AT_ONCE
from extender.leader import Leader
from extender.server.http import ExtenderServer
from extender.server.peers import SetupError
from extender.settings import ExtenderSettings
from kube.runtime.address import Address, is_loopback
from kube.runtime.client import Client, connect
from kube.runtime.lease import Leadership
from kube.runtime.memory import while_listing
from kube.runtime.mutual_tls import MutualTls

LEASE = "muster-extender"
_CONNECTIONS = BINDINGS_AT_ONCE + 32
"""More than Bindings and other pod writes may take together."""
_BACKLOG = 8192
"""A whole gang's bind calls arrive at once."""


@dataclass(frozen=True)
class ExtenderOptions:
    settings: ExtenderSettings
    kubeconfig: Path | None
    namespace: str
    identity: str
    listen: Address
    health_listen: Address | None = None
    tls_dir: Path | None = None
    advertise: str = ""


async def serve(options: ExtenderOptions) -> None:
    """Until SIGTERM or SIGINT, which hand the Lease over at once. Raises SetupError, CertificateError."""
    tls = MutualTls(options.tls_dir) if options.tls_dir else None
    address = _advertised(options)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(options.kubeconfig, concurrency=_CONNECTIONS))
        patient = aiohttp.ClientTimeout(total=None, sock_connect=5)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=patient)
        await stack.enter_async_context(session)
        duration = options.settings.lease_seconds
        leadership = Leadership(
            client,
            options.namespace,
            LEASE,
            options.identity,
            address=address,
            duration=duration,
            has_standby=bool(tls),
        )
        server = ExtenderServer(leadership, session, tls)
        await _listen(stack, server.application(with_verbs=True), options.listen, tls)
        if options.health_listen:
            await _listen(stack, server.application(with_verbs=False), options.health_listen, None)
        if tls:
            await stack.enter_async_context(tls)
        leading = asyncio.create_task(leadership.lead(lambda: _lead(client, server, options.settings)))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, leading.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await leading


def _advertised(options: ExtenderOptions) -> str:
    host, port = options.listen
    if not options.tls_dir and not is_loopback(host):
        raise SetupError(
            f"{host or f':{port}'} is not a loopback address: "
            "whoever reaches it could bind pods, so it needs --tls-dir"
        )
    scheme = "https" if options.tls_dir else "http"
    with contextlib.suppress(ValueError):
        return str(URL.build(scheme=scheme, host=str(ipaddress.ip_address(options.advertise)), port=port))
    if options.advertise and not options.advertise.startswith(f"{scheme}://"):
        raise SetupError(
            f"--advertise must start with {scheme}:// {'with' if options.tls_dir else 'without'} --tls-dir, "
            "or be an IP address"
        )
    return options.advertise or str(URL.build(scheme=scheme, host=host or "localhost", port=port))


async def _listen(
    stack: contextlib.AsyncExitStack, app: web.Application, at: Address, tls: MutualTls | None
) -> None:
    # A bind call whose caller has hung up must leave the barrier, so handlers are cancelled.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    # With peers, the sidecar relays from this port until the extender is back, so both must share it.
    context = tls.server if tls else None
    await web.TCPSite(runner, *at, ssl_context=context, backlog=_BACKLOG, reuse_port=bool(tls)).start()


async def _lead(client: Client, server: ExtenderServer, settings: ExtenderSettings) -> None:
    leader = Leader(client, server.leadership, settings)

    with contextlib.ExitStack() as listing:

        def ready() -> None:
            server.leader = leader
            listing.close()

        listing.enter_context(while_listing())
        try:
            await leader.run(ready)
        finally:
            server.leader = None
