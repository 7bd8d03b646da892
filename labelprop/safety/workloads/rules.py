"""The workload rule: it works out what a plan does to pods, and holds the changes that would do harm.

It runs after the other rules, so harm is judged on what will really be written. It needs no memory. Each pass judges
afresh, so a hold ends once the workload is moved, the change is undone, or someone approves it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from labelprop.model.approvals import may_harm
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.policy import WorkloadMode
from labelprop.model.problems import Reason
from labelprop.model.workloads import Edit, Impact, WorkloadName, Workloads, harmed_first
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.held_nodes import keep_held_nodes_as_they_are
from labelprop.safety.workloads import messages
from labelprop.safety.workloads.changes import Judged, Trial, edit_of, judged_edits
from labelprop.safety.workloads.fit import NodeSet, union
from labelprop.safety.workloads.messages import Objection


def hold_harm(plan: Plan, seen: Snapshot) -> Plan:
    policy = seen.config.policy
    if policy.workloads is WorkloadMode.IGNORE:
        return plan
    judged = judged_edits(plan, seen)
    # A preview has time to read the pods, so it also shows what a joining Node's first keys do to them.
    shown = judged_edits(plan, seen, with_joins=True) if seen.is_preview else judged
    if not shown:
        return plan
    if (workloads := seen.workloads) is None:
        return replace(plan, needs_workloads=True)
    if plan.needs_balancers:  # It will be made again.
        return plan
    if workloads.failure:
        return _without_pods(plan, judged, workloads, seen)

    whole = _without_holds(plan)
    trial = Trial(whole, shown, seen.nodes, workloads)
    plan = replace(plan, impact=_listed(trial)).amend(problems=messages.gaps(workloads))
    if shown != judged:
        trial = Trial(whole, judged, seen.nodes, workloads)
    # Whoever releases another rule's hold should also hear of the harm that lies behind it.
    objections = list(_objections(whole, trial)) if policy.holds_harm else []
    if any(p.has_holds for p in plan.nodes):
        trial = Trial(plan, judged, seen.nodes, workloads)
    # Holding one Node's changes can take from another workload the Node that it was to gain. So go round again.
    while policy.holds_harm and (more := list(_objections(plan, trial))):
        objections += more
        plan = keep_held_nodes_as_they_are(_hold(plan, more, trial), seen)
        trial = Trial(plan, judged, seen.nodes, workloads)
    plan = replace(_report_writes(plan, trial), gains=_refuges(trial))
    return plan.amend(problems=messages.harm_held(objections, plan, trial, seen))


def _without_holds(plan: Plan) -> Plan:
    return plan.amend(p.mark([c for c in p.changes if c.held], held=None) for p in plan.nodes)


def _listed(trial: Trial) -> tuple[Impact, ...]:
    impacts = (effect.impact for effect in trial.effects.values())
    listed = (i for i in impacts if i.harmed or i.pods_stopped or i.pods_at_risk or i.nodes_gained)
    return tuple(sorted(listed, key=harmed_first))


def _without_pods(plan: Plan, judged: Judged, workloads: Workloads, seen: Snapshot) -> Plan:
    """Only an approval of any harm lets a change through, since we cannot tell which workloads it harms."""
    held = {}
    for node_plan in plan.nodes:
        edits = judged.get(node_plan.node.name, ())
        if waiting := [c for c in node_plan.writes if edit_of(c) in edits and not may_harm(c.harms, None)]:
            held[node_plan.node.name] = waiting
    if not (held and seen.config.policy.holds_harm):
        return plan.amend(problems=[messages.impact_unknown(workloads)] if judged else ())
    node_plans = (p.mark(held.get(p.node.name, ()), held=Reason.WORKLOADS_UNREADABLE) for p in plan.nodes)
    return keep_held_nodes_as_they_are(plan.amend(node_plans, [messages.unreadable(workloads, held)]), seen)


def _objections(plan: Plan, trial: Trial) -> Iterator[Objection]:
    """For each harmed workload, the harmful edits that nobody has approved for it."""
    approved: dict[tuple[Edit, tuple[str, ...]], list[str]] = defaultdict(list)
    for node_plan in plan.nodes:
        for change in node_plan.writes:
            if change.harms:
                approved[edit_of(change), change.harms].append(node_plan.node.name)
    where = {approval: trial.set_of(names) for approval, names in approved.items()}

    for name, effect in trial.effects.items():
        passing: dict[Edit, NodeSet] = defaultdict(int)
        for (edit, harms), nodes in where.items():
            if edit in effect.harmful and may_harm(harms, name):
                passing[edit] |= nodes & effect.harmful[edit]
        unapproved = {}
        for edit, nodes in effect.harmful.items():
            # Once a workload may lose a Node, a second reason to lose it in the same way does no more harm.
            way = _way_of_harm(edit)
            anyway = union(
                nodes
                for other, nodes in passing.items()
                if other == edit or (way and _way_of_harm(other) == way)
            )
            if left := nodes & ~anyway:
                unapproved[edit] = left
        if unapproved:
            yield Objection(effect.impact, unapproved)


def _way_of_harm(edit: Edit) -> str | None:
    """By a label, or by a taint's effect. None for a lifted taint, since each exposes a workload to other pods."""
    if not edit.key.is_taint:
        return "label"
    return None if edit.new is None else edit.key.effect


def _hold(plan: Plan, objections: Iterable[Objection], trial: Trial) -> Plan:
    harmful: dict[Edit, NodeSet] = defaultdict(int)
    for objection in objections:
        for edit, nodes in objection.edits.items():
            harmful[edit] |= nodes
    held = {edit: trial.names_in(nodes) for edit, nodes in harmful.items()}
    return plan.amend(
        p.mark([c for c in p.writes if p.node.name in held.get(edit_of(c), ())], held=Reason.HARMS_WORKLOAD)
        for p in plan.nodes
    )


def _refuges(trial: Trial) -> frozenset[str]:
    """The Nodes that must be written before a workload loses others."""
    moving = [effect for effect in trial.effects.values() if effect.lost and not effect.harm]
    prepared = trial.set_of(trial.prepared)
    gained = union(effect.gained | (effect.after & prepared) for effect in moving)
    return trial.names_in(gained)


def _report_writes(plan: Plan, trial: Trial) -> Plan:
    """Notes on each Node what its patch does to pods, for the log, the Events and the metrics."""
    stopped: Counter[str] = Counter()
    harmed: dict[str, list[WorkloadName]] = defaultdict(list)
    for workload, effect in trial.effects.items():
        stopped.update(effect.stopped)
        for name in trial.names_in(union(effect.harmful.values())):
            harmed[name].append(workload)

    def report(node_plan: NodePlan) -> NodePlan:
        name = node_plan.node.name
        node_plan = replace(node_plan, pods_stopped=stopped[name])
        if name in harmed:
            return node_plan.report(Reason.AFFECTS_WORKLOAD, messages.affected(harmed[name]))
        return node_plan

    return plan.amend(report(p) for p in plan.nodes if p.node.name in stopped or p.node.name in harmed)
