"""Runs a kubeconfig's `exec` plugin with the `kubernetes` package, and says what the plugin is doing."""

# The package's loaders have no type hints.
# mypy: allow-untyped-calls

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from kubernetes.config import ConfigException
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode
from loguru import logger

from labelprop.kube.kubeconfig import WRONG_SHAPE, folder_of
from labelprop.model.errors import ApiFailure
from labelprop.model.text import format_duration, printable, quote
from labelprop.parallel import in_background
from labelprop.shapes import Json, WrongShape, field

OVERDUE_AFTER = 10
"""A plugin is never ended, since it may be waiting for a person. After this many seconds we say that we wait."""
_MARGIN = 10
"""A plugin's credentials are renewed this long before they expire.

They are kept at least this long, in case the clock is wrong.
"""
_WITH_ERRORS_TO = ("-c", 'exec 2>>"$1"; shift; exec "$@"', "sh")

overdue = threading.Event()
"""Set while a plugin keeps this process from sending anything to Kubernetes."""


class Credentials(NamedTuple):
    token: str
    certificate: bytes
    key: bytes
    expires: float


def run_plugin(user: ConfigNode, cluster: ConfigNode) -> Credentials:
    """The package's loader would hide a failure, and go on anonymously."""
    settings = _checked(field(user.value, "exec", dict))
    name = f"the kubeconfig's credential plugin {quote(settings['command'])}"
    said: list[str] = []
    try:
        with _overheard(settings) as (settings, listen):
            running = in_background(ExecProvider(ConfigNode("exec", settings), folder_of(user), cluster).run)
            said = _wait_for(running, name, listen)
        # The package raises this when it looks for an error message that went to the terminal instead.
        if isinstance(running.exception(), AttributeError):
            raise ConfigException("it exited with an error, and any message of its own is above")
        credentials = _credentials(running.result())
        if credentials.token or credentials.certificate:
            return credentials
        cause = "it gave no token or certificate"
    except (ConfigException, OSError) as error:  # These quote its standard error, and never its output.
        cause = printable(" ".join(f"{error}. {' '.join(said)}".split())[-1000:]).rstrip(".")
    except WRONG_SHAPE:
        cause = "its output is not an ExecCredential"
    raise ApiFailure(f"{name} failed: {cause}. Log in again, or fix the plugin.")


def _checked(settings: Json) -> Json:
    """A mistake in the kubeconfig must not pass for a fault of the plugin."""
    for key in ("command", "apiVersion"):
        field(settings, key, str)
    field(settings, "provideClusterInfo", bool, False)
    if not all(isinstance(word, str) for word in field(settings, "args", list, [])):
        raise WrongShape('each of "args" must be a string')
    variables = field(settings, "env", list, [])
    return settings | {
        "env": [{"name": field(v, "name", str), "value": field(v, "value", str, "")} for v in variables]
    }


@contextmanager
def _overheard(settings: Json) -> Iterator[tuple[Json, Callable[[], str]]]:
    """The settings to run the plugin with, and a function that gives what is new on its standard error.

    Unless our output is a terminal, the package keeps that text to itself, login URL included. So a shell sends it
    to a file. With no folder for the file, the text is shown only when the plugin fails.
    """
    with ExitStack() as stack:
        errors = None
        if not sys.stdout.isatty():
            with suppress(OSError):
                path = Path(stack.enter_context(TemporaryDirectory(prefix="labelprop-")), "stderr")
                errors = stack.enter_context(path.open("w+", errors="replace"))
        if errors:
            words = [*_WITH_ERRORS_TO, errors.name, settings["command"], *field(settings, "args", list, [])]
            yield settings | {"command": "/bin/sh", "args": words}, errors.read
        else:
            yield settings, lambda: ""


def _wait_for(running: Future[Any], name: str, listen: Callable[[], str]) -> list[str]:
    """Logs what the plugin says as it comes. If it fails, its last lines are returned for the error instead."""
    deadline = time.monotonic() + OVERDUE_AFTER
    try:
        while True:
            is_done = bool(wait([running], timeout=0.25).done)
            lines = [line for line in listen().splitlines() if line.strip()]
            if is_done and running.exception():
                return lines
            for line in lines:
                logger.info("{} says: {}", name, printable(line))
            if is_done:
                if overdue.is_set():
                    logger.info("{} has answered.", name)
                return []
            if time.monotonic() > deadline and not overdue.is_set():
                overdue.set()
                logger.warning(
                    f"{name} has not answered in {format_duration(OVERDUE_AFTER)}, and nothing is sent to "
                    "Kubernetes until it does. Finish its login, or end its process."
                )
    finally:
        overdue.clear()


def _credentials(status: object) -> Credentials:
    stamp = field(status, "expirationTimestamp", str, "")
    expires = datetime.fromisoformat(stamp).timestamp() if stamp else inf
    return Credentials(
        field(status, "token", str, "").strip(),
        field(status, "clientCertificateData", str, "").encode(),
        field(status, "clientKeyData", str, "").encode(),
        max(expires - _MARGIN, time.time() + _MARGIN),
    )
