"""Narrows a plan to what a proposed config changes."""

from dataclasses import replace

from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.policy import approval_for
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.model.text import count


def review(proposed: Plan, today: Plan) -> Plan:
    """What a proposed config changes, without what is due in any case. `today` is the plan under the installed config.

    A held change that the proposal would release counts as one of its changes.
    """
    due = {(p.node.name, *_outcome(change)) for p in today.nodes for change in p.changes}
    known = {problem.identity for problem in today.all_problems()}

    def own_of(node_plan: NodePlan) -> NodePlan:
        changes = tuple(c for c in node_plan.changes if (node_plan.node.name, *_outcome(c)) not in due)
        problems = tuple(problem for problem in node_plan.problems if problem.identity not in known)
        return replace(node_plan, changes=changes, problems=problems)

    nodes = tuple(p for p in map(own_of, proposed.nodes) if p.changes or p.problems)
    held = {p.node.name for p in nodes if p.has_holds}
    own = {approval_for(change.key, change.new) for p in nodes for change in p.changes}

    reasons = {change.held for p in nodes for change in p.changes}
    problems = []
    for problem in proposed.problems:
        if problem.nodes & held:
            approvals = frozenset(a for a in problem.approvals if approval_for(a.key, a.value) in own)
            problems.append(replace(problem, nodes=problem.nodes & held, approvals=approvals))
        elif not problem.nodes:
            is_own = problem.identity not in known or problem.reason in reasons
            if is_own or _spoils_the_plan(problem):
                problems.append(problem)
    impact = tuple(i for i in proposed.impact if any(approval_for(e.key, e.new) in own for e in i.causes))
    others = [c for p in proposed.nodes for c in p.changes if (p.node.name, *_outcome(c)) in due]
    return replace(proposed, nodes=nodes, problems=(*problems, *_either_way(others)), impact=impact)


def _outcome(change: Change) -> tuple[object, ...]:
    return change.key, change.new, bool(change.held)


def _spoils_the_plan(problem: Problem) -> bool:
    """An error other than a hold, such as a failed read of Hetzner, fails a review even if the proposal did not cause
    it.
    """
    return problem.reason.severity is Severity.ERROR and not problem.reason.is_hold


def _either_way(changes: list[Change]) -> list[Problem]:
    held = sum(1 for change in changes if change.held)
    message = (
        f"not shown: {count(len(changes) - held, 'change')} due and {held} held with or without this. "
        "A plain `labelprop plan` shows them."
    )
    return [Problem(Reason.DUE_EITHER_WAY, message)] if changes else []
