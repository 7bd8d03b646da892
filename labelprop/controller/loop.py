"""The controller: it starts its threads, follows the config, and makes passes for as long as it leads."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from loguru import logger

from labelprop.controller.election import Election
from labelprop.controller.metrics import Metrics
from labelprop.controller.passes import HCCM_ACTS_WITHIN, Passes
from labelprop.controller.repeats import Repeats
from labelprop.controller.report import Report
from labelprop.controller.shared import LiveConfig, Shared
from labelprop.hetzner.api import Hetzner
from labelprop.kube.cluster import Cluster
from labelprop.logs import log_problem
from labelprop.model.budget import Purpose
from labelprop.model.objects import Event, Node, Service
from labelprop.model.plan import Plan
from labelprop.model.problems import ApiFailure, Problem, Reason
from labelprop.parallel import in_background
from labelprop.reconcile.events import problem_events, uncordon_events
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.spending import Spending
from labelprop.transport import Backoff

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
        self._writes_ended = threading.Event()
        self._threads: list[Future[None]] = []
        self._last_events: Future[None] = Future()
        self._beat = time.monotonic()
        cluster.annotation_keys = config.current.annotation_keys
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
        shared = self._shared
        self._note_progress()
        for thread in [thread for thread in self._threads if thread.done()]:
            self._threads.remove(thread)
            thread.result()
        # A standby follows the config too, so that it has the last good one when it takes over.
        shared.config.look_if_due()
        shared.report.set_problems("config", shared.config.problems)
        term = self._election.term() if self._election else 1
        if term != self._term and (term is None or self.is_ready()):
            self._change_term(term)
        if self._passes and self._is_leading():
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
            self._passes = Passes(self._shared, lock, self._note_progress)
            self._passes.meet_gated_nodes()
            self._start(self._passes.lane.keep_patching)
            self._start(self._passes.lane.keep_reading)

    def _start(self, work: Callable[..., None], *args: object) -> Future[None]:
        self._threads.append(thread := in_background(partial(work, *args)))
        return thread

    def _is_leading(self) -> bool:
        if self._stop.is_set() or self._term is None:
            return False
        return not self._election or self._election.term() == self._term

    def _note_progress(self) -> None:
        self._beat = time.monotonic()

    def _campaigned(self, failure: ApiFailure | None) -> None:
        if self._term and not self._is_leading():
            self._term_ended.set()  # This cuts short a pass that is under way.
        self._watch_failed("election", None if self._is_leading() else failure)

    def _before_request(self, purpose: Purpose) -> None:
        self._shared.fence()
        self._shared.metrics.count_request(purpose)

    def _watch_failed(self, what: str, failure: ApiFailure | None) -> None:
        problems = [Problem(Reason.KUBERNETES_FAILED, str(failure))] if failure else []
        self._shared.report.set_problems(f"watch of {what}", problems)
        if failure:
            self._shared.metrics.count_failure("kubernetes")

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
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
            "services_in_step": standing.services_in_step or 0,
            **({"hetzner_limit": quota.limit, "hetzner_remaining": quota.remaining} if quota else {}),
        }
