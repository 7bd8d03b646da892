"""The brake is for wipes. Hetzner replaces a server's labels as a set, and one slip in a selector empties a group."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import chain, islice

from labelprop.model.approvals import approval_for
from labelprop.model.keys import EXCLUDE, NO_EXECUTE, Key
from labelprop.model.memory import EVICTS, Closure
from labelprop.model.objects import Node
from labelprop.model.ownership import DRAIN, givers, rank, readable_claims
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.schedule import format_time
from labelprop.model.text import count, some
from labelprop.planning.match import Unmatched, Why
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.latch import entry_for, extended, is_latched

ByNode = Mapping[str, Sequence[Change]]


class Loss(IntEnum):
    """How much of what we gave it a Node would lose. Facts and the exclusion are left out."""

    AN_EDIT = 0
    """One key at most, from a source that goes on giving others. The workload rule judges that."""
    MUCH = 1
    EVERYTHING = 2


def loss_of(node_plan: NodePlan) -> Loss:
    if not (removals := [change for change in node_plan.changes if change.is_removal]):
        return Loss.AN_EDIT
    claims = readable_claims(node_plan.node.owned)
    lost = [change for change in removals if change.key in claims and givers(claims[change.key].sources)]
    if len(lost) < 2:
        return Loss.MUCH if node_plan.is_stripped else Loss.AN_EDIT
    after = {**claims, **{change.key: change.claim for change in node_plan.changes}}
    keeps_some = any(
        claim and givers(claim.sources) and key != EXCLUDE and not key.is_annotation
        for key, claim in after.items()
    )
    return Loss.MUCH if keeps_some else Loss.EVERYTHING


def mark_counted(plan: Plan, seen: Snapshot) -> Plan:
    """Marks the changes that the brake counts. Without the memory they wait, as nothing says how many came before."""
    # Where no workload rule stands behind the brake, or its latch cannot be read, every removal counts.
    counts_edits = not seen.config.policy.holds_harm or bool(seen.memory.fault)
    losing = {p.node.name for p in plan.nodes if counts_edits or loss_of(p)}

    def counts(node: Node, change: Change) -> bool:
        if change.approved or node.joining:
            return False
        if change.is_removal:
            return node.name in losing
        if not change.closes_node or (change.key == EXCLUDE and node.departing):
            return False
        is_drain = change.claim is not None and DRAIN in change.claim.sources
        return not (is_drain or node.has_just_joined(seen.now))

    counted = _pick(plan, counts)
    if counted and seen.memory.fault:
        return _hold(plan, counted, Problem(Reason.MEMORY_UNREADABLE, seen.memory.fault))
    return plan.amend(
        p.mark(counted[p.node.name], counted=True) for p in plan.nodes if p.node.name in counted
    )


def brake_removals(plan: Plan, seen: Snapshot) -> Plan:
    """Once this has tripped, it holds every counted removal until none of those that it held is pending."""
    counted = _pick(plan, lambda _, change: change.counted and change.is_removal)
    why = _excess(plan, counted, seen.memory.removals, seen) or _wiped(plan, counted)
    if not (why := why or _still_pending(plan, seen, evictions=False)):
        return plan

    def waits(node: Node, change: Change) -> bool:
        was_held = is_latched(plan.latch, node, change) and not (change.approved or change.closes_node)
        return was_held or (change.counted and change.is_removal)

    removals = _pick(plan, waits)
    has_tripped = seen.command is not None and (seen.memory.latch.held or not seen.is_preview)
    plan = _latch(plan, removals, seen)
    message = with_ways_out(
        f"removals {seen.are_held}: {_what(removals, why)} The brake tripped at {format_time(plan.latch.since)}."
        if has_tripped
        else f"removals would be held: {_what(removals, why)}",
        *_how_to_restore(removals, seen),
    )
    return _hold(plan, removals, _braked(message, "removals", removals))


def brake_closures(plan: Plan, seen: Snapshot) -> Plan:
    """NoExecute taints latch as removals do. Exclusions do not, so that a rolling reboot goes on by itself."""
    closures = _pick(plan, lambda _, change: change.counted and change.closes_node)
    evictions = _pick(plan, lambda _, c: c.counted and c.closes_node and c.key.effect == NO_EXECUTE)
    standing = [node.short_id for node in seen.nodes.values() if _is_still_closed(node, seen.memory.closures)]
    excess = _excess(plan, closures, standing, seen)
    why = excess or _still_pending(plan, seen, evictions=True)
    held = closures if excess else evictions
    if not (why and held):
        return plan
    message = with_ways_out(
        f"exclusions and NoExecute taints {seen.are_held}: {_what(held, why)}",
        "If they are a mistake, undo what asks for them: a server label, a group or a cordon.",
    )
    return _hold(_latch(plan, evictions, seen), held, _braked(message, "take-outs", held))


def _braked(message: str, subject: str, held: ByNode) -> Problem:
    approvals = frozenset(approval_for(c.key, c.new) for c in chain.from_iterable(held.values()))
    return Problem(Reason.BRAKED, message, subject, nodes=frozenset(held), approvals=approvals)


def _wiped(plan: Plan, counted: ByNode) -> str:
    wiped = [p.node.name for p in plan.nodes if p.node.name in counted and loss_of(p) is Loss.EVERYTHING]
    return f"{some(wiped, 3)} would be left with no label or taint of ours, as after a wipe." if wiped else ""


def _excess(plan: Plan, pending: ByNode, earlier: Collection[str], seen: Snapshot) -> str:
    """Says by how much these changes pass the limit, or nothing. `earlier` are the IDs of Nodes counted before."""
    if not pending:
        return ""
    size = plan.matched + plan.named
    if not (seen.fleet.listed or seen.fleet.failure):  # A pass that read only a few servers.
        size += sum(isinstance(m, Unmatched) and m.why is Why.UNREAD for m in seen.matches.values())
    earlier = set(earlier)
    reached = sum(name in pending or node.short_id in earlier for name, node in seen.nodes.items())
    if reached <= (limit := seen.config.policy.max_disrupted.of(size)):
        return ""
    before = f", counting {reached - len(pending)} that had one recently" if reached > len(pending) else ""
    return f"they would reach {count(reached, 'Node')}{before}, and policy.maxDisrupted allows {limit}."


def _still_pending(plan: Plan, seen: Snapshot, *, evictions: bool) -> str:
    """Says where the latch holds changes of this kind that the plan does not approve, or nothing."""
    approved = _pick(plan, lambda node, change: change.approved and is_latched(plan.latch, node, change))
    released = {
        (seen.nodes[name].short_id, entry_for(c)) for name, changes in approved.items() for c in changes
    }
    nodes = {
        node
        for node, entries in plan.latch.held.items()
        for entry in entries
        if entry.startswith(EVICTS) == evictions and (node, entry) not in released
    }
    return (
        f"changes that the brake held earlier are still pending on {count(len(nodes), 'Node')}."
        if nodes
        else ""
    )


def _is_still_closed(node: Node, closures: Mapping[str, Closure]) -> bool:
    if not closures or node.short_id not in closures:
        return False
    name, _, effect = closures[node.short_id].key.partition(":")
    return node.get(Key(name, effect)) is not None if effect else node.excluded


def _what(held: ByNode, why: str) -> str:
    changes = some({str(approval_for(c.key, c.new)) for c in chain.from_iterable(held.values())}, 3)
    return f"{why} Held: {changes}." if changes else why


def _how_to_restore(removals: ByNode, seen: Snapshot) -> Iterator[str]:
    """Only the ways that apply, judged by where the held keys came from."""
    if seen.command is None:
        return
    ranks: set[int] = set()
    for name, changes in islice(removals.items(), 50):
        claims = readable_claims(seen.nodes[name].owned)
        ranks.update(rank(claims[c.key].sources) for c in changes if c.is_removal and c.key in claims)
    installation = seen.installation
    if 0 in ranks:
        push = installation.labelprop("push", "-f", "-")
        yield f"If server labels were lost, put them back: `{installation.labelprop('export', '--owned')} | {push}`."
    if ranks - {0}:
        yield "If the config changed by mistake, or the server labels that it reads, restore them."
    if not removals:
        yield f"Those Nodes are paused, or their servers are unread: see `{installation.labelprop('status')}`."


def _pick(plan: Plan, which: Callable[[Node, Change], bool]) -> dict[str, list[Change]]:
    """Those of the plan's writes, by Node."""
    picked = ((p.node.name, [change for change in p.writes if which(p.node, change)]) for p in plan.nodes)
    return {name: changes for name, changes in picked if changes}


def _latch(plan: Plan, held: ByNode, seen: Snapshot) -> Plan:
    by_id = {seen.nodes[name].short_id: changes for name, changes in held.items()}
    return replace(plan, latch=extended(plan.latch, by_id, seen.now))


def _hold(plan: Plan, held: ByNode, problem: Problem) -> Plan:
    node_plans = (p.mark(held[p.node.name], held=problem.reason) for p in plan.nodes if p.node.name in held)
    return plan.amend(node_plans, [problem])
