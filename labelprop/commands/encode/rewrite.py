"""Prints the user's own YAML with a part replaced: the groups of a config, or the `cloudLabels` of kops manifests."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import yaml

from labelprop.files.config import our_config
from labelprop.files.document import Document, Reader
from labelprop.files.kops import Manifest, kops_kind
from labelprop.loader import Items, Map, Text, Tree, parse_documents
from labelprop.model.codec import Codec
from labelprop.model.errors import BadInput
from labelprop.model.groups import ENCODED_ANNOTATION, Group
from labelprop.model.keys import parse_taint
from labelprop.model.text import is_text_in_yaml, printable, quote
from labelprop.planning.encoding import encode_groups


def replace_sections(text: str, name: str, new: str) -> tuple[str, bool]:
    """The valid config `text` with the sections of `new`, and whether its layout and comments were kept.

    A group of the config is replaced only if `new` has a group of the same name.
    """
    [tree] = parse_documents(text, name)
    [config] = our_config(tree, name) or [tree]
    [sections] = parse_documents(new, name)
    assert isinstance(config, Map)
    assert isinstance(sections, Map)
    old_groups = _inner(config, "groups")
    new_groups = _inner(sections, "groups")
    wanted = _with(Map(config | sections), groups=Map(old_groups | new_groups))
    # Lines cannot be swapped in JSON or in a ConfigMap, or if the old groups have an anchor that is used later.
    with suppress(BadInput, yaml.YAMLError):
        lines = text.lstrip("\ufeff").splitlines()
        new_lines = new.splitlines()
        if config is tree and old_groups.keys() - new_groups.keys():
            new_lines = _with_old_groups(lines, new_lines)
        spliced = "\n".join(_spliced(lines, new_lines))
        if parse_documents(spliced, name) == [wanted]:
            return spliced, True
    return _emit(wanted, allow_unicode=True).rstrip("\n"), False


def _with_old_groups(lines: list[str], new_lines: list[str]) -> list[str]:
    """`new_lines`, with a "groups" section that has the config's old groups as well as the new groups."""
    heading, *old = lines[_places(lines).get("groups", slice(None))]
    place = _places(new_lines)["groups"]
    first = old[min(p.start for p in places.values())] if (places := _places(old)) else ""
    indent = first[: len(first) - len(first.lstrip())]
    new = [indent + line.removeprefix("  ") for line in new_lines[place][1:]]
    return [*new_lines[: place.start], heading, *_spliced(old, new), *new_lines[place.stop :]]


def _spliced(old_lines: list[str], new_lines: list[str]) -> list[str]:
    """The old YAML mapping, with the keys of the new mapping added or replaced."""
    lines = list(old_lines)
    places = _places(lines)
    end = max((place.stop for place in places.values()), default=0)
    edits = [
        (places.get(key, slice(end, end)), index, new_lines[place])
        for index, (key, place) in enumerate(_places(new_lines).items())
    ]
    for place, _, section in sorted(edits, reverse=True):
        lines[place] = section
    return lines


def _places(lines: list[str]) -> Mapping[str, slice]:
    """The lines of each top-level key and its value, without the comments that follow them."""
    places: dict[str, slice] = {}
    depth = 0
    starts: list[Any] = []
    for event in yaml.parse("\n".join(lines), yaml.BaseLoader):
        if depth == 1 and isinstance(event, yaml.NodeEvent):
            starts.append(event)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        first = event.start_mark
        last = event.end_mark
        # The end of a block has no text, and is marked at the next key.
        if depth and starts and len(starts) % 2 == 0 and first and last:
            key = starts[-2]
            if isinstance(event, yaml.NodeEvent) or first.index != last.index:
                places[getattr(key, "value", "")] = slice(key.start_mark.line, last.line + bool(last.column))
    return places


