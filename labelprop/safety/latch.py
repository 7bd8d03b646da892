"""What the brake remembers: the keys that it holds (its latch), and the changes that it has counted.

A key stays in the latch while its change is still due, and while a pass cannot tell whether it is.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from labelprop.balancers.landing import unsettled_until
from labelprop.model.keys import EXCLUDE, NO_EXECUTE, Key
from labelprop.model.memory import EVERY_KEY, EVICTS, SETS, Closure, Latch, Memory
from labelprop.model.objects import Node
from labelprop.model.ownership import readable_claims
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.planning.snapshot import Snapshot


def entry_for(change: Change) -> str:
    if change.is_removal:
        return str(change.key)
    return f"{EVICTS if change.key.effect == NO_EXECUTE else SETS}{change.key}"


def is_latched(latch: Latch, node: Node, change: Change) -> bool:
    return change.old != change.new and entry_for(change) in latch.held.get(node.short_id, ())


def extended(latch: Latch, changes: Mapping[str, Iterable[Change]], now: float) -> Latch:
    """The latch with more held changes. They are given by the `short_id` of their Node."""
    held = dict(latch.held)
    for node, of_node in changes.items():
        held[node] = held.get(node, frozenset()).union(map(entry_for, of_node))
    return Latch(latch.since or int(now), held) if held else Latch()


def still_pending(seen: Snapshot, drafts: Mapping[str, NodePlan]) -> Latch:
    """The stored latch, without what is no longer due. `drafts` has the Nodes that this pass has looked at."""
    latch = seen.memory.latch
    held = {}
    for node in seen.nodes.values() if latch.held else ():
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
    if draft and any(change.old != change.new and entry_for(change) == entry for change in draft.changes):
        return True
    name, _, effect = entry.lstrip(SETS + EVICTS).partition(":")
    key = Key(name, effect)
    is_removal = not entry.startswith((SETS, EVICTS))
    # With no config, there is no telling whether a group still asks for a new value.
    can_tell = draft and key not in draft.undecided and (is_removal or seen.config.given)
    if can_tell:
        return False
    if entry.startswith(EVICTS):
        return node.get(key) is None
    return node.get(key) is not None


def remembered(plan: Plan, seen: Snapshot) -> Memory:
    """The memory to store before this plan is written."""
    memory = seen.memory
    if memory.fault or seen.no_lock or plan.is_refused:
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
            if change.moves_exclusion and seen.services and not node.joining:
                moved.append(node)
    return replace(
        memory,
        latch=plan.latch,
        removals=removals,
        closures=closures,
        moved={**memory.moved, **{node.short_id: now for node in moved}},
        unsettled={**memory.unsettled, **unsettled_until(moved, seen)},
    )
