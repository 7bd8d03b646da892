"""Reads `groups:`, which is the same in the config and in a groups file."""

from labelprop.files.document import Reader
from labelprop.files.yaml_tree import TEMPLATE, UNRENDERED, Items, Map, Text, is_null
from labelprop.model.groups import Entry, Group, check_name_pattern
from labelprop.model.keys import ANNOTATION, Key
from labelprop.model.selector import parse_selector, parse_server_selector
from labelprop.model.text import did_you_mean, quote

FIELDS = ("selector", "names", "nodeSelector", "labels", "taints", "annotations")


def read_groups(reader: Reader, parent: Map) -> list[Group]:
    """Each group carries its own faults. Those of no one group go to the reader."""
    groups = reader.map(parent, "groups")
    for repeat in groups.repeats:
        reader.fault(repeat.line, f"the group {quote(repeat)} is given twice. Merge the two, or rename one.")
    return [_read_group(reader.file, Map({name: tree}), name) for name, tree in groups.items()]


def _read_group(file: str, parent: Map, name: str) -> Group:
    reader = Reader(file, f"group {name}")
    line = parent.line_of(name)
    if TEMPLATE.search(name):
        reader.fault(line, UNRENDERED)
    written = reader.map(parent, name)
    for key in (key for key in written if key not in FIELDS):
        hint = did_you_mean(key, FIELDS) or " Check the indentation."
        reader.fault(
            written.line_of(key),
            f"a group has selector, names, nodeSelector, labels, taints and annotations, but no {quote(key)}.{hint}",
        )
    group = Map({key: value for key, value in written.items() if key in FIELDS})
    group.repeats = written.repeats

    entries = (
        *reader.labels(group, "labels").values(),
        *reader.taints(group, "taints"),
        *_annotations(reader, group),
    )
    has_selector = reader.text(group, "selector").strip()
    selector = reader.parsed(group["selector"], parse_server_selector) if has_selector else None
    names = _names(reader, group)
    node_selector = None
    if not is_null(group.get("nodeSelector")):
        example = "this must be a selector in one line, such as kubernetes.io/arch=arm64."
        node_selector = reader.parsed(group["nodeSelector"], parse_selector, example)
        if node_selector and not node_selector.requirements:
            reader.fault(group.line_of("nodeSelector"), example)
    return Group(
        str(name),
        entries,
        reader.place(line),
        selector,
        faults=tuple(reader.faults),
        names=names,
        node_selector=node_selector,
    )


def _names(reader: Reader, group: Map) -> tuple[str, ...]:
    # To read it as no condition would give the group every server that its selector matches.
    if isinstance(group.get("names"), Items) and not group["names"]:
        reader.fault(
            group.line_of("names"), '"names" is empty, so nothing would match. Add one, or remove it.'
        )
    patterns = reader.items(group, "names", '["db-*"]')
    return tuple(filter(None, (reader.parsed(pattern, check_name_pattern) for pattern in patterns)))


def _annotations(reader: Reader, group: Map) -> list[Entry]:
    """A value is free text, so one that looks like a template is no fault here."""
    annotations = reader.map(group, "annotations")
    entries = []
    reader.repeats(annotations)
    for name, value in annotations.items():
        line = annotations.line_of(name)
        if isinstance(value, Text):
            entries.append(Entry(Key(str(name), ANNOTATION), str(value), reader.place(line)))
        else:
            reader.fault(
                line,
                f"the value of {quote(name)} must be text. Put JSON in single quotes, as in '[\"ssd\"]'.",
            )
    return entries
