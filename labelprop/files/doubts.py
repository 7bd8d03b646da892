"""Finds keys that may be a label or a taint in the wrong place.

A slip of indentation often leaves valid YAML that declares less, and `push --prune` would then remove the rest.
A field cannot be told from a label by its shape, so each of these is a warning.
No message shows a value, which may be a token.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, pairwise

from labelprop.files.document import Reader
from labelprop.loader import Items, Map, Text, Tree, is_null
from labelprop.model.groups import Group
from labelprop.model.text import quote

LISTS = ("labels", "taints")
"""The fields that hold a pool's keys, in every kind of file but kops's."""
_NO_BREAK_SPACES = frozenset("\xa0\u2007\u202f")


def unknown_fields(reader: Reader, tree: Tree | None, known: Collection[str], tool: str) -> Iterator[str]:
    """A doubt for each key of this mapping that is not one of the tool's fields."""
    if isinstance(tree, Map):
        yield from ignored(reader, tree, (key for key in tree if key not in known), tool)


def ignored(reader: Reader, tree: Map, keys: Iterable[str], tool: str) -> Iterator[str]:
    """A doubt for each of these keys of the mapping, unless it only holds an anchor for use elsewhere."""
    for key in keys:
        if not (isinstance(value := tree[key], Map) and value.anchored):
            yield _doubt(reader, tree, key, f"{tool} has no field {quote(key)} here, and ignores it")


def buried(
    reader: Reader, tree: Map, read: Collection[str], lists: Collection[str], tool: str
) -> Iterator[str]:
    """A doubt for each of the `lists` that is indented too far, and so lies under a field that is not in `read`."""

    def search(inner: Tree) -> Iterator[str]:
        if isinstance(inner, Map):
            found = (key for key in inner if key in lists and not isinstance(inner[key], Text))
            yield from ignored(reader, inner, found, tool)
            for child in inner.values():
                yield from search(child)
        elif isinstance(inner, Items):
            for child in inner:
                yield from search(child)

    for key, value in tree.items():
        if key not in read and not (isinstance(value, Map) and value.anchored):
            yield from search(value)


def with_spills(
    groups: Sequence[Group], file: str, tree: Map, section: str, settings: Collection[str]
) -> list[Group]:
    """The groups of `tree[section]`, with a doubt for each line that may have slipped out of one.

    Such a line reads as the next group, or after the last group as a key of the file.
    `settings` are the file's real keys.
    """
    pools = tree[section]
    if not (groups and isinstance(pools, Map)):
        return list(groups)
    doubts: dict[str, list[str]] = {name: [] for name in pools}
    owner = next(iter(pools))
    for before, name in pairwise(pools):
        value = pools[name]
        # With no value, it is a group with no keys or a label with an empty value.
        previous = pools[before]
        follows_labels = isinstance(previous, Map) and "labels" in previous
        is_empty_group = is_null(value) and not follows_labels
        could_be_a_group = isinstance(value, Map) or is_empty_group
        if name.strip() in LISTS or _has_no_break_space(name) or not could_be_a_group:
            doubts[owner].append(
                _doubt(Reader(file, f"group {owner}"), pools, name, f"{quote(name)} is outside it")
            )
        else:
            owner = name
    known = {key.lower() for key in (section, *settings)}
    for key in dropwhile(lambda key: key != section, tree):
        could_be_lost = isinstance(tree[key], Text) or key in LISTS or _has_no_break_space(key)
        if could_be_lost and key.lower() not in known:
            doubts[owner].append(
                _doubt(Reader(file, f"group {owner}"), tree, key, f"{quote(key)} is outside it")
            )
    return [replace(group, doubts=(*group.doubts, *doubts[group.name])) for group in groups]


def _doubt(reader: Reader, tree: Map, key: str, what: str) -> str:
    place = reader.place(tree.line_of(key))
    if _has_no_break_space(key):
        return f"{place}{what}. It has a no-break space, as from a web page. Replace that with a plain space."
    return f"{place}{what}. If it is meant for the Nodes, correct its indentation. Otherwise remove it."


def _has_no_break_space(key: str) -> bool:
    return not _NO_BREAK_SPACES.isdisjoint(key)
