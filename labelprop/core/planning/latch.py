"""What the brake's latch records, and when a recorded change is no longer pending."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from labelprop.core.labels.keys import EXCLUDE, Key
from labelprop.core.labels.ownership import Claim, CorruptOwnership, NewerOwnership, parse_claims
from labelprop.core.memory import EVERY_KEY, EVICTS, STOPS_POD, Latch
from labelprop.core.model import Node, Server
from labelprop.core.plan import Change, NodePlan, Plan
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.desired import Desired, desired_by_name, desired_for
from labelprop.core.planning.diff import falls_back
from labelprop.core.planning.freshness import predates_latch
from labelprop.core.planning.match import Why


def record_of(changes: Iterable[Change]) -> frozenset[str]:
    return _shared(*(str(c.key) if c.loses_value else f"{STOPS_POD}{c.key}" for c in changes))


def record_of_evictions(changes: Iterable[Change]) -> frozenset[str]:
    return _shared(*(f"{EVICTS}{change.key}" for change in changes))


def extended(latch: Latch, records: Mapping[str, frozenset[str]], now: float) -> Latch:
    """With more held changes, by Node."""
    held = dict(latch.held)
    for node, keys in records.items():
        known = held.get(node, frozenset())
        if EVERY_KEY in known:
            keys = frozenset(key for key in keys if key.startswith((STOPS_POD, EVICTS)))
        if not keys <= known:
            held[node] = _shared(*sorted(known | keys))
    return Latch(latch.since or int(now), held) if held else Latch()


def still_latched(plan: Plan, context: GuardContext) -> Latch:
    latch = context.seen.memory.latch
    if not latch.held:
        return Latch()
    plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    held = {}
    for node in context.seen.nodes.values():
        if (keys := latch.held.get(node.short_id)) and (left := _pending(node, keys, plans, context)):
            held[node.short_id] = left
    return Latch(latch.since, held) if held else Latch()


def is_unsure(server: Server | None, context: GuardContext) -> bool:
    """Whether this server is about to be read again, so that its labels decide nothing yet."""
    seen = context.seen
    return server is not None and (seen.fleet.is_stale(server) or predates_latch(server, seen.stamps))


def _pending(
    node: Node, keys: frozenset[str], plans: Mapping[str, NodePlan], context: GuardContext
) -> frozenset[str]:
    try:
        claims = parse_claims(node.owned)
    except (CorruptOwnership, NewerOwnership):
        return keys
    desired = _known_to_be_desired(node, context)
    recorded = (key for key in claims if str(key) in keys or (EVERY_KEY in keys and key != EXCLUDE))
    removals = [
        str(key) for key in recorded if _is_still_removed(node, key, claims[key], desired or Desired())
    ]
    if removals and EVERY_KEY in keys:
        removals = [EVERY_KEY]
    changes = plans[node.name].changes if node.name in plans else ()
    harmless = {f"{STOPS_POD}{change.key}" for change in changes if change.stops_pod is False}
    settings = (entry for entry in keys - harmless if entry.startswith((STOPS_POD, EVICTS)))
    return _shared(*removals, *(entry for entry in settings if _is_still_set(node, entry, desired, context)))


def _is_still_removed(node: Node, key: Key, claim: Claim, desired: Desired) -> bool:
    """Whether the Node still has this key from us, and it is not known to be asked for again."""
    current = node.get(key)
    want = desired.wanted.get(key)
    if current is None or key in desired.unclear:
        return False
    return want is None or falls_back(claim, want, current, desired.weaker_for(key))


def _is_still_set(node: Node, entry: str, desired: Desired | None, context: GuardContext) -> bool:
    """Whether this key may still be due to get a value that the Node lacks."""
    name, _, effect = entry[1:].partition(":")
    key = Key(name, effect)
    if desired is None:
        return True
    if (want := desired.wanted.get(key)) is None:
        return not context.config.given  # With no config, we cannot know what a group asks for.
    return want.value != node.get(key)


def _known_to_be_desired(node: Node, context: GuardContext) -> Desired | None:
    match = context.matches[node.name]
    if node.paused:
        return None
    if isinstance(match, Server):
        return None if is_unsure(match, context) else desired_for(match, context.config, node.labels)
    return desired_by_name(node.name, context.config, node.labels) if match.why is Why.NOT_CLOUD else None


@lru_cache(maxsize=1024)  # Most Nodes lose the same keys, and so can share one set.
def _shared(*entries: str) -> frozenset[str]:
    return frozenset(entries)
