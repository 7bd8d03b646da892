"""Results to stdout; logs and progress to stderr."""

import errno
import json
import logging
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from itertools import chain, islice
from typing import TYPE_CHECKING

import typer
from loguru import logger

from labelprop.logs import Progress, no_progress
from labelprop.model.errors import BadInput, Failure
from labelprop.model.problems import WAY_OUT
from labelprop.model.text import first_errors, printable
from labelprop.signals import signals_interrupt

if TYPE_CHECKING:
    from loguru import Message

_NO_COLOUR = bool(os.environ.get("NO_COLOR")) or not (os.isatty(1) or os.isatty(2))
_LEVEL_COLOURS = {"warning": "yellow", "error": "red"}
_logging_started = False


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is closed" if error.errno in (errno.EPIPE, errno.EBADF) else error.strerror
        raise Failure(f"cannot write to stdout: {cause}. The output is incomplete.") from None


def open_streams() -> None:
    """Makes the standard streams safe to use. Python has None for a stream that was closed before it started."""
    sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_RDONLY))
    # Always buffered: under PYTHONUNBUFFERED, Python drops the rest of a short write without an error.
    # A closed stdout becomes a read-only file, so that writing to it fails.
    descriptor = sys.stdout.fileno() if sys.stdout else os.open(os.devnull, os.O_RDONLY)
    encoding = sys.stdout.encoding if sys.stdout else "utf-8"
    sys.stdout = os.fdopen(descriptor, "w", encoding=encoding, errors="backslashreplace", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def flush_stdout() -> None:
    """Raises like `show`. This also catches a failed `--help`, which typer writes by itself."""
    with _writing():
        sys.stdout.flush()


def start_logging(log_format: str, *, verbose: bool, timestamps: bool = False) -> None:
    global _logging_started
    _logging_started = True

    def write(message: "Message") -> None:
        record = message.record
        level = record["level"].name.lower()
        text = record["message"]
        time = record["time"].astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        if record["exception"]:
            text += "\n" + "".join(traceback.format_exception(record["exception"].value)).rstrip()
        if log_format == "json":
            line = json.dumps({"time": time, "level": level, "message": text, **record["extra"]})
        else:
            # Only our own messages have several lines. They hold users' text already escaped.
            line_break = "\n" if record["exception"] or record["extra"].get("input") else WAY_OUT
            body = line_break.join(map(printable, text.split(line_break)))
            label = styled(f"{level}:", _LEVEL_COLOURS.get(level))
            line = f"{time} {label} {body}" if timestamps else f"{label} {body}"
        with suppress(OSError):  # There is nowhere left to report it.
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
    if not _logging_started:  # It failed before any command began, as `--help` can.
        start_logging("text", verbose=False)
    for message in first_errors(failure.messages):
        logger.bind(input=isinstance(failure, BadInput)).error(message)


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """The only way that text reaches a terminal: escaped, and coloured unless NO_COLOR is set."""
    text = printable(text)
    plain = not (colour or bold) or _NO_COLOUR
    return text if plain else typer.style(text, fg=colour, bold=bold or None)


def show(lines: Iterable[str]) -> None:
    """Colours are dropped in a pipe. Raises `Failure` when stdout is full or closed."""
    if text := "\n".join(lines):
        with _writing():
            typer.echo(text)


def show_json(document: object) -> None:
    """Raises like `show`. It writes in pieces, since a large plan as one text would double our memory."""
    pieces = chain(json.JSONEncoder(indent=2).iterencode(document), "\n")
    with _writing():
        while text := "".join(islice(pieces, 4096)):
            sys.stdout.write(text)
        sys.stdout.flush()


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
    display = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    with signals_interrupt(), display:  # An exit on the spot would leave the cursor hidden.
        tasks: dict[str, bars.TaskID] = {}

        def update(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = display.add_task(task, total=None)
            display.update(tasks[task], completed=done, total=total or None)

        yield update
