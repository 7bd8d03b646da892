"""The brake is for wipes. Hetzner replaces a server's labels as a set, and one slip in a selector empties a group.

It counts the Nodes that lose keys or are closed, in this plan and in the last ten minutes, and holds all such changes
once there are too many. What it has held goes into the memory, as its "latch". A key stays there while its change is
still due, and while a pass cannot tell whether it is.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import chain

from labelprop.balancers.incoming import after_moving
from labelprop.balancers.landing import unsettled_until
from labelprop.model.keys import EXCLUDE, NO_EXECUTE, Key
from labelprop.model.memory import EVERY_KEY, EVICTS, SETS, Closure, Latch, Memory
from labelprop.model.objects import Node
from labelprop.model.ownership import DRAIN, GROUP, Claim, Claims, brake_sources, readable_claims
from labelprop.model.plan import Change, NodePlan, Plan, Role
from labelprop.model.policy import approval_for
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.text import count, format_time, some
from labelprop.planning.match import Unmatched, Why
from labelprop.planning.snapshot import Snapshot

ByNode = Mapping[str, Sequence[Change]]


class Loss(IntEnum):
    """How much of what we gave it a Node would lose. Facts and the exclusion are left out."""

    AN_EDIT = 0
    """The Node keeps other keys from the same server or group, and loses one key, or labels deleted from a file."""
    MUCH = 1
    EVERYTHING = 2


def loss_of(node_plan: NodePlan) -> Loss:
    if not (removals := [change for change in node_plan.changes if change.is_removal]):
        return Loss.AN_EDIT
    claims = readable_claims(node_plan.node.owned)
    lost = [c for c in removals if c.key in claims and brake_sources(claims[c.key].sources)]
    if len(lost) > 1 and not _keeps_some(node_plan, claims):
        return Loss.EVERYTHING
    if not any(change.key.is_taint for change in lost):
        lost = [change for change in lost if not _is_label_out_of_a_file(change, claims[change.key])]
    return Loss.MUCH if node_plan.is_stripped or len(lost) > 1 else Loss.AN_EDIT


def _keeps_some(node_plan: NodePlan, claims: Claims) -> bool:
    after = {**claims, **{change.key: change.claim for change in node_plan.changes}}
    return any(
        claim and brake_sources(claim.sources) and key != EXCLUDE and not key.is_annotation
        for key, claim in after.items()
    )


def _is_label_out_of_a_file(change: Change, claim: Claim) -> bool:
    """Whether the label was deleted from a pushed file, or from a group in the config.

    A wipe of servers does neither.
    """
    is_from_groups = all(source.startswith(GROUP) for source in claim.sources)
    return not change.key.effect and (change.pruned or is_from_groups)


def mark_counted(plan: Plan, seen: Snapshot) -> Plan:
    """Marks the changes that the brake counts. If the memory is unreadable they wait, since it has the count."""
    # An edit is left to the workload rule, unless that rule holds nothing or the latch is unreadable.
    counts_edits = not seen.config.policy.holds_harm or bool(seen.memory.fault)
    losing = {p.node.name for p in plan.nodes if counts_edits or loss_of(p)}

    def counts(node: Node, change: Change) -> bool:
        if change.approved or change.role is Role.FIRST_KEY:
            return False
        if change.is_removal:
            return node.name in losing
        if not change.closes_node or (change.key == EXCLUDE and node.departing):
            return False
        if change.role is Role.REPAIR and change.key != EXCLUDE:  # It takes no lock, so it cannot be counted.
            return False
        return change.claim is None or DRAIN not in change.claim.sources

    counted = plan.pick(counts)
    if counted and seen.memory.fault:
        return plan.hold(counted, Problem(Reason.MEMORY_UNREADABLE, seen.memory.fault))
    return plan.amend(p.mark(counted.get(p.node.name, ()), counted=True) for p in plan.nodes)


def brake_removals(plan: Plan, seen: Snapshot) -> Plan:
    """Once the brake has tripped, it holds every counted removal for as long as any held removal is still due."""
    counted = plan.pick(lambda _, change: change.counted and change.is_removal)
    why = _excess(plan, counted, seen.memory.removals, seen) or _wiped(plan, counted)
    if not (why := why or _held_earlier(plan, seen, evictions=False)):
        return plan

    def waits(node: Node, change: Change) -> bool:
        if change.counted and change.is_removal:
            return True
        was_held = _is_latched(_latch_of(plan, seen), node, change)
        return was_held and not (_is_released(change) or change.closes_node)

    removals = plan.pick(waits)
    has_tripped = not seen.is_edit and (seen.memory.latch.held or not seen.is_preview)
    plan = add_to_latch(plan, removals, seen)
    what = _what(removals, why)
    message = f"removals would be held: {what}"
    if has_tripped:
        message = f"removals {seen.are_held}: {what} The brake tripped at {format_time(_latch_of(plan, seen).since)}."
    if not (removals or seen.is_edit):
        status = seen.installation.labelprop("status")
        message = with_ways_out(
            message, f"Those Nodes are paused, or their servers are unread: see `{status}`."
        )
    return plan.hold(removals, _braked(message, "removals", removals))


def brake_closures(plan: Plan, seen: Snapshot) -> Plan:
    """NoExecute taints latch as removals do. Exclusions do not, so that a rolling reboot goes on by itself."""
    closures = plan.pick(lambda _, change: change.counted and change.closes_node)
    evictions = plan.pick(lambda _, c: c.counted and c.closes_node and c.key.effect == NO_EXECUTE)
    standing = [node.short_id for node in seen.nodes.values() if _is_still_closed(node, seen.memory.closures)]
    excess = _excess(plan, closures, standing, seen)
    why = excess or _held_earlier(plan, seen, evictions=True)
    held = closures if excess else evictions
    if not (why and held):
        return plan
    message = f"exclusions and NoExecute taints {seen.are_held}: {_what(held, why)}"
    return add_to_latch(plan, evictions, seen).hold(held, _braked(message, "take-outs", held))


def _braked(message: str, subject: str, held: ByNode) -> Problem:
    approvals = frozenset(approval_for(c.key, c.new) for c in chain.from_iterable(held.values()))
    return Problem(Reason.BRAKED, message, subject, nodes=frozenset(held), approvals=approvals)


def _wiped(plan: Plan, counted: ByNode) -> str:
    wiped = [p.node.name for p in plan.nodes if p.node.name in counted and loss_of(p) is Loss.EVERYTHING]
    return f"{some(wiped, 3)} would be left with no label or taint of ours, as after a wipe." if wiped else ""


def _excess(plan: Plan, pending: ByNode, earlier: Collection[str], seen: Snapshot) -> str:
    """A sentence if these changes pass the limit. `earlier` are the IDs of the Nodes that were counted before."""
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


def _held_earlier(plan: Plan, seen: Snapshot, *, evictions: bool) -> str:
    """A sentence if the latch still has NoExecute taints (or else removals) that nobody has approved."""
    latch = _latch_of(plan, seen)
    going = plan.pick(lambda node, change: _is_released(change) and _is_latched(latch, node, change))
    released = {
        (seen.nodes[name].short_id, _entry_for(c)) for name, changes in going.items() for c in changes
    }
    nodes = {
        node
        for node, entries in latch.held.items()
        for entry in entries
        if entry.startswith(EVICTS) == evictions and (node, entry) not in released
    }
    message = f"changes that the brake held earlier are still pending on {count(len(nodes), 'Node')}."
    return message if nodes else ""


def _is_released(change: Change) -> bool:
    """Whether the change goes ahead even if the brake held it earlier, as after a `push` that was cut short."""
    return change.approved or (change.pruned and not change.counted)


def _is_still_closed(node: Node, closures: Mapping[str, Closure]) -> bool:
    if not closures or node.short_id not in closures:
        return False
    name, _, effect = closures[node.short_id].key.partition(":")
    return node.get(Key(name, effect)) is not None if effect else node.excluded


def _what(held: ByNode, why: str) -> str:
    changes = some({approval_for(c.key, c.new) for c in chain.from_iterable(held.values())}, 3)
    return f"{why} Held: {changes}." if changes else why


def _latch_of(plan: Plan, seen: Snapshot) -> Latch:
    return seen.memory.latch if plan.latch is None else plan.latch


def add_to_latch(plan: Plan, changes: ByNode, seen: Snapshot) -> Plan:
    """The plan, with these held changes added to its latch."""
    latch = _latch_of(plan, seen)
    held = dict(latch.held)
    for name, of_node in changes.items():
        node = seen.nodes[name].short_id
        held[node] = held.get(node, frozenset()).union(map(_entry_for, of_node))
    return replace(plan, latch=Latch(latch.since or int(seen.now), held) if held else Latch())


def _entry_for(change: Change) -> str:
    if change.is_removal:
        return str(change.key)
    return f"{EVICTS if change.key.effect == NO_EXECUTE else SETS}{change.key}"


def _is_latched(latch: Latch, node: Node, change: Change) -> bool:
    return change.old != change.new and _entry_for(change) in latch.held.get(node.short_id, ())


def still_pending(seen: Snapshot, drafts: Mapping[str, NodePlan]) -> Latch:
    """The stored latch, without what is no longer due. `drafts` has the Nodes that this pass has looked at."""
    latch = seen.memory.latch
    if not latch.held:
        return Latch()
    held = {}
    for node in seen.nodes.values():
        entries = _spelled_out(latch.held.get(node.short_id, frozenset()), node)
        draft = drafts.get(node.name)
        if pending := frozenset(entry for entry in entries if _is_pending(entry, node, draft, seen)):
            held[node.short_id] = pending
    return Latch(latch.since, held) if held else Latch()


def _spelled_out(entries: frozenset[str], node: Node) -> frozenset[str]:
    if EVERY_KEY not in entries:
        return entries
    return (entries - {EVERY_KEY}).union(str(key) for key in readable_claims(node.owned) if key != EXCLUDE)


def _is_pending(entry: str, node: Node, draft: NodePlan | None, seen: Snapshot) -> bool:
    if draft and any(change.old != change.new and _entry_for(change) == entry for change in draft.changes):
        return True
    name, _, effect = entry.lstrip(SETS + EVICTS).partition(":")
    key = Key(name, effect)
    is_removal = not entry.startswith((SETS, EVICTS))
    # With no config, there is no telling whether a group still asks for a new value.
    can_tell = draft and key not in draft.undecided and (is_removal or seen.config.exists)
    if can_tell:
        return False
    if entry.startswith(EVICTS):
        return node.get(key) is None
    return node.get(key) is not None


def remembered(plan: Plan, seen: Snapshot) -> Memory:
    """The memory to store before this plan is written."""
    memory = seen.memory
    if memory.fault or seen.no_lock:
        return memory
    now = math.ceil(seen.now)
    removals = dict(memory.removals)
    closures = dict(memory.closures)
    moved = []
    for node_plan in plan.nodes:
        node = node_plan.node
        for change in node_plan.writes:
            if change.counted and change.is_removal:
                removals[node.short_id] = now
            if change.counted and change.closes_node:
                closures[node.short_id] = Closure(now, str(change.key))
            if change.moves_exclusion and seen.services and not node_plan.is_gated_join:
                moved.append(node)
    return replace(
        memory,
        latch=_latch_of(plan, seen),
        removals=removals,
        closures=closures,
        moved={**memory.moved, **{node.short_id: now for node in moved}},
        unsettled={**memory.unsettled, **unsettled_until(moved, seen)},
        incoming=after_moving(moved, seen),
    )
