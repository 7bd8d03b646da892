"""`run`: puts the controller together, and stops it on a signal."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import DryRun
from labelprop.controller.election import Election
from labelprop.controller.loop import Controller, once_reachable
from labelprop.controller.metrics import Metrics, serving
from labelprop.controller.scheduler import scheduled
from labelprop.controller.shared import LiveConfig
from labelprop.kube import plugin
from labelprop.parallel import wait_unless_stopped
from labelprop.reconcile.lock import new_identity
from labelprop.signals import deferring_signals, exit_within
from labelprop.version import __version__

_STOP_SECONDS = 4.5
"""A signal ends `run` within five seconds, and an orderly stop takes at most four."""


@connected
def run(
    connection: Connection,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where to serve /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8080",
    leader_elect: Annotated[
        bool, Option("--leader-elect", help="Elect a leader, so that only one of several replicas writes.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Stay up as a controller.

    It reads the servers on a schedule. In between, it labels each joining Node and repairs drift at once.
    It follows changes to its config, with no restart.

    \b
    Examples:
      labelprop run --dry-run
      labelprop run --leader-elect --listen :8080 --config labelprop.yaml
    """
    stop = threading.Event()
    with exit_within(_STOP_SECONDS), deferring_signals(stop):
        with suppress(KeyboardInterrupt):
            # A dry run writes nothing, so it cannot hold the Lease, and must not keep it from a real replica.
            _control(connection, stop, listen, elect=leader_elect and not dry_run, dry_run=dry_run)
        logger.info("stopped.")
        logger.remove()  # Our threads are not waited for, and must not write while Python shuts down.


def _can_log_in() -> bool:
    return not plugin.overdue.is_set()


def _control(
    connection: Connection, stop: threading.Event, listen: str, *, elect: bool, dry_run: bool
) -> None:
    """Ends by KeyboardInterrupt once `stop` is set, even while a pipe or a credential plugin keeps it waiting."""
    given = wait_unless_stopped(lambda: connection.given, stop).result()
    cloud = connect_hetzner()
    cluster = wait_unless_stopped(lambda: connection.cluster, stop).result()
    metrics = Metrics()
    identity = new_identity()
    checks: dict[str, Callable[[], bool]] = {"/healthz": _can_log_in, "/readyz": lambda: False}
    with serving(listen, metrics.render, checks):
        mode = " (dry run)" if dry_run else ""
        logger.info(f"labelprop {__version__} started as {identity}{mode}, on {listen}.")
        latest = partial(connection.latest_config, writes=not dry_run)
        # The chart's pod starts from its mounted copy, so a broken ConfigMap is a problem and not a crash.
        read_first = (lambda: given) if connection.config_map else latest
        first = wait_unless_stopped(lambda: once_reachable(read_first, metrics), stop).result()
        config = LiveConfig(first, latest)
        election = Election(cluster, identity) if elect else None
        controller = Controller(cloud, cluster, config, metrics, election, dry_run=dry_run)
        checks["/healthz"] = lambda: _can_log_in() and controller.is_alive()
        checks["/readyz"] = controller.is_ready
        with scheduled(lambda: config.current.schedule, controller.request_pass):
            try:
                running = wait_unless_stopped(controller.run, stop)
            finally:
                controller.stop()
    logger.opt(exception=running.exception()).error("the controller failed. This is a bug in labelprop.")
    raise Exit(1)
