"""Writes kops manifests back, with each group's server labels in its `cloudLabels`."""

from collections.abc import Iterator, Mapping, Sequence

import yaml

from labelprop.files.document import Document, Reader
from labelprop.files.kops_reader import Manifest, kops_kind
from labelprop.files.yaml_tree import Items, Map, Text, Tree
from labelprop.model.codec import Codec
from labelprop.model.keys import parse_taint
from labelprop.model.text import is_text_in_yaml, printable, quote

_REPLACEABLE = ("Cluster", "InstanceGroup", "SSHCredential")
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def rewrite_manifests(
    documents: Sequence[Document], encoded: Mapping[str, Mapping[str, str]], codec: Codec
) -> tuple[str, list[str]]:
    """The manifests, and a remark on everything that was left out of them."""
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
                if codec.is_ours(key) and key not in encoded[name]
            ]
            tree = _with(tree, spec=_rewrite_spec(spec, encoded[name], codec))
        texts.append(_emit(_quote_labels(tree)))
    return "---\n".join(texts).removesuffix("\n"), remarks


def _rewrite_spec(spec: Map, labels: Mapping[str, str], codec: Codec) -> Map:
    others = {key: value for key, value in _inner(spec, "cloudLabels").items() if not codec.is_ours(key)}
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


def _emit(tree: Tree) -> str:
    events = [
        yaml.StreamStartEvent(),
        yaml.DocumentStartEvent(),
        *_events(tree),
        yaml.DocumentEndEvent(),
        yaml.StreamEndEvent(),
    ]
    return str(yaml.emit(events, Dumper=_DUMPER, width=2**30))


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
        yield yaml.ScalarEvent(
            None, text.tag, (not text.tag and not style, not text.tag), str(text), style=style
        )
