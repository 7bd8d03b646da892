"""What a plan adds to the memory. It is stored before any Node is written, so that a crash loses no count."""

import math
from dataclasses import replace

from labelprop.core.balancers.landing import unsettled_until
from labelprop.core.memory import Closure, Memory
from labelprop.core.plan import Plan
from labelprop.core.planning.snapshot import Snapshot


def remembered(plan: Plan, seen: Snapshot) -> Memory:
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
