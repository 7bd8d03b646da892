"""The planner: it drafts a plan, and passes that through the safety rules. It does no I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from labelprop.model.groups import Group
from labelprop.model.keys import Key
from labelprop.model.plan import Change, NodePlan, Plan, Role
from labelprop.model.problems import Reason
from labelprop.model.text import some
from labelprop.planning.drafts import draft_plan, fleet_problems, unused_group_notices, unused_groups
from labelprop.planning.review import review
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.brake import still_pending
from labelprop.safety.holds import offer_approvals
from labelprop.safety.rules import approve, guard
from labelprop.safety.way_back import offer_ways_back
from labelprop.safety.workloads.empty_pools import placeless_workloads


@dataclass(frozen=True)
class Focus:
    """The keys that a command cares about on one Node, when its plan covers only some Nodes."""

    own: Collection[Key] = ()
    """The caller's own keys."""
    told: Collection[Key] = ()
    """The keys that the user asked to remove. They pass the brake."""
    pruned: Collection[Key] = ()
    """The keys that the file of a `push --prune` does not declare."""
    spared: Collection[Key] = ()
    """Keys that stay as they are, whatever is due."""
    strays: tuple[Change, ...] = ()
    """Approved removals of taints that are not ours."""


def make_plan(
    seen: Snapshot,
    *,
    force: bool = False,
    only: Mapping[str, Focus] | None = None,
    today: Snapshot | None = None,
) -> Plan:
    """What to change, with everything unsafe already held.

    `only` narrows the plan to some Nodes, and `force` then approves the caller's own keys alone.
    With `today`, the plan is a review of how `seen` differs from it.
    """
    plan = _guarded_plan(seen, force, only)
    if today:
        plan = review(plan, _guarded_plan(today, force=False, only=None))
    return offer_approvals(offer_ways_back(plan, seen), seen)


def _guarded_plan(seen: Snapshot, force: bool, only: Mapping[str, Focus] | None) -> Plan:
    plan = draft_plan(seen, seen.nodes if only is None else only)
    drafts = plan.nodes
    problems = tuple(fleet_problems(seen, matched=plan.matched, named=plan.named))
    unused: list[Group] = []
    if only is None and seen.fleet.listed and not problems:
        unused = unused_groups(drafts, seen)
        problems = tuple(unused_group_notices(unused, seen.nodes.values(), seen.config))
    latch = still_pending(seen, {draft.node.name: draft for draft in drafts if draft.groups is not None})

    if only is None:
        approved = (approve(draft, seen, forced=force) for draft in drafts)
    else:
        approved = (_narrowed(draft, only[draft.node.name], seen, force=force) for draft in drafts)
    node_plans = tuple(node_plan for node_plan in approved if node_plan.changes or node_plan.problems)
    plan = guard(replace(plan, nodes=node_plans, problems=problems, latch=latch), seen)
    return plan.amend(problems=placeless_workloads(unused, plan, seen))


def _narrowed(draft: NodePlan, focus: Focus, seen: Snapshot, *, force: bool) -> NodePlan:
    draft = draft.defer([change for change in draft.changes if change.key in focus.spared])
    draft = _without_other_removals(draft, focus.own)
    draft = draft.mark([c for c in draft.changes if c.key in focus.pruned], pruned=True)
    draft = replace(draft, changes=(*draft.changes, *focus.strays))
    return approve(draft, seen, forced=focus.own if force else False, told=focus.told)


def _without_other_removals(draft: NodePlan, own: Collection[Key]) -> NodePlan:
    """If the Node's other changes take anything away, they are left to a full pass.

    Only a full pass sees enough Nodes to notice a wipe.
    """
    others = [change for change in draft.changes if change.key not in own]
    if not any(
        change.role is not Role.FIRST_KEY and (change.is_removal or change.closes_node) for change in others
    ):
        return draft
    message = f"other changes to {some([str(change.key) for change in others])} are left for the next pass."
    return draft.defer(others).report(Reason.LEFT_FOR_SYNC, message)
