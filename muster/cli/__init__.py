"""The `muster` command, also run as `kubectl muster`."""


def main() -> None:
    from muster.cli.app import run

    run()


def complete() -> None:
    """kubectl runs this, as `kubectl_complete-muster`, to complete the plugin's arguments."""
    import sys

    from muster.cli.completion import print_candidates

    print_candidates(sys.argv[1:])
