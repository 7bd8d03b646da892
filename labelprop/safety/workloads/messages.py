"""What the workload rule says. It speaks in the conditional, since a change may yet be held."""

import glob
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from labelprop.model.approvals import ANY_WORKLOAD, approval_for
from labelprop.model.plan import Change, Plan
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.text import count, some
from labelprop.model.workloads import DAEMON_SET, Edit, Harm, Impact, WorkloadName, Workloads, harmed_first
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads.changes import Trial
from labelprop.safety.workloads.fit import NodeSet, union

_NAMED = 3


class Objection(NamedTuple):
    """Harm to one workload that nobody has approved."""

    impact: Impact
    edits: Mapping[Edit, NodeSet]
    """Each with the Nodes where it does that harm."""


def describe(impact: Impact) -> str:
    """What would happen to the workload, to follow its name."""
    if impact.unknown:
        return f"unknown: we cannot interpret {impact.unknown}"
    is_daemon_set = impact.workload.kind == DAEMON_SET
    parts = []
    if impact.pods_stopped:
        parts.append(
            f"{count(impact.pods_stopped, 'pod')} would be {'deleted' if is_daemon_set else 'evicted'}"
        )
    if impact.why:
        parts.append(impact.why)
    if impact.pods_at_risk:
        parts.append(_at_risk(impact))
    if impact.nodes_gained:
        parts.append(f"would also run on {count(impact.nodes_gained, 'more Node')}")
    return "; ".join(parts)


def _at_risk(impact: Impact) -> str:
    """A kubelet that restarts checks its pods against the Node's labels again. It does not check taints so."""
    is_one = impact.pods_at_risk == 1
    by_label = any(not edit.key.is_taint for edit in impact.causes)
    if by_label:
        until = "it or its kubelet restarts" if is_one else "they or their kubelet restart"
    else:
        until = "it restarts" if is_one else "they restart"
    text = f"{count(impact.pods_at_risk, 'pod')} would run on until {until}"
    if impact.harm is Harm.STRANDED or impact.workload.kind == DAEMON_SET:
        return text
    return f"{text}, and then move"


def spell_causes(causes: Iterable[Edit]) -> str:
    def spell(edit: Edit) -> str:
        change = str(approval_for(edit.key, edit.new))
        return change if None in (edit.old, edit.new) else f"{change} (was {edit.old or 'empty'})"

    return some(set(map(spell, causes)))


def affected(workloads: Collection[WorkloadName]) -> str:
    return f"this change harms {some([str(workload) for workload in workloads], _NAMED)}."


def harm_held(objections: Iterable[Objection], plan: Plan, trial: Trial, seen: Snapshot) -> Iterator[Problem]:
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
        named = [f"{impact.workload} ({describe(impact)})" for impact in impacts[:_NAMED]]
        more = f" and {len(impacts) - _NAMED} more" if len(impacts) > _NAMED else ""
        message = with_ways_out(
            f"changes to {count(len(nodes), 'Node')} {seen.are_held}, because {causes} would harm "
            f"{', '.join(named)}{more}.",
            "Move the workload: change its node selector, affinity or tolerations. The hold then ends by itself.",
            "Or undo the change, on the servers or in the config.",
        )
        approvals = frozenset(
            approval_for(edit.key, edit.new)._replace(harms=(glob.escape(o.impact.workload.path),))
            for o in alike
            for edit in o.edits
        )
        yield Problem(Reason.HARMS_WORKLOAD, message, causes, nodes=nodes, approvals=approvals)


def gaps(workloads: Workloads) -> Iterator[Problem]:
    if workloads.gap:
        yield Problem(Reason.IMPACT_UNKNOWN, workloads.gap)
    if workloads.unreadable:
        odd = some([f"{name} ({why})" for name, why in workloads.unreadable.items()], _NAMED)
        yield Problem(
            Reason.IMPACT_UNKNOWN, f"we cannot read {odd}, so this plan leaves it out.", "unreadable"
        )


def impact_unknown(workloads: Workloads) -> Problem:
    return Problem(Reason.IMPACT_UNKNOWN, f"what this does to pods is unknown: {workloads.failure}")


def unreadable(workloads: Workloads, held: Mapping[str, Collection[Change]]) -> Problem:
    message = f"changes that could harm a workload wait until the pods can be read: {workloads.failure}"
    changes = (change for changes in held.values() for change in changes)
    approvals = frozenset(approval_for(c.key, c.new)._replace(harms=(ANY_WORKLOAD,)) for c in changes)
    return Problem(Reason.WORKLOADS_UNREADABLE, message, nodes=frozenset(held), approvals=approvals)
