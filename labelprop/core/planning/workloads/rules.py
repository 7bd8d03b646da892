"""The two workload rules. The first works out the plan's impact, and the second holds what would do harm.

The other safety rules run between them. So the brake knows which changes stop pods, and harm is judged on what
will really be written.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from labelprop.core.labels.keys import NO_EXECUTE
from labelprop.core.plan import Change, NodePlan, Plan, WorkloadNeed, is_forced
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.freshness import workloads_good_until
from labelprop.core.planning.last_target import recount_leaving
from labelprop.core.planning.workloads import messages
from labelprop.core.planning.workloads.changes import Judged, Preview, edit_of, judged_edits, scope_of
from labelprop.core.planning.workloads.impact import Effect
from labelprop.core.pods import Edit, Scope, Workload, Workloads, harmed_first
from labelprop.core.policy import WorkloadMode
from labelprop.core.problems import Problem, Reason

Effects = Mapping[Workload, Effect]

_SLOW_READ = 1.5


def assess_impact(plan: Plan, context: GuardContext) -> Plan:
    """The impact is that of the whole plan, so this runs before anything is held."""
    if context.config.policy.workloads is WorkloadMode.IGNORE:
        return plan
    judged = judged_edits(plan, context)
    # A preview has time to read the pods, so it also shows what a joining Node's first keys do to them.
    shown = judged_edits(plan, context, with_joins=True) if context.seen.is_preview else judged
    if not shown:
        return plan
    scope = scope_of(shown, context.seen.nodes)
    plan = replace(plan, judged=judged, needs=replace(plan.needs, workloads=WorkloadNeed(scope)))
    workloads = _read_for(scope, context)
    if workloads is None or workloads.failure:
        return plan
    whole = Preview(plan, shown, context.seen.nodes, lambda node_plan: node_plan.changes)
    found = whole.effects_since(context.layout, workloads)
    impacts = (effect.impact for effect in found.values())
    listed = (impact for impact in impacts if impact.harmed or impact.pods_stopped or impact.pods_at_risk)
    plan = replace(plan, impact=tuple(sorted(listed, key=harmed_first)))
    if workloads.gap:
        plan = plan.amend(problems=[Problem(Reason.IMPACT_UNKNOWN, workloads.gap)])
    return _mark_stops(plan, found, workloads) if context.config.policy.holds_harm else plan


def hold_harm(plan: Plan, context: GuardContext) -> Plan:
    if plan.needs.workloads is None:
        return plan
    workloads = _read_for(plan.needs.workloads.scope, context)
    if workloads is None:
        return recount_leaving(_await_pods(plan, context), context)
    judge = _without_pods if workloads.failure else _with_pods
    plan = judge(plan, workloads, context)

    writing = [p.node.name for p in plan.nodes if _has_judged_write(p, plan.judged)]
    deadline = workloads_good_until(context.seen.stamps)
    if writing and deadline < context.seen.stamps.now:
        plan = _await_pods(plan, context)
    else:
        plan = replace(plan, deadlines={**plan.deadlines, **dict.fromkeys(writing, deadline)})
    return recount_leaving(plan, context)


def _read_for(scope: Scope, context: GuardContext) -> Workloads | None:
    workloads = context.seen.workloads
    return workloads if workloads and (workloads.scope is None or workloads.scope.covers(scope)) else None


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

    return plan.amend(
        p.derive(_with_stops, plan.judged[p.node.name], frozenset(stopping.get(p.node.name, ())))
        for p in plan.nodes
        if p.node.name in plan.judged
    )


def _with_stops(node_plan: NodePlan, judged: frozenset[Edit], stopping: frozenset[Edit]) -> NodePlan:
    changes = (
        change.marked(stops_pod=edit_of(change) in stopping) if edit_of(change) in judged else change
        for change in node_plan.changes
    )
    return replace(node_plan, changes=tuple(changes))


def _await_pods(plan: Plan, context: GuardContext) -> Plan:
    """A Node waits whole, so as to get one patch. If the read is slow, its exclusion or repair goes ahead alone."""
    stamps = context.seen.stamps
    is_slow = stamps.now > stamps.reading_workloads_since + _SLOW_READ
    assert plan.needs.workloads is not None
    waiting = set(plan.waiting)
    split = []
    for node_plan in plan.nodes:
        if not (judged := _judged_writes(node_plan, plan.judged)):
            if _lifts_taint(node_plan) and not is_slow:
                waiting.add(node_plan.node.name)
            continue
        others = (c for c in node_plan.writes if c.old != c.new and c not in judged and not c.key.is_gate)
        if is_slow and any(others):
            split.append(node_plan.hold(Reason.WORKLOADS_UNREADABLE, judged.__contains__))
        else:
            waiting.add(node_plan.node.name)
    needs = replace(plan.needs, workloads=plan.needs.workloads._replace(is_awaited=True))
    return replace(plan, waiting=frozenset(waiting), needs=needs).amend(split)


def _lifts_taint(node_plan: NodePlan) -> bool:
    """Such a Node waits for the pods to be read too. If written first, it would raise the impact's "before" count."""
    lifts = (change.key.effect and change.new is None for change in node_plan.writes)
    return not node_plan.node.gated and any(lifts)


def _without_pods(plan: Plan, workloads: Workloads, context: GuardContext) -> Plan:
    policy = context.config.policy
    held = {p.node.name: changes for p in plan.nodes if (changes := _holdable(p, plan))}
    if not (held and policy.holds_harm):
        return plan.amend(problems=[messages.impact_unknown(workloads)])
    node_plans = (
        p.hold(Reason.WORKLOADS_UNREADABLE, held[p.node.name].__contains__)
        for p in plan.nodes
        if p.node.name in held
    )
    return _recheck(plan, None).amend(node_plans, [messages.unreadable(workloads, held, context)])


