"""When the leader plans and writes. Nothing that it read from Hetzner outlives its term."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from loguru import logger

from labelprop.core.budget import Purpose
from labelprop.core.model import Node, Service
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.match import lookup_for
from labelprop.core.problems import Problem, Reason
from labelprop.core.reports.gauges import leader_gauges
from labelprop.core.text import count
from labelprop.usecases.apply import THREADS
from labelprop.usecases.controller.balancer_reads import BalancerReads
from labelprop.usecases.controller.follower import Follower
from labelprop.usecases.controller.lane import Lane
from labelprop.usecases.controller.lookups import Lookups
from labelprop.usecases.controller.passes import Passes
from labelprop.usecases.controller.polls import Polls
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine import Engine

BATCH = 2 * THREADS
"""A few Nodes at a time, so that a joining Node never waits behind a whole pass."""
# Time alone changes a plan, as when a backoff ends. So we plan again now and then, and soon if a change waits.
REVIEW, REVIEW_SOON = 30, 1
RECALL_EVERY = 2
"""While changes are held, another process may release them at any moment by writing the memory."""
RECALL_AFTER_FAULT = 15
SAVE_EVERY = 60
_FAILED_PASS = (Reason.HETZNER_FAILED, Reason.NOTHING_MATCHED)
_HELD_BY_MEMORY = (Reason.BRAKED, Reason.MEMORY_UNREADABLE)


class Leader:
    def __init__(self, engine: Engine, work: WorkQueue, fence: Callable[[], None]) -> None:
        self._engine, self._work, self._clock = engine, work, engine.clock
        lane = partial(Lane, engine, work, fence)
        self._follower = Follower(engine) if engine.config.follow_targets else None
        self._passes = Passes(engine, lane(), self.replan)
        self._polls = Polls(engine, lane(), self.replan)
        self._lookups = Lookups(engine, lane(), self.replan)
        self._balancer_reads = BalancerReads(engine, lane(), self._follower, self._balancers_changed)
        self._plan, self._backlog, self._urgent = Plan(), deque[NodePlan](), set[str]()
        self._review_at = self._recall_at = self._save_at = 0.0
        self._saved = engine.limiter.made.total()
        self._reported, self._waits = self._plan, list[Problem]()
        self._has_passed = False
        self._take_over()

    def request_pass(self) -> None:
        self._passes.due = True

    def replan(self) -> None:
        self._review_at = 0

    def node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if self._follower:
            self._follower.node_changed(name, old, new)
        if ours:
            return
        config, servers = self._engine.config, self._engine.servers
        lookup = lookup_for(new, config) if new else None
        was = (old.uid, lookup_for(old, config)) if old else None
        # Mid-pass, a new Node is planned when its server has been read, and not once before as well.
        if old or lookup is None or not self._backlog:
            self.replan()
        if new:
            self._urgent.add(name)
        if new is None or lookup is None:
            return
        if was != (new.uid, lookup):
            self._lookups.joined(lookup)
        elif new.owned and not (servers.is_listed or self._passes.started or servers.find(lookup)):
            # The budget has put the first list off, and this may be drift.
            servers.want(lookup, Purpose.SPARE)

    def service_changed(self, name: str, old: Service | None, new: Service | None, ours: bool) -> None:
        if self._follower:
            self._follower.service_changed(name, old, new, ours)
        self._balancer_reads.hurry()
        if not ours:  # Our own prompt changes nothing that a plan rests on.
            self.replan()

    def step(self) -> None:
        self._passes.step()
        self._polls.step(self._passes.started)
        self._use_memory()
        if self._clock.steady() >= self._review_at:
            self._make_plan()
        self._lookups.step()
        self._balancer_reads.step(self._plan)
        is_current = self._review_at > 0  # Those two steps can call for a new plan.
        if is_current and self._backlog:
            self._write_some()
        elif is_current:
            self._wrap_up()
        self._work.wake_at(0 if self._backlog else self._review_at)

    def save_requests(self) -> None:
        """So that the next leader, or this one after a restart, keeps to the same budget."""
        engine, made = self._engine, self._engine.limiter.made.total()
        if engine.dry_run or made == self._saved:
            return
        self._save_at = self._clock.steady() + SAVE_EVERY
        for _ in range(2):
            if engine.memory.update(lambda memory: engine.limiter.noted_in(memory, engine.now())):
                self._saved = made
                break

    @property
    def _refusals(self) -> list[Problem]:
        waits = (
            Problem(Reason.BUDGET_SPENT, lane.refusal)
            for lane in (self._passes.lane, self._lookups.lane)
            if lane.refusal
        )
        return [*waits, *self._balancer_reads.problems]

    def _take_over(self) -> None:
        engine, limiter = self._engine, self._engine.limiter
        engine.memory.refresh()
        engine.memory.mention_if_private()
        engine.recall_requests()
        limiter.pass_cost = engine.memory.current.pass_cost or limiter.pass_cost
        if limiter.refusal(Purpose.PASS, limiter.pass_cost):  # Gated Nodes must not wait for the first list.
            for node in engine.nodes.objects.values():
                if node.gated:
                    engine.servers.want(lookup_for(node, engine.config), Purpose.JOIN)

    def _use_memory(self) -> None:
        now, memory = self._clock.steady(), self._engine.memory
        if now >= self._recall_at and any(p.reason in _HELD_BY_MEMORY for p in self._plan.problems):
            self._recall_at = now + (RECALL_AFTER_FAULT if memory.current.fault else RECALL_EVERY)
            memory.refresh()
        if now >= self._save_at and not self._passes.lane.busy:
            self.save_requests()

    def _balancers_changed(self) -> None:
        if self._plan.needs_balancers:
            self.replan()

    def _make_plan(self) -> None:
        engine = self._engine
        plan = self._plan = engine.plan()
        ready = [] if engine.dry_run else engine.applier.ready(plan)
        first = self._urgent | plan.leaving
        self._backlog = deque(sorted(ready, key=lambda node_plan: node_plan.node.name not in first))
        waiting = any(change.held is not Reason.BRAKED for change in plan.all_changes())
        soon = waiting and not (self._backlog or engine.dry_run)
        self._review_at = self._clock.steady() + (REVIEW_SOON if soon else REVIEW)

    def _write_some(self) -> None:
        backlog, urgent = self._backlog, self._urgent
        batch = [backlog.popleft()]
        is_urgent = batch[0].node.name in urgent
        while backlog and len(batch) < BATCH and (backlog[0].node.name in urgent or not is_urgent):
            batch.append(backlog.popleft())
        outcomes = self._engine.apply(self._plan, batch)
        urgent -= {outcome.plan.node.name for outcome in outcomes or () if not outcome.is_conflict}
        if outcomes is None or not backlog or self._engine.applier.is_down:
            backlog.clear()
            self.replan()

    def _wrap_up(self) -> None:
        """What is left to do once nothing is waiting to be written."""
        judged = bool(self._follower and not self._engine.services.failure and self._follower.step())
        if judged:
            self._work.wake_at(0)
        if judged or self._plan is not self._reported or self._refusals != self._waits:
            self._report()
        if self._passes.is_listed and not self._balancer_reads.are_awaited(self._plan):
            self._finish_pass()

    def _report(self) -> None:
        engine, follower = self._engine, self._follower
        self._reported, self._waits = self._plan, self._refusals
        verdicts = list(follower.prompter.verdicts.values()) if follower else []
        plan = self._plan.amend(
            problems=[*self._waits, *engine.applier.problems, *(follower.problems if follower else ())]
        )
        plan = replace(plan, prompts=tuple(verdict.prompt for verdict in verdicts if verdict.prompt))
        seen = engine.seen
        engine.reporter.stands(plan, seen)
        planned, awaited = {node_plan.node.name for node_plan in plan.nodes}, seen.fleet.awaited
        self._urgent = {
            name
            for name in self._urgent & seen.nodes.keys()
            if name in planned or lookup_for(seen.nodes[name], engine.config) in awaited
        }
        in_step = sum(verdict.confirmed for verdict in verdicts)
        engine.metrics.show(
            leader_gauges(plan, seen, engine.limiter.pace.interval, engine.limiter.quota, in_step)
        )

    def _finish_pass(self) -> None:
        plan, started, self._passes.started = self._plan, self._passes.started or 0, None
        success = not any(problem.reason in _FAILED_PASS for problem in plan.problems)
        self._engine.metrics.count_pass(self._clock.steady() - started, success=success)
        self._work.wake_at(0)
        if success and not self._has_passed:
            self._has_passed = True
            logger.info(
                f"first pass done: {plan.matched} of {count(plan.total, 'Node')} matched to a server."
            )
