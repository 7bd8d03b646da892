"""The planner: match each Node to its server, work out what it should have, diff that, and guard the result."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from labelprop.model.config import Config
from labelprop.model.groups import Group, writable_keys
from labelprop.model.keys import Key
from labelprop.model.objects import PAUSED_ANNOTATION, Node, Server
from labelprop.model.ownership import GROUP, Claim, server_sources
from labelprop.model.plan import Change, NodePlan, Plan, Role
from labelprop.model.policy import approval_for
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.model.text import count, quote, some
from labelprop.planning.desired import Desired
from labelprop.planning.diff import diff
from labelprop.planning.match import Match, Unmatched, Why, lookup_for, narrowed
from labelprop.planning.roles import with_roles
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.brake import still_pending
from labelprop.safety.holds import offer_approvals
from labelprop.safety.rules import approve, guard
from labelprop.safety.workloads.empty_pools import placeless_workloads

_PAUSED = f"paused, and left alone until the annotation {PAUSED_ANNOTATION} is removed."
_GATE_PATIENCE = 5 * 60
_REASONS = {
    Why.MISSING: Reason.SERVER_MISSING,
    Why.SHARED: Reason.SERVER_SHARED,
    Why.WRONG_ADDRESS: Reason.ADDRESS_MISMATCH,
}
_MOST_HINTS = 5
"""The most unused groups that get a hint of their own. Working one out looks at every Node."""


@dataclass(frozen=True)
class Focus:
    """What a plan that is narrowed to some Nodes is for, on one of them."""

    own: Collection[Key] = ()
    """The caller's own keys."""
    told: Collection[Key] = ()
    """Those that the user asked to remove. They pass the brake."""
    pruned: Collection[Key] = ()
    """Those that the file of a `push --prune` does not declare."""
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
        plan = _review(plan, _guarded_plan(today, force=False, only=None))
    return offer_approvals(plan, seen)


def draft_plan(seen: Snapshot, names: Iterable[str]) -> Plan:
    """A part for each of these Nodes, before any safety rule has seen it."""
    matched = sum(isinstance(match, Server) for match in seen.matches.values())
    named = sum(_is_named(node, seen.matches[name], seen.config) for name, node in seen.nodes.items())
    others_match = matched > 0 or seen.fleet.is_ours
    nodes = (seen.nodes[name] for name in sorted(seen.nodes.keys() & names))
    drafts = tuple(_draft_for(node, seen, others_match=others_match) for node in nodes)
    return Plan(drafts, total=len(seen.nodes), matched=matched, named=named)


def _guarded_plan(seen: Snapshot, force: bool, only: Mapping[str, Focus] | None) -> Plan:
    plan = draft_plan(seen, seen.nodes if only is None else only)
    drafts = plan.nodes
    problems = tuple(_fleet_problems(seen, matched=plan.matched, named=plan.named))
    unused: list[Group] = []
    if only is None and seen.fleet.listed and not problems:
        reached = {group for draft in drafts for group in _groups_of(draft, seen)}
        unused = [group for group in seen.config.groups if group.name not in reached]
        problems = tuple(_unused_groups(unused, seen.nodes.values(), seen.config))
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


def _draft_for(node: Node, seen: Snapshot, *, others_match: bool) -> NodePlan:
    """One Node's changes, before any safety rule has seen them."""
    match = seen.matches[node.name]
    if node.paused:
        return NodePlan(node).report(Reason.PAUSED, _PAUSED)
    if isinstance(match, Server):
        draft = diff(node, seen.desired(node), seen.config, match, seen.installation)
    else:
        draft = _plan_unmatched(node, match, seen, others_match=others_match)
    return with_roles(draft, seen.now)


def _without_other_removals(draft: NodePlan, own: Collection[Key]) -> NodePlan:
    """If the Node's other changes take anything away, they are left to a full pass. Only that can notice a wipe."""
    others = [change for change in draft.changes if change.key not in own]
    if not any(
        change.role is not Role.FIRST_KEY and (change.is_removal or change.closes_node) for change in others
    ):
        return draft
    message = f"other changes to {some([str(change.key) for change in others])} are left for the next pass."
    return draft.defer(others).report(Reason.LEFT_FOR_SYNC, message)


def _groups_of(draft: NodePlan, seen: Snapshot) -> Collection[str]:
    return seen.desired(draft.node).groups if draft.groups is None else draft.groups


