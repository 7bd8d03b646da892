"""The brake. Hetzner replaces a server's labels as a set, so one careless script can wipe a fleet."""

import shlex
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice

from labelprop.core.installation import Installation
from labelprop.core.labels.keys import EXCLUDE, Key
from labelprop.core.labels.ownership import (
    Claim,
    CorruptOwnership,
    NewerOwnership,
    parse_claims,
    rank,
    readable_claims,
)
from labelprop.core.memory import EVERY_KEY, Latch
from labelprop.core.model import Node, Server
from labelprop.core.plan import Change, Force, NodePlan, Plan, is_forced
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.desired import Desired, desired_by_name, desired_for
from labelprop.core.planning.diff import falls_back
from labelprop.core.planning.freshness import predates_latch
from labelprop.core.planning.match import Unmatched, Why
from labelprop.core.problems import Problem, Reason
from labelprop.core.schedule import format_time
from labelprop.core.text import count

JUST_JOINED = 10 * 60

Counts = Callable[[Node, Change], bool]


def counts_as_take_out(node: Node, now: float, change: Change) -> bool:
    if not change.is_take_out or (change.key == EXCLUDE and node.departing):
        return False
    first_labels = node.gated or (node.owned is None and now - node.created < JUST_JOINED)
    return not first_labels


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
    latch = _still_latched(context)
    recent = memory.recent_removals(context.now) if pending else {}
    already = {name for name, node in nodes.items() if node.short_id in recent} if recent else set()
    excess = _excess(plan, pending, already.union(context.recent.removals), context)
    # When every one of them is about to be read again, the verdict waits for that.
    if excess and not latch.held and not all(_is_stale(p.server, context) for p in pending):
        held = {p.node.short_id: _names(*(c.key for c in p.writes if counts(p.node, c))) for p in pending}
        latch = Latch(int(context.now), held)
    plan = replace(plan, latch=latch)
    if not latch.held:
        return plan
    why = excess or f"those that tripped the brake are still pending on {count(len(latch.held), 'Node')}."
    message = (
        f"removals are held: {why} The brake tripped at {format_time(latch.since)}. "
        f"{_ways_out(context.seen.installation, from_config=_has_config_keys(pending))}"
    )
    return _hold(plan, pending, counts, Problem(Reason.BRAKED, message, "removals"))


def brake_take_outs(plan: Plan, context: GuardContext) -> Plan:
    counts = _unless_forced(lambda node, change: counts_as_take_out(node, context.now, change), plan.forced)
    pending = _reached(plan, counts)
    command = context.seen.installation.labelprop
    if not (excess := _excess(plan, pending, context.recent.take_outs, context)):
        return plan
    message = (
        f"take-outs are held: {excess} A take-out is an exclusion or a NoExecute taint. "
        f"Check them with `{command('plan')}`. If they are meant, "
        f"run `{command('sync', '--force')}`."
    )
    return _hold(plan, pending, counts, Problem(Reason.BRAKED, message, "take-outs"))


def _has_config_keys(pending: Iterable[NodePlan]) -> bool:
    claims = ((readable_claims(p.node.owned), p.changes) for p in islice(pending, 50))
    return any(
        c.is_removal and c.key in owned and rank(owned[c.key].sources)
        for owned, changes in claims
        for c in changes
    )


def _ways_out(installation: Installation, *, from_config: bool) -> str:
    push = shlex.join(["labelprop", "push", "-f", "-", *installation.config_flags])
    restore = (
        f"If server labels were lost, `{installation.labelprop('export', '--owned')} | {push}` puts them back"
    )
    if from_config:
        restore += ". Keys from the config come back with the config, or the server labels, that gave them"
    return (
        f"{restore}. The hold then ends by itself. If the removals are meant, "
        f"run `{installation.labelprop('sync', '--force')}`."
    )


def _unless_forced(counts: Counts, force: Force) -> Counts:
    return lambda node, change: counts(node, change) and not is_forced(force, node, change)


def _reached(plan: Plan, counts: Counts) -> list[NodePlan]:
    return [p for p in plan.nodes if p.disrupts and any(counts(p.node, change) for change in p.writes)]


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


@lru_cache(maxsize=1024)  # Most Nodes lose the same keys, and so can share one set.
def _names(*keys: Key) -> frozenset[str]:
    return frozenset(map(str, keys))


def _is_stale(server: Server | None, context: GuardContext) -> bool:
    seen = context.seen
    return server is not None and (seen.fleet.is_stale(server) or predates_latch(server, seen.stamps))


def _still_latched(context: GuardContext) -> Latch:
    latch = context.seen.memory.latch
    held = {}
    if latch.held:
        for node in context.seen.nodes.values():
            if (keys := latch.held.get(node.short_id)) and (left := _pending_keys(node, keys, context)):
                held[node.short_id] = keys if EVERY_KEY in keys else left
    return Latch(latch.since, held) if held else Latch()


def _pending_keys(node: Node, keys: frozenset[str], context: GuardContext) -> frozenset[str]:
    """Those that the Node still has from us, and that are not known to be asked for again."""
    try:
        claims = parse_claims(node.owned)
    except (CorruptOwnership, NewerOwnership):
        return keys
    desired = _known_to_be_desired(node, context)

    def is_pending(key: Key, claim: Claim) -> bool:
        current = node.get(key)
        want = desired.wanted.get(key)
        if current is None or key in desired.unclear:
            return False
        return want is None or falls_back(claim, want, current)

    held = (key for key in claims if str(key) in keys or (EVERY_KEY in keys and key != EXCLUDE))
    return _names(*(key for key in held if is_pending(key, claims[key])))


def _known_to_be_desired(node: Node, context: GuardContext) -> Desired:
    match = context.matches[node.name]
    if node.paused:
        return Desired()
    if isinstance(match, Server):
        return Desired() if _is_stale(match, context) else desired_for(match, context.config)
    return desired_by_name(node.name, context.config) if match.why is Why.NOT_CLOUD else Desired()
