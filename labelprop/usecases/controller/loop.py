"""The controller's loop: it starts the watches, and lets a reconciler work while we lead and can see."""

import threading
import time
from concurrent.futures import wait
from functools import partial

from loguru import logger

from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Node, Service
from labelprop.core.problems import Problem, Reason
from labelprop.core.reports.gauges import Gauges
from labelprop.parallel import in_background
from labelprop.usecases.controller.cache import Cache
from labelprop.usecases.controller.election import Election
from labelprop.usecases.controller.inbox import Inbox
from labelprop.usecases.controller.ledger import Ledger
from labelprop.usecases.controller.parts import Parts
from labelprop.usecases.controller.reconciler import Reconciler
from labelprop.usecases.controller.reporter import Reporter
from labelprop.usecases.journal import Journal
from labelprop.usecases.ports import Cloud, Cluster, Monitor

STUCK_AFTER = 180
"""Well above the longest turn that timeouts and retries allow, so that an outage never looks like a hang."""


class Controller:
    def __init__(
        self,
        cloud: Cloud,
        cluster: Cluster,
        config: Config,
        monitor: Monitor,
        election: Election | None = None,
        *,
        dry_run: bool = False,
    ) -> None:
        self._election, self._monitor = election, monitor
        self._inbox, self._stop, self._ended = Inbox(), threading.Event(), threading.Event()
        self._nodes: Cache[Node] = Cache(self._node_changed)
        self._services: Cache[Service] = Cache(self._service_changed)
        self._cluster = cluster.fenced(self._fence)
        self._reporter = Reporter(self._cluster, self._inbox, monitor, dry_run=dry_run)
        ledger = Ledger(cloud, config, monitor, self._fence)
        self._parts = Parts(
            config,
            self._cluster,
            self._nodes,
            self._services,
            ledger,
            Journal(),
            self._inbox,
            monitor,
            self._reporter,
            dry_run,
        )
        self._term: int | None = None
        self._reconciler: Reconciler | None = None
        self._beat = time.monotonic()

    def is_alive(self, patience: float = STUCK_AFTER) -> bool:
        return time.monotonic() - self._beat < patience

    def is_ready(self) -> bool:
        return self._nodes.whole and (self._services.whole or self._services_forbidden)

    def request_pass(self) -> None:
        """Any number of requests before a pass starts make one pass."""
        self._inbox.post(lambda: self._reconciler.request_pass() if self._reconciler else None)

    def run(self) -> None:
        """Returns after `stop`."""
        inbox, monitor = self._inbox, self._monitor
        inbox.start(partial(self._nodes.follow, self._cluster.watch_nodes(), inbox, monitor, self._stop))
        inbox.start(
            partial(self._services.follow, self._cluster.watch_services(), inbox, monitor, self._stop)
        )
        if self._election:
            inbox.start(partial(self._election.campaign, self._stop, inbox.post))
        try:
            while not self._stop.is_set():
                self._beat = time.monotonic()
                inbox.work()
                self._step()
        finally:
            self._ended.set()

    def stop(self) -> None:
        """Returns within four seconds. The Lease is handed over only once no write of ours is under way."""
        self._stop.set()
        self._inbox.post()
        if self._ended.wait(1.5) and self._election:
            wait([in_background(self._election.resign)], timeout=2)

    def _step(self) -> None:
        if (term := self._current_term()) != self._term:
            self._term, self._reconciler = term, None
            if self._election and not self._stop.is_set():
                logger.info("leading." if term else "no longer leading.")
        failures = [self._nodes.failure, None if self._services_forbidden else self._services.failure]
        if term is None and self._election:
            failures.append(self._election.failure)
        blind = [Problem(Reason.KUBERNETES_FAILED, str(failure)) for failure in failures if failure][:1]

        # With a stale cache the rules would judge a cluster that is not there, so nothing is planned.
        if term is None or blind or not self.is_ready():
            self._reporter.interrupted(blind)
            problems = {problem.reason: 1 for problem in blind}
            self._monitor.show(Gauges(term is not None, len(self._nodes.objects), problems=problems))
            if self._reconciler:
                self._reconciler.replan()
            return
        self._reconciler = self._reconciler or Reconciler(self._parts)
        self._reconciler.step()
        self._reporter.step()

    @property
    def _services_forbidden(self) -> bool:
        return self._services.failure is not None and self._services.failure.status == 403

    def _current_term(self) -> int | None:
        return None if self._stop.is_set() else self._election.term() if self._election else 1

    def _fence(self) -> None:
        if self._term is None or self._current_term() != self._term:
            raise ApiFailure("this replica no longer leads.")

    def _node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if self._nodes.whole and not ours:
            self._parts.journal.saw(name, old, new, time.monotonic())
        if self._reconciler:
            self._reconciler.node_changed(name, old, new, ours)

    def _service_changed(self, name: str, old: Service | None, new: Service | None, ours: bool) -> None:
        if self._reconciler:
            self._reconciler.service_changed(name, old, new, ours)
