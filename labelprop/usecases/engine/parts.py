"""The engine's parts, wired together, and the plan that they are working on. `reconcile` drives them."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.config import Config
from labelprop.core.model import Observed
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import Recent
from labelprop.core.planning.history import SAME_PASS, History
from labelprop.core.planning.memo import Memo
from labelprop.core.planning.planner import make_plan
from labelprop.usecases.engine.apply import THREADS, Applier
from labelprop.usecases.engine.limiter import RateLimiter
from labelprop.usecases.engine.patch import Outcome
from labelprop.usecases.engine.report import Reporter
from labelprop.usecases.engine.state import State
from labelprop.usecases.ports import Cloud, Cluster, Metrics, NoMetrics

Planner = Callable[[Observed, Config, float, Recent], Plan]

BATCH = 2 * THREADS
"""A few Nodes at a time, so that a joining Node never waits behind a whole pass."""
_MOST_LOST_RACES = 10


@dataclass(frozen=True)
class _Backlog:
    """A plan, the revision of the state that it was made from, and the Nodes that it has yet to write."""

    plan: Plan
    revision: tuple[int, ...]
    nodes: deque[NodePlan] = field(default_factory=deque)


class Engine:
    """As it stands, it suits a process that lasts. `Command` adapts it to one that makes a single pass."""

    batch_size = BATCH

    def __init__(
        self,
        cloud: Cloud | None,
        cluster: Cluster,
        config: Config,
        *,
        dry_run: bool = False,
        clock: Clock = SYSTEM_CLOCK,
        metrics: Metrics | None = None,
        fence: Callable[[], None] = lambda: None,
        lasting: bool = True,
    ) -> None:
        """`fence` is called before each write to a Node or a Service, and raises to forbid it."""
        cluster = cluster.keeping(config.annotation_keys)
        self.cluster = cluster.fenced(fence)
        self.dry_run = dry_run
        self.clock = clock
        self.metrics = metrics or NoMetrics()
        self.stop = threading.Event()
        # All that one command does is one pass, however long it takes.
        history = History(SAME_PASS if lasting else float("inf"))
        self.state = State(cluster, config, clock, history, writes=not dry_run, has_cloud=cloud is not None)
        self.limiter = RateLimiter(cloud, config, clock, self.metrics, paced=lasting)
        self.reporter = Reporter(cluster, self.state, clock, self.metrics, dry_run=dry_run, logs=lasting)
        self.applier = Applier(self.cluster, self.state, self.reporter, self.metrics, clock, self.stop)
        self._backlog: _Backlog | None = None
        self._lost_races = 0

    @property
    def config(self) -> Config:
        return self.state.config

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog and self._backlog.nodes)

    def use(self, config: Config) -> None:
        """The caller makes new planners, and reads the servers again. The budget and the memory go on."""
        self.state.config = config
        self.limiter.config = config
        self.discard_plan()

    def recall_requests(self) -> None:
        """A dry run does not, since beside a real controller it would then show nothing for a long time."""
        if not self.dry_run:
            self.limiter.recall(self.state.memory.current, self.state.now())

    def plan(self, planner: Planner) -> Plan:
        """The plan for the state as it is now. While that stays the same, the last plan is used again."""
        if self._backlog and self.is_plan_current():
            return self._backlog.plan
        self._backlog = None  # Two plans of a large cluster at once would take twice the memory.
        state = self.state
        plan = planner(state.snapshot(), self.config, state.now(), self._recent())
        self._backlog = _Backlog(plan, state.revision(with_balancers=plan.needs_balancers))
        self._backlog.nodes.extend(sorted(self._to_write(plan), key=partial(self._priority, plan)))
        if not self._backlog.nodes:
            state.touched.clear()
        return plan

    def is_plan_current(self) -> bool:
        if self._backlog is None:
            return False
        return self._backlog.revision == self.state.revision(
            with_balancers=self._backlog.plan.needs_balancers
        )

    def discard_plan(self) -> None:
        self._backlog = None

    def remember_latch(self, plan: Plan) -> bool:
        """Stores what the brake holds. False when that failed, or another process wrote the memory first."""
        memory = self.state.memory
        latch = plan.latch
        if not memory.is_shared and (plan.leaving or any(c.is_removal for c in plan.all_changes())):
            memory.mention_if_private()
        if self.dry_run or latch is None or latch == memory.current.latch:
            self._lost_races = 0
            return True
        now = self.state.now()
        is_stored = memory.update(lambda old: replace(old, latch=latch, removals=old.recent_removals(now)))
        memory.mention_if_private()
        if not is_stored:
            self.discard_plan()
            self._lost_races += 1
            if self._lost_races >= _MOST_LOST_RACES:
                memory.set_fault("keeps being changed by other labelprop processes. Try again in a moment.")
        return is_stored

    def write_batch(self) -> None:
        """Nodes of one priority only, so that an urgent patch does not wait for the slowest of many others."""
        assert self._backlog is not None
        plan = self._backlog.plan
        todo = self._backlog.nodes
        priority = self._priority(plan, todo[0])
        batch: list[NodePlan] = []
        while todo and len(batch) < self.batch_size and self._priority(plan, todo[0]) == priority:
            batch.append(todo.popleft())
        outcomes: list[Outcome] = []

        def on_each(outcome: Outcome) -> None:
            outcomes.append(outcome)
            self._patched(outcome)

        was_current = self.applier.apply(plan, batch, on_each)
        # Gains go first. A plan that is made after them would count their Nodes as places that were there before.
        if was_current and any(p.node.name in plan.judged or p.node.name in plan.gains for p in batch):
            self.reporter.note_impact(plan.impact)
        missed_gain = any(not o.plan.applied and o.plan.node.name in plan.gains for o in outcomes)
        if not was_current or missed_gain or self._is_plan_spent():
            self.discard_plan()

    def outcome(self, plan: Plan) -> Plan:
        """What to report of a plan that has nothing left to write."""
        return plan

    def _priority(self, plan: Plan, node_plan: NodePlan) -> int:
        """Joining Nodes, then those that a workload moves to, then take-outs, while their read is fresh."""
        node = node_plan.node
        if node.joining:
            return 0
        if node.name in plan.gains:
            return 1
        if node.name in plan.leaving:
            return 2
        return 3 if node.name in self.state.touched else 4

    def _recent(self) -> Recent:
        return replace(self.state.recent(), resting=self.applier.resting())

    def _to_write(self, plan: Plan) -> list[NodePlan]:
        self.applier.forget_failures_outside(plan)
        return [] if self.dry_run else plan.pending

    def _patched(self, outcome: Outcome) -> None:
        if not outcome.is_conflict:
            self.state.touched.discard(outcome.plan.node.name)

    def _is_plan_spent(self) -> bool:
        """The plan after the last write shows what is still held, and has the Nodes to try again."""
        return not self.has_backlog or self.applier.is_down


def cluster_planner(*, force: bool = False) -> Planner:
    """Plans every Node. It remembers each one's part, so that planning again after a small change costs little."""
    memo = Memo()

    def planner(seen: Observed, config: Config, now: float, recent: Recent) -> Plan:
        memo.keep_only(seen.nodes.keys())
        return make_plan(seen, config, now, recent, force=force, node_planner=memo.plan_node)

    return planner
