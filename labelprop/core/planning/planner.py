"""The planner: match each Node to its server, work out what it should have, diff that, and guard the result."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from labelprop.core.labels.keys import Key
from labelprop.core.model import PAUSED_ANNOTATION, Node, Server
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.desired import desired_for
from labelprop.core.planning.diff import diff
from labelprop.core.planning.guards import approve, guard
from labelprop.core.planning.latch import still_pending
from labelprop.core.planning.match import Unmatched, Why, lookup_for, narrowed
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.planning.unmatched import is_named, plan_unmatched
from labelprop.core.planning.unused import unused_groups
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import count, some

_PAUSED = f"paused, and left alone until the annotation {PAUSED_ANNOTATION} is removed."


def make_plan(
    seen: Snapshot, *, force: bool = False, only: Mapping[str, Collection[Key]] | None = None
) -> Plan:
    """What to change, with everything unsafe already held.

    `only` narrows the plan to some Nodes. For each, it has the caller's own keys, which `force` then approves.
    """
    config = seen.config
    matched = sum(isinstance(match, Server) for match in seen.matches.values())
    named = sum(is_named(node, seen.matches[name], config) for name, node in seen.nodes.items())
    names = sorted(seen.nodes if only is None else seen.nodes.keys() & only)
    drafts = [draft_for(seen.nodes[name], seen, others_match=matched > 0) for name in names]

    problems = tuple(_fleet_problems(seen, matched=matched, named=named))
    if only is None and seen.fleet.listed and not problems:
        reached = {group for draft in drafts for group in _groups_of(draft, seen)}
        problems = tuple(unused_groups(reached, seen.nodes.values(), config))
    latch = still_pending(seen, {draft.node.name: draft for draft in drafts if draft.groups is not None})

    if only is not None:
        drafts = [_without_other_removals(draft, only[draft.node.name]) for draft in drafts]
    node_plans = (
        approve(draft, seen, forced=only[draft.node.name] if only and force else force)
        for draft in drafts
        if draft.changes or draft.problems
    )
    plan = Plan(tuple(node_plans), problems, total=len(seen.nodes), matched=matched, named=named, latch=latch)
    return guard(plan, seen)


def draft_for(node: Node, seen: Snapshot, *, others_match: bool = True) -> NodePlan:
    """One Node's changes, before any safety rule has seen them."""
    match = seen.matches[node.name]
    if node.paused:
        return NodePlan(node).report(Reason.PAUSED, _PAUSED)
    if isinstance(match, Server):
        return diff(node, desired_for(match, seen.config, node.labels), seen.config, match)
    return plan_unmatched(node, match, seen.config, seen.now, others_match=others_match)


def _without_other_removals(draft: NodePlan, own: Collection[Key]) -> NodePlan:
    """Leaves a Node's other changes to a full pass if they take anything away: only that can notice a wipe."""
    others = [change for change in draft.changes if change.key not in own]
    if draft.node.joining or not any(change.is_removal or change.closes_node for change in others):
        return draft
    message = f"other changes to {some([str(change.key) for change in others])} are left for the next pass."
    changes = tuple(change for change in draft.changes if change.key in own)
    return replace(draft, changes=changes).report(Reason.LEFT_FOR_SYNC, message)


def _groups_of(draft: NodePlan, seen: Snapshot) -> Collection[str]:
    if draft.groups is not None:
        return draft.groups
    node = draft.node
    server = seen.server_of(node)
    name, labels = (server.name, server.labels) if server else (node.name, None)
    return [group.name for group in seen.config.group_index.selecting(name, labels, node.labels)]


def _fleet_problems(seen: Snapshot, *, matched: int, named: int) -> Iterator[Problem]:
    fleet = seen.fleet
    if fleet.failure:
        yield Problem(Reason.HETZNER_FAILED, fleet.failure)
    if matched or any(isinstance(m, Unmatched) and m.why is Why.SHARED for m in seen.matches.values()):
        return
    if not seen.nodes:
        yield Problem(Reason.NOTHING_MATCHED, "the cluster has no Nodes. Check the kubeconfig and seen.")
    elif all(lookup_for(node, seen.config) is None for node in seen.nodes.values()):
        message = (
            "no Node has an hcloud:// providerID. Set hetzner.match: name to match Nodes to servers by name. Or "
            "install the Hetzner cloud controller manager (HCCM), and start kubelets with --cloud-provider=external."
        )
        if not named:
            yield Problem(Reason.NOTHING_MATCHED, message)
    elif fleet.listed and not fleet.failure:
        message = (
            f"Hetzner lists {count(len(fleet.servers), 'server')}{narrowed(seen.config)}, and none matches a Node, "
            "so nothing is removed. Check that the token belongs to this cluster's project."
        )
        yield Problem(Reason.NOTHING_MATCHED, message)
