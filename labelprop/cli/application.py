"""Puts commands together as one program, and turns a failure into a message and an exit code."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Annotated

import typer

from labelprop.cli.output import flush_stdout, log_failure, show
from labelprop.model.errors import BadInput, Failure
from labelprop.version import __version__

COMMANDS = {
    "demo": "demo",
    "doctor": "doctor",
    "plan": "plan",
    "sync": "sync",
    "run": "run",
    "status": "status",
    "encode": "encode",
    "decode": "encode",
    "push": "edit.push",
    "export": "export",
    "label": "edit.label",
    "taint": "edit.label",
    "drain": "drain",
    "undrain": "drain",
    "release": "release",
}
"""Each command, in the order that `--help` lists them, and the module in `commands` that has its function."""

_KUBECTL_FLAGS = {
    "--dry-run=client": "--dry-run",
    "--dry-run=server": "--dry-run",
    "--overwrite=true": "--overwrite",
    "--all=true": "--all",
}
"""kubectl gives these flags a value, and people type them that way here too."""


def run_command(args: Sequence[str], program: str = "labelprop") -> int:
    """Returns the exit code. Only the command that was asked for is imported."""
    asked = args[0] if args else ""
    app = build_app({asked: COMMANDS[asked]} if asked in COMMANDS else COMMANDS)
    try:
        try:
            app([_KUBECTL_FLAGS.get(word, word) for word in args], prog_name=program)
        finally:
            flush_stdout()
    except Failure as failure:
        log_failure(failure)
        return 2 if isinstance(failure, BadInput) else 1
    except SystemExit as ended:
        return int(ended.code or 0)
    return 0


def build_app(commands: Mapping[str, str]) -> typer.Typer:
    app = typer.Typer(
        name="labelprop",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # They can show local variables, the token among them.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for name, module in commands.items():
        app.command(name)(getattr(import_module(f"labelprop.commands.{module}"), name))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        show([f"labelprop {__version__}"])
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Make a Hetzner Cloud server's labels the source of truth for its Kubernetes Node.

    \b
    Examples:
      labelprop demo                   # no credentials needed
      labelprop encode team=payments   # the server label to set
      labelprop plan                   # what would change
      labelprop sync                   # change it

    \b
    Exit codes:
      0  done
      1  not finished, or changes were held
      2  bad usage, config or file
      3  `--check` found changes
    """