def _fleet_problems(seen: Snapshot, *, matched: int, named: int) -> Iterator[Problem]:
    fleet = seen.fleet
    if fleet.failure:
        yield Problem(Reason.HETZNER_FAILED, fleet.failure)
    if matched or any(isinstance(m, Unmatched) and m.why is Why.SHARED for m in seen.matches.values()):
        return
    if not seen.nodes:
        yield Problem(Reason.NOTHING_MATCHED, "the cluster has no Nodes. Check the kubeconfig and context.")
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


def _unused_groups(unused: Iterable[Group], nodes: Collection[Node], config: Config) -> Iterator[Problem]:
    for number, group in enumerate(unused):
        hint = _hint(group, nodes if number < _MOST_HINTS else (), config)
        yield Problem(Reason.GROUP_UNUSED, f"group {quote(group.name)} reaches no Node. {hint}", group.name)


def _hint(group: Group, nodes: Collection[Node], config: Config) -> str:
    for pattern in group.patterns:
        if ".*" in pattern:
            glob = pattern.replace(".*", "*")
            return f"Its names are glob patterns, not regular expressions. Did you mean {quote(glob)}?"
    if (selector := group.selector) and (terms := [t for t in selector.requirements if not t.accepts(None)]):
        key = terms[0].key
        if any(key in node.labels and selector.matches(node.labels) for node in nodes):
            fix = "Use nodeSelector"
            if writable_keys(selector, config.policy):  # A nodeSelector could not name those.
                fix = "See `hcloud server list -o columns=name,labels`"
            return f"Its selector matches labels of Nodes, but it reads those of servers. {fix}."
    return "Unless its pool is empty for now, check its selector and names."


def _is_named(node: Node, match: Match, config: Config) -> bool:
    """Whether a group reaches this Node by its own name."""
    has_no_server = isinstance(match, Unmatched) and match.why is Why.NOT_CLOUD
    return has_no_server and bool(config.group_index.selecting(node.name, None, node.labels))


def _plan_unmatched(node: Node, match: Unmatched, seen: Snapshot, *, others_match: bool) -> NodePlan:
    config = seen.config
    # If no Node at all has a server, the token may be another project's, and this Node may well have a server.
    if match.why is Why.NOT_CLOUD and (others_match or lookup_for(node, config) is None):
        return _plan_by_name(node, seen)
    node_plan = NodePlan(node)
    if match.why in (Why.UNREAD, Why.MISSING, Why.NOT_CLOUD):
        # Only the exclusions that we make for a drain or a cordon can change.
        node_plan = diff(
            node, Desired(), config, None, seen.installation, undecided=lambda _: True, lifts_gate=False
        )
        node_plan = replace(node_plan, groups=None)
    # When no server is found at all, one problem of the cluster speaks for every Node.
    if match.why in _REASONS and (others_match or match.why is not Why.MISSING):
        node_plan = node_plan.report(_REASONS[match.why], match.message)
    if node.gated and seen.now - node.created > _GATE_PATIENCE:
        return node_plan.report(Reason.GATE_STUCK, f"still gated after five minutes: {match.message}")
    return node_plan


def _plan_by_name(node: Node, seen: Snapshot) -> NodePlan:
    config = seen.config

    def needs_a_server(claim: Claim) -> bool:
        """Whether the key came from a server that the Node once had. Losing that server removes nothing."""
        by_selector = {GROUP + group.name for group in config.groups if group.selector and not node.is_robot}
        return any(source in by_selector or not source.startswith(GROUP) for source in server_sources(claim))

    return diff(node, seen.desired(node), config, None, seen.installation, undecided=needs_a_server)


def _review(proposed: Plan, today: Plan) -> Plan:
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
            problems += [problem] if is_own or _spoils_the_plan(problem) else []
    impact = tuple(i for i in proposed.impact if any(approval_for(e.key, e.new) in own for e in i.causes))
    others = [c for p in proposed.nodes for c in p.changes if (p.node.name, *_outcome(c)) in due]
    return replace(proposed, nodes=nodes, problems=(*problems, *_either_way(others)), impact=impact)


def _outcome(change: Change) -> tuple[object, ...]:
    return change.key, change.new, bool(change.held)


def _spoils_the_plan(problem: Problem) -> bool:
    """An error that is no hold, such as a failed read of Hetzner, fails a review even if it stood already."""
    return problem.reason.severity is Severity.ERROR and not problem.reason.is_hold


def _either_way(changes: list[Change]) -> list[Problem]:
    held = sum(1 for change in changes if change.held)
    message = (
        f"not shown: {count(len(changes) - held, 'change')} due and {held} held with or without this. "
        "A plain `labelprop plan` shows them."
    )
    return [Problem(Reason.DUE_EITHER_WAY, message)] if changes else []
