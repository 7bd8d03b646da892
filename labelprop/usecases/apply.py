"""The one applier: it records a batch in the memory, re-reads what the plan relies on, patches, and reports."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from labelprop.clock import Backoff, Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Node
from labelprop.core.plan import Force, NodePlan, Plan, is_forced
from labelprop.core.planning.history import History
from labelprop.core.problems import Problem
from labelprop.parallel import in_parallel
from labelprop.usecases.cache import Cache
from labelprop.usecases.memory import SharedMemory
from labelprop.usecases.patch import Outcome, failed, patch
from labelprop.usecases.ports import Cluster, Metrics
from labelprop.usecases.report import Reporter

THREADS = 8
START_WITHIN = 12
"""Of recording a change. With the API server's limit on one write, its patch lands before the record lapses."""
_GATHER = 0.1
_OUTAGE = 2 * THREADS
"""This many unanswered patches in a row mean that the API server is down, not that some Nodes are odd."""


class Applier:
    def __init__(
        self,
        cluster: Cluster,
        nodes: Cache[Node],
        memory: SharedMemory,
        history: History,
        reporter: Reporter,
        metrics: Metrics,
        clock: Clock,
        stop: threading.Event,
    ) -> None:
        self._cluster, self._nodes, self._memory, self._history = cluster, nodes, memory, history
        self._reporter, self._metrics, self._clock, self._stop = reporter, metrics, clock, stop
        self._failed: dict[str, tuple[Problem, Backoff]] = {}
        self._unanswered, self._outage, self._outage_backoff = 0, ApiFailure(""), Backoff(clock, longest=10)

    @property
    def problems(self) -> list[Problem]:
        return [problem for problem, _ in self._failed.values()]

    @property
    def is_down(self) -> bool:
        return not self._outage_backoff.is_over

    def ready(self, plan: Plan) -> list[NodePlan]:
        """What is pending, less the Nodes whose last patch failed a moment ago."""
        names = {node_plan.node.name for node_plan in plan.nodes if node_plan.writes} if self._failed else ()
        self._failed = {name: failure for name, failure in self._failed.items() if name in names}
        return [node_plan for node_plan in plan.pending if not self.is_resting(node_plan.node.name)]

    def is_resting(self, name: str) -> bool:
        return self.is_down or (name in self._failed and not self._failed[name][1].is_over)

    def apply(
        self, plan: Plan, batch: Sequence[NodePlan], now: float, on_each: Callable[[], None] = lambda: None
    ) -> list[Outcome] | None:
        """None when nothing was written, because the plan turned out to be out of date."""
        # A status update gives a Node a new version without a new plan, so the patch takes the latest one.
        batch = [
            p if (n := self._nodes.objects[p.node.name]) is p.node else replace(p, node=n) for p in batch
        ]
        removing = {p.node.short_id for p in batch if _removes(p, plan.forced)}
        leaving = {p.node.short_id: p.node.version for p in batch if p.node.name in plan.leaving}
        cluster, obstacle = self._cluster, None
        if removing or leaving:
            cluster = cluster.fenced(self._deadline(self._clock.steady() + START_WITHIN))
            # The record comes first. Another process then either sees it, or has its own seen by us.
            if not self._memory.update(lambda memory: memory.reserving(removing, leaving, now)):
                return None
            self._memory.mention_if_private()
        try:
            # A patch's version guards its own Node, but not the one that is to go on serving in its place.
            if leaving and not self.still_current(plan.relied_on):
                return None
        except ApiFailure as failure:
            obstacle = ApiFailure(f"the Node that is to serve in its place cannot be read: {failure}")

        def attempt(node_plan: NodePlan) -> Outcome:
            if self._stop.is_set():
                return Outcome(node_plan, node_plan.node)
            if self.is_down:
                return failed(node_plan, self._outage)
            if obstacle and node_plan.node.name in plan.leaving:
                return failed(node_plan, obstacle)
            return patch(cluster, node_plan)

        outcomes = []
        for outcome in in_parallel(attempt, batch, THREADS, _GATHER):
            self._note(outcome, now)
            outcomes.append(outcome)
            on_each()
        return outcomes

    def still_current(self, names: Collection[str]) -> bool:
        """Reads these Nodes again, since our list may be old or our watch silent. Corrects the cache."""
        current = dict(in_parallel(lambda name: (name, self._cluster.node(name)), list(names), THREADS))
        unchanged = all(self._nodes.objects.get(name) == node for name, node in current.items())
        for name, node in current.items():
            self._nodes.store(name, node)
        return unchanged

    def _deadline(self, deadline: float) -> Callable[[], None]:
        def fence() -> None:
            if self._clock.steady() > deadline:
                raise ApiFailure("the plan is too old to act on.", 409)

        return fence

    def _note(self, outcome: Outcome, now: float) -> None:
        node_plan, failure = outcome.plan, outcome.failure
        name = node_plan.node.name
        if node_plan.applied:
            self._history.wrote(node_plan, self._clock.steady(), now)
            self._reporter.done(node_plans=[node_plan])
        self._nodes.store(name, outcome.node, ours=node_plan.applied or failure is not None)
        if failure:
            backoff = self._failed[name][1] if name in self._failed else Backoff(self._clock, longest=60)
            backoff.fail(failure.retry_after)
            self._failed[name] = (node_plan.problems[-1], backoff)
            self._metrics.count_failure("kubernetes")
        elif node_plan.applied:
            self._failed.pop(name, None)
        # A 500 is no sign of an outage, since one Node's broken webhook gives that too.
        if not (failure and failure.transient and failure.status != 500):
            self._unanswered = 0
            if node_plan.applied:
                self._outage_backoff.reset()
        elif not self.is_down:
            self._unanswered, self._outage = self._unanswered + 1, failure
            if self._unanswered >= _OUTAGE:
                self._outage_backoff.fail()


def _removes(node_plan: NodePlan, forced: Force) -> bool:
    """Whether the brake counts this patch."""
    return any(c.is_removal and not is_forced(forced, node_plan.node, c) for c in node_plan.writes)
