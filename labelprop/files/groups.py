"""Reads what the config and a groups file share: `groups`, and the `prefix` and `mappings` that spell them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field

from labelprop.files.document import (
    AnyMap,
    Document,
    ListOf,
    Model,
    Reader,
    Taints,
    checked,
    parsed,
    read_table,
)
from labelprop.files.doubts import with_spills
from labelprop.loader import TEMPLATE, UNRENDERED, Items, Map, Text, Tree
from labelprop.model.codec import check_prefix, mapping_faults
from labelprop.model.errors import BadInput
from labelprop.model.groups import Group, check_name_pattern
from labelprop.model.keys import ANNOTATION, check_node_key
from labelprop.model.selector import Selector, parse_selector, parse_server_selector
from labelprop.model.text import did_you_mean, quote

KEY_SCHEMA = {
    "description": "a key such as example.com/team",
    "type": "string",
    "pattern": "^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$",
}
_VALUE_SCHEMA = {
    "description": "a label value: up to 63 letters and digits, with -, _ or . only between them",
    "type": "string",
    "pattern": "^([A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$",
}
_ONE_SELECTOR = "must be a selector in one line, such as kubernetes.io/arch=arm64."
_NEVER_OUTSIDE = ("selector", "names", "labels", "taints")
"""Outside "groups", these keys are probably a slip of indentation. Any other top-level key is ignored."""
_SETTINGS = ("prefix", "mappings", "copy", "facts", "policy", "schedule", "hetzner", "loadBalancers")
"""A config can serve as a groups file, so the config's other top-level keys are not slips of indentation."""


class Spelling(NamedTuple):
    """The prefix, or one alias with its Node key."""

    alias: str | None
    value: str
    where: str
    """`file:line`."""


def read_rules(check: Callable[[str, str], str], tree: Tree, reader: Reader) -> dict[str, str]:
    """A mapping from names to Node keys."""
    if isinstance(tree, Items):
        reader.fault(tree.key_line, "this must be a mapping, one `key: value` a line, with no dashes.")
        return {}
    rules = {}
    for name, node_key in read_table(tree, reader).items():
        try:
            rules[str(name)] = check(str(name), str(node_key))
        except BadInput as error:
            reader.fault(node_key.line, f"{quote(name)}: {error}")
    return rules


def _mappings(tree: Map, reader: Reader) -> dict[str, str]:
    mappings = read_rules(lambda _, name: check_node_key(name), tree, reader)
    for alias, fault in mapping_faults(mappings):
        reader.fault(tree.line_of(alias), fault)
    return mappings


def _server_selector(text: str) -> Selector | None:
    return parse_server_selector(text) if text.strip() else None


def _node_selector(text: str) -> Selector:
    if not (selector := parse_selector(text)).requirements:
        raise BadInput(f'"nodeSelector" {_ONE_SELECTOR}')
    return selector


Prefix = Annotated[str, parsed(check_prefix, pattern="^[a-z0-9]([-.a-z0-9]{0,30}[a-z0-9])?$")]
Mappings = Annotated[dict[str, str], checked(_mappings, type="object", additionalProperties=KEY_SCHEMA)]
_keyed = partial(checked, type="object", propertyNames=KEY_SCHEMA)


class GroupFields(Model):
    """Which servers get which labels, taints and annotations."""

    model_config = ConfigDict(extra="forbid")

    selector: Annotated[Selector | None, parsed(_server_selector)] = Field(
        None, description="a selector on server labels"
    )
    names: ListOf[Annotated[str, parsed(check_name_pattern, minLength=1)]] = Field(
        [], description="glob patterns on server names", examples=['["db-*"]']
    )
    node_selector: Annotated[Selector | None, parsed(_node_selector, _ONE_SELECTOR)] = Field(
        None, description="a selector on a Node's protected labels"
    )
    labels: Annotated[dict[Text, Text], _keyed(read_table, additionalProperties=_VALUE_SCHEMA)] = {}
    taints: Taints = []
    annotations: Annotated[
        dict[Text, Text], _keyed(partial(read_table, free_text=True), additionalProperties={"type": "string"})
    ] = {}

    @classmethod
    def unknown_key(cls, key: str, tree: Map, reader: Reader) -> str:
        return _no_such_field(key)


@lru_cache(maxsize=2**14)  # YAML's aliases can give every group the same mistakes.
def _no_such_field(key: str) -> str:
    hint = did_you_mean(key, GroupFields.field_keys()) or " Check the indentation."
    return f"a group has {', '.join(GroupFields.field_keys())}, but no {quote(key)}.{hint}"


class _GroupsFile(Model):
    groups: AnyMap = Map()

    @classmethod
    def unknown_key(cls, key: str, tree: Map, reader: Reader) -> str | None:
        value = tree[key]
        inner = value if isinstance(value, Map) and not value.anchored else Map()
        # In these two tables, "labels" is a name like any other.
        if key in ("mappings", "copy") and all(isinstance(item, Text) for item in inner.values()):
            return None
        # A slip of indentation must not pass as somebody else's key.
        if {key, *inner}.isdisjoint(_NEVER_OUTSIDE):
            return None
        return f'{quote(key)} is outside "groups". Indent it, or rename it if it is not meant for labelprop.'


class _Spellings(Model):
    prefix: Prefix = ""
    mappings: Mappings = {}


def read_groups(groups: Map, reader: Reader) -> list[Group]:
    """Each group carries its own faults. Any other fault goes to the reader."""
    for repeat in groups.repeats:
        reader.fault(repeat.line, f"the group {quote(repeat)} is given twice. Merge the two, or rename one.")
    return [_read_group(reader.file, name, groups.line_of(name), tree) for name, tree in groups.items()]


def _read_group(file: str, name: str, line: int, tree: Tree) -> Group:
    reader = Reader(file, f"group {name}")
    if TEMPLATE.search(name):
        reader.fault(line, UNRENDERED)
    group = reader.read(GroupFields, tree)
    # To read it as no condition would give the group every server that its selector matches.
    if group.written.get("names") == []:
        message = '"names" is empty, so nothing would match. Add one, or remove it.'
        reader.fault(group.written.line_of("names"), message)
    return Group(
        str(name),
        (*reader.entries(group.labels), *group.taints, *reader.entries(group.annotations, ANNOTATION)),
        reader.place(line),
        group.selector,
        faults=tuple(reader.faults),
        names=tuple(group.names),
        node_selector=group.node_selector,
        line=line,
    )


def read_groups_file(document: Document, faults: list[str]) -> list[Group]:
    reader = Reader(document.file, faults=faults)
    groups = read_groups(reader.read(_GroupsFile, document.tree).groups, reader)
    groups = with_spills(groups, document.file, document.tree, "groups", _SETTINGS)
    return [_for_servers(group) for group in groups]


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
    for key in (key for key in _Spellings.field_keys() if key in tree):
        reader = Reader(document.file)
        alone = Map({key: tree[key]})
        alone.repeats = tuple(repeat for repeat in tree.repeats if repeat == key)
        found = reader.read(_Spellings, alone)
        faults += (
            f"{fault} If {quote(key)} is not meant for labelprop, rename it." for fault in reader.faults
        )
        if reader.faults:
            continue
        if found.prefix:
            yield Spelling(None, found.prefix, f"{document.file}:{tree.line_of(key)}")
        if isinstance(table := tree[key], Map):
            for alias, name in found.mappings.items():
                yield Spelling(alias, name, f"{document.file}:{table.line_of(alias)}")
