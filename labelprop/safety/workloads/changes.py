"""Which of a plan's changes the workload rules judge."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache

from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Node
from labelprop.model.ownership import readable_claims
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.workloads import Edit, Workload, Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads.fit import keeps_pods_off
from labelprop.safety.workloads.impact import Effect, Layout, effects

Judged = Mapping[str, frozenset[Edit]]
"""By Node. An edit stands for its change, whatever the rules have marked that with."""


_shared_edit = lru_cache(maxsize=4096)(Edit)
"""Most Nodes of a pool have the same edits."""


def edit_of(change: Change) -> Edit:
    return _shared_edit(change.key, change.old, change.new)


def judged_edits(plan: Plan, seen: Snapshot, *, with_joins: bool = False) -> Judged:
    """On the Nodes where some change could cost a pod its place.

    Exclusions and the repair of what we own are never judged. Nor is anything on a gated Node, or what is only added
    to a young one, unless `with_joins` asks for those too.
    """
    judged = {}
    for node_plan in plan.nodes:
        node = node_plan.node
        if node.gated and not with_joins:
            continue
        # Someone who runs `label` or `taint` on a new Node is making an edit, which is not part of its joining.
        spares_additions = node.has_just_joined(seen.now) and not (seen.command is None or with_joins)
        if edits := _edits_to_judge(node_plan, spares_additions):
            judged[node.name] = edits
    return judged


def _edits_to_judge(node_plan: NodePlan, spares_additions: bool) -> frozenset[Edit]:
    changes = [c for c in node_plan.changes if c.old != c.new and c.key != EXCLUDE and not c.key.is_gate]
    if spares_additions:
        changes = [change for change in changes if change.old is not None]
    claims = readable_claims(node_plan.node.owned) if changes else {}
    edits = [edit_of(c) for c in changes if c.key not in claims or claims[c.key].value != c.new]
    return frozenset(edits if any(map(is_risky, edits)) else ())


def is_risky(edit: Edit) -> bool:
    """Any change of a label is, since a pod can also ask for a label to be absent."""
    return not edit.key.effect or (edit.new is not None and keeps_pods_off(edit.key))


class Preview:
    """The cluster as it would be after some of a plan's changes."""

    def __init__(
        self,
        plan: Plan,
        judged: Judged,
        nodes: Mapping[str, Node],
        chosen: Callable[[NodePlan], Sequence[Change]],
    ) -> None:
        after = dict(nodes)
        self.edits: dict[str, frozenset[Edit]] = {}
        for node_plan in plan.nodes:
            name = node_plan.node.name
            changes = chosen(node_plan)
            edits = judged.get(name, frozenset())
            if len(changes) == len(node_plan.changes):
                after[name] = node_plan.after()
            else:
                after[name] = replace(node_plan, changes=tuple(changes)).after()
                edits = _among(changes, edits)
            if edits:
                self.edits[name] = edits
        self.layout = Layout(after)

    def without(self, earlier: "Preview") -> "Preview":
        """The same cluster, as reached from one that has some of the edits already."""
        rest = copy(self)
        rest.edits = {
            name: edits - earlier.edits.get(name, frozenset()) for name, edits in self.edits.items()
        }
        return rest

    def effects_since(self, before: Layout, workloads: Workloads) -> dict[Workload, Effect]:
        return effects(workloads, before, self.layout, self.edits)


def _among(changes: Iterable[Change], edits: frozenset[Edit]) -> frozenset[Edit]:
    return edits.intersection(map(edit_of, changes))
