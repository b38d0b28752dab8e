"""The `muster` command, also run as `kubectl muster`."""


def main() -> None:
    from muster.cli.app import run

    run()
