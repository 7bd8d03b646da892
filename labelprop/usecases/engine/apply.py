"""Writes a batch of Nodes.

First it records the batch's removals and take-outs in the shared memory, so that other labelprop processes count
them. Then it checks that the Nodes which are to go on serving have not changed. Only then does it patch.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from math import ceil, inf

from labelprop.clock import Backoff, Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.memory import TakenOut
from labelprop.core.model import Node
from labelprop.core.plan import Force, NodePlan, Plan, is_forced
from labelprop.core.planning.brake import counts_as_take_out
from labelprop.core.problems import Problem
from labelprop.parallel import in_parallel
from labelprop.usecases.engine.patch import Outcome, failed, patch
from labelprop.usecases.engine.report import Reporter
from labelprop.usecases.engine.state import State
from labelprop.usecases.ports import Cluster, Metrics

THREADS = 8
START_WITHIN = 12
"""Start a patch within 12 s of reserving it. Writes time out after 6 s, so it lands inside the 25 s reservation."""
_GATHER = 0.1
_OUTAGE = 2 * THREADS
"""This many unanswered patches in a row mean that the API server is down, not that some Nodes are odd."""


class Applier:
    def __init__(
        self,
        cluster: Cluster,
        state: State,
        reporter: Reporter,
        metrics: Metrics,
        clock: Clock,
        stop: threading.Event,
    ) -> None:
        self._cluster = cluster
        self._state = state
        self._reporter = reporter
        self._metrics = metrics
        self._clock = clock
        self._stop = stop
        self._failed: dict[str, tuple[Problem, Backoff]] = {}
        self._unanswered = 0
        self._outage = ApiFailure("")
        self._outage_backoff = Backoff(clock, longest=10)
        state.nodes.listeners.append(self._node_changed)

    @property
    def problems(self) -> list[Problem]:
        return [problem for problem, _ in self._failed.values()]

    @property
    def is_down(self) -> bool:
        return not self._outage_backoff.is_over

    def resting(self) -> Collection[str]:
        """The Nodes to leave alone for now, because their patch has just failed, or because all patches do."""
        if self.is_down:
            return self._state.nodes.objects.keys()
        return {name for name, (_, backoff) in self._failed.items() if not backoff.is_over}

    def forget_failures_outside(self, plan: Plan) -> None:
        """A failure is over once its Node needs no patch."""
        if self._failed:
            names = {node_plan.node.name for node_plan in plan.nodes if node_plan.writes}
            self._failed = {name: failure for name, failure in self._failed.items() if name in names}

    def apply(self, plan: Plan, batch: Sequence[NodePlan], on_each: Callable[[Outcome], None]) -> bool:
        """False when nothing was written, because the plan turned out to be out of date."""
        if self._clock.steady() > min(plan.deadlines.get(p.node.name, inf) for p in batch):
            return False
        now = self._state.now()
        batch = [self._at_latest_version(node_plan) for node_plan in batch]
        removing = {p.node.short_id for p in batch if _removes(p, plan.forced)}
        leaving = {p.node.short_id: p.node.version for p in batch if p.node.name in plan.leaving}
        taken_out = dict(_take_outs(batch, plan.forced, now))
        excused = {p.node.short_id for p in batch if _is_excused(p, plan.forced)}
        memory = self._state.memory
        cluster = self._cluster
        obstacle = None
        if removing or leaving or taken_out or (excused and not memory.current.fault):
            cluster = cluster.fenced(self._deadline(self._clock.steady() + START_WITHIN))
            # The record comes first. Another process then either sees it, or has its own seen by us.
            if not memory.update(
                lambda old: old.reserving(removing, leaving, now).counting(taken_out, excused, now)
            ):
                return False
            memory.mention_if_private()
        try:
            # A patch's version guards its own Node, but not the one that is to go on serving in its place.
            if leaving and not self.are_unchanged(plan.relied_on):
                return False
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

        for outcome in in_parallel(attempt, batch, THREADS, _GATHER):
            self._note(outcome)
            on_each(outcome)
        return True

    def are_unchanged(self, names: Collection[str]) -> bool:
        """Part of a write: it gets the Nodes that the write relies on, and corrects the state if they differ."""
        nodes = self._state.nodes
        current = dict(in_parallel(lambda name: (name, self._cluster.node(name)), list(names), THREADS))
        unchanged = all(nodes.objects.get(name) == node for name, node in current.items())
        for name, node in current.items():
            nodes.store(name, node)
        return unchanged

    def _node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if not (old and new and old.uid == new.uid):  # A new Node does not wait out the old one's backoff.
            self._failed.pop(name, None)

    def _at_latest_version(self, node_plan: NodePlan) -> NodePlan:
        """A status update gives a Node a new version without a new plan."""
        latest = self._state.nodes.objects[node_plan.node.name]
        return node_plan if latest is node_plan.node else replace(node_plan, node=latest)

    def _deadline(self, deadline: float) -> Callable[[], None]:
        def fence() -> None:
            if self._clock.steady() > deadline:
                raise ApiFailure("the plan is too old to act on.", 409)

        return fence

    def _note(self, outcome: Outcome) -> None:
        node_plan = outcome.plan
        failure = outcome.failure
        name = node_plan.node.name
        if node_plan.applied:
            self._state.history.wrote(node_plan, self._clock.steady())
            self._reporter.done(node_plans=[node_plan])
        self._state.nodes.store(name, outcome.node, ours=node_plan.applied or failure is not None)
        if failure:
            backoff = self._failed[name][1] if name in self._failed else Backoff(self._clock, longest=60)
            backoff.fail(failure.retry_after)
            self._failed[name] = (node_plan.problems[-1], backoff)
            self._metrics.count_failure("kubernetes")
        elif node_plan.applied:
            self._failed.pop(name, None)
        self._watch_for_outage(outcome)

    def _watch_for_outage(self, outcome: Outcome) -> None:
        failure = outcome.failure
        # A 500 is no sign of an outage, since one Node's broken webhook gives that too.
        if not (failure and failure.transient and failure.status != 500):
            self._unanswered = 0
            if outcome.plan.applied:
                self._outage_backoff.reset()
        elif not self.is_down:
            self._unanswered += 1
            self._outage = failure
            if self._unanswered >= _OUTAGE:
                self._outage_backoff.fail()


def _removes(node_plan: NodePlan, forced: Force) -> bool:
    """Whether the brake counts this patch."""
    return any(c.is_removal and not is_forced(forced, node_plan.node, c) for c in node_plan.writes)


def _take_outs(batch: Sequence[NodePlan], forced: Force, now: float) -> Iterator[tuple[str, TakenOut]]:
    """Those that the brake counts."""
    for node_plan in batch:
        node = node_plan.node
        for change in node_plan.writes:
            if counts_as_take_out(node, now, change) and not is_forced(forced, node, change):
                yield node.short_id, TakenOut(ceil(now), str(change.key), node.version)


def _is_excused(node_plan: NodePlan, forced: Force) -> bool:
    return any(
        (c.is_removal or c.is_take_out) and is_forced(forced, node_plan.node, c) for c in node_plan.writes
    )
