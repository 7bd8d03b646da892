"""The `labelprop/changes` annotation: each key's last change, and the hand edits of `label` and `taint`.

A kubelet can edit it, so its values are shown and compared, but never applied.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from labelprop.model.keys import Key
from labelprop.model.ownership import CORDON, DRAIN, FACT, GROUP, server_key_of
from labelprop.model.text import shorten

VERSION = 1
REMOVALS_KEPT_FOR = 30 * 24 * 3600
MOST_REMOVALS = 100
"""Only this many removals are kept among the changes, and as many among the hand edits.

The oldest go first, so the record stays small however many keys come and go.
"""
PASS = "pass"
PUSH = "push"
_LATEST_TIME = 10**11

Value = TypeVar("Value")


class Author(NamedTuple):
    command: str = PASS
    user: str = ""
    """The Kubernetes user who ran the command, if the API server told us. A pass has a user if `sync` made it."""


class LastChange(NamedTuple):
    at: int
    was: str | None
    author: Author
    source: str = ""
    """What asked for the new value, or had given the one that was removed."""
    is_removal: bool = False


class HandEdit(NamedTuple):
    """A value or a removal that `label` or `taint` asked for. None stands for no value."""

    value: str | None
    before: str | None
    """What the server gave before the key's first hand edit."""


Item = TypeVar("Item", LastChange, HandEdit)


@dataclass(frozen=True, slots=True)
class History:
    changes: Mapping[Key, LastChange] = field(default_factory=dict)
    hand_edits: Mapping[Key, HandEdit] = field(default_factory=dict)
    """The oldest comes first, here and in `changes`."""

    def at(self, now: float) -> "History":
        """Without the removals that are too old, or too many."""
        removed = [key for key, change in self.changes.items() if change.is_removal]
        expired = [key for key in removed if now > self.changes[key].at + REMOVALS_KEPT_FOR]
        removed_by_hand = [key for key, edit in self.hand_edits.items() if edit.value is None]
        return History(
            _without(self.changes, [*expired, *removed[:-MOST_REMOVALS]]),
            _without(self.hand_edits, removed_by_hand[:-MOST_REMOVALS]),
        )


def credit(author: Author, source: str = "") -> str:
    """Who or what made a change. A pass only follows a source, so the source is named first."""
    user = shorten(author.user)
    if author.command != PASS:
        return f"{user or 'an unknown user'}, with `labelprop {shorten(author.command)}`"
    means = f"a sync that {user} ran" if user else "a pass"
    return f"{_in_words(source)}, through {means}" if source else means


def _in_words(source: str) -> str:
    name = shorten(source.partition(":")[2])
    if source.startswith(GROUP):
        return f"the config's group {name}"
    if source.startswith(FACT):
        return f"the server's {name}"
    if source in (DRAIN, CORDON):
        return f"a {name}"
    return "the server" if server_key_of(source) else shorten(source)


def parse_history(annotation: str | None) -> History | None:
    """None if it is corrupt, or from a newer labelprop. Such a record may hold hand edits, so it is left as it is."""
    if annotation is None:
        return History()
    try:
        document = json.loads(annotation)
        if document["version"] != VERSION:
            return None
        return History(
            {_key(name): _last_change(entry) for name, entry in document["keys"].items()},
            {_key(name): _hand_edit(entry) for name, entry in document.get("handEdits", {}).items()},
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def why_unreadable(annotation: str) -> str:
    """For a record that `parse_history` refuses."""
    try:
        is_newer = json.loads(annotation)["version"] > VERSION
    except (ValueError, TypeError, KeyError, RecursionError):
        is_newer = False
    return "is from a newer labelprop" if is_newer else "is corrupt"


def format_history(history: History) -> str | None:
    if not (history.changes or history.hand_edits):
        return None
    document = {"version": VERSION, "keys": {str(k): _entry(change) for k, change in history.changes.items()}}
    if history.hand_edits:
        document["handEdits"] = {str(key): edit._asdict() for key, edit in history.hand_edits.items()}
    return json.dumps(document, separators=(",", ":"))


def _entry(change: LastChange) -> dict[str, object]:
    entry: dict[str, object] = {"at": change.at, "by": change.author.command}
    if change.was is not None:
        entry["was"] = change.was
    optional = {"user": change.author.user, "from": change.source, "removed": change.is_removal}
    return entry | {name: value for name, value in optional.items() if value}


def _last_change(entry: dict[str, Any]) -> LastChange:
    if not 0 <= _typed(entry["at"], int) < _LATEST_TIME:
        raise ValueError(entry["at"])
    return LastChange(
        entry["at"],
        _optional_text(entry.get("was")),
        Author(_typed(entry["by"], str), _typed(entry.get("user", ""), str)),
        _typed(entry.get("from", ""), str),
        _typed(entry.get("removed", False), bool),
    )


def _hand_edit(entry: dict[str, Any]) -> HandEdit:
    return HandEdit(_optional_text(entry["value"]), _optional_text(entry["before"]))


def _key(text: str) -> Key:
    name, _, effect = text.partition(":")
    return Key(name, effect)


def _optional_text(value: object) -> str | None:
    return None if value is None else _typed(value, str)


def _typed(value: object, kind: type[Value]) -> Value:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


def _without(items: Mapping[Key, Item], keys: list[Key]) -> Mapping[Key, Item]:
    return {key: item for key, item in items.items() if key not in keys} if keys else items
