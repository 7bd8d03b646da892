"""Reads our own groups file: its groups, and the `prefix` and `mappings` that spell them on servers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from labelprop.files import groups
from labelprop.files.config import read_mappings, read_prefix
from labelprop.files.document import Document, Reader
from labelprop.files.yaml_tree import Map, Text, Tree, is_null
from labelprop.model.groups import Group
from labelprop.model.text import quote

_NEVER_OUTSIDE = ("selector", "names", "labels", "taints")
"""Without one of these, a group would reach other servers or write other keys. Any other top-level key is ignored."""


class Spelling(NamedTuple):
    """The prefix, or one alias with its Node key."""

    alias: str | None
    value: str
    where: str
    """`file:line`."""


def read_groups(document: Document, faults: list[str]) -> list[Group]:
    reader = Reader(document.file, faults=faults)
    tree = document.tree
    for name, value in tree.items():
        if name == "groups" or (name in ("mappings", "copy") and _is_table(value)):
            continue
        # A slip of indentation must not pass as somebody else's key.
        fields = {name, *(value if isinstance(value, Map) and not value.anchored else ())}
        if not fields.isdisjoint(_NEVER_OUTSIDE):
            message = f'{quote(name)} is outside "groups". Indent it, or rename it if it is not meant for labelprop.'
            reader.fault(tree.line_of(name), message)
    return [_for_servers(group) for group in groups.read_groups(reader, tree)]


def _for_servers(group: Group) -> Group:
    if not group.node_selector:
        return group
    fault = (
        f"{group.place}nodeSelector works only in the config, since servers know nothing of their Nodes. "
        "Choose the other groups with --group."
    )
    return replace(group, faults=(*group.faults, fault))


def read_spellings(document: Document, faults: list[str]) -> Iterator[Spelling]:
    """Release 0.1 ignored these two keys, so a file may use them for something else. A fault says so."""
    tree = document.tree
    for key in ("prefix", "mappings"):
        if is_null(tree.get(key)):
            continue
        reader = Reader(document.file, key)
        reader.repeats(tree, key)
        if key == "prefix":
            found = [
                Spelling(None, read_prefix(reader, tree, key) or "", f"{reader.file}:{tree.line_of(key)}")
            ]
        else:
            mappings = read_mappings(reader, tree, key)
            written = tree[key]
            lines = {alias: written.line_of(alias) for alias in written} if isinstance(written, Map) else {}
            found = [
                Spelling(alias, name, f"{reader.file}:{lines[alias]}") for alias, name in mappings.items()
            ]
        for fault in reader.faults:
            faults.append(f"{fault} If {quote(key)} is not meant for labelprop, rename it.")
        if not reader.faults:
            yield from found


def _is_table(tree: Tree) -> bool:
    """Names with their Node keys, where "labels" is a name like any other."""
    return isinstance(tree, Map) and all(isinstance(value, Text) for value in tree.values())
