"""Lays out a diff. Nodes, servers or Services with the same changes and the same outcome share one block."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from labelprop.cli.output import styled
from labelprop.model.text import count, listed, natural_order, printable

Row = tuple[str, str]
"""The text of a change, which starts with its sign, and a remark to print beside it."""

_COLOURS = {"+": "green", "~": "yellow", "-": "red", "!": "magenta"}
_WIDEST = 100


@dataclass(frozen=True, slots=True)
class Part:
    """One Node's, server's or Service's part of a diff."""

    name: str
    identity: str
    """Follows the name in a block of its own, such as "server 4711"."""
    rows: tuple[Row, ...]
    outcome: str = ""
    """Such as "not applied"."""
    groups: tuple[str, ...] = ()
    values: Hashable = None
    """The changes in full. Rows cut long values short, so equal rows do not prove equal changes."""


def blocks(parts: Iterable[Part], noun: str, *, verbose: bool, place: str = "") -> Iterator[str]:
    """`noun` is what a shared block counts, and `place` goes before that count. `verbose` gives every name."""
    alike = defaultdict(list)
    for part in sorted(parts, key=lambda part: natural_order(part.name)):
        alike[part.rows, part.values, part.outcome].append(part)
    for sharing in alike.values():
        yield _heading(sharing, noun, place, verbose=verbose)
        yield from _rows(sharing[0].rows)
        yield ""


def _heading(sharing: Sequence[Part], noun: str, place: str, *, verbose: bool) -> str:
    first = sharing[0]
    identity = first.identity if len(sharing) == 1 else count(len(sharing), noun)
    notes = [f"{place} {identity}" if place else identity]
    if groups := {group for part in sharing for group in part.groups}:
        notes.append(f"{'group' if len(groups) == 1 else 'groups'} {listed(groups, verbose=verbose)}")
    notes.append(first.outcome)
    names = listed([part.name for part in sharing], verbose=verbose)
    note = ", ".join(filter(None, notes))
    return styled(names, bold=True) + (styled(f"  ({note})") if note else "")


def _rows(rows: Sequence[Row]) -> Iterator[str]:
    # One long annotation must not push every remark off the screen.
    width = max((size for text, _ in rows if (size := len(printable(text))) <= _WIDEST), default=0)
    for text, remark in rows:
        padding = " " * (max(0, width - len(printable(text))) + 4) if remark else ""
        yield f"  {styled(text, _COLOURS.get(text[0]))}{padding}{styled(remark)}"
