"""Hand edits: what `label` and `taint` record, and what that means to `push`.

A hand edit is a value or a removal that one of those two commands asked for. It stands while the server still agrees,
or while a hold keeps its value on the Node. `push` does not undo it without an approval.
"""

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

from labelprop.model.codec import Codec
from labelprop.model.history import HandEdit, History, parse_history
from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.objects import Node, Server
from labelprop.model.ownership import is_spelled, readable_claims
from labelprop.model.plan import Change
from labelprop.planning.desired import node_value
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.planner import make_plan
from labelprop.safety.undoing import was_added_after

Notes = Mapping[Key, HandEdit | None]
"""The hand edits to record. None ends the key's hand edit."""


def values_in(labels: Mapping[str, str], key: Key, codec: Codec) -> set[str | None]:
    """What a server's labels give for a key. There are several values if two spellings clash."""
    found = {node_value(key, value) for name, value in labels.items() if codec.key_for(name) == key}
    return found or {None}


def value_on(node: Node, key: Key) -> str | None:
    """The Node's value, spelled as a server would give it."""
    return ("true" if node.excluded else None) if key == EXCLUDE else node.get(key)


def notes_for(node: Node, server: Server, edits: Mapping[Key, str | None], codec: Codec) -> Notes:
    """What `label` or `taint` records. `server` is as it was before the command."""
    recorded = (parse_history(node.history) or History()).hand_edits
    restored = _restored_keys(node, server, edits, codec)
    notes: dict[Key, HandEdit | None] = {}
    for key, asked in edits.items():
        if key in restored:
            continue
        value = None if asked is None else node_value(key, asked)
        given = values_in(server.labels, key, codec)
        earlier = recorded.get(key)
        # If the server has the new value already, this run finishes an earlier run that was cut short.
        is_half_done = earlier is not None and given == {value} and value_on(node, key) == earlier.value
        if earlier and (earlier.value in given or is_half_done):
            is_taken_back = value == earlier.before != earlier.value
            notes[key] = None if is_taken_back else HandEdit(value, earlier.before)
        else:
            notes[key] = HandEdit(value, min(given - {value}, key=str, default=value))
    # `taint NODE KEY-` removes the key with every effect. Record only the effects that the server had.
    meant = {key.name for key, note in notes.items() if note != HandEdit(None, None)}
    meant.update(key.name for key in restored if edits[key] is None)
    return {
        key: note
        for key, note in notes.items()
        if not (key.is_taint and key.name in meant and note == HandEdit(None, None))
    }


def _restored_keys(node: Node, server: Server, edits: Mapping[Key, str | None], codec: Codec) -> set[Key]:
    """The keys whose edit only undoes a change on the server, as the command that a hold prints does.

    Such a restore neither starts nor ends a hand edit.
    """
    claims = readable_claims(node.owned)
    put_back: set[Key] = set()
    removed: set[Key] = set()
    never_arrived: set[Key] = set()
    for key, asked in edits.items():
        value = None if asked is None else node_value(key, asked)
        given = values_in(server.labels, key, codec)
        if given == {value}:
            continue
        current = value_on(node, key)
        claim = claims.get(key)
        if value is None:
            removed.add(key)
            if current not in given and not is_spelled(claim) and (current is None or claim):
                never_arrived.add(key)
        elif claim and is_spelled(claim) and current == value == claim.value:
            put_back.add(key)
    # After a typo in a key, a pass has added the wrong key while it held the removal of the right one.
    history = parse_history(node.history) or History()
    typos = {key for key in removed if any(was_added_after(history, key, other) for other in put_back)}
    return put_back | never_arrived | typos


class Standing(NamedTuple):
    """The hand edits that still stand on one Node."""

    edits: Mapping[Key, HandEdit] | None
    """None if the Node's record cannot be read."""
    held: Collection[Change] = ()
    """The held changes that would undo a hand edit which the server no longer agrees with."""


def standing_edits(names: Collection[str], seen: Snapshot) -> dict[str, Standing]:
    @cache
    def held() -> dict[tuple[str, Key], Change]:
        return {(p.node.name, c.key): c for p in make_plan(seen).nodes for c in p.changes if c.held}

    def on(node: Node) -> Standing:
        if (history := parse_history(node.history)) is None:
            return Standing(None)
        server = seen.server_of(node)
        edits = {}
        undoing = []
        for key, edit in history.hand_edits.items():
            if server and edit.value in values_in(server.labels, key, seen.config.codec):
                edits[key] = edit
            elif value_on(node, key) == edit.value and (change := held().get((node.name, key))):
                edits[key] = edit
                undoing.append(change)
        return Standing(edits, undoing)

    return {name: on(seen.nodes[name]) for name in names}


def is_overtaken(edit: HandEdit, declared: str | None) -> bool:
    """Whether the file has changed the key since the hand edit, so that we cannot tell which value is meant."""
    return edit.value != edit.before and declared not in (edit.value, edit.before)
