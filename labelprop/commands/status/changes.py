"""A Node's record of changes: what changed, when, from which value, and by whom.

A kubelet can edit the record, so none of its text goes into a command to paste.
"""

from collections.abc import Collection, Iterator, Mapping

from labelprop.cli.output import styled
from labelprop.cli.render import table
from labelprop.commands.edit.hand_edits import standing_edits
from labelprop.commands.status.origins import key_json
from labelprop.model.history import PASS, HandEdit, History, LastChange, credit, parse_history, why_unreadable
from labelprop.model.keys import Key
from labelprop.model.objects import CHANGES_ANNOTATION, Node
from labelprop.model.ownership import server_key_of
from labelprop.model.text import format_time, shorten
from labelprop.planning.snapshot import Snapshot


class Changes:
    """One Node's last changes, the newest first, and the hand edits that still stand."""

    def __init__(self, node: Node, hand_edits: Mapping[Key, HandEdit], seen: Snapshot) -> None:
        history = parse_history(node.history)
        self._node = node
        self._installation = seen.installation
        self._fault = None if history else f"{CHANGES_ANNOTATION} {why_unreadable(node.history or '')}"
        self._last = dict(reversed([*(history or History()).at(seen.now).changes.items()]))
        self._hand_edits = hand_edits

    def lines(self) -> list[str]:
        if self._fault:
            clear = self._installation.kubectl("annotate", "node", self._node.name, f"{CHANGES_ANNOTATION}-")
            return [
                styled(f"No changes can be shown: {self._fault}. To start a new record: {clear}"),
                styled("Then repeat this Node's hand edits, or the next `push` may undo them."),
            ]
        # A hand edit is recorded even if it changed nothing on the Node.
        keys = [*self._last, *(key for key in self._hand_edits if key not in self._last)]
        rows = [
            (shorten(str(key)), *_cells(self._last.get(key)), _hand_edit(self._hand_edits.get(key)))
            for key in keys
        ]
        headings = ("KEY", "WHEN", "LAST CHANGE", "BY", "HAND EDIT" if self._hand_edits else "")
        return [*table(headings, rows), *map(styled, self._advice())]

    def _advice(self) -> Iterator[str]:
        on_server = [last for last in self._last.values() if server_key_of(last.source)]
        if any(last.author.command == PASS for last in on_server):
            yield "labelprop cannot know who edited the server."
        if any(last.was is not None for last in on_server):
            label = self._installation.labelprop("label", self._node.name, "KEY=VALUE")
            yield f"To put a value back on the server, run `{label}`. For a taint, use `taint`."

    def json(self) -> dict[str, object]:
        return {
            "lastChanges": [_last_change_json(key, last) for key, last in self._last.items()],
            "handEdits": [key_json(key) | edit._asdict() for key, edit in self._hand_edits.items()],
            "whyNoRecord": self._fault,
        }


def changes_of(names: Collection[str], seen: Snapshot) -> dict[str, Changes]:
    standing = standing_edits(names, seen)
    return {name: Changes(seen.nodes[name], standing[name].edits or {}, seen) for name in names}


def _cells(last: LastChange | None) -> tuple[str, str, str]:
    if last is None:
        return "-", "-", "-"
    if last.was is None:
        what = "added"
    else:
        what = f"{'removed' if last.is_removal else 'changed'} (was {shorten(last.was or 'empty')})"
    return format_time(last.at), what, credit(last.author, last.source)


def _hand_edit(edit: HandEdit | None) -> str:
    if edit is None:
        return ""
    return f"yes (the server had {'none' if edit.before is None else shorten(edit.before or 'empty')})"


def _last_change_json(key: Key, last: LastChange) -> dict[str, object]:
    return {
        **key_json(key),
        "at": format_time(last.at),
        "was": last.was,
        "removed": last.is_removal,
        "by": last.author.command,
        "user": last.author.user or None,
        "source": last.source or None,
    }
