"""What the leader does, for one term. Nothing that it learnt outlives the term."""

import time
from collections import Counter
from dataclasses import replace

from loguru import logger

from labelprop.core.model import Node, Observed, Service
from labelprop.core.plan import NodePlan, Plan, Prompt
from labelprop.core.planning.planner import make_plan
from labelprop.core.problems import Problem, Reason
from labelprop.core.reports.gauges import Gauges
from labelprop.core.text import count
from labelprop.usecases.controller.follower import Follower
from labelprop.usecases.controller.ledger import Purpose
from labelprop.usecases.controller.memo import Memo
from labelprop.usecases.controller.parts import Parts
from labelprop.usecases.controller.snapshot import Snapshot
from labelprop.usecases.controller.writer import Writer

FRESH_ENOUGH = 60
"""A removal that was held or failed is not made on older evidence than this."""
# Time alone changes a plan, as when a backoff ends. So we plan again now and then, and soon if a change waits.
REVIEW, REVIEW_SOON = 30, 1
_FAILED_PASS = (Reason.HETZNER_FAILED, Reason.NOTHING_MATCHED)


class Reconciler:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._memo = parts, Memo()
        self._snapshot, self._writer = Snapshot(parts, self.replan), Writer(parts)
        self._follower = Follower(parts, self._note_news) if parts.config.follow_targets else None
        self._plan, self._review_at, self._news = Plan(), 0.0, False
        self._has_passed = False
        self._applied: list[NodePlan] = []
        self._prompts: list[Prompt] = []
        self._waits: list[Problem] = []

    def request_pass(self) -> None:
        self._snapshot.pass_due = True

    def replan(self) -> None:
        self._review_at = 0

    def node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if self._follower:
            self._follower.node_changed(name, old, new)
        if ours:
            return
        # Mid-pass, a joining Node is planned when its server has been read, and not once before as well.
        if old or not (new and new.server_id and self._writer.backlog):
            self.replan()
        if new is None:
            self._memo.forget(name)
            return
        self._writer.urgent.add(name)
        if new.server_id is None:
            return
        if old is None or (old.uid, old.server_id) != (new.uid, new.server_id):
            self._snapshot.want(new.server_id, Purpose.JOIN)
        elif old.owned != new.owned:
            # Another labelprop may have acted on newer server labels than ours.
            self._snapshot.want(new.server_id, Purpose.SPARE)

    def service_changed(self, name: str, old: Service | None, new: Service | None, ours: bool) -> None:
        if self._follower:
            self._follower.service_changed(name, old, new, ours)
        self.replan()

    def step(self) -> None:
        self._snapshot.step()
        planned = time.monotonic() >= self._review_at or self._snapshot.problems != self._waits
        if planned:
            self._make_plan()
        if self._writer.backlog:
            self._applied += self._writer.write_some()
            if not self._writer.backlog:
                self.replan()
            self._parts.inbox.wake_at(0)
            return
        if planned or self._news:
            self._report()
        if planned and self._snapshot.pass_started is not None and not self._snapshot.listing:
            self._finish_pass(self._snapshot.pass_started)
        if self._follower and not self._parts.services.failure:
            self._prompts += self._follower.step(self._snapshot.fleet.servers.values())
        self._parts.inbox.wake_at(self._review_at)

    def _note_news(self) -> None:
        """For what changes the report but not the plan."""
        self._news = True
        self._parts.inbox.wake_at(0)

    def _observed(self) -> Observed:
        services = self._parts.services
        known = None if services.failure else list(services.objects.values())
        return Observed(self._parts.nodes.objects, self._snapshot.fleet, known)

    def _make_plan(self) -> None:
        now, self._waits = time.monotonic(), self._snapshot.problems
        recent = replace(
            self._parts.journal.recent(now), targets=self._follower.targets if self._follower else {}
        )
        self._plan = make_plan(
            self._observed(), self._parts.config, time.time(), recent, node_planner=self._memo.plan_node
        )
        if not self._parts.dry_run:
            self._writer.take(self._plan, without=self._distrust_old_evidence())
        waiting = any(change.held is not Reason.BRAKED for change in self._plan.all_changes())
        soon = waiting and not (self._writer.backlog or self._parts.dry_run)
        self._review_at = now + (REVIEW_SOON if soon else REVIEW)

    def _distrust_old_evidence(self) -> set[str]:
        """Returns the Nodes whose removals wait for their servers to be read again."""
        old = {
            node_plan.node.name: server_id
            for node_plan in self._plan.nodes
            if (server_id := node_plan.node.server_id) is not None
            and self._snapshot.age(server_id) > FRESH_ENOUGH
            and any(change.is_removal for change in node_plan.writes)
        }
        for server_id in old.values():
            self._snapshot.want(server_id, Purpose.SPARE)
        return set(old)

    def _report(self) -> None:
        parts, follower = self._parts, self._follower
        verdicts = list(follower.verdicts.values()) if follower else []
        plan = self._plan.amend(
            problems=[*self._waits, *self._writer.problems, *(follower.problems if follower else ())]
        )
        plan = replace(plan, prompts=tuple(verdict.prompt for verdict in verdicts if verdict.prompt))
        parts.reporter.plan(plan, Plan(tuple(self._applied), prompts=tuple(self._prompts)), self._observed())
        self._applied, self._prompts, self._news = [], [], False
        self._writer.urgent &= {node_plan.node.name for node_plan in plan.nodes} | self._awaited_names()

        parts.monitor.show(
            Gauges(
                leader=True,
                nodes=plan.total,
                matched=plan.matched,
                gated=sum(node.gated for node in parts.nodes.objects.values()),
                excluded=sum(node.excluded for node in parts.nodes.objects.values()),
                problems=Counter(p.reason for p in {p.identity: p for p in plan.all_problems()}.values()),
                held=Counter(change.held for change in plan.all_changes() if change.held),
                interval=parts.ledger.interval,
                quota=parts.ledger.quota,
                services=len(parts.services.objects),
                services_in_step=sum(verdict.confirmed for verdict in verdicts),
            )
        )

    def _finish_pass(self, started: float) -> None:
        plan, self._snapshot.pass_started = self._plan, None
        success = not any(problem.reason in _FAILED_PASS for problem in plan.problems)
        self._parts.monitor.count_pass(time.monotonic() - started, success=success)
        self._parts.inbox.wake_at(0)
        if success and not self._has_passed:
            self._has_passed = True
            logger.info(
                f"first pass done: {plan.matched} of {count(plan.total, 'Node')} matched to a server."
            )

    def _awaited_names(self) -> set[str]:
        nodes, awaited = self._parts.nodes.objects, self._snapshot.fleet.awaited
        return {name for name in self._writer.urgent if name in nodes and nodes[name].server_id in awaited}
