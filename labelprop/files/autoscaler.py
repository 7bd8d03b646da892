"""Reads the cluster autoscaler's config for Hetzner: each entry of `nodeConfigs` becomes a group."""

import base64
import re
from collections.abc import Sequence

from labelprop.files.document import Document, Reader
from labelprop.files.yaml_tree import Map, Text
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import EFFECTS, Key, check_value
from labelprop.model.problems import BadInput
from labelprop.model.selector import Selector, equal_to, parse_selector
from labelprop.model.text import did_you_mean, quote

POOLS = "nodeConfigs"
_NODE_GROUP = "hcloud/node-group"

# The base64 of JSON starts with "ey", "ew" or "e3". A Secret that holds the variable encodes that again.
_ENCODED = re.compile(
    r"""(?:(?:export )?HCLOUD_CLUSTER_CONFIG=)?(["']?)((?:e[wy3]|ZX|ZT)[A-Za-z0-9+/=\s]{14,}+)\1"""
)


def is_autoscalers(tree: Map) -> bool:
    return POOLS in _with_names(tree, POOLS)


def decoded(text: str, where: str) -> str | None:
    """The text inside a value of HCLOUD_CLUSTER_CONFIG. None when this is no such value."""
    if not (match := _ENCODED.fullmatch(text.strip())):
        return None
    digits = "".join(match[2].split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True).decode()
    except ValueError:
        raise BadInput(
            f"{where}: this looks like base64, but does not decode. Copy the whole value."
        ) from None


def read_pools(document: Document, faults: list[str]) -> list[Group]:
    reader = Reader(document.file, faults=faults)
    pools = reader.map(_with_names(document.tree, POOLS), POOLS)
    reader.repeats(pools)
    return [_read_pool(document.file, Map({name: pool}), name) for name, pool in pools.items()]


def node_group(reader: Reader, name: str, line: int) -> Selector:
    """Selects the servers that the autoscaler made for a pool."""
    try:
        check_value(name)
    except BadInput as error:
        reader.fault(line, f"its servers cannot have the label {_NODE_GROUP}, since {error}")
    return equal_to({_NODE_GROUP: name})


def any_node_group(names: Sequence[str]) -> Selector:
    """The names must be valid label values."""
    return parse_selector(f"{_NODE_GROUP} in ({','.join(names)})")


def _read_pool(file: str, parent: Map, name: str) -> Group:
    reader = Reader(file, f"group {name}")
    line = parent.line_of(name)
    pool = _with_names(reader.map(parent, name), "labels", "taints")
    labels = reader.labels(pool, "labels")
    # A misplaced brace must not bring the join token into a message about a bad label value.
    for key in [key for key in labels if key.lower() == "cloudinit"]:
        reader.faults.append(f'{labels.pop(key).place}{quote(key)} is inside "labels". Check the braces.')
    entries = list(labels.values())
    for item in reader.maps(pool, "taints", '[{"key": "tier", "value": "db", "effect": "NoSchedule"}]'):
        taint = _with_names(item, "key", "value", "effect")
        key = reader.required(taint, "key")
        effect = reader.text(taint, "effect")
        if effect not in EFFECTS:
            hint = did_you_mean(effect, EFFECTS)
            reader.fault(item.line, f'a taint\'s "effect" must be one of {", ".join(EFFECTS)}.{hint}')
        elif key:
            entries.append(Entry(Key(key, effect), reader.text(taint, "value"), reader.place(item.line)))
    selector = node_group(reader, str(name), line)
    return Group(str(name), tuple(entries), reader.place(line), selector, faults=tuple(reader.faults))


def _with_names(written: Map, *names: str) -> Map:
    """The autoscaler is written in Go, which reads the name of a JSON field in any case."""
    spelling = {name.lower(): name for name in names}

    def respelled(key: str) -> Text:
        return Text(spelling.get(key.lower(), key), written.line_of(key))

    renamed = Map()
    renamed.line = written.line
    repeats = [*map(respelled, written.repeats)]
    for key, value in zip(map(respelled, written), written.values(), strict=True):
        if key in renamed:
            repeats.append(key)
        renamed[key] = value
    renamed.repeats = tuple(repeats)
    return renamed
