"""Writes a plan's Nodes: under the lock if the plan needs it, in a safe order, and planned afresh after a conflict."""

from collections.abc import Sequence
from dataclasses import replace

from labelprop.model.errors import ApiFailure, Overtaken
from labelprop.model.objects import Node
from labelprop.model.plan import NodePlan, Plan
from labelprop.parallel import in_parallel
from labelprop.reconcile.patch import Outcome, failed, patch
from labelprop.reconcile.round import Planner, Round
from labelprop.safety.brake import remembered
from labelprop.safety.joins import plan_joins_and_repairs
from labelprop.safety.last_target import leaving_nodes
from labelprop.safety.rules import changes_that_need_the_lock

THREADS = 8
MOST_CONFLICTS = 5
"""A Node that someone else keeps changing is given up after this many plans."""
_BUSY = ApiFailure("someone else kept changing it, or a Node that it depends on. Run again.")
_OUTAGE = 2 * THREADS
"""This many unanswered patches in a row mean that the API server is down, not that some Nodes are odd."""


def write_joins(this_round: Round) -> None:
    """Writes joins and repairs first, so that they wait neither for the pods nor for the lock."""
    if not this_round.world.dry_run:
        write_nodes(this_round, plan_joins_and_repairs)
        this_round.stop_clock()


def write_nodes(this_round: Round, planner: Planner) -> None:
    """Plans and writes until every Node is done or has failed. A dry run only plans."""
    world = this_round.world
    while True:
        plan = this_round.judge(planner)
        if world.dry_run or world.stop.is_set():
            return
        seen = this_round.seen
        memory = remembered(plan, seen)
        is_locked = any(p.hand_edits or changes_that_need_the_lock(p, seen) for p in plan.writes)
        if is_locked or world.lock.would_change(memory):
            no_lock = this_round.take_lock(memory)
            if no_lock:
                continue  # The next plan holds whatever needs the lock.
        if not plan.writes or _Writer(this_round, plan, is_locked=is_locked).write() or world.stop.is_set():
            return


class _Writer:
    """Sends the patches of one plan."""

    def __init__(self, this_round: Round, plan: Plan, *, is_locked: bool) -> None:
        self._round = this_round
        self._world = this_round.world
        self._journal = this_round.journal
        self._plan = plan
        self._author = self._world.author()
        self._fence = this_round.fence if is_locked else this_round.check_clock
        self._nodes = dict(this_round.seen.nodes)
        self._total = len(plan.writes)
        self._left = {node_plan.node.name for node_plan in plan.writes}
        self._applied: set[str] = set()
        self._changed_by_others: list[Node] = []
        self._unanswered: list[ApiFailure] = []
        self._overtaken: Overtaken | None = None

    def write(self) -> bool:
        """False if some Nodes have to be planned again. Raises `Overtaken` if the cluster must be read again."""
        self._write_in_order()
        seen = self._round.seen = replace(self._round.seen, nodes=self._nodes)
        if self._overtaken:
            raise self._overtaken
        # A conflict can mean that the server's labels have changed too, so read those servers again.
        if self._changed_by_others and self._world.spending.has_token:
            self._round.seen = self._world.read_servers(seen, self._changed_by_others)
        return not self._left

    def _write_in_order(self) -> None:
        """First the Nodes that other changes depend on, then the Nodes that leave a load balancer, then the rest.

        The leaving Nodes go early, while what we know of the targets' health is fresh.
        """
        leaving = leaving_nodes(self._plan, self._round.seen.services)
        first: list[NodePlan] = []
        second: list[NodePlan] = []
        rest: list[NodePlan] = []
        for node_plan in self._plan.writes:
            if node_plan.node.name in leaving:
                second.append(node_plan)
            elif node_plan.gains_workload or node_plan.node.gated_from_start:
                first.append(node_plan)
            else:
                rest.append(node_plan)
        if self._patch(first) and self._can_leave(second) and self._patch(second):
            self._patch(rest)

    def _patch(self, node_plans: Sequence[NodePlan]) -> bool:
        """False if the plan's other patches must not be sent."""
        for outcome in filter(None, in_parallel(self._attempt, node_plans, THREADS)):
            self._put(outcome.plan.node.name, outcome.node)
            self._note(outcome)
            if outcome.node and outcome.is_conflict and outcome.node != outcome.plan.node:
                self._changed_by_others.append(outcome.node)
        counted_on = {p.node.name for p in node_plans if p.gains_workload or p.node.gated_from_start}
        return not self._overtaken and counted_on <= self._applied

    def _attempt(self, node_plan: NodePlan) -> Outcome | None:
        if len(self._unanswered) >= _OUTAGE:
            return failed(node_plan, self._unanswered[-1])
        if self._overtaken or self._world.stop.is_set():
            return None
        try:
            return patch(self._world.cluster, node_plan, self._fence, self._author)
        except Overtaken as cause:  # The patches that are under way must still be noted.
            self._overtaken = cause
            return None

    def _note(self, outcome: Outcome) -> None:
        name = outcome.plan.node.name
        if outcome.is_conflict:
            self._journal.conflicts[name] += 1
            if self._journal.conflicts[name] < MOST_CONFLICTS:
                return
            outcome = failed(outcome.plan, _BUSY)
        done = outcome.plan if outcome.node else NodePlan(outcome.plan.node)
        self._left.discard(name)
        if done.applied and not outcome.failure:
            self._applied.add(name)
        self._journal.patched(done)
        self._world.on_write(done)
        self._world.progress("Patching Nodes", self._total - len(self._left), self._total)
        if failure := outcome.failure:
            self._journal.failed[name] = done.problems[-1]
        # A 500 is no sign of an outage, since one Node's broken webhook gives that too.
        if failure and failure.transient and failure.status != 500:
            self._unanswered.append(failure)
        elif len(self._unanswered) < _OUTAGE:
            self._unanswered.clear()

    def _can_leave(self, leaving: Sequence[NodePlan]) -> bool:
        """kubectl takes no lock, so the Nodes that are to go on serving are read again just before the others leave."""
        staying = {name for node_plan in leaving for name in node_plan.relies_on}
        try:
            current = {name: self._world.cluster.node(name) for name in sorted(staying)}
        except ApiFailure as failure:
            obstacle = ApiFailure(f"the Node that is to serve in its place cannot be read: {failure}")
            for node_plan in leaving:
                self._note(failed(node_plan, obstacle))
            return False
        if all(self._nodes.get(name) == node for name, node in current.items()):
            return True
        for name, node in current.items():
            self._put(name, node)
        for node_plan in leaving:
            self._note(Outcome(node_plan, node_plan.node))
        return False

    def _put(self, name: str, node: Node | None) -> None:
        if node:
            self._nodes[name] = node
        else:
            self._nodes.pop(name, None)
