"""Makes a plan's changes: one guarded patch per Node, planned afresh on a conflict."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from labelprop.core.errors import ApiFailure
from labelprop.core.model import Node, Observed
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import Recent
from labelprop.core.problems import Reason
from labelprop.core.watching import Progress, no_progress
from labelprop.parallel import in_parallel
from labelprop.usecases.journal import Journal
from labelprop.usecases.ports import NodeStore

THREADS = 8
ROUNDS = 6
_OUTAGE = 3 * THREADS
"""This many unanswered patches in a row mean that the API server is down, not that some Nodes are odd."""

Planner = Callable[[Observed, Recent], Plan]


@dataclass(frozen=True, slots=True)
class Outcome:
    plan: NodePlan
    """Marked as applied, or with the failure as a problem, or else unchanged: that is a conflict."""
    node: Node | None
    """The Node as it is now."""
    failure: ApiFailure | None = None


def apply(cluster: NodeStore, node_plans: Sequence[NodePlan]) -> Iterator[Outcome]:
    unanswered: list[ApiFailure] = []

    def attempt(node_plan: NodePlan) -> Outcome:
        try:
            if len(unanswered) >= _OUTAGE:
                raise unanswered[-1]
            outcome = _patch(cluster, node_plan)
        except ApiFailure as failure:
            if failure.transient and failure.status != 500:  # 500 is also one Node's broken webhook.
                unanswered.append(failure)
            return Outcome(node_plan.report(Reason.WRITE_FAILED, str(failure)), node_plan.node, failure)
        unanswered.clear()
        return outcome

    return in_parallel(attempt, node_plans, THREADS)


def preview(seen: Observed, planner: Planner) -> tuple[Plan, Observed]:
    """What `converge` would return, with nothing written."""
    plan = planner(seen, Recent())
    return plan, replace(seen, nodes={**seen.nodes, **{p.node.name: p.after() for p in plan.nodes}})


def converge(
    cluster: NodeStore, seen: Observed, planner: Planner, progress: Progress = no_progress
) -> tuple[Plan, Observed]:
    """Plan and apply. Returns what came of the plan, and how things stand afterwards."""
    nodes, journal = dict(seen.nodes), Journal()
    plan = planner(seen, Recent())
    seen = replace(seen, nodes=nodes)
    pending = [node_plan for node_plan in plan.nodes if node_plan.writes]
    for _ in range(ROUNDS):
        settled, conflicted = [], []
        for done, outcome in enumerate(apply(cluster, pending), 1):
            progress("Patching Nodes", done, len(pending))
            name = outcome.plan.node.name
            if outcome.node is None:
                del nodes[name]
                settled.append(NodePlan(outcome.plan.node))
                continue
            nodes[name] = outcome.node
            if outcome.plan.applied or outcome.failure:
                settled.append(outcome.plan)
            else:
                conflicted.append(name)
        plan = plan.amend(settled)
        if not conflicted:
            return plan, seen
        for node_plan in (node_plan for node_plan in settled if node_plan.applied):
            journal.wrote(node_plan, 0, time.time())
        # The rules judge the whole cluster again, but what they held stays held until the next pass.
        again = planner(seen, journal.recent(0))
        fresh = {node_plan.node.name: node_plan for node_plan in again.nodes}
        replanned = [fresh.get(name) or NodePlan(nodes[name]) for name in conflicted]
        known = {problem.identity for problem in plan.problems}
        plan = plan.amend(replanned, [p for p in again.problems if p.identity not in known])
        pending = [node_plan for node_plan in replanned if node_plan.writes]
    message = f"someone else changed it each of the {ROUNDS} times that we tried. Run again."
    return plan.amend(node_plan.report(Reason.WRITE_FAILED, message) for node_plan in pending), seen


def _patch(cluster: NodeStore, node_plan: NodePlan) -> Outcome:
    before, after = node_plan.node, node_plan.after()
    try:
        return Outcome(replace(node_plan, applied=True), cluster.patch_node(before, after))
    except ApiFailure as failure:
        if failure.status == 404:
            return Outcome(node_plan, None)
        if failure.status != 409:
            raise
    current = cluster.node(before.name)
    # A patch whose reply was lost conflicts with itself when it is sent again.
    landed = current is not None and current.uid == before.uid and current.owned == after.owned
    if current and landed and all(current.get(change.key) == change.new for change in node_plan.writes):
        node_plan = replace(node_plan, applied=True)
    return Outcome(node_plan, current)
