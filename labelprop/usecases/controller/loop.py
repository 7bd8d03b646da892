"""The controller's loop: it starts the watches, and lets a `Leader` work while we lead and can see."""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from loguru import logger

from labelprop.clock import SYSTEM_CLOCK, Backoff, Clock
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.problems import Problem, Reason
from labelprop.core.reports.events import Event
from labelprop.core.reports.gauges import Gauges
from labelprop.parallel import in_background
from labelprop.usecases.controller.election import Election
from labelprop.usecases.controller.leader import Leader
from labelprop.usecases.controller.watches import keep_watching
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine import Engine
from labelprop.usecases.ports import Cloud, Cluster, Metrics
from labelprop.usecases.report import log_problem

STUCK_AFTER = 180
"""Well above the longest turn that timeouts and retries allow, so that an outage never looks like a hang."""

Result = TypeVar("Result")


def once_reachable(ask: Callable[[], Result], metrics: Metrics, clock: Clock = SYSTEM_CLOCK) -> Result:
    """For what a controller must know before it starts. Like the controller, it outlasts any outage."""
    backoff, told = Backoff(clock, first=0.5, longest=10), False
    while True:
        try:
            return ask()
        except ApiFailure as failure:
            if not told:
                log_problem(Problem(Reason.KUBERNETES_FAILED, str(failure)))
            told = True
            metrics.count_failure("kubernetes")
            metrics.show(Gauges(problems={Reason.KUBERNETES_FAILED: 1}))
            clock.sleep(backoff.fail(failure.retry_after))


class Controller:
    def __init__(
        self,
        cloud: Cloud,
        cluster: Cluster,
        config: Config,
        monitor: Metrics,
        election: Election | None = None,
        *,
        dry_run: bool = False,
        clock: Clock = SYSTEM_CLOCK,
        work: WorkQueue | None = None,
    ) -> None:
        engine = Engine(
            cloud, cluster, config, dry_run=dry_run, clock=clock, metrics=monitor, fence=self._fence
        )
        self.engine, self._election, self._work, self._clock = (
            engine,
            election,
            work or WorkQueue(clock),
            clock,
        )
        self._writes_ended, self._ended = threading.Event(), threading.Event()
        self._term: int | None = None
        self.leader: Leader | None = None
        self._beat, self._publishing = clock.steady(), False
        engine.nodes.listeners.append(
            lambda *change: self.leader.node_changed(*change) if self.leader else None
        )
        engine.services.listeners.append(
            lambda *change: self.leader.service_changed(*change) if self.leader else None
        )
        engine.memory.listeners.append(lambda _: self.leader.replan() if self.leader else None)

    def is_alive(self, patience: float = STUCK_AFTER) -> bool:
        return self._clock.steady() - self._beat < patience

    def is_ready(self) -> bool:
        nodes, services = self.engine.nodes, self.engine.services
        return nodes.whole and (services.whole or services.is_forbidden)

    def request_pass(self) -> None:
        """Any number of requests before a pass starts make one pass."""
        self._work.post(lambda: self.leader.request_pass() if self.leader else None)

    def run(self) -> None:
        """Returns after `stop`."""
        engine, work = self.engine, self._work
        watching = (work, engine.metrics, self._clock, engine.stop)
        work.start(partial(keep_watching, engine.cluster.watch_nodes(), engine.nodes, *watching))
        work.start(partial(keep_watching, engine.cluster.watch_services(), engine.services, *watching))
        if self._election:
            work.start(partial(self._election.campaign, engine.stop, work.post))
        try:
            while not engine.stop.is_set():
                self.turn()
            self._end_term()
            self._writes_ended.set()
            engine.reporter.finish(None, engine.seen)
        finally:
            self._writes_ended.set()
            self._ended.set()

    def turn(self) -> None:
        """Waits until something has happened or is due, and acts on it."""
        self._beat = self._clock.steady()
        self._work.work()
        self._step()
        self._publish()

    def stop(self) -> None:
        """Returns within four seconds. The Lease is handed over only once no write of ours is under way."""
        self.engine.stop.set()
        self._work.post()
        if self._writes_ended.wait(2):
            last_jobs: list[Callable[[], object]] = [
                self._ended.wait,
                *([self._election.resign] if self._election else []),
            ]
            wait([in_background(job) for job in last_jobs], timeout=1.8)

    def _step(self) -> None:
        engine = self.engine
        if (term := self._current_term()) != self._term:
            self._end_term()
            self._term = term
            if self._election and not engine.stop.is_set():
                logger.info("leading." if term else "no longer leading.")
        failures = [engine.nodes.failure, None if engine.services.is_forbidden else engine.services.failure]
        if term is None and self._election:
            failures.append(self._election.failure)
        blind = [Problem(Reason.KUBERNETES_FAILED, str(failure)) for failure in failures if failure][:1]

        # With a stale cache the rules would judge a cluster that is not there, so nothing is planned.
        if term is None or blind or not self.is_ready():
            engine.reporter.blinded(blind)
            problems = {problem.reason: 1 for problem in blind}
            engine.metrics.show(Gauges(term is not None, len(engine.nodes.objects), problems=problems))
            if self.leader:
                self.leader.replan()
            return
        self.leader = self.leader or Leader(engine, self._work, self._fence)
        self.leader.step()

    def _end_term(self) -> None:
        if leader := self.leader:
            self.leader = None
            self.engine.reporter.stands(None, self.engine.seen)  # For a pass that this cuts short.
            leader.save_requests()
            self.engine.forget_hetzner()

    def _publish(self) -> None:
        def finish(events: list[Event], failure: ApiFailure | None) -> None:
            self._publishing = False
            reporter.published(events, failure)

        reporter = self.engine.reporter
        if not (self._publishing or self.engine.stop.is_set()) and (events := reporter.due_events()):
            self._publishing = True
            self._work.start(partial(reporter.publish, events), partial(finish, events))

    def _current_term(self) -> int | None:
        return None if self.engine.stop.is_set() else self._election.term() if self._election else 1

    def _fence(self) -> None:
        if self._term is None or self._current_term() != self._term:
            raise ApiFailure("this replica no longer leads.", 409)
