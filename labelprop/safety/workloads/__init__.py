"""The workload rule: it works out what a plan does to pods, and holds the changes that would do harm.

It runs after the other rules, so harm is judged on what will really be written. It needs no memory. Each pass judges
afresh, so a hold ends once the workload is moved, the change is undone, or someone approves it.

`trial` picks the changes to judge, and `impact` compares the cluster before and after them, with `arrivals`,
`daemon_sets` and `stranding`. `other_objects` does the same for what other programs select. `fit` says where a pod
may run by labels and taints, and `scheduling` how many pods find room there.
"""

import glob
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.policy import ANY_WORKLOAD, WorkloadMode, approval_for, may_harm
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.text import count, some
from labelprop.model.workloads import Edit, Harm, Impact, WorkloadName, Workloads, harmed_first
from labelprop.planning.snapshot import Snapshot, WorkloadsUnread
from labelprop.safety.holds import keep_held_nodes_as_they_are
from labelprop.safety.workloads.fit import NodeSet, union
from labelprop.safety.workloads.trial import Judged, Trial, edit_of, judged_edits
from labelprop.safety.workloads.wording import describe_impact, spell_causes

_NAMED = 3
"""A message names this many workloads."""
_NAMED_UNREADABLE = 20


class Objection(NamedTuple):
    """Harm to one workload that nobody has approved."""

    impact: Impact
    edits: Mapping[Edit, NodeSet]
    """The harmful edits, each with the Nodes where it does that harm."""
    crowded: NodeSet
    """The Nodes in `edits` that the workload still fits, but where a DaemonSet's new pod takes its place."""


def ask_for_workloads(plan: Plan, seen: Snapshot) -> Plan:
    """Has the pods read before the load balancers. Reading pods is slow, and a target's health changes soonest."""
    if seen.workloads is None and _shown_edits(plan, seen):
        raise WorkloadsUnread
    return plan


def _shown_edits(plan: Plan, seen: Snapshot) -> Judged:
    """A preview has time to read the pods, so it also shows what exclusions and a joining Node's first keys do."""
    if seen.config.policy.workloads is WorkloadMode.IGNORE:
        return {}
    if not seen.is_preview:
        return judged_edits(plan, seen)
    shown = dict(judged_edits(plan, seen, with_joins=True))
    for node_plan in plan.nodes:
        if exclusions := [c for c in node_plan.changes if c.key == EXCLUDE and c.old != c.new]:
            name = node_plan.node.name
            shown[name] = shown.get(name, frozenset()).union(map(edit_of, exclusions))
    return shown


def hold_harm(plan: Plan, seen: Snapshot) -> Plan:
    policy = seen.config.policy
    if not (shown := _shown_edits(plan, seen)):
        return plan
    judged = judged_edits(plan, seen) if seen.is_preview else shown
    workloads = seen.need_workloads()
    if workloads.failure:
        return _without_pods(plan, judged, workloads, seen)

    whole = _without_holds(plan)
    trial = Trial(whole, shown, seen.nodes, workloads)
    plan = replace(plan, impact=_listed(trial))
    # What we could not read makes no difference to an exclusion, which is never held.
    if any(edit.key != EXCLUDE for edits in shown.values() for edit in edits):
        plan = plan.amend(problems=_gaps(workloads))
    if shown != judged:
        trial = Trial(whole, judged, seen.nodes, workloads)
    objections: list[Objection] = []
    if any(p.has_holds for p in plan.nodes):
        # Whoever releases another rule's hold should also hear of the harm that those changes would do.
        objections += _objections(whole, trial) if policy.holds_harm else ()
        trial = Trial(plan, judged, seen.nodes, workloads)
    # Holding one Node's changes can take from another workload the Node that it was to gain. So go round again.
    while policy.holds_harm and (more := list(_objections(plan, trial))):
        objections += more
        plan = keep_held_nodes_as_they_are(_hold(plan, more, trial), seen)
        trial = Trial(plan, judged, seen.nodes, workloads)
    gained = _gained_nodes(trial)
    plan = _report_writes(plan, trial)
    plan = plan.amend(replace(p, gains_workload=True) for p in plan.nodes if p.node.name in gained)
    return plan.amend(problems=_harm_held(objections, plan, trial, seen))


def _without_holds(plan: Plan) -> Plan:
    return plan.amend(p.mark([c for c in p.changes if c.held], held=None) for p in plan.nodes)


def _listed(trial: Trial) -> tuple[Impact, ...]:
    impacts = (effect.impact for effect in trial.effects.values())
    listed = (i for i in impacts if i.harmed or i.why or i.pods_stopped or i.pods_at_risk or _moves(i))
    return tuple(sorted(listed, key=harmed_first))


def _moves(impact: Impact) -> bool:
    return bool(impact.nodes_gained or impact.nodes_lost)


def _without_pods(plan: Plan, judged: Judged, workloads: Workloads, seen: Snapshot) -> Plan:
    """Only an approval of any harm lets a change through, since we cannot tell which workloads it harms."""
    held = plan.pick(lambda node, c: edit_of(c) in judged.get(node.name, ()) and not may_harm(c.harms, None))
    if not (held and seen.config.policy.holds_harm):
        unknown = Problem(Reason.IMPACT_UNKNOWN, f"what this does to pods is unknown: {workloads.failure}")
        return plan.amend(problems=[unknown] if judged else ())
    message = f"changes that could harm a workload wait until the pods can be read: {workloads.failure}"
    changes = chain.from_iterable(held.values())
    approvals = frozenset(approval_for(c.key, c.new)._replace(harms=(ANY_WORKLOAD,)) for c in changes)
    problem = Problem(Reason.WORKLOADS_UNREADABLE, message, nodes=frozenset(held), approvals=approvals)
    return keep_held_nodes_as_they_are(plan.hold(held, problem), seen)


