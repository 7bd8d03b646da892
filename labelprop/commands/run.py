"""`run`."""

import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop import __version__
from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import (
    DryRun,
)
from labelprop.controller.election import Election
from labelprop.controller.endpoints import serving
from labelprop.controller.live_config import LiveConfig
from labelprop.controller.loop import Controller, once_reachable
from labelprop.controller.metrics import Metrics
from labelprop.controller.scheduler import scheduled
from labelprop.model.config import Config
from labelprop.model.objects import LEASE_NAME
from labelprop.parallel import wait_unless_stopped
from labelprop.signals import deferring_signals, exit_within

_STOP_SECONDS = 4.5
"""A signal ends `run` within five seconds, and an orderly stop takes at most four."""


@partial(connected, timestamps=True)
def run(
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where to serve /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8080",
    leader_elect: Annotated[
        bool, Option("--leader-elect", help="Elect a leader, so that only one of several replicas writes.")
    ] = False,
    dry_run: DryRun = False,
    *,
    connection: Connection,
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
            config = wait_unless_stopped(connection.given_config, stop).result()
            # A dry run writes nothing, so it cannot hold the Lease, and must not keep it from a real replica.
            _control(config, connection, stop, listen, elect=leader_elect and not dry_run, dry_run=dry_run)
        logger.info("stopped.")
        logger.remove()  # Our threads are not waited for, and must not write while Python shuts down.


def _control(
    given: Config, connection: Connection, stop: threading.Event, listen: str, *, elect: bool, dry_run: bool
) -> None:
    cloud = connect_hetzner()
    metrics = Metrics()
    cluster = wait_unless_stopped(
        lambda: connection.cluster, stop
    ).result()  # A credential plugin can take long.
    identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
    checks: dict[str, Callable[[], bool]] = {"/healthz": lambda: True, "/readyz": lambda: False}
    with serving(listen, metrics.render, checks):
        logger.info(
            f"labelprop {__version__} started as {identity}{' (dry run)' if dry_run else ''}, on {listen}."
        )
        latest = partial(connection.latest_config, given, writes=not dry_run)
        # The chart's pod starts from its mounted copy, so a broken ConfigMap is a problem and not a crash.
        first = (lambda: given) if connection.config_map else latest
        config = LiveConfig(
            wait_unless_stopped(lambda: once_reachable(first, metrics), stop).result(), latest
        )
        election = Election(cluster.leases(LEASE_NAME), identity) if elect else None
        controller = Controller(cloud, cluster, config, metrics, election, dry_run=dry_run)
        checks.update({"/healthz": controller.is_alive, "/readyz": controller.is_ready})
        with scheduled(config.current.schedule, controller.request_pass, lambda: config.current.schedule):
            try:
                running = wait_unless_stopped(controller.run, stop)
            finally:
                controller.stop()
    logger.opt(exception=running.exception()).error("the controller failed. This is a bug in labelprop.")
    raise Exit(1)
