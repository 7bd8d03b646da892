"""The last rule: is what this plan rests on recent enough to write on?

A plan is made from whatever has been read. This rule compares the stamps of those reads with what each change
needs. A Node whose change rests on too old a read waits, and the read goes into `plan.needs`. The other Nodes go
ahead. A Node that waits has still counted in the rules before this one.
"""

from dataclasses import replace
from math import inf

from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.model import Lookup, Node, Server
from labelprop.core.plan import BalancerNeed, NodePlan, Plan
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.match import Unmatched, Why, lookup_for
from labelprop.core.problems import Reason
from labelprop.core.stamps import Stamps

FRESH_ENOUGH = 60
"""No key is removed on an older read of its server than this, and no change is judged by older pods. In seconds."""
FRESH_FOR = 5
"""No Node is taken out on an older read of the load balancers, and the brake trips on no older list of Nodes."""


def require_fresh_reads(plan: Plan, context: GuardContext) -> Plan:
    stamps = context.seen.stamps
    waiting = set(plan.waiting)
    servers: set[Lookup | None] = set()
    deadlines = dict(plan.deadlines)
    for node_plan in plan.nodes:
        name = node_plan.node.name
        if name in context.recent.resting:
            waiting.add(name)
        elif (deadline := _server_is_good_until(node_plan, context)) < stamps.now:
            waiting.add(name)
            servers.add(lookup_for(node_plan.node, context.config))
        elif deadline < inf:
            deadlines[name] = min(deadlines.get(name, inf), deadline)

    take_outs = plan.leaving - waiting
    balancers = _balancer_need(plan, context, has_take_outs=bool(take_outs))
    if balancers is BalancerNeed.AWAITED:
        waiting |= take_outs
    elif balancers is BalancerNeed.IN_USE:
        for name in take_outs:
            deadlines[name] = min(deadlines.get(name, inf), stamps.balancer_list.ended + FRESH_FOR)

    if not waiting.isdisjoint(plan.gains):
        waiting |= plan.after_gains
    needs = replace(
        plan.needs,
        servers=frozenset(lookup for lookup in servers if lookup is not None),
        node_list=_needs_node_list(plan, context),
        balancers=balancers,
    )
    return replace(plan, needs=needs, waiting=frozenset(waiting), deadlines=deadlines)


def ask_for_unread_servers(plan: Plan, context: GuardContext) -> Plan:
    """For a plan of the whole cluster: the servers to read although the plan has no change for them yet."""
    fleet = context.seen.fleet
    joining = set(fleet.joined)
    doubted = set(plan.needs.servers)
    for node in context.seen.nodes.values():
        if node.paused or not (node.gated or fleet.awaited):
            continue
        if (lookup := lookup_for(node, context.config)) is None:
            continue
        match = context.matches[node.name]
        is_unread = isinstance(match, Unmatched) and match.why is Why.UNREAD
        if node.gated and (is_unread or lookup in fleet.awaited):
            joining.add(lookup)
        elif lookup in fleet.awaited and _may_have_drifted(node, is_unread, context):
            doubted.add(lookup)
    needs = replace(plan.needs, joining=frozenset(joining), servers=frozenset(doubted - joining))
    return replace(plan, needs=needs)


def are_balancers_fresh(stamps: Stamps) -> bool:
    return stamps.now <= stamps.balancer_list.ended + FRESH_FOR


def is_server_fresh(server_id: int, stamps: Stamps) -> bool:
    return stamps.now <= stamps.of_server(server_id).ended + FRESH_ENOUGH


def workloads_good_until(stamps: Stamps) -> float:
    return stamps.workloads.ended + FRESH_ENOUGH


def predates_latch(server: Server, stamps: Stamps) -> bool:
    """Whoever last changed the brake's latch may have seen newer labels on this server than we have."""
    return stamps.of_server(server.id).began < stamps.latch_changed


def _server_is_good_until(node_plan: NodePlan, context: GuardContext) -> float:
    """Until when our read of its server will do for this Node's changes, be they written or held by the brake."""
    server = node_plan.server
    stamps = context.seen.stamps
    if server is None:
        return inf
    if not (node_plan.writes or any(change.held is Reason.BRAKED for change in node_plan.changes)):
        return inf
    if context.seen.fleet.is_stale(server):
        return -inf
    if predates_latch(server, stamps) and any(change.is_removal for change in node_plan.changes):
        return -inf
    if node_plan.disrupts and any(change.is_removal for change in node_plan.writes):
        return stamps.of_server(server.id).ended + FRESH_ENOUGH
    return inf


def _balancer_need(plan: Plan, context: GuardContext, *, has_take_outs: bool) -> BalancerNeed:
    balancers = context.seen.balancers
    if not plan.needs_balancers:
        return BalancerNeed.NONE
    if balancers is None or balancers.stale or not are_balancers_fresh(context.seen.stamps):
        is_awaited = has_take_outs or bool(balancers and balancers.failure)
        return BalancerNeed.AWAITED if is_awaited else BalancerNeed.OUTDATED
    return BalancerNeed.AWAITED if balancers.failure else BalancerNeed.IN_USE


def _needs_node_list(plan: Plan, context: GuardContext) -> bool:
    """Whether the Nodes must be listed again before this plan may change the brake's latch.

    Our copy of them can be old, as when a watch has gone silent. We could then end the hold on a Node that we
    have not seen yet, thinking it deleted. Or we could trip the brake on removals that are already done.
    """
    stamps = context.seen.stamps
    stored = context.seen.memory.latch
    if plan.latch is None or plan.latch == stored:
        return False
    if stored.held:
        return stamps.node_list.began < stamps.latch_changed
    servers = (p.server for p in plan.nodes if p.server and p.node.short_id in plan.latch.held)
    newest = max((stamps.of_server(server.id).ended for server in servers), default=-inf)
    return stamps.node_list.began < newest or stamps.node_list.ended + FRESH_FOR < stamps.now


def _may_have_drifted(node: Node, is_unread: bool, context: GuardContext) -> bool:
    """For a Node whose server is in doubt. Its exclusion steers traffic, and so does not wait for the next list."""
    match = context.matches[node.name]
    if isinstance(match, Server):
        return context.config.codec.encode(EXCLUDE) in match.labels
    return is_unread and node.owned is not None
