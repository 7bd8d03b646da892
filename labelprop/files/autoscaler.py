"""Reads the cluster autoscaler's config for Hetzner: each entry of `nodeConfigs` becomes a group."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from labelprop.files.document import AnyMap, Document, ListOf, Model, Reader, Table, Word, choice
from labelprop.files.doubts import LISTS, buried, ignored, with_spills
from labelprop.loader import Items, Map, Text, Tree, parse_in_place
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import EFFECTS, Key, check_value
from labelprop.model.selector import Selector, equal_to
from labelprop.model.text import quote

POOLS = "nodeConfigs"
NODE_GROUP = "hcloud/node-group"
_VARIABLE = "HCLOUD_CLUSTER_CONFIG"
_TOOL = "the autoscaler"
_POOL_FIELDS = (
    *LISTS,
    "cloudinit",
    "placementgroup",
    "imagesforarch",
    "subnetiprange",
    "serverlabels",
    "firewalls",
)
"""In lower case, because keys are compared without regard to case."""
_AS_TEXT = re.compile(f'"{POOLS}"|^{POOLS}:', re.MULTILINE)

# The base64 of JSON starts with "ey", "ew" or "e3". A Secret that holds the variable encodes that again.
_ENCODED = re.compile(
    r"""(?:(?:export )?HCLOUD_CLUSTER_CONFIG=)?(["']?)((?:e[wy3]|ZX|ZT)[A-Za-z0-9+/=\s]{14,}+)\1"""
)


class _GoModel(Model):
    """The autoscaler is written in Go, which reads the name of a JSON field in any case."""

    any_case = True


class _Taint(_GoModel):
    example = '[{"key": "tier", "value": "db", "effect": "NoSchedule"}]'
    key: Word
    value: Word = Text("")
    effect: Annotated[str, choice(*EFFECTS, subject='a taint\'s "effect"')]


class _Pool(_GoModel):
    labels: Table = {}
    taints: ListOf[_Taint] = Field([], examples=[_Taint.example])


class _File(_GoModel):
    node_configs: AnyMap = Map()


def is_autoscalers(tree: Map) -> bool:
    return any(key.lower() == POOLS.lower() for key in tree)


def _is_encoded_config(text: str) -> bool:
    """Whether this is the config in base64, once or twice over. A token that looks like base64 is no fault."""
    with suppress(BadInput):
        if inner := decoded(text, ""):
            return f'"{POOLS.lower()}"' in inner.lower() or _is_encoded_config(inner)
    return False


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
    pools = reader.read(_File, document.tree).node_configs
    reader.repeats(pools)
    groups = [_read_pool(document.file, name, pools.line_of(name), pool) for name, pool in pools.items()]
    section = next(key for key in document.tree if key.lower() == POOLS.lower())
    return with_spills(groups, document.file, document.tree, section, ["defaultSubnetIPRange"])


def node_group(reader: Reader, name: str, line: int) -> Selector:
    """Selects the servers that the autoscaler made for a pool."""
    try:
        check_value(name)
    except BadInput as error:
        reader.fault(line, f"its servers cannot have the label {NODE_GROUP}, since {error}")
    return equal_to({NODE_GROUP: name})


def _read_pool(file: str, name: str, line: int, tree: Tree) -> Group:
    reader = Reader(file, f"group {name}")
    pool = reader.read(_Pool, tree)
    entries = []
    for label in reader.entries(pool.labels):
        # A misplaced brace must not bring the join token into a message about a bad label value.
        if label.key.name.lower() == "cloudinit":
            reader.faults.append(
                f'{label.place}{quote(label.key.name)} is inside "labels". Check the braces.'
            )
        else:
            entries.append(label)
    for taint in pool.taints:
        entries.append(Entry(Key(str(taint.key), taint.effect), str(taint.value), reader.place(taint.line)))
    selector = node_group(reader, str(name), line)
    written = pool.written
    unknown = (key for key in written if key.lower() not in _POOL_FIELDS)
    doubts = (*ignored(reader, written, unknown, _TOOL), *buried(reader, written, (), LISTS, _TOOL))
    faults = tuple(reader.faults)
    return Group(str(name), tuple(entries), reader.place(line), selector, faults=faults, doubts=doubts)


def configs_in(tree: Tree, name: str) -> Iterator[Tree]:
    """The configs in Helm values, a ConfigMap, a Secret or a Deployment, some still encoded. Never a token."""
    if isinstance(tree, Items):
        for item in tree:
            yield from configs_in(item, name)
    elif isinstance(tree, Map) and is_autoscalers(tree):
        yield tree
    elif isinstance(tree, Map):
        value_key = "value" if tree.get("name") == _VARIABLE else None  # An entry of a container's `env`.
        for key, value in tree.items():
            if not isinstance(value, Text):
                yield from configs_in(value, name)
            elif key == "valuesContent" or _AS_TEXT.search(value):
                # A whole file as text: the values in k3s's HelmChart, or a file in a ConfigMap.
                for inner in parse_in_place(value, name):
                    yield from configs_in(inner, name)
            elif (value and key in (_VARIABLE, value_key)) or _is_encoded_config(value):
                yield value
