"""The controller's loop. It starts the watches, and lets a `Leader` work while we lead and can read the cluster.

One thread owns all state. The watches, the election and the Hetzner reads run on other threads, and only post to
its queue. So a watch event updates the state and wakes the loop, and does nothing else.
"""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from loguru import logger

from labelprop.clock import SYSTEM_CLOCK, Backoff, Clock
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Node
from labelprop.core.problems import Problem, Reason
from labelprop.core.reports.events import Event
from labelprop.core.reports.gauges import Gauges
from labelprop.core.watching import Listed
from labelprop.parallel import in_background
from labelprop.usecases.controller.election import Election
from labelprop.usecases.controller.leader import Leader
from labelprop.usecases.controller.live_config import LiveConfig
from labelprop.usecases.controller.watches import keep_watching
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine.parts import Engine
from labelprop.usecases.engine.report import log_problem
from labelprop.usecases.installed_config import ConfigSources
from labelprop.usecases.ports import Cloud, Cluster, Metrics

STUCK_AFTER = 180
"""Well above the longest turn that timeouts and retries allow, so that an outage never looks like a hang."""

Result = TypeVar("Result")


def once_reachable(ask: Callable[[], Result], metrics: Metrics, clock: Clock = SYSTEM_CLOCK) -> Result:
    """For what a controller must know before it starts. Like the controller, it outlasts any outage."""
    backoff = Backoff(clock, first=0.5, longest=10)
    told = False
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
        config_sources: ConfigSources | None = None,
    ) -> None:
        self.engine = Engine(
            cloud, cluster, config, dry_run=dry_run, clock=clock, metrics=monitor, fence=self._fence
        )
        self.leader: Leader | None = None
        self._state = self.engine.state
        self._election = election
        self._work = work or WorkQueue(clock)
        self._clock = clock
        self._writes_ended = threading.Event()
        self._ended = threading.Event()
        self._term: int | None = None
        self._beat = clock.steady()
        self._publishing = False
        self._live = LiveConfig(config, config_sources, clock) if config_sources else None
        self._is_switching = False
        self._state.nodes.listeners.append(self._node_changed)
        self._state.services.listeners.append(
            lambda *change: self.leader.service_changed(*change) if self.leader else None
        )

    def is_alive(self, patience: float = STUCK_AFTER) -> bool:
        return self._clock.steady() - self._beat < patience

    def is_ready(self) -> bool:
        services = self._state.services
        return self._state.nodes.whole and (services.whole or services.is_forbidden)

    def request_pass(self) -> None:
        """Any number of requests before a pass starts make one pass."""
        self._work.post(lambda: self.leader.request_pass() if self.leader else None)

    def run(self) -> None:
        """Returns after `stop`."""
        engine = self.engine
        work = self._work
        watching = (work, engine.metrics, self._clock, engine.stop)
        work.start(partial(keep_watching, engine.cluster.watch_nodes(), self._state.nodes, *watching))
        work.start(partial(keep_watching, engine.cluster.watch_services(), self._state.services, *watching))
        if self._election:
            work.start(partial(self._election.campaign, engine.stop, work.post))
        try:
            while not engine.stop.is_set():
                self.turn()
            self._end_term()
            self._writes_ended.set()
            engine.reporter.flush()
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
            last_jobs: list[Callable[[], object]] = [self._ended.wait]
            if self._election:
                last_jobs.append(self._election.resign)
            wait([in_background(job) for job in last_jobs], timeout=1.8)

    def _step(self) -> None:
        engine = self.engine
        if (term := self._current_term()) != self._term:
            self._end_term()
            self._term = term
            if self._live:
                self._live.doubt()
            if self._election and not engine.stop.is_set():
                logger.info("leading." if term else "no longer leading.")
        outage = self._outage(is_leading=term is not None)
        # With a stale cache the rules would judge a cluster that is not there, so nothing is planned.
        if term is None or outage or not self.is_ready():
            engine.reporter.report_outage(outage)
            problems = {problem.reason: 1 for problem in outage}
            engine.metrics.show(Gauges(term is not None, len(self._state.nodes.objects), problems=problems))
            engine.discard_plan()
            return
        if self._live and not self._has_current_config(self._live):
            return
        self.leader = self.leader or Leader(engine, self._work, self._fence)
        self.leader.config_problems = self._live.problems if self._live else ()
        self.leader.step()

    def _node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if self._live and not ours and new and new.owned != (old.owned if old else None):
            self._live.doubt()
        if self.leader:
            self.leader.node_changed(name, old, new, ours)

    def _has_current_config(self, live: LiveConfig) -> bool:
        """False while nothing may be written, because our config is out of date, or may be."""
        if self._is_switching:
            return False
        live.look_if_due()
        self._work.wake_at(live.next_look)
        if live.current is not self.engine.config:
            self._is_switching = True
            self._end_term()
            self.engine.cluster.keep(live.current.annotation_keys | self.engine.config.annotation_keys)
            # Behind the watch events that are in the queue, whose Nodes lack any newly named annotation.
            self._work.post(partial(self._switch_to, live.current))
        return not (self._is_switching or live.is_in_doubt)

    def _switch_to(self, config: Config) -> None:
        self._is_switching = False
        if config.annotation_keys - self.engine.config.annotation_keys:
            try:
                self._state.nodes.take(Listed(self.engine.cluster.nodes()))
            except ApiFailure as failure:
                logger.warning("the new config waits until the Nodes can be listed: {}", failure)
                self.engine.stop.wait(1)
                return
        self.engine.use(config)
        logger.info("the config has changed, and the new one is in use.")

    def _outage(self, *, is_leading: bool) -> list[Problem]:
        """Why Kubernetes cannot be read, if it cannot."""
        services = self._state.services
        failure = self._state.nodes.failure
        if not services.is_forbidden:
            failure = failure or services.failure
        if self._election and not is_leading:
            failure = failure or self._election.failure
        return [Problem(Reason.KUBERNETES_FAILED, str(failure))] if failure else []

    def _end_term(self) -> None:
        if leader := self.leader:
            self.leader = None
            self.engine.reporter.report(None)  # The writes of a pass that this cuts short.
            leader.save_requests()
            self.engine.discard_plan()
            self._state.forget_hetzner()

    def _publish(self) -> None:
        def finish(events: list[Event], failure: ApiFailure | None) -> None:
            self._publishing = False
            reporter.published(events, failure)

        reporter = self.engine.reporter
        if not (self._publishing or self.engine.stop.is_set()) and (events := reporter.due_events()):
            self._publishing = True
            self._work.start(partial(reporter.publish, events), partial(finish, events))

    def _current_term(self) -> int | None:
        if self.engine.stop.is_set():
            return None
        return self._election.term() if self._election else 1

    def _fence(self) -> None:
        if self._term is None or self._current_term() != self._term:
            raise ApiFailure("this replica no longer leads.", 409)
