"""The command line: parsing, wiring and rendering."""

import sys

from labelprop.signals import exit_on_signals, exit_without_waiting


def main(program: str = "labelprop") -> None:
    asked = sys.argv[1] if sys.argv[1:] else ""
    # First of all, since the imports take half a second. For a controller, a signal is the normal end.
    exit_on_signals(0 if asked == "run" else None)
    from labelprop.cli.application import run_command
    from labelprop.cli.output import open_streams

    open_streams()
    exit_without_waiting(run_command(sys.argv[1:], program))


def kubectl_plugin() -> None:
    """kubectl runs a program named `kubectl-labelprop` for `kubectl labelprop`."""
    main("kubectl labelprop")
