"""Works through a plan a few Nodes at a time, so that a joining Node never waits behind a whole pass."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import replace

from labelprop.core.plan import NodePlan, Plan
from labelprop.core.problems import Problem
from labelprop.usecases.apply import THREADS, apply
from labelprop.usecases.controller.backoff import Backoff
from labelprop.usecases.controller.cache import still_current
from labelprop.usecases.controller.parts import Parts

BATCH = 2 * THREADS


class Writer:
    def __init__(self, parts: Parts) -> None:
        self._cluster, self._nodes, self._journal, self._monitor = (
            parts.cluster,
            parts.nodes,
            parts.journal,
            parts.monitor,
        )
        self._failed: dict[str, tuple[Problem, Backoff]] = {}
        self._outage = Backoff(longest=10)
        self._unverified: list[str] = []
        self.backlog: deque[NodePlan] = deque()
        self.urgent: set[str] = set()

    @property
    def problems(self) -> list[Problem]:
        return [problem for problem, _ in self._failed.values()]

    def take(self, plan: Plan, without: Collection[str]) -> None:
        """Replaces the backlog."""
        self._unverified = list(plan.relied_on)
        pending = {node_plan.node.name: node_plan for node_plan in plan.nodes if node_plan.writes}
        for name in without:
            del pending[name]
        self._failed = {name: failure for name, failure in self._failed.items() if name in pending}
        for name, (_, backoff) in self._failed.items():
            if not backoff.is_over:
                del pending[name]
        first = [pending.pop(name) for name in sorted(self.urgent & pending.keys())]
        self.backlog = deque([*first, *pending.values()] if self._outage.is_over else ())

    def write_some(self) -> list[NodePlan]:
        """Returns what was applied."""
        # A patch's version guards its own Node, but not the one that is to go on serving in its place.
        relied_on, self._unverified = self._unverified, []
        if not still_current(self._cluster, self._nodes, relied_on, self._monitor):
            self._outage.fail()
            self.backlog.clear()
            return []
        batch: list[NodePlan] = []
        while self.backlog and len(batch) < BATCH:
            urgent = self.backlog[0].node.name in self.urgent
            if batch and not urgent and batch[0].node.name in self.urgent:
                break
            node_plan = self.backlog.popleft()
            # Any change but to its status would have replaced the backlog, so only the version is new.
            batch.append(replace(node_plan, node=self._nodes.objects[node_plan.node.name]))

        applied, unanswered = [], 0
        for outcome in apply(self._cluster, batch):
            name = outcome.plan.node.name
            self.urgent.discard(name)
            if outcome.failure:
                unanswered += outcome.failure.transient
                backoff = self._failed[name][1] if name in self._failed else Backoff(longest=60)
                backoff.fail(outcome.failure.retry_after)
                self._failed[name] = (outcome.plan.problems[-1], backoff)
                self._monitor.count_failure("kubernetes")
            elif outcome.plan.applied and outcome.node:
                self._journal.wrote(outcome.plan, time.monotonic(), time.time())
                self._failed.pop(name, None)
                self._nodes.store(name, outcome.node, ours=True)
                applied.append(outcome.plan)
            else:
                self._nodes.store(name, outcome.node)
        if unanswered == BATCH:
            self._outage.fail()
            self.backlog.clear()
        elif applied:
            self._outage.reset()
        return applied
