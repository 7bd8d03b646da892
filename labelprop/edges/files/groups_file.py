"""Reads our own groups file."""

from labelprop.core.errors import BadInput
from labelprop.core.groups import Group
from labelprop.core.labels.selector import parse_server_selector
from labelprop.core.text import did_you_mean, quote
from labelprop.edges.files.document import Document, Reader
from labelprop.edges.files.yaml_tree import TEMPLATE, UNRENDERED, Map

_KEYS = ("selector", "labels", "taints")


def read_groups(document: Document, faults: list[str]) -> list[Group]:
    reader = Reader(document.file, faults=faults)
    groups = reader.map(document.tree, "groups")
    for repeat in groups.repeats:
        reader.fault(repeat.line, f"the group {quote(repeat)} is given twice. Merge the two, or rename one.")
    groups.repeats = ()
    # Other top-level keys may hold anchors or other tools' settings. A slip of indentation must not pass as one.
    for name, value in document.tree.items():
        if name in _KEYS or (
            name != "groups" and isinstance(value, Map) and value.keys() & _KEYS and not value.anchored
        ):
            reader.fault(document.tree.line_of(name), f'{quote(name)} is outside "groups". Indent it.')
    return [_read_group(document.file, groups, name) for name in groups]


def _read_group(file: str, groups: Map, name: str) -> Group:
    reader, line = Reader(file, f"group {name}"), groups.line_of(name)
    if TEMPLATE.search(name):
        reader.fault(line, UNRENDERED)
    group = reader.map(groups, name)
    for key in (key for key in group if key not in _KEYS):
        hint = did_you_mean(key, _KEYS) or " Check the indentation."
        reader.fault(
            group.line_of(key), f"a group has a selector, labels and taints, but no {quote(key)}.{hint}"
        )
    entries = (*reader.labels(group, "labels").values(), *reader.taints(group, "taints"))
    selector = None
    try:
        text = reader.text(group, "selector")
        selector = parse_server_selector(text) if text.strip() else None
    except BadInput as error:
        reader.fault(group.line_of("selector"), str(error))
    return Group(str(name), entries, reader.place(line), selector, faults=tuple(reader.faults))
