"""Imports only the command that was asked for, so that help and small commands start fast."""

import sys
from importlib import import_module
from typing import Annotated

import typer

# name -> (module under muster.cli that exposes `app`, one line of help)
COMMANDS = {
    "extender": ("extender", "Place gangs and bind them whole, as an extender of kube-scheduler."),
    "admission": ("admission", "Run the admission sidecar: webhooks, queues, quota and checks."),
    "audit": ("audit", "Show the decisions made about jobs, and replay them."),
    "release": ("release", "Give up on pods stuck on a dead node, or end a node's quarantine."),
    "approve": ("approve", "Let a job cost more than its budget's approval threshold."),
    "import": ("importer", "Convert Kueue's objects, from files or a cluster, and list what differs."),
    "policy": ("policy", "Show the history of weights, quotas and order, and roll it back."),
    "usage": ("usage", "Report the GPU-hours that each tenant has used."),
    "sandbox": ("sandbox", "Run a real control plane with Muster and fake GPU nodes on this machine."),
    "simulate": ("simulate", "Replay a trace on virtual time, and compare policies and placements."),
}

_KUBECTL_FLAGS = ("--kubeconfig", "--context", "-n", "--namespace")


def run() -> None:
    arguments = command_first(sys.argv[1:])
    if arguments and arguments[0] in COMMANDS:
        name, *rest = arguments
        command = import_module(f"muster.cli.{COMMANDS[name][0]}").app
    else:
        name, rest, command = "", arguments, _overview()
    command.pretty_exceptions_enable = False
    command._add_completion = False
    command(rest, prog_name=f"muster {name}".strip(), help_option_names=["-h", "--help"])


def command_first(arguments: list[str]) -> list[str]:
    """Moves kubectl's flags behind the command, since kubectl users write them on either side of it."""
    position = 0
    while position < len(arguments) and arguments[position].partition("=")[0] in _KUBECTL_FLAGS:
        position += 1 if "=" in arguments[position] else 2
    return arguments[position:] + arguments[:position]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"muster {version('muster-scheduler')}")
        raise typer.Exit


def _overview() -> typer.Typer:
    """A group of placeholders, which serves help and suggests a command for a mistyped one."""
    overview = typer.Typer(no_args_is_help=True, rich_markup_mode=None)

    @overview.callback()
    def muster(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
        ] = False,
    ) -> None:
        """Muster starts distributed GPU jobs on Kubernetes whole, close together and within quota."""

    for name, (_, summary) in COMMANDS.items():
        overview.command(name, short_help=summary)(lambda: None)
    return overview
