"""The command line: parsing, wiring and rendering."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from labelprop import __version__
from labelprop.cli.commands import demo, doctor, drain, encode, push, release, run, status, sync
from labelprop.cli.output import log_failure
from labelprop.core.errors import BadInput, Failure


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Failure as failure:
            log_failure(failure)
            raise typer.Exit(2 if isinstance(failure, BadInput) else 1) from None


app = typer.Typer(
    cls=_Commands,
    name="labelprop",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They can show local variables, the token among them.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"labelprop {__version__}")
        raise typer.Exit


@app.callback()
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

    Exit codes: 0 done; 1 not finished, or changes held; 2 bad usage, config or file; 3 `plan --check` found changes.
    """


for _command in (
    *(demo.demo, doctor.doctor, sync.plan, sync.sync, run.run, status.status),
    *(encode.encode, encode.decode, push.push, drain.drain, drain.undrain, release.release),
):
    app.command()(_command)


def main() -> None:
    app(prog_name="labelprop")
