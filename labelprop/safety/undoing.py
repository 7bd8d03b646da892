"""Works out what would take a held Node's changes back. `way_back` puts that into words.

The Node still has its old values, and its record of ownership says where each came from. A value from a server label
is put back with `label` or `taint`. A value from the config has to be put back there.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from labelprop.model.history import PASS, History, parse_history
from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.objects import Node
from labelprop.model.ownership import (
    CORDON,
    FACT,
    GROUP,
    Claim,
    Claims,
    is_spelled,
    readable_claims,
    server_key_of,
    server_sources,
)
from labelprop.model.plan import Change, NodePlan, Role
from labelprop.model.problems import Reason
from labelprop.planning.snapshot import Snapshot

_TYPO_IS_RECENT_FOR = 24 * 3600


class What(Enum):
    """What has happened, where `label` and `taint` cannot undo it."""

    GROUP_CHANGED = auto()
    GROUP_LEFT = auto()
    GROUP_DELETED = auto()
    GROUP_GIVES = auto()
    COPIED_LABEL_CHANGED = auto()
    COPY_RULE_CHANGED = auto()
    COPY_GIVES = auto()
    FACT_CHANGED = auto()
    FACT_WITHDRAWN = auto()
    FACT_GIVES = auto()
    ALIAS_CHANGED = auto()


class Cause(NamedTuple):
    what: What
    name: str
    """The group, the fact or the server label."""
    key: Key
    value: str
    """The value to put back, or the value to take away if the source has started to give this key."""


@dataclass
class Undoing:
    """The way back for one Node."""

    edits: dict[Key, str | None] = field(default_factory=dict)
    """For `label` and `taint`. None removes the key."""
    causes: list[Cause] = field(default_factory=list)
    kubectl: str = ""
    """`cordon` or `uncordon`."""
    restored: set[Key] = field(default_factory=set)
    """The edits that put back a value of ours."""
    is_wipe: bool = False
    """The brake holds the Node, and its server has no label left that stands for a Node key."""

    @property
    def is_in_export(self) -> bool:
        """Whether pushing `export --owned` would make every edit."""
        return bool(self.edits) and self.edits.keys() <= self.restored


def undoing_of(node_plan: NodePlan, seen: Snapshot, in_use: Collection[Key]) -> Undoing:
    """`in_use` has the keys that bring a workload to a Node.

    The way back leaves them, since removing them would be held.
    """
    node = node_plan.node
    claims = readable_claims(node.owned)
    due = [c for c in node_plan.changes if c.old != c.new and c.role is not Role.REPAIR and not c.key.is_gate]
    held = [change for change in due if change.held]
    undoing = Undoing()
    for change in held:
        claim = claims.get(change.key) if change.old is not None else None
        _undo(undoing, change, claim, node_plan, seen)
    # Harmless additions go on while a Node is held, and they are part of the same mistake.
    if any(key != EXCLUDE for key in undoing.edits):
        added = [c.key for c in due if _is_unheld_addition(c)]
        lost = {c.key: c.old for c in held if c.new is None and c.key in undoing.edits}
        for key in (*added, *_typos_for(lost, node, claims, seen.now)):
            if key not in in_use:
                undoing.edits.setdefault(key, None)
    # Removing the key that an alias gives now would delete the server label, which is not at fault.
    for cause in undoing.causes:
        if cause.what is What.ALIAS_CHANGED and (other := seen.config.codec.key_for(cause.name)):
            undoing.edits.pop(other, None)
    if node_plan.server and any(change.held is Reason.BRAKED for change in held):
        undoing.is_wipe = not any(map(seen.config.codec.key_for, node_plan.server.labels))
    return undoing


def _undo(undoing: Undoing, change: Change, claim: Claim | None, plan: NodePlan, seen: Snapshot) -> None:
    """Adds what takes one change back. `claim` is our record of the old value."""
    key = change.key
    before = server_sources(claim)
    after = server_sources(change.claim)
    if change.claim and CORDON in change.claim.sources and plan.node.cordoned:
        undoing.kubectl = "uncordon"
    elif claim and CORDON in claim.sources and not plan.node.cordoned:
        undoing.kubectl = "cordon"

    if alias := _repointed_alias(key, before, plan, seen):
        undoing.causes.append(Cause(What.ALIAS_CHANGED, alias, key, change.old or ""))
    elif is_spelled(claim):
        undoing.edits[key] = change.old
        undoing.restored.add(key)
    elif is_spelled(change.claim):
        # If the server's label only overrides the config, the old value returns once that label is gone.
        weaker = seen.desired(plan.node).weaker_for(key) if before else ()
        undoing.edits[key] = None if any(offer.value == change.old for offer in weaker) else change.old
    elif before and (change.is_removal or not after or before[0] in after):
        undoing.causes.append(_why_lost(before[0], key, change.old or "", plan, seen))
    elif after:
        undoing.causes.append(_why_given(after[0], key, change.new or ""))


def _repointed_alias(key: Key, sources: Collection[str], plan: NodePlan, seen: Snapshot) -> str | None:
    """The server label that gave the key, if it is still there and now stands for another key."""
    on_server = (source for source in sources if plan.server and source in plan.server.labels)
    return next((source for source in on_server if seen.config.codec.key_for(source) != key), None)


def _why_lost(source: str, key: Key, old: str, plan: NodePlan, seen: Snapshot) -> Cause:
    name = source.partition(":")[2]
    if source.startswith(GROUP):
        if name in (plan.groups or ()):
            what = What.GROUP_CHANGED
        elif any(group.name == name for group in seen.config.groups):
            what = What.GROUP_LEFT
        else:
            what = What.GROUP_DELETED
    elif source.startswith(FACT):
        what = What.FACT_CHANGED if seen.config.facts.get(name) == key.name else What.FACT_WITHDRAWN
    elif plan.server and plan.server.labels.get(name) == old:
        what = What.COPY_RULE_CHANGED
    else:
        what = What.COPIED_LABEL_CHANGED
    return Cause(what, name, key, old)


def _why_given(source: str, key: Key, new: str) -> Cause:
    if server_key := server_key_of(source):
        return Cause(What.COPY_GIVES, server_key, key, new)
    what = What.GROUP_GIVES if source.startswith(GROUP) else What.FACT_GIVES
    return Cause(what, source.partition(":")[2], key, new)


def _is_unheld_addition(change: Change) -> bool:
    is_addition = change.old is None and change.role is Role.EDIT and change.key != EXCLUDE
    return is_addition and not (change.held or change.approved) and is_spelled(change.claim)


def _typos_for(lost: Mapping[Key, str | None], node: Node, claims: Claims, now: float) -> Iterator[Key]:
    """The keys that an earlier pass has just added, with a lost key's value and nearly its name."""
    for key, value in lost.items():
        for other, claim in claims.items():
            if other not in lost and claim.value == value and _is_one_slip(key.name, other.name):
                history = parse_history(node.history) or History()
                is_newer = is_spelled(claim) and was_added_after(history, other, key)
                if is_newer and now < history.changes[other].at + _TYPO_IS_RECENT_FOR:
                    yield other


def was_added_after(history: History, key: Key, other: Key) -> bool:
    """Whether the key's last change was that a pass added it, later than the other key's last change."""
    last = history.changes.get(key)
    if last is None or last.was is not None or last.author.command != PASS:
        return False
    return other not in history.changes or history.changes[other].at < last.at


def _is_one_slip(meant: str, typed: str) -> bool:
    """Whether they differ by no more than one character, or by two that are swapped."""
    while meant and meant[:1] == typed[:1]:
        meant = meant[1:]
        typed = typed[1:]
    is_swap = meant[:2] == typed[:2][::-1] and meant[2:] == typed[2:]
    return is_swap or meant[1:] in (typed, typed[1:]) or meant == typed[1:]