_REPLACEABLE = ("Cluster", "InstanceGroup", "SSHCredential")
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def rewrite_manifests(
    documents: Sequence[Document], groups: Sequence[Group], codec: Codec
) -> tuple[str, list[str]]:
    """The manifests, and a remark on everything that was left out of them. `groups` have only their own entries."""
    encoded = encode_groups(groups, codec)
    replaced = {group.name: _ours_to_rewrite(group, codec) for group in groups}
    texts = []
    remarks = []
    for document in documents:
        kind = kops_kind(document)
        tree = document.tree
        if kind not in _REPLACEABLE:
            what = quote(other) if isinstance(other := tree.get("kind"), Text) else "this document"
            remarks.append(
                f"{document.file}:{tree.line}: left out {what}, which `kops replace` would refuse."
            )
            continue
        name = Reader(document.file).read(Manifest, tree).metadata.name
        if kind == "InstanceGroup" and name in encoded:
            reader = Reader(document.file, f"group {name}")
            spec = _inner(tree, "spec")
            cloud_labels = _inner(spec, "cloudLabels")
            remarks += [
                f"{reader.place(cloud_labels.line_of(key))}dropped {printable(key)} from cloudLabels: "
                "no nodeLabels entry or taint asks for it."
                for key in cloud_labels
                if key in replaced[name] and codec.key_for(key) not in map(codec.key_for, encoded[name])
            ]
            tree = _with(
                tree,
                metadata=_with_list(_inner(tree, "metadata"), encoded[name]),
                spec=_rewrite_spec(spec, encoded[name], replaced[name]),
            )
        texts.append(_emit(_quote_labels(tree)))
    return "---\n".join(texts).removesuffix("\n"), remarks


def _ours_to_rewrite(group: Group, codec: Codec) -> set[str]:
    """The cloudLabels that we wrote, and any spelling of the group's own keys. People wrote the others."""
    if not group.kops:
        return set()
    own = {entry.key for entry in group.entries}
    spelled = (key for key in group.kops.cloud_labels if codec.is_ours(key) and codec.key_for(key) in own)
    return {*group.kops.encoded, *spelled}


def _with_list(metadata: Map, written: Collection[str]) -> Map:
    listed = Text(",".join(sorted(written)), style='"') if written else None
    annotations = _with(_inner(metadata, "annotations"), **{ENCODED_ANNOTATION: listed})
    return _with(metadata, annotations=annotations or None)


def _rewrite_spec(spec: Map, labels: Mapping[str, str], replaced: Collection[str]) -> Map:
    others = {key: value for key, value in _inner(spec, "cloudLabels").items() if key not in replaced}
    ours = {key: Text(value, style='"') for key, value in labels.items()}
    spec = _with(spec, cloudLabels=Map(others | ours) or None)
    if isinstance(moving := spec.get("taints"), Items):
        # kops turns spec.taints into cloud labels with a colon in their value, which Hetzner refuses.
        kubelet = _inner(spec, "kubelet")
        staying = kubelet.get("taints")
        taints: dict[object, Tree] = {}
        for taint in [*(staying if isinstance(staying, Items) else []), *moving]:
            taints.setdefault(parse_taint(str(taint)), taint)
        spec = _with(spec, taints=None)
        spec = _with(spec, kubelet=_with(kubelet, taints=Items(taints.values()))) if taints else spec
    return spec


def _inner(parent: Map, key: str) -> Map:
    return found if isinstance(found := parent.get(key), Map) else Map()


def _with(original: Map, **changes: Tree | None) -> Map:
    """A copy, since an anchor may share the original with other places. None drops a key."""
    return Map({key: value for key, value in {**original, **changes}.items() if value is not None})


def _quote_labels(tree: Tree, is_labels: bool = False) -> Tree:
    """We read `spot: true` as text, so kops must too."""
    if not isinstance(tree, Map):
        return tree
    if is_labels:
        return Map({_as_text(key): _as_text(v) if isinstance(v, Text) else v for key, v in tree.items()})
    return Map({key: _quote_labels(value, key == "nodeLabels") for key, value in tree.items()})


def _as_text(text: str) -> Text:
    return Text(text, style=None if is_text_in_yaml(text) else '"')


def _emit(tree: Tree, *, allow_unicode: bool = False) -> str:
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    end = [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    return str(
        yaml.emit([*start, *_events(tree), *end], Dumper=_DUMPER, width=2**30, allow_unicode=allow_unicode)
    )


def _events(tree: Tree | str) -> Iterator[yaml.Event]:
    if isinstance(tree, Map):
        yield yaml.MappingStartEvent(None, None, True)
        for key, value in tree.items():
            yield from _events(key)
            yield from _events(value)
        yield yaml.MappingEndEvent()
    elif isinstance(tree, Items):
        yield yaml.SequenceStartEvent(None, None, True)
        for item in tree:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    else:
        # What was plain stays plain and what was quoted stays quoted, so every value keeps its type.
        text = tree if isinstance(tree, Text) else _as_text(tree)
        # Text that ends in an empty line is quoted, because a `|+` block would need a `...` line after it.
        style = '"' if text.style and text.endswith("\n\n") else text.style
        implicit = (not text.tag and not style, not text.tag)
        yield yaml.ScalarEvent(None, text.tag, implicit, str(text), style=style)
