"""Drafts a plan: matches each Node to its server, works out what it should have, and compares that with what it has."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from labelprop.model.config import Config
from labelprop.model.groups import Group, writable_keys
from labelprop.model.objects import PAUSED_ANNOTATION, Node, Server
from labelprop.model.ownership import GROUP, Claim, server_sources
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import count, quote
from labelprop.planning.desired import Desired
from labelprop.planning.diff import diff
from labelprop.planning.match import Match, Unmatched, Why, lookup_for, narrowed
from labelprop.planning.roles import with_roles
from labelprop.planning.snapshot import Snapshot

_PAUSED = f"paused, and left alone until the annotation {PAUSED_ANNOTATION} is removed."
_GATE_PATIENCE = 5 * 60
_REASONS = {
    Why.MISSING: Reason.SERVER_MISSING,
    Why.SHARED: Reason.SERVER_SHARED,
    Why.WRONG_ADDRESS: Reason.ADDRESS_MISMATCH,
}
_MOST_HINTS = 5
"""The most unused groups that get a hint of their own. Each hint takes a look at every Node."""


def draft_plan(seen: Snapshot, names: Iterable[str]) -> Plan:
    """A plan for these Nodes, before any safety rule has seen it."""
    matched = sum(isinstance(match, Server) for match in seen.matches.values())
    named = sum(_is_named(node, seen.matches[name], seen.config) for name, node in seen.nodes.items())
    others_match = matched > 0 or seen.fleet.is_ours
    nodes = (seen.nodes[name] for name in sorted(seen.nodes.keys() & names))
    drafts = tuple(_draft_for(node, seen, others_match=others_match) for node in nodes)
    return Plan(drafts, total=len(seen.nodes), matched=matched, named=named)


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


def fleet_problems(seen: Snapshot, *, matched: int, named: int) -> Iterator[Problem]:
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


def unused_groups(drafts: Iterable[NodePlan], seen: Snapshot) -> list[Group]:
    """The config's groups that reach no Node."""
    reached = {group for draft in drafts for group in _groups_of(draft, seen)}
    return [group for group in seen.config.groups if group.name not in reached]


def _groups_of(draft: NodePlan, seen: Snapshot) -> Collection[str]:
    return seen.desired(draft.node).groups if draft.groups is None else draft.groups


def unused_group_notices(
    unused: Iterable[Group], nodes: Collection[Node], config: Config
) -> Iterator[Problem]:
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
