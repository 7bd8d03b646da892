"""Replaces top-level sections of a config, and keeps the rest as it was typed."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from labelprop.files.wrapped import our_config
from labelprop.files.yaml_tree import Items, Map, Tree, parse_documents
from labelprop.model.problems import BadInput


def replace_sections(text: str, name: str, new: str) -> tuple[str, bool]:
    """The valid config `text` with the sections of `new`, and whether its layout and comments were kept."""
    [tree] = parse_documents(text, name)
    [config] = our_config(tree, name) or [tree]
    [sections] = parse_documents(new, name)
    assert isinstance(config, Map)
    assert isinstance(sections, Map)
    wanted = Map(config | sections)
    # Lines cannot be swapped in JSON or in a ConfigMap, or if the old groups have an anchor that is used later.
    with suppress(BadInput, yaml.YAMLError):
        spliced = _spliced(text, new)
        if parse_documents(spliced, name) == [wanted]:
            return spliced, True
    return yaml.serialize(_node(wanted), allow_unicode=True).rstrip("\n"), False


def _spliced(text: str, new: str) -> str:
    lines = text.lstrip("\ufeff").splitlines()
    new_lines = new.splitlines()
    places = _places(lines)
    end = max((place.stop for place in places.values()), default=0)
    edits = [
        (places.get(key, slice(end, end)), index, new_lines[place])
        for index, (key, place) in enumerate(_places(new_lines).items())
    ]
    for place, _, section in sorted(edits, reverse=True):
        lines[place] = section
    return "\n".join(lines)


def _places(lines: list[str]) -> Mapping[str, slice]:
    """The lines of each top-level key and its value, without the comments that follow them."""
    places: dict[str, slice] = {}
    depth = 0
    starts: list[Any] = []
    for event in yaml.parse("\n".join(lines), yaml.BaseLoader):
        if depth == 1 and isinstance(event, yaml.NodeEvent):
            starts.append(event)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        first, last = event.start_mark, event.end_mark
        # The end of a block has no text, and is marked at the next key.
        if depth and starts and len(starts) % 2 == 0 and first and last:
            key = starts[-2]
            if isinstance(event, yaml.NodeEvent) or first.index != last.index:
                places[getattr(key, "value", "")] = slice(key.start_mark.line, last.line + bool(last.column))
    return places


def _node(tree: Tree | str) -> yaml.Node:
    """Each scalar keeps its quotes, or its lack of them."""
    if isinstance(tree, Map):
        return yaml.MappingNode("tag:yaml.org,2002:map", [(_node(k), _node(v)) for k, v in tree.items()])
    if isinstance(tree, Items):
        return yaml.SequenceNode("tag:yaml.org,2002:seq", [_node(item) for item in tree])
    style = getattr(tree, "style", None)
    resolver: Any = yaml.resolver.Resolver()
    return yaml.ScalarNode(resolver.resolve(yaml.ScalarNode, tree, (not style, True)), str(tree), style=style)
