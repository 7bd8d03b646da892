"""The command line: parsing, wiring and rendering.

A CronJob's run is mostly start-up, so only the command that was asked for is imported.
"""

import gc
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typer import Typer

COMMANDS = {
    "demo": "demo",
    "doctor": "doctor",
    "plan": "sync",
    "sync": "sync",
    "run": "run",
    "status": "status",
    "encode": "encode",
    "decode": "encode",
    "push": "push",
    "export": "export",
    "label": "label",
    "taint": "label",
    "drain": "drain",
    "undrain": "drain",
    "release": "release",
}
"""Each command, in the order that `--help` lists them, and the module in `commands` that has its function."""

_OBJECTS_BETWEEN_COLLECTIONS = 10_000
"""At Python's default, the collector walks a large fleet's objects again and again, and finds nothing."""


def main(program: str = "labelprop") -> None:
    gc.disable()  # Imports make many objects and no garbage.
    from labelprop.cli.application import build_app
    from labelprop.cli.output import guard_streams

    guard_streams()
    asked = sys.argv[1] if sys.argv[1:] else ""
    app = build_app({asked: COMMANDS[asked]} if asked in COMMANDS else COMMANDS)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    try:
        app(prog_name=program)
    finally:
        gc.freeze()  # Or Python would walk every object once more as it shuts down.


def kubectl_plugin() -> None:
    """kubectl runs a program named `kubectl-labelprop` for `kubectl labelprop`."""
    main("kubectl labelprop")


def __getattr__(name: str) -> "Typer":
    """`app` has every command, for programs that run labelprop in their own process."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from labelprop.cli.application import build_app

    app = globals()["app"] = build_app(COMMANDS)
    return app
