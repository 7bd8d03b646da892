"""The brake. Hetzner replaces a server's labels as a set, so one careless script can wipe a fleet."""

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from labelprop.core.approvals import approval_for
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.labels.ownership import rank, readable_claims
from labelprop.core.memory import Latch
from labelprop.core.model import Node
from labelprop.core.plan import Change, Force, NodePlan, Plan, is_forced
from labelprop.core.planning.advice import how_to_approve
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.latch import is_unsure, record_of, still_latched
from labelprop.core.planning.match import Unmatched, Why
from labelprop.core.problems import Problem, Reason, with_ways_out
from labelprop.core.schedule import format_time
from labelprop.core.text import count, some

Counts = Callable[[Node, Change], bool]


def counts_as_take_out(node: Node, now: float, change: Change) -> bool:
    if not change.is_take_out or (change.key == EXCLUDE and node.departing):
        return False
    return not node.has_just_joined(now)


def wait_for_memory(plan: Plan, context: GuardContext) -> Plan:
    """Without the memory there is no telling how many Nodes have been reached already."""
    if not (fault := context.seen.memory.fault):
        return plan

    def counts(node: Node, change: Change) -> bool:
        return change.is_removal or counts_as_take_out(node, context.now, change)

    pending = _reached(plan, counts)
    return _hold(plan, pending, counts, Problem(Reason.MEMORY_UNREADABLE, fault)) if pending else plan


def brake_removals(plan: Plan, context: GuardContext) -> Plan:
    """Once this trips it latches: every removal waits while one that it held then is still pending."""
    memory = context.seen.memory
    nodes = context.seen.nodes
    if plan.forced is True or memory.fault:
        return plan
    counts = _unless_forced(lambda _, change: change.is_removal, plan.forced)
    pending = _reached(plan, counts)
    latch = still_latched(plan, context)
    recent = memory.recent_removals(context.now) if pending else {}
    already = {name for name, node in nodes.items() if node.short_id in recent} if recent else set()
    excess = _excess(plan, pending, already.union(context.recent.removals), context)
    # When every one of them is about to be read again, the verdict waits for that.
    if excess and not latch.held and not all(is_unsure(p.server, context) for p in pending):
        latch = Latch(int(context.now), {p.node.short_id: record_of(_counted(p, counts)) for p in pending})
    plan = replace(plan, latch=latch)
    if not latch.held or (not pending and _is_all_approved(latch, plan)):
        return plan
    why = excess or f"those that tripped the brake are still pending on {count(len(latch.held), 'Node')}."
    held = [change for node_plan in pending for change in _counted(node_plan, counts)]
    message = with_ways_out(
        f"removals are held: {_what(held, why)} The brake tripped at {format_time(latch.since)}.",
        *_how_to_restore(pending, context),
        *how_to_approve(held, context, or_force=True),
    )
    return _hold(plan, pending, counts, Problem(Reason.BRAKED, message, "removals"))


def brake_take_outs(plan: Plan, context: GuardContext) -> Plan:
    counts = _unless_forced(lambda node, change: counts_as_take_out(node, context.now, change), plan.forced)
    pending = _reached(plan, counts)
    if not (excess := _excess(plan, pending, context.recent.take_outs, context)):
        return plan
    held = [change for node_plan in pending for change in _counted(node_plan, counts)]
    message = with_ways_out(
        f"take-outs are held: {_what(held, excess)}",
        "If they are a mistake, undo what asks for them: a server label, a group or a cordon.",
        *how_to_approve(held, context, or_force=True),
    )
    return _hold(plan, pending, counts, Problem(Reason.BRAKED, message, "take-outs"))


def _what(held: Collection[Change], why: str) -> str:
    changes = some({str(approval_for(change.key, change.new)) for change in held}, 3)
    return f"{why} Held: {changes}." if changes else why


def _how_to_restore(pending: Sequence[NodePlan], context: GuardContext) -> Iterator[str]:
    """Only the ways that apply, judged by where the held keys came from."""
    ranks: set[int] = set()
    stops_pods = False
    for node_plan in islice(pending, 50):
        claims = readable_claims(node_plan.node.owned)
        lost = (claims[c.key] for c in node_plan.writes if c.loses_value and c.key in claims)
        ranks.update(rank(claim.sources) for claim in lost)
        stops_pods |= any(change.stops_pod and not change.loses_value for change in node_plan.writes)
    installation = context.seen.installation
    if 0 in ranks:
        push = shlex.join(["labelprop", "push", "-f", "-", *installation.config_flags])
        yield f"If server labels were lost, put them back: `{installation.labelprop('export', '--owned')} | {push}`."
    if ranks - {0}:
        yield "If the config changed by mistake, or the server labels that it reads, restore them."
    if stops_pods:
        yield "A change that stops a pod counts as a removal. Undo it, or move the workload first."
    if not pending:
        yield f"Those Nodes are paused, or their servers are unread: see `{installation.labelprop('status')}`."


def _is_all_approved(latch: Latch, plan: Plan) -> bool:
    """Whether this plan makes every change that the latch holds, so that there is no hold to speak of."""
    approved = {p.node.short_id: record_of(c for c in p.writes if c.approved) for p in plan.nodes}
    return all(keys <= approved.get(node, frozenset()) for node, keys in latch.held.items())


def _unless_forced(counts: Counts, force: Force) -> Counts:
    return lambda node, change: counts(node, change) and not is_forced(force, node, change)


def _counted(node_plan: NodePlan, counts: Counts) -> Iterator[Change]:
    return (change for change in node_plan.writes if counts(node_plan.node, change))


def _reached(plan: Plan, counts: Counts) -> list[NodePlan]:
    return [p for p in plan.nodes if p.disrupts and any(_counted(p, counts))]


def _excess(plan: Plan, pending: Collection[NodePlan], already: Iterable[str], context: GuardContext) -> str:
    """Says by how much these changes pass the limit. Empty when they do not."""
    if not pending:
        return ""
    seen = context.seen
    size = plan.matched + plan.named
    if not (seen.fleet.listed or seen.fleet.failure):  # A command that read only a few servers.
        size += sum(isinstance(m, Unmatched) and m.why is Why.UNREAD for m in context.matches.values())
    reached = len({p.node.name for p in pending}.union(seen.nodes.keys() & already))
    if reached <= (limit := context.config.policy.max_disrupted.of(size)):
        return ""
    earlier = f", counting {reached - len(pending)} that had one recently" if reached > len(pending) else ""
    return f"they would reach {count(reached, 'Node')}{earlier}, and policy.maxDisrupted allows {limit}."


def _hold(plan: Plan, pending: Iterable[NodePlan], counts: Counts, problem: Problem) -> Plan:
    return plan.amend((p.hold(problem.reason, partial(counts, p.node)) for p in pending), [problem])
