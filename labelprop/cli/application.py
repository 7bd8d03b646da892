"""Puts commands together as one program, and turns a failure into a message and an exit code."""

from collections.abc import Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from labelprop import __version__
from labelprop.cli.output import log_failure, show
from labelprop.model.problems import BadInput, Failure

_KUBECTL_FLAGS = {
    "--dry-run=client": "--dry-run",
    "--dry-run=server": "--dry-run",
    "--overwrite=true": "--overwrite",
    "--all=true": "--all",
}
"""kubectl gives these flags a value, and people type them that way here too."""


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [_KUBECTL_FLAGS.get(word, word) for word in args])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """As kubectl writes them. typer would put a required argument in braces."""
        return ["[OPTIONS]", *map(_usage, self._arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for argument in self._arguments:  # Or the help would show Python's `<list[str]>`.
            argument.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
        super().format_options(ctx, formatter)

    @property
    def _arguments(self) -> list[TyperArgument]:
        return [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]


def _usage(argument: TyperArgument) -> str:
    name = argument.display_name_raw
    if name.endswith("..."):
        return name
    return (name if argument.required else f"[{name}]") + ("" if argument.nargs == 1 else "...")


class _Commands(TyperGroup):
    def main(self, *args: Any, **options: Any) -> Any:
        try:
            return super().main(*args, **options)
        except Failure as failure:
            log_failure(failure)
            code = 2 if isinstance(failure, BadInput) else 1
        if options.get("standalone_mode", True):
            raise SystemExit(code)
        return code


def build_app(commands: Mapping[str, str]) -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        name="labelprop",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # They can show local variables, the token among them.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for name, module in commands.items():
        app.command(cls=_Command)(getattr(import_module(f"labelprop.commands.{module}"), name))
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
