"""Results to stdout; logs and progress to stderr."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC
from typing import TYPE_CHECKING

import typer
from loguru import logger

from labelprop.core.errors import BadInput, Failure
from labelprop.core.text import printable
from labelprop.core.watching import Progress, no_progress

if TYPE_CHECKING:
    from loguru import Message

_NO_COLOUR = bool(os.environ.get("NO_COLOR")) or not (os.isatty(1) or os.isatty(2))
_LEVEL_COLOURS = {"warning": "yellow", "error": "red"}


def start_logging(log_format: str, *, verbose: bool, timestamps: bool = False) -> None:
    def write(message: "Message") -> None:
        record = message.record
        level, text = record["level"].name.lower(), record["message"]
        time = record["time"].astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        if record["exception"]:
            text += "\n" + "".join(traceback.format_exception(record["exception"].value)).rstrip()
        if log_format == "json":
            line = json.dumps({"time": time, "level": level, "message": text, **record["extra"]})
        else:
            # Only our own messages have several lines. They hold users' text already escaped.
            several = record["exception"] or record["extra"].get("input")
            body = "\n".join(map(printable, text.split("\n"))) if several else printable(text)
            label = styled(f"{level}:", _LEVEL_COLOURS.get(level))
            line = f"{time} {label} {body}" if timestamps else f"{label} {body}"
        typer.echo(line, file=sys.stderr)

    logger.remove()
    # diagnose would print local variables, the token among them.
    logger.add(
        write, level="DEBUG" if verbose else "INFO", format="{message}", diagnose=False, backtrace=False
    )
    # We report every failure ourselves; the libraries' own logs and warnings would break the log format.
    logging.captureWarnings(True)
    logging.basicConfig(handlers=[logging.NullHandler()])


def log_failure(failure: Failure) -> None:
    is_input = isinstance(failure, BadInput)
    for message in failure.messages if isinstance(failure, BadInput) else [str(failure)]:
        logger.bind(input=is_input).error(message)


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """The only way that text reaches a terminal: escaped, and coloured unless NO_COLOR is set."""
    text = printable(text)
    plain = not (colour or bold) or _NO_COLOUR
    return text if plain else typer.style(text, fg=colour, bold=bold or None)


def show(lines: Iterable[str]) -> None:
    """Colours are dropped in a pipe."""
    if text := "\n".join(lines):
        typer.echo(text)


def show_json(document: object) -> None:
    json.dump(document, sys.stdout, indent=2)
    sys.stdout.write("\n")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
    )
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        tasks: dict[str, bars.TaskID] = {}

        def update(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = display.add_task(task, total=None)
            display.update(tasks[task], completed=done, total=total or None)

        yield update
