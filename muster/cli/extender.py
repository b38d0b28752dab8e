"""`muster extender`: the command line of the extender, which kube-scheduler and the sidecar call."""

import socket
from pathlib import Path
from typing import Annotated

import typer

from extender.process import ExtenderOptions, serve
from extender.server.peers import SetupError
from extender.settings import ExtenderSettings
from kube.files import FileError
from kube.runtime import event_loop, logs, memory, settings
from kube.runtime.address import Address
from kube.runtime.credentials import CredentialsError
from muster.cli.common import KubeconfigOption, allow_many_connections, reporting
from muster.installation import NAMESPACE

app = typer.Typer(rich_markup_mode=None)


@app.command()
def extender(
    kubeconfig: KubeconfigOption = None,
    config: Annotated[Path | None, typer.Option(help="Muster's configuration file.")] = None,
    namespace: Annotated[str, typer.Option(help="Where the Lease is kept.")] = NAMESPACE,
    identity: Annotated[str, typer.Option(help="This replica's name. Defaults to the host name.")] = "",
    listen: Annotated[
        str, typer.Option(help="HOST:PORT of the extender API. Loopback, unless --tls-dir is given.")
    ] = "127.0.0.1:8888",
    health_listen: Annotated[str, typer.Option(help="An extra HOST:PORT for probes and metrics only.")] = "",
    tls_dir: Annotated[
        Path | None, typer.Option(help="Holds ca.crt, tls.crt and tls.key, for mutual TLS.")
    ] = None,
    advertise: Annotated[
        str, typer.Option(help="The IP address or URL at which a standby reaches this replica.")
    ] = "",
) -> None:
    """Place gangs and bind them whole, as an extender of kube-scheduler."""
    with reporting(ValueError, SetupError, FileError, CredentialsError):
        options = ExtenderOptions(
            settings=settings.load(config, "extender", ExtenderSettings),
            kubeconfig=kubeconfig,
            namespace=namespace,
            identity=identity or socket.gethostname(),
            listen=Address.parse(listen),
            health_listen=Address.parse(health_listen) if health_listen else None,
            tls_dir=tls_dir,
            advertise=advertise,
        )
        logs.configure()
        allow_many_connections()
        memory.configure()
        event_loop.run(serve(options))
