"""The controller: it starts its threads, and makes passes for as long as it leads.

    Thread          Runs                      Owns
    passes          `Controller.run`          the term, `Passes` and the `Lock`
    joins, repairs  `FastLane.serve`          its `Line`: a queue, and the pace of its reads
    node watch      `Watched.follow`          the copy of the Nodes. It fills the queues
    service watch   `Watched.follow`          the copy of the Services
    config          `_follow_config`          `LiveConfig`, which each pass also refreshes
    election        `Election.campaign`       the leader's Lease, and the answer to `term()`
    events          `Report.keep_publishing`  which Events are published
    schedule        `scheduled`, two threads  nothing. It calls `request_pass`
    http            `serving`                 nothing. It reads the metrics and the health
    lock renewal    `Lock`, while it is held  nothing. It shares the Lease with the pass

A field that two threads write is behind its object's mutex. The main thread only waits for a signal, and short-lived
threads send requests in parallel.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from loguru import logger

from labelprop.controller.election import Election
from labelprop.controller.fast_lane import FastLane
from labelprop.controller.metrics import Metrics
from labelprop.controller.passes import HCCM_ACTS_WITHIN, Passes
from labelprop.controller.repeats import Repeats
from labelprop.controller.report import Report
from labelprop.controller.shared import LiveConfig, Shared
from labelprop.hetzner.api import Hetzner
from labelprop.kube.cluster import Cluster
from labelprop.logs import log_problem
from labelprop.model.budget import Purpose
from labelprop.model.config import Config
from labelprop.model.errors import ApiFailure
from labelprop.model.objects import Event, Node, Service
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason
from labelprop.parallel import in_background
from labelprop.reconcile.events import problem_events, uncordon_events
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.spending import Spending
from labelprop.transport import Backoff

CONFIG_EVERY = 2
STUCK_AFTER = 300
"""Well above the longest step that timeouts and retries allow, so that an outage never looks like a hang."""

Result = TypeVar("Result")


def once_reachable(ask: Callable[[], Result], metrics: Metrics) -> Result:
    """Asks until the API server answers. For what the controller must know before it can start."""
    backoff = Backoff(first=0.5, longest=10)
    while True:
        try:
            return ask()
        except ApiFailure as failure:
            problem = Problem(Reason.KUBERNETES_FAILED, str(failure))
            if not backoff.until:
                log_problem(problem)
            metrics.count_failure("kubernetes")
            metrics.standing = partial(Plan, problems=(problem,))
            time.sleep(backoff.fail(failure.retry_after))


class Controller:
    def __init__(
        self,
        cloud: Hetzner,
        cluster: Cluster,
        config: LiveConfig,
        metrics: Metrics,
        election: Election | None = None,
        *,
        dry_run: bool = False,
    ) -> None:
        self._shared = Shared(
            cluster,
            Spending(cloud, self._before_request, is_long_lived=True),
            config,
            cluster.watch_nodes(self._node_changed),
            cluster.watch_services(self._service_changed),
            Repeats(),
            Report(metrics, dry_run=dry_run),
            metrics,
            self._is_leading,
            dry_run,
        )
        self._election = election
        self._term: int | None = None
        self._passes: Passes | None = None
        self._term_ended = threading.Event()
        self._stop = threading.Event()
        self._lane = FastLane(self._shared, self._stop)
        self._writes_ended = threading.Event()
        self._threads: list[Future[None]] = []
        self._last_events: Future[None] = Future()
        self._beat = time.monotonic()
        cluster.keep_annotations(config.current.annotation_keys)
        config.on_read = self._config_read
        metrics.gauges = self._gauges
        metrics.standing = self._standing

    def is_alive(self) -> bool:
        return time.monotonic() - self._beat < STUCK_AFTER

    def is_ready(self) -> bool:
        return self._shared.nodes.is_listed and self._shared.services.is_listed

    def request_pass(self) -> None:
        if passes := self._passes:
            passes.request_pass()

    def run(self) -> None:
        """Returns after `stop`. An exception on any of its threads is a bug, and is raised here."""
        shared = self._shared
        self._start(shared.nodes.follow, self._stop, partial(self._watch_failed, "nodes"))
        self._start(shared.services.follow, self._stop, partial(self._watch_failed, "services"))
        self._start(self._follow_config)
        self._start(self._lane.serve, self._lane.joins)
        self._start(self._lane.serve, self._lane.repairs)
        publish = shared.report.keep_publishing
        self._last_events = self._start(publish, shared.cluster, self._events, self._writes_ended)
        if self._election:
            self._start(self._election.campaign, self._stop, self._campaigned)
        try:
            while not self._stop.is_set():
                self._step()
        finally:
            self._writes_ended.set()

    def stop(self) -> None:
        """Returns within four seconds. The lead is handed over only once no pass of ours is under way."""
        self._stop.set()
        self._term_ended.set()
        if self._writes_ended.wait(2):
            resigning = [in_background(self._election.resign)] if self._election else []
            wait([self._last_events, *resigning], timeout=1.8)

    def _step(self) -> None:
        self._note_progress()
        for thread in [thread for thread in self._threads if thread.done()]:
            self._threads.remove(thread)
            thread.result()
        term = self._current_term()
        if term != self._term and (term is None or self.is_ready()):
            self._change_term(term)
        if self._passes and term == self._term and self._is_leading():
            self._passes.step()
        else:
            self._stop.wait(0.05)

    def _change_term(self, term: int | None) -> None:
        self._term_ended.set()
        self._passes = None
        self._shared.report.forget_term()
        self._term = term
        if self._election:
            logger.info("leading." if term else "no longer leading.")
        if term:
            self._term_ended = threading.Event()
            lock = Lock(self._shared.cluster, self._term_ended)
            # The first pass would label the gated Nodes too, but the fast lane is quicker: it reads only their servers.
            nodes = self._shared.nodes.copy().values()
            self._lane.joins.queue.add(node.name for node in nodes if node.gated)
            self._passes = Passes(self._shared, lock, self._note_progress)
            if self._passes.is_put_off:
                now = self._shared.cluster.now()
                self._lane.joins.queue.add(n.name for n in nodes if n.is_joining(now) and not n.gated)

    def _follow_config(self) -> None:
        """A standby does this too, so that it has the last good config when it takes over."""
        while not self._stop.is_set():
            self._shared.config.look()
            self._stop.wait(CONFIG_EVERY)

    def _config_read(self, config: Config, problems: Sequence[Problem]) -> None:
        self._shared.cluster.keep_annotations(config.annotation_keys)
        self._shared.report.set_problems("config", problems)

    def _start(self, work: Callable[..., None], *args: object) -> Future[None]:
        self._threads.append(thread := in_background(partial(work, *args)))
        return thread

    def _current_term(self) -> int | None:
        return self._election.term() if self._election else 1

    def _is_leading(self) -> bool:
        """Asks the election itself, so that the fast lane can work while a pass of an earlier term is stuck."""
        return not self._stop.is_set() and self._current_term() is not None and self.is_ready()

    def _note_progress(self) -> None:
        self._beat = time.monotonic()

    def _campaigned(self, failure: ApiFailure | None) -> None:
        if self._term and self._term != self._current_term():
            self._term_ended.set()  # This cuts short a pass that is under way.
        self._watch_failed("election", None if self._current_term() else failure)

    def _before_request(self, purpose: Purpose) -> None:
        if not self._is_leading():
            raise ApiFailure("this replica no longer leads.")
        self._shared.metrics.count_request(purpose)

    def _watch_failed(self, what: str, failure: ApiFailure | None) -> None:
        problems = [Problem(Reason.KUBERNETES_FAILED, str(failure))] if failure else []
        self._shared.report.set_problems(f"watch of {what}", problems)
        if failure:
            self._shared.metrics.count_failure("kubernetes")

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._lane.node_changed(old, new)
        if passes := self._passes:
            passes.node_changed(old, new)
            if old and new and old.cordoned:
                self._shared.report.announce(uncordon_events(old, new, self._shared.cluster.installation()))

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if passes := self._passes:
            passes.look_at_targets(HCCM_ACTS_WITHIN)

    def _events(self, plan: Plan) -> Iterable[Event]:
        return problem_events(plan, self._shared.nodes.copy(), self._shared.services.copy().values())

    def _standing(self) -> Plan:
        standing = self._shared.report.standing
        return standing if self._is_leading() else Plan(problems=tuple(standing.all_problems()))

    def _gauges(self) -> dict[str, float]:
        shared = self._shared
        nodes = shared.nodes.copy().values()
        if not ((passes := self._passes) and self._is_leading()):
            return {"nodes": len(nodes)}
        standing = shared.report.standing
        quota = shared.spending.quota
        return {
            "leader": 1,
            "nodes": len(nodes),
            "matched_nodes": standing.matched,
            "gated_nodes": sum(node.gated for node in nodes),
            "excluded_nodes": sum(node.excluded for node in nodes),
            "pass_interval_seconds": shared.spending.pace.interval,
            "pass_overdue_seconds": passes.overdue,
            "harmed_workloads": sum(impact.harmed for impact in standing.impact),
            "services": len(shared.services.copy()),
            "services_in_step": shared.report.services_in_step,
            **({"hetzner_limit": quota.limit, "hetzner_remaining": quota.remaining} if quota else {}),
        }
