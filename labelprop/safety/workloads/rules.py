"""The two workload rules. The first works out the plan's impact, and the second holds what would do harm.

The other safety rules run between them. So harm is judged on what will really be written.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from labelprop.model.keys import NO_EXECUTE
from labelprop.model.memory import SETS, Latch
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.policy import WorkloadMode
from labelprop.model.problems import Problem, Reason
from labelprop.model.workloads import Edit, Workload, Workloads, harmed_first
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads import messages
from labelprop.safety.workloads.changes import Judged, Preview, edit_of, judged_edits
from labelprop.safety.workloads.impact import Effect, Layout

Effects = Mapping[Workload, Effect]


def assess_impact(plan: Plan, seen: Snapshot) -> Plan:
    """The impact is that of the whole plan, so this runs before anything is held."""
    if seen.config.policy.workloads is WorkloadMode.IGNORE:
        return plan
    # A preview has time to read the pods, so it also shows what a joining Node's first keys do to them.
    if not (shown := judged_edits(plan, seen, with_joins=seen.is_preview)):
        return plan
    if (workloads := seen.workloads) is None:
        return replace(plan, needs_workloads=True)
    if workloads.failure:
        return plan
    whole = Preview(plan, shown, seen.nodes, lambda node_plan: node_plan.changes)
    found = whole.effects_since(Layout(seen.nodes), workloads)
    impacts = (effect.impact for effect in found.values())
    listed = (impact for impact in impacts if impact.harmed or impact.pods_stopped or impact.pods_at_risk)
    plan = replace(plan, impact=tuple(sorted(listed, key=harmed_first)))
    plan = plan.amend(problems=[Problem(Reason.IMPACT_UNKNOWN, workloads.gap)] if workloads.gap else ())
    return _mark_stops(plan, found, workloads) if seen.config.policy.holds_harm else plan


def _mark_stops(plan: Plan, found: Effects, workloads: Workloads) -> Plan:
    """A change that stops a pod counts as a removal, so that the brake catches harm that comes Node by Node."""
    stopping: dict[str, set[Edit]] = defaultdict(set)
    for workload, effect in found.items():
        by_label = workload in workloads.daemon_sets
        causes = [
            e for e in effect.impact.causes if e.key.effect == NO_EXECUTE or (by_label and not e.key.effect)
        ]
        for name in effect.stopped:
            stopping[name].update(causes)
    held = dict(plan.latch.held)
    marked = []
    for p in plan.nodes:
        stops = [change for change in p.changes if edit_of(change) in stopping[p.node.name]]
        marked.append(p.mark(stops, stops_pod=True))
        if p.node.short_id in held:
            held[p.node.short_id] -= {f"{SETS}{change.key}" for change in p.changes if change not in stops}
    latch = plan.latch._replace(held={node: keys for node, keys in held.items() if keys})
    return replace(plan.amend(marked), latch=latch if latch.held else Latch())


def hold_harm(plan: Plan, seen: Snapshot) -> Plan:
    workloads = seen.workloads
    if workloads is None or not (judged := judged_edits(plan, seen)):
        return plan
    if workloads.failure:
        return _without_pods(plan, judged, workloads, seen)
    return _with_pods(plan, judged, workloads, seen)


def _without_pods(plan: Plan, judged: Judged, workloads: Workloads, seen: Snapshot) -> Plan:
    held = {p.node.name: changes for p in plan.nodes if (changes := _holdable(p, judged))}
    if not (held and seen.config.policy.holds_harm):
        return plan.amend(problems=[messages.impact_unknown(workloads)])
    node_plans = (p.mark(held.get(p.node.name, ()), held=Reason.WORKLOADS_UNREADABLE) for p in plan.nodes)
    return plan.amend(node_plans, [messages.unreadable(workloads, held, seen)])


def _with_pods(plan: Plan, judged: Judged, workloads: Workloads, seen: Snapshot) -> Plan:
    before = Layout(seen.nodes)
    written = Preview(plan, judged, seen.nodes, lambda node_plan: node_plan.writes)
    found = written.effects_since(before, workloads)
    if not seen.config.policy.holds_harm:
        return _report_writes(plan, judged, found)

    # Holding one Node's changes can take from another workload the Node that it was to gain. So go round again.
    harms = _harms_held_by_other_rules(plan, judged, workloads, seen)
    while unapproved := _unapproved_harm(plan, judged, written, found, workloads, seen):
        held = plan.amend(_hold(p, unapproved.values(), judged) for p in plan.nodes if p.node.name in judged)
        if held.nodes == plan.nodes:
            break
        harms.update(unapproved)
        plan = held
        written = Preview(plan, judged, seen.nodes, lambda node_plan: node_plan.writes)
        found = written.effects_since(before, workloads)

    gains = frozenset().union(*(effect.needs for effect in found.values() if not effect.impact.harmed))
    plan = replace(_report_writes(plan, judged, found), gains=gains)
    return plan.amend(problems=messages.harm_held(harms.values(), plan, seen))


def _harms_held_by_other_rules(
    plan: Plan, judged: Judged, workloads: Workloads, seen: Snapshot
) -> dict[Workload, Effect]:
    """So that whoever releases the brake knows of the workload, which this rule would not come to see."""
    is_held = any(change.held for change in plan.all_changes())
    if not (is_held and any(impact.harmed for impact in plan.impact)):
        return {}
    unheld = plan.amend(replace(p, changes=tuple(c.marked(held=None) for c in p.changes)) for p in plan.nodes)
    whole = Preview(unheld, judged, seen.nodes, lambda node_plan: node_plan.changes)
    return _unapproved_harm(
        unheld, judged, whole, whole.effects_since(Layout(seen.nodes), workloads), workloads, seen
    )


def _unapproved_harm(
    plan: Plan, judged: Judged, written: Preview, found: Effects, workloads: Workloads, seen: Snapshot
) -> dict[Workload, Effect]:
    """Harm that the changes which we cannot hold would do by themselves holds no other change."""
    harmed = {workload: effect for workload, effect in found.items() if effect.impact.harmed}
    if not harmed:
        return {}

    def unholdable(node_plan: NodePlan) -> list[Change]:
        holdable = _holdable(node_plan, judged)
        return [change for change in node_plan.writes if change not in holdable]

    if all(change.old == change.new for node_plan in plan.nodes for change in unholdable(node_plan)):
        return harmed
    anyway = Preview(plan, judged, seen.nodes, unholdable)
    harmed_anyway = {
        w for w, effect in anyway.effects_since(Layout(seen.nodes), workloads).items() if effect.impact.harmed
    }
    rest = written.without(anyway).effects_since(anyway.layout, workloads)
    return {
        workload: replace(effect, lost=rest[workload].lost)
        for workload, effect in harmed.items()
        if workload in rest
        and rest[workload].lost
        and (workload not in harmed_anyway or rest[workload].impact.harmed)
    }


def _hold(node_plan: NodePlan, harms: Collection[Effect], judged: Judged) -> NodePlan:
    """A pool's label and taint belong together, so all of a lost Node's removals and changed values are held."""
    name = node_plan.node.name
    losing = [effect for effect in harms if name in effect.lost]
    if not losing:
        return node_plan

    def is_cause(change: Change) -> bool:
        return any(edit_of(change) in effect.impact.causes for effect in losing)

    held = [change for change in _holdable(node_plan, judged) if change.old is not None or is_cause(change)]
    return node_plan.hold(Reason.HARMS_WORKLOAD, held.__contains__)


def _report_writes(plan: Plan, judged: Judged, found: Effects) -> Plan:
    """Notes on each Node what its patch does to pods, for the log, the Events and the metrics."""
    stopped: dict[str, int] = defaultdict(int)
    harmed = defaultdict(list)
    for workload, effect in found.items():
        for name, pods in effect.stopped.items():
            stopped[name] += pods
        if effect.impact.harmed:
            for name in effect.lost:
                harmed[name].append(workload)

    def report(node_plan: NodePlan) -> NodePlan:
        name = node_plan.node.name
        node_plan = replace(node_plan, pods_stopped=stopped[name])
        if harmed[name] and _judged_writes(node_plan, judged):
            return node_plan.report(Reason.AFFECTS_WORKLOAD, messages.affected(harmed[name]))
        return node_plan

    return plan.amend(report(p) for p in plan.nodes if p.node.name in stopped or p.node.name in harmed)


def _judged_writes(node_plan: NodePlan, judged: Judged) -> list[Change]:
    edits = judged.get(node_plan.node.name)
    return [change for change in node_plan.writes if edit_of(change) in edits] if edits else []


def _holdable(node_plan: NodePlan, judged: Judged) -> list[Change]:
    return [change for change in _judged_writes(node_plan, judged) if not change.approved]
