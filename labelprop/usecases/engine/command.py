"""The engine as a command uses it: it waits for each read, writes each Node once, and then ends."""

import random
from collections import Counter
from dataclasses import replace

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.config import Config
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import Recent
from labelprop.core.pods import harmed_first
from labelprop.core.problems import Problem, Reason
from labelprop.core.watching import Progress, no_progress
from labelprop.signals import deferring_signals
from labelprop.usecases.engine.parts import Engine, Planner
from labelprop.usecases.engine.patch import Outcome
from labelprop.usecases.engine.reader import Reader
from labelprop.usecases.engine.reconcile import Follow, conclude, reconcile
from labelprop.usecases.ports import Cloud, Cluster

BATCH = 256
MOST_CONFLICTS = 6
"""A Node that someone else keeps changing is given up after this many patches."""
_MOST_IDLE_STEPS = 60
"""Steps in a row that write no Node, as when another labelprop process keeps writing the memory first."""
_USUAL_IDLE_STEPS = 4
INTERRUPTED = Problem(Reason.INTERRUPTED, "stopped by a signal. Run again to finish.")


class Command(Engine):
    batch_size = BATCH

    def __init__(
        self,
        cloud: Cloud | None,
        cluster: Cluster,
        config: Config,
        *,
        dry_run: bool = False,
        clock: Clock = SYSTEM_CLOCK,
        progress: Progress = no_progress,
    ) -> None:
        super().__init__(cloud, cluster, config, dry_run=dry_run, clock=clock, lasting=False)
        self.reader = Reader(self, progress)
        self._progress = progress
        self._start_pass()

    def run(self, planner: Planner, follow: Follow = lambda plan: plan) -> Plan:
        """One whole pass. A signal ends it early, once the patches under way have been answered."""
        self._start_pass()
        with deferring_signals(self.stop):
            while (result := reconcile(self, self.reader, planner, follow)) is None:
                self._idle_steps += 1
                if self.stop.is_set() or self._idle_steps > _MOST_IDLE_STEPS:
                    return conclude(self, self.plan(planner), follow)
                if self._idle_steps > _USUAL_IDLE_STEPS:  # So that two processes do not keep colliding.
                    self.clock.sleep(random.uniform(0, 0.01 * self._idle_steps))
        return result

    def preview(self, planner: Planner) -> Plan:
        """The first half of a pass: a plan with all the reads that it needs. Nothing is written or reported."""
        self._start_pass()
        for _ in range(_MOST_IDLE_STEPS):
            plan = self.plan(planner)
            self.reader.request(plan.needs)
            if self.is_plan_current():
                break
        return plan

    def rest(self, seconds: float) -> bool:
        """Waits that long. False, and sooner, when the command is told to stop."""
        ends = self.clock.steady() + seconds
        while not self.stop.is_set() and (left := ends - self.clock.steady()) > 0:
            self.clock.sleep(min(left, 0.1))
        return not self.stop.is_set()

    def outcome(self, plan: Plan) -> Plan:
        """The last plan, with what became of the Nodes that this or an earlier one wrote."""
        if self.dry_run:
            return plan
        unfinished = [p for p in plan.nodes if p.writes and p.node.name not in self._finished]
        nodes = {node_plan.node.name: node_plan for node_plan in plan.nodes} | self._finished
        impact = {impact.workload: impact for impact in plan.impact} | self.reporter.impact
        plan = replace(
            plan,
            nodes=tuple(nodes[name] for name in sorted(nodes)),
            impact=tuple(sorted(impact.values(), key=harmed_first)),
        )
        if self.stop.is_set():
            return plan.amend(problems=[INTERRUPTED])
        unread = "a read, or another Node's patch, that it depends on has failed. Run again."
        busy = "someone else kept changing it, or a Node that it depends on. Run again."
        waiting = {name for name in plan.waiting if self._conflicts[name] < MOST_CONFLICTS}
        return plan.amend(
            p.report(Reason.WRITE_FAILED, unread if p.node.name in waiting else busy) for p in unfinished
        )

    def _start_pass(self) -> None:
        self.discard_plan()
        self._finished: dict[str, NodePlan] = {}
        self._conflicts: Counter[str] = Counter()
        self._has_met_conflict = False
        self._idle_steps = 0
        self._total = 0

    def _recent(self) -> Recent:
        """A patch that has failed is not tried again, so that Node rests for good."""
        failed = {name for name, node_plan in self._finished.items() if not node_plan.applied}
        given_up = {name for name, conflicts in self._conflicts.items() if conflicts >= MOST_CONFLICTS}
        return replace(self.state.recent(), resting=failed | given_up)

    def _to_write(self, plan: Plan) -> list[NodePlan]:
        todo = [p for p in super()._to_write(plan) if p.node.name not in self._finished]
        self._total = len(self._finished) + len(todo)
        self._has_met_conflict = False
        return todo

    def _patched(self, outcome: Outcome) -> None:
        node = outcome.plan.node
        self._idle_steps = 0
        if outcome.is_conflict:
            self._conflicts[node.name] += 1
            self._has_met_conflict = True
            return
        self._finished[node.name] = outcome.plan if outcome.node else NodePlan(node)
        self._progress("Patching Nodes", len(self._finished), self._total)

    def _is_plan_spent(self) -> bool:
        """Only a conflict calls for another plan."""
        return self._has_met_conflict and not self.has_backlog