def _objections(plan: Plan, trial: Trial) -> Iterator[Objection]:
    """For each harmed workload, the harmful edits that nobody has approved for it."""
    approved: dict[tuple[Edit, tuple[str, ...]], list[str]] = defaultdict(list)
    for node_plan in plan.nodes:
        for change in node_plan.writes:
            if change.harms:
                approved[edit_of(change), change.harms].append(node_plan.node.name)
    where = {approval: trial.set_of(names) for approval, names in approved.items()}
    arriving = union(effect.gained for effect in trial.effects.values() if effect.workload.template)

    for name, effect in trial.effects.items():
        passing: dict[Edit, NodeSet] = defaultdict(int)
        for (edit, harms), nodes in where.items():
            if edit in effect.harmful and may_harm(harms, name):
                passing[edit] |= nodes & effect.harmful[edit]
        unapproved = {}
        for edit, nodes in effect.harmful.items():
            # If an approved change already takes this Node from the workload, another change that takes the same Node
            # in the same way needs no approval.
            way = _way_of_harm(edit)
            alike = (other for other in passing if other == edit or (way and _way_of_harm(other) == way))
            anyway = union(passing[other] for other in alike)
            if left := nodes & ~anyway:
                unapproved[edit] = left
        if unapproved:
            crowded = (
                0 if effect.harm is Harm.EXPOSED else union(unapproved.values()) & arriving & ~effect.lost
            )
            yield Objection(effect.impact, unapproved, crowded)


def _way_of_harm(edit: Edit) -> str | None:
    """How an edit harms: as a label, or by its taint's effect. None for a lifted taint, which is a harm of its own."""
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


def _gained_nodes(trial: Trial) -> frozenset[str]:
    """The Nodes that a workload moves to. They must be written before it loses its old ones."""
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
            return node_plan.report(
                Reason.AFFECTS_WORKLOAD, f"this change harms {some(harmed[name], _NAMED)}."
            )
        return node_plan

    return plan.amend(report(p) for p in plan.nodes if p.node.name in stopped or p.node.name in harmed)


def _harm_held(
    objections: Iterable[Objection], plan: Plan, trial: Trial, seen: Snapshot
) -> Iterator[Problem]:
    """One problem for all the workloads that the same changes harm."""
    held = {p.node.name for p in plan.nodes if p.has_holds}
    by_causes = defaultdict(list)
    for objection in objections:
        by_causes[spell_causes(objection.edits)].append(objection)
    for causes, alike in sorted(by_causes.items()):
        harmful = union(nodes for o in alike for nodes in o.edits.values())
        if not (nodes := trial.names_in(harmful) & held):
            continue
        impacts = sorted({o.impact.workload: o.impact for o in reversed(alike)}.values(), key=harmed_first)
        named = [f"{impact.workload} ({describe_impact(impact)})" for impact in impacts[:_NAMED]]
        more = f" and {len(impacts) - _NAMED} more" if len(impacts) > _NAMED else ""
        message = with_ways_out(
            f"changes to {count(len(nodes), 'Node')} {seen.are_held}, because {causes} would harm "
            f"{', '.join(named)}{more}.",
            _way_forward(alike, plan, trial),
        )
        approvals = frozenset(
            approval_for(edit.key, edit.new)._replace(harms=(glob.escape(o.impact.workload.path),))
            for o in alike
            for edit in o.edits
        )
        yield Problem(Reason.HARMS_WORKLOAD, message, causes, nodes=nodes, approvals=approvals)


def _way_forward(objections: Sequence[Objection], plan: Plan, trial: Trial) -> str:
    """How to make the change harmless."""
    if renamed := next(_renames(objections, plan, trial), None):
        old, new = renamed
        return (
            f"To rename {old} to {new}, add the new label first, and keep the old one. "
            "Remove the old label once nothing selects it."
        )
    if all(objection.impact.nodes_lost is not None for objection in objections):
        return "Change that object's selector first. The hold then ends by itself."
    if crowded := trial.names_in(union(objection.crowded for objection in objections)):
        return (
            f"Make room on {some(crowded, _NAMED)} for the DaemonSet's new pod: lower some requests, free the host "
            "port, or move other pods away. The hold then ends by itself."
        )
    return (
        "Move the workload: change its node selector, affinity or tolerations. The hold then ends by itself."
    )


def _renames(objections: Iterable[Objection], plan: Plan, trial: Trial) -> Iterator[tuple[Key, Key]]:
    """Each label whose removal does harm, with a label that the same Node gets with the same value."""
    by_name = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    for objection in objections:
        for edit, nodes in objection.edits.items():
            if edit.key.effect or edit.new is not None:
                continue
            for change in by_name[min(trial.names_in(nodes))].changes:
                is_label = not change.key.effect and change.key != EXCLUDE
                if is_label and change.old is None and change.new == edit.old:
                    yield edit.key, change.key


def _gaps(workloads: Workloads) -> Iterator[Problem]:
    if workloads.gap:
        yield Problem(Reason.IMPACT_UNKNOWN, workloads.gap)
    if workloads.unreadable:
        names = sorted(workloads.unreadable)
        explained = ", ".join(f"{name} ({workloads.unreadable[name]})" for name in names[:_NAMED])
        message = f"we cannot read {explained}, so this plan leaves {'them' if names[1:] else 'it'} out."
        if rest := some(names[_NAMED:], _NAMED_UNREADABLE):
            message += f" The same goes for {rest}."
        yield Problem(Reason.IMPACT_UNKNOWN, message, "unreadable")
