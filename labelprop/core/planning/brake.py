"""The brake. Hetzner replaces a server's labels as a set, so one careless script can wipe a fleet."""

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from labelprop.core.approvals import approval_for
from labelprop.core.labels.keys import EXCLUDE, NO_EXECUTE, Key
from labelprop.core.labels.ownership import DRAIN, rank, readable_claims
from labelprop.core.memory import EVICTS, RESERVED_FOR, Latch, Memory, TakenOut
from labelprop.core.model import Node
from labelprop.core.plan import Change, Force, NodePlan, Plan, is_forced
from labelprop.core.planning.advice import how_to_approve
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.latch import extended, is_unsure, record_of, record_of_evictions, still_latched
from labelprop.core.planning.match import Unmatched, Why
from labelprop.core.problems import Problem, Reason, with_ways_out
from labelprop.core.schedule import format_time
from labelprop.core.text import count, some
from labelprop.core.watching import is_older

Counts = Callable[[Node, Change], bool]

_STILL_PENDING = "those that the brake has held are still pending on {}."


def counts_as_take_out(node: Node, now: float, change: Change) -> bool:
    if not change.is_take_out or (change.key == EXCLUDE and node.departing):
        return False
    is_drain = change.claim is not None and DRAIN in change.claim.sources
    return not (is_drain or node.has_just_joined(now))


def wait_for_memory(plan: Plan, context: GuardContext) -> Plan:
    """Without the memory there is no telling how many Nodes have been reached already."""
    if not (fault := context.seen.memory.fault):
        return plan

    def counts(node: Node, change: Change) -> bool:
        return change.is_removal or counts_as_take_out(node, context.now, change)

    pending = _reached(plan, counts)
    return _hold(plan, pending, counts, Problem(Reason.MEMORY_UNREADABLE, fault)) if pending else plan


def brake_removals(plan: Plan, context: GuardContext) -> Plan:
    """Once this trips it latches: every removal is held, and recorded, while any recorded one is pending."""
    if plan.forced is True or context.seen.memory.fault:
        return plan
    counts = _unless_forced(lambda _, change: change.is_removal, plan.forced)
    pending = _reached(plan, counts)
    latch = still_latched(plan, context)
    excess = _excess(plan, pending, _lost_a_key(context) if pending else (), context)
    if excess or latch.holds(evictions=False):
        latch = _latched(latch, pending, lambda node_plan: record_of(_counted(node_plan, counts)), context)
    plan = replace(plan, latch=latch)
    if not latch.holds(evictions=False) or (not pending and _is_all_approved(latch, plan)):
        return plan
    why = excess or _STILL_PENDING.format(count(len(latch.held), "Node"))
    held = [change for node_plan in pending for change in _counted(node_plan, counts)]
    has_tripped = not context.seen.is_preview or context.seen.memory.latch.holds(evictions=False)
    message = with_ways_out(
        f"removals {context.are_held}: {_what(held, why)} The brake tripped at {format_time(latch.since)}."
        if has_tripped
        else f"removals would be held: {_what(held, why)}",
        *_how_to_restore(pending, context),
        *how_to_approve(held, context),
    )
    return _hold(plan, pending, counts, Problem(Reason.BRAKED, message, "removals"))


def brake_take_outs(plan: Plan, context: GuardContext) -> Plan:
    """NoExecute taints latch as removals do. Exclusions do not, so that a rolling reboot goes on by itself."""
    if plan.latch is None:
        return plan
    counts = _unless_forced(lambda node, change: counts_as_take_out(node, context.now, change), plan.forced)

    def evicts(node: Node, change: Change) -> bool:
        return change.key.effect == NO_EXECUTE and counts(node, change)

    pending = _reached(plan, counts)
    excess = _excess(plan, pending, _still_taken_out(context) if pending else (), context)
    latch = plan.latch
    if excess or latch.holds(evictions=True):
        # Some may be held as removals already, since they stop pods.
        evicting = [p for p in plan.nodes if any(evicts(p.node, change) for change in p.changes)]
        latch = _latched(
            latch, evicting, lambda p: record_of_evictions(c for c in p.changes if evicts(p.node, c)), context
        )
    plan = replace(plan, latch=latch)
    holds = counts if excess else evicts
    if not (excess or latch.holds(evictions=True)) or not (pending := _reached(plan, holds)):
        return plan
    held = [change for node_plan in pending for change in _counted(node_plan, holds)]
    why = excess or _STILL_PENDING.format(count(len(latch.held), "Node"))
    message = with_ways_out(
        f"exclusions and NoExecute taints {context.are_held}: {_what(held, why)}",
        "If they are a mistake, undo what asks for them: a server label, a group or a cordon.",
        *how_to_approve(held, context),
    )
    return _hold(plan, pending, holds, Problem(Reason.BRAKED, message, "take-outs"))


def _latched(
    latch: Latch,
    pending: Sequence[NodePlan],
    record: Callable[[NodePlan], frozenset[str]],
    context: GuardContext,
) -> Latch:
    """A server that is about to be read again decides nothing. Its change is recorded once it has been read."""
    return extended(
        latch, {p.node.short_id: record(p) for p in pending if not is_unsure(p.server, context)}, context.now
    )


def _counted_so_far(context: GuardContext) -> Memory:
    recent = context.recent
    return context.seen.memory.having_seen(recent.seen_removals, recent.seen_take_outs, context.now)


def _lost_a_key(context: GuardContext) -> set[str]:
    recent = _counted_so_far(context).recent_removals(context.now)
    names = (
        {name for name, node in context.seen.nodes.items() if node.short_id in recent} if recent else set()
    )
    return names.union(context.recent.removals)


def _still_taken_out(context: GuardContext) -> set[str]:
    def is_out(node: Node, out: TakenOut) -> bool:
        name, _, effect = out.key.partition(":")
        may_land = (
            context.now < out.at + RESERVED_FOR and out.version and not is_older(out.version, node.version)
        )
        return bool(may_land) or (node.get(Key(name, effect)) is not None if effect else node.excluded)

    recent = _counted_so_far(context).recently_taken_out(context.now)
    nodes = context.seen.nodes.values() if recent else ()
    names = {node.name for node in nodes if node.short_id in recent and is_out(node, recent[node.short_id])}
    return names.union(context.recent.take_outs)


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
    removals = (
        (node, key) for node, keys in latch.held.items() for key in keys if not key.startswith(EVICTS)
    )
    return all(key in approved.get(node, ()) for node, key in removals)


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