def _with_pods(plan: Plan, workloads: Workloads, context: GuardContext) -> Plan:
    def preview(plan: Plan) -> Preview:
        return Preview(plan, plan.judged, context.seen.nodes, lambda node_plan: node_plan.writes)

    written = preview(plan)
    found = written.effects_since(context.layout, workloads)
    if not context.config.policy.holds_harm:
        return _report_writes(plan, found)

    # Holding one Node's changes can take from another workload the Node that it was to gain. So go round again.
    harms = _harms_held_by_other_rules(plan, workloads, context)
    while unapproved := _unapproved_harm(plan, written, found, workloads, context):
        held = plan.amend(
            _hold(p, unapproved.values(), plan) for p in plan.nodes if p.node.name in plan.judged
        )
        if held.nodes == plan.nodes:
            break
        harms.update(unapproved)
        plan = held
        written = preview(plan)
        found = written.effects_since(context.layout, workloads)

    gains = frozenset().union(*(effect.needs for effect in found.values() if not effect.impact.harmed))
    losses = frozenset().union(*(effect.lost for effect in found.values() if effect.needs & gains))
    plan = replace(_report_writes(plan, found), gains=gains, after_gains=losses - gains)
    if harms or any(change.held and change.stops_pod for change in plan.all_changes()):
        concerned = {*harms, *(impact.workload for impact in plan.impact if impact.pods_stopped)}
        plan = _recheck(plan, frozenset(w.namespace for w in concerned if w not in workloads.daemon_sets))
    return plan.amend(problems=messages.harm_held(harms.values(), plan, context))


def _harms_held_by_other_rules(
    plan: Plan, workloads: Workloads, context: GuardContext
) -> dict[Workload, Effect]:
    """So that whoever releases the brake knows of the workload, which this rule would not come to see."""
    is_held = any(change.held for change in plan.all_changes())
    if not (is_held and any(impact.harmed for impact in plan.impact)):
        return {}
    unheld = plan.amend(replace(p, changes=tuple(c.marked(held=None) for c in p.changes)) for p in plan.nodes)
    whole = Preview(unheld, plan.judged, context.seen.nodes, lambda node_plan: node_plan.changes)
    return _unapproved_harm(unheld, whole, whole.effects_since(context.layout, workloads), workloads, context)


def _unapproved_harm(
    plan: Plan, written: Preview, found: Effects, workloads: Workloads, context: GuardContext
) -> dict[Workload, Effect]:
    """Harm that the changes which we cannot hold would do by themselves holds no other change."""
    harmed = {workload: effect for workload, effect in found.items() if effect.impact.harmed}
    if not harmed or plan.forced is True:
        return {}

    def unholdable(node_plan: NodePlan) -> list[Change]:
        holdable = _holdable(node_plan, plan)
        return [change for change in node_plan.writes if change not in holdable]

    if all(change.old == change.new for node_plan in plan.nodes for change in unholdable(node_plan)):
        return harmed
    anyway = Preview(plan, plan.judged, context.seen.nodes, unholdable)
    harmed_anyway = {
        w for w, effect in anyway.effects_since(context.layout, workloads).items() if effect.impact.harmed
    }
    rest = written.without(anyway).effects_since(anyway.layout, workloads)
    return {
        workload: replace(effect, lost=rest[workload].lost)
        for workload, effect in harmed.items()
        if workload in rest
        and rest[workload].lost
        and (workload not in harmed_anyway or rest[workload].impact.harmed)
    }


def _hold(node_plan: NodePlan, harms: Collection[Effect], plan: Plan) -> NodePlan:
    """A pool's label and taint belong together, so all of a lost Node's removals and changed values are held."""
    name = node_plan.node.name
    losing = [effect for effect in harms if name in effect.lost]
    if not losing:
        return node_plan

    def is_cause(change: Change) -> bool:
        return any(edit_of(change) in effect.impact.causes for effect in losing)

    held = [change for change in _holdable(node_plan, plan) if change.old is not None or is_cause(change)]
    return node_plan.hold(Reason.HARMS_WORKLOAD, held.__contains__)


def _report_writes(plan: Plan, found: Effects) -> Plan:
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
        if harmed[name] and _judged_writes(node_plan, plan.judged):
            return node_plan.report(Reason.AFFECTS_WORKLOAD, messages.affected(harmed[name]))
        return node_plan

    return plan.amend(report(p) for p in plan.nodes if p.node.name in stopped or p.node.name in harmed)


def _recheck(plan: Plan, namespaces: frozenset[str] | None) -> Plan:
    assert plan.needs.workloads is not None
    need = plan.needs.workloads._replace(is_held=True, namespaces=namespaces)
    return replace(plan, needs=replace(plan.needs, workloads=need))


def _judged_writes(node_plan: NodePlan, judged: Judged) -> list[Change]:
    edits = judged.get(node_plan.node.name)
    return [change for change in node_plan.writes if edit_of(change) in edits] if edits else []


def _has_judged_write(node_plan: NodePlan, judged: Judged) -> bool:
    if len(node_plan.writes) == len(node_plan.changes):
        return node_plan.node.name in judged
    return bool(_judged_writes(node_plan, judged))


def _holdable(node_plan: NodePlan, plan: Plan) -> list[Change]:
    passes = partial(is_forced, plan.forced, node_plan.node)
    return [change for change in _judged_writes(node_plan, plan.judged) if not passes(change)]
