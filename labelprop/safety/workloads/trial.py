"""Which of a plan's changes the workload rule judges, and the cluster before and after them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Node
from labelprop.model.plan import Change, NodePlan, Plan, Role
from labelprop.model.workloads import Edit, Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads.fit import Layout, NodeSet, keeps_pods_off, node_set
from labelprop.safety.workloads.impact import effects
from labelprop.safety.workloads.other_objects import with_other_objects

Judged = Mapping[str, frozenset[Edit]]
"""The edits to judge, by Node. Unlike a `Change`, an `Edit` stays equal when a rule holds or approves it."""


def edit_of(change: Change) -> Edit:
    return Edit(change.key, change.old, change.new)


def judged_edits(plan: Plan, seen: Snapshot, *, with_joins: bool = False) -> Judged:
    """The changes of labels, and of taints that keep pods off.

    Exclusions and the repair of what we own are never judged. Nor is anything on a gated Node, or what is only added
    to a joining Node, unless `with_joins` asks for first keys too.
    """
    roles = {Role.EDIT}
    # Someone who runs `label` or `taint` on a new Node is choosing its keys now, so those are judged too.
    if with_joins or seen.is_edit:
        roles.add(Role.FIRST_KEY)
    judged = {}
    for node_plan in plan.nodes:
        if node_plan.node.gated and not with_joins:
            continue
        if edits := frozenset(edit_of(c) for c in node_plan.changes if c.role in roles and _can_matter(c)):
            judged[node_plan.node.name] = edits
    return judged


def _can_matter(change: Change) -> bool:
    key = change.key
    is_read_by_pods = not key.effect or keeps_pods_off(key)
    return is_read_by_pods and change.old != change.new and key != EXCLUDE and not key.is_gate


class Trial:
    """What a plan's judged writes would do to each workload.

    The writes that are not judged happen anyway, so they count as made already.
    """

    def __init__(self, plan: Plan, judged: Judged, nodes: Mapping[str, Node], workloads: Workloads) -> None:
        before = dict(nodes)
        after = dict(nodes)
        made_on = defaultdict(list)
        self.prepared: set[str] = set()
        """The Nodes with writes that are not judged, such as a joining Node's first keys."""
        for node_plan in plan.nodes:
            name = node_plan.node.name
            edits = judged.get(name, frozenset())
            after[name] = node_plan.after()
            if anyway := [c for c in node_plan.writes if c.old != c.new and edit_of(c) not in edits]:
                before[name] = _with(node_plan, anyway)
                self.prepared.add(name)
            for edit in edits.intersection(map(edit_of, node_plan.writes)):
                made_on[edit].append(name)
        self.layout = Layout(list(before.values()))
        where = {edit: self.set_of(names) for edit, names in made_on.items()}
        edited = Layout(list(after.values()))
        on_pods = effects(workloads, self.layout, edited, where)
        self.effects = with_other_objects(on_pods, workloads, self.layout, edited, where)

    def set_of(self, names: Iterable[str]) -> NodeSet:
        return node_set(self.layout.number[name] for name in names)

    def names_in(self, nodes: NodeSet) -> frozenset[str]:
        return frozenset(node.name for node in self.layout.members(nodes))


def _with(node_plan: NodePlan, changes: Iterable[Change]) -> Node:
    return replace(node_plan, changes=tuple(changes)).after()
