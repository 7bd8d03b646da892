"""Plans a Node that has no server to go by."""

from dataclasses import replace

from labelprop.model.config import Config
from labelprop.model.objects import Node
from labelprop.model.ownership import GROUP, Claim, server_sources
from labelprop.model.plan import NodePlan
from labelprop.model.problems import Reason
from labelprop.planning.desired import Desired, desired_for
from labelprop.planning.diff import diff
from labelprop.planning.match import Match, Unmatched, Why, lookup_for

GATE_PATIENCE = 5 * 60

_REASONS = {
    Why.MISSING: Reason.SERVER_MISSING,
    Why.SHARED: Reason.SERVER_SHARED,
    Why.WRONG_ADDRESS: Reason.ADDRESS_MISMATCH,
}


def is_named(node: Node, match: Match, config: Config) -> bool:
    """Whether a group reaches this Node by its own name."""
    has_no_server = isinstance(match, Unmatched) and match.why is Why.NOT_CLOUD
    return has_no_server and bool(config.group_index.selecting(node.name, None, node.labels))


def plan_unmatched(
    node: Node, match: Unmatched, config: Config, now: float, *, others_match: bool
) -> NodePlan:
    # With no server found by name at all, the token may be another project's, and this Node may well have one.
    if match.why is Why.NOT_CLOUD and (others_match or lookup_for(node, config) is None):
        return _plan_by_name(node, config)
    node_plan = NodePlan(node)
    if match.why in (Why.UNREAD, Why.MISSING, Why.NOT_CLOUD):
        # Only the exclusions that we make for a drain or a cordon can change.
        node_plan = diff(node, Desired(), config, undecided=lambda _: True, lifts_gate=False)
        node_plan = replace(node_plan, groups=None)
    # When no server is found at all, one problem of the cluster speaks for every Node.
    if match.why in _REASONS and (others_match or match.why is not Why.MISSING):
        node_plan = node_plan.report(_REASONS[match.why], match.message)
    if node.gated and now - node.created > GATE_PATIENCE:
        return node_plan.report(Reason.GATE_STUCK, f"still gated after five minutes: {match.message}")
    return node_plan


def _plan_by_name(node: Node, config: Config) -> NodePlan:
    def needs_a_server(claim: Claim) -> bool:
        """Such a key is from when the Node was matched by name. Losing the server is no reason to remove it."""
        by_selector = {GROUP + group.name for group in config.groups if group.selector and not node.is_robot}
        return any(source in by_selector or not source.startswith(GROUP) for source in server_sources(claim))

    return diff(node, desired_for(node, None, config), config, undecided=needs_a_server)
