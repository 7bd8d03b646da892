"""One term as the leader: it calls `reconcile`, and says when to call it again.

Nothing that was read from Hetzner outlives a term, since another replica may have acted in between.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf

from loguru import logger

from labelprop.core.model import Node, Service
from labelprop.core.plan import BalancerNeed, Plan
from labelprop.core.problems import Problem, Reason
from labelprop.core.reports.events import uncordon_events
from labelprop.core.reports.gauges import leader_gauges
from labelprop.core.text import count
from labelprop.usecases.controller.follower import Follower
from labelprop.usecases.controller.reader import BackgroundReader
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine.parts import Engine, cluster_planner
from labelprop.usecases.engine.reconcile import reconcile

RECALL_EVERY = 2
"""While changes are held, another process may release them at any moment by writing the memory."""
RECALL_AFTER_FAULT = 15
SAVE_EVERY = 60
_FAILED_PASS = (Reason.HETZNER_FAILED, Reason.NOTHING_MATCHED)
_HELD_BY_MEMORY = (Reason.BRAKED, Reason.MEMORY_UNREADABLE)


class Leader:
    def __init__(self, engine: Engine, work: WorkQueue, fence: Callable[[], None]) -> None:
        self._engine = engine
        self._state = engine.state
        self._work = work
        self._clock = engine.clock
        self._take_over()
        self._planner = cluster_planner()
        self._follower = Follower(engine) if engine.config.follow_targets else None
        self._reader = BackgroundReader(engine, work, fence, self._follower)
        self._plan = Plan()
        """The last one that had nothing left to write."""
        self._result = self._plan
        """That plan, with what the reader, the applier and the follower had to add."""
        self._read_problems: list[Problem] = []
        self.config_problems: Sequence[Problem] = ()
        self._review_at = inf
        self._recall_at = 0.0
        self._share_at = 0.0
        self._save_at = 0.0
        self._saved = engine.limiter.made.total()
        self._has_passed = False

    def step(self) -> None:
        engine = self._engine
        self._use_memory()
        if self._clock.steady() >= self._review_at:
            self._review_at = inf
            engine.discard_plan()
        shown = self._result
        if (result := reconcile(engine, self._reader, self._planner, self._follow)) is None:
            self._work.wake_at(0)
            return
        if result is not shown:
            self._show_gauges(result)
        self._finish_pass()
        self._work.wake_at(self._review_at)

    def request_pass(self) -> None:
        self._reader.is_pass_due = True

    def node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if old and new:
            self._engine.reporter.announce(uncordon_events(old, new, self._state.memory.installation))
        if self._follower:
            self._follower.node_changed(name, old, new)

    def service_changed(self, name: str, old: Service | None, new: Service | None, ours: bool) -> None:
        if self._follower:
            self._follower.service_changed(name, old, new, ours)
        self._reader.hurry_balancers()

    def save_requests(self) -> None:
        """So that the next leader, or this one after a restart, keeps to the same budget."""
        limiter = self._engine.limiter
        made = limiter.made.total()
        if self._engine.dry_run or made == self._saved:
            return
        self._save_at = self._clock.steady() + SAVE_EVERY
        digest = self._engine.config.digest
        for _ in range(2):
            if self._state.memory.update(
                lambda old: replace(limiter.noted_in(old, self._state.now()), config=digest)
            ):
                self._saved = made
                break

    def _take_over(self) -> None:
        memory = self._state.memory
        limiter = self._engine.limiter
        self._state.forget_hetzner()
        self._state.workloads.drop()
        self._engine.discard_plan()
        memory.refresh()
        memory.mention_if_private()
        self._engine.recall_requests()
        limiter.pass_cost = memory.current.pass_cost or limiter.pass_cost

    def _use_memory(self) -> None:
        now = self._clock.steady()
        memory = self._state.memory
        if now >= self._recall_at and any(p.reason in _HELD_BY_MEMORY for p in self._plan.problems):
            self._recall_at = now + (RECALL_AFTER_FAULT if memory.current.fault else RECALL_EVERY)
            memory.refresh()
        if now >= self._share_at:
            self._share_what_was_seen()
        if now >= self._save_at and not self._reader.is_listing:
            self.save_requests()

    def _share_what_was_seen(self) -> None:
        """So that commands, and the next leader, count what a labelprop without the memory was seen to do."""
        history = self._state.history
        memory = self._state.memory
        if not (history.seen_removals or history.seen_take_outs):
            return
        self._share_at = self._clock.steady() + RECALL_EVERY
        now = self._state.now()
        history.forget_counted(now)
        memory.refresh()  # Every other labelprop records its change before it makes it.
        counted = memory.current.having_seen(history.seen_removals, history.seen_take_outs, now)
        if self._engine.dry_run or memory.current.fault:
            return
        if counted == memory.current or memory.update(
            lambda old: old.having_seen(history.seen_removals, history.seen_take_outs, now)
        ):
            history.forget_counted()

    def _follow(self, plan: Plan) -> Plan:
        """Most turns have no news. They return the same result as before, which is then not reported again."""
        follower = self._follower
        has_judged = bool(follower and not self._state.services.failure and follower.step())
        read_problems = [*self._reader.problems, *self.config_problems]
        if has_judged:
            self._work.wake_at(0)
        elif plan is self._plan and read_problems == self._read_problems:
            return self._result
        if plan is not self._plan:
            self._review_at = self._clock.steady() + plan.requeue_after
        self._plan = plan
        self._read_problems = read_problems
        self._result = plan.amend(problems=[*self._read_problems, *self._engine.applier.problems])
        if follower:
            self._result = replace(self._result, prompts=follower.prompts).amend(problems=follower.problems)
        return self._result

    def _show_gauges(self, result: Plan) -> None:
        limiter = self._engine.limiter
        in_step = self._follower.confirmed if self._follower else 0
        seen = self._state.snapshot()
        self._engine.metrics.show(leader_gauges(result, seen, limiter.pace.interval, limiter.quota, in_step))

    def _finish_pass(self) -> None:
        """A pass is over when its list has come, and no write waits for the load balancers or the pods."""
        plan = self._plan
        began = self._reader.pass_began
        awaits_balancers = plan.leaving and plan.needs.balancers is BalancerNeed.AWAITED
        awaits_pods = plan.needs.workloads and plan.needs.workloads.is_awaited
        if began is None or self._reader.is_listing or awaits_balancers or awaits_pods:
            return
        self._reader.pass_began = None
        success = not any(problem.reason in _FAILED_PASS for problem in plan.problems)
        self._engine.metrics.count_pass(self._clock.steady() - began, success=success)
        self._work.wake_at(0)
        if success and not self._has_passed:
            self._has_passed = True
            logger.info(
                f"first pass done: {plan.matched} of {count(plan.total, 'Node')} matched to a server."
            )
