"""Reads a hetzner-k3s cluster config: each pool becomes a group that finds the pool's servers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from loguru import logger
from pydantic import ConfigDict, Field, ValidationInfo, field_validator

from labelprop.files.autoscaler import NODE_GROUP, node_group
from labelprop.files.document import (
    AnyMap,
    Document,
    Flag,
    ListOf,
    Model,
    Reader,
    Word,
    parsed,
    read_table,
    reader_of,
)
from labelprop.files.doubts import LISTS, buried, ignored, unknown_fields
from labelprop.loader import Items, Map, Text, is_null
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import Key, check_value, parse_taint
from labelprop.model.selector import Selector, equal_to, parse_selector
from labelprop.model.text import did_you_mean, quote

POOLS = ("masters_pool", "worker_node_pools", "masters")
"""The last is from before release 1."""
_MOST_DIGITS = 3
_TOOL = "hetzner-k3s"
_POOL_FIELDS = (
    *LISTS,
    "name",
    "instance_type",
    "legacy_instance_type",
    "instance_count",
    "location",
    "locations",
    "image",
    "autoscaling",
    "external",
    "include_cluster_name_as_prefix",
    "grow_root_partition_automatically",
    "additional_packages",
    "additional_pre_k3s_commands",
    "additional_post_k3s_commands",
    "post_create_commands",
)


def _name_part(word: str) -> str:
    """A part of a server's name. It goes into a glob pattern, where it must stay plain text."""
    if not re.fullmatch(r"[-\w.]{1,63}", word, re.ASCII):
        raise BadInput('a part of a server\'s name takes at most 63 letters, digits, "-" and "_".')
    return word


_NamePart = Annotated[str, parsed(_name_part)]


class _SnakeModel(Model):
    model_config = ConfigDict(alias_generator=str)


class _Pair(_SnakeModel):
    """A label or a taint."""

    example = "[{key: tier, value: db}]"
    key: Word
    value: Word = Text("")

    @property
    def literal(self) -> str:
        """The value as typed, even `null`."""
        return str(typed) if isinstance(typed := self.written.get("value"), Text) else ""

    @classmethod
    def unknown_key(cls, key: str, tree: Map, reader: Reader) -> str | None:
        """hetzner-k3s ignores it. That is harmless, unless its Nodes then differ from what the file seems to say."""
        message = f"an entry has a key and a value, but no {quote(key)}."
        if key == "effect":
            effect = str(tree.get("value", "")).partition(":")[2] or "NoSchedule"
            return None if tree[key] == effect else f'{message} Put it in the value, as in "db:NoSchedule".'
        if "value" in tree and isinstance(tree[key], Text) and tree[key]:
            logger.warning(f"{reader.place(tree.line_of(key))}{message} It is ignored.")
            return None
        # This includes a field with no value, which is what a comma leaves behind in `{value: a,b}`.
        return message + (did_you_mean(key, cls.field_keys()) or " Check the indentation.")


class _Autoscaling(_SnakeModel):
    enabled: Flag = False

    @classmethod
    def unknown_key(cls, key: str, tree: Map, reader: Reader) -> str | None:
        if key in ("labels", "taints"):
            return f'{quote(key)} is inside "autoscaling". Check the indentation.'
        return super().unknown_key(key, tree, reader)


class _ExternalNode(_SnakeModel):
    manage_hostname: Flag = True
    index: _NamePart = ""


class _External(_SnakeModel):
    nodes: ListOf[_ExternalNode] = Field([], examples=["[{host: 192.0.2.1, index: 1}]"])


class _Pool(_SnakeModel):
    instance_type: _NamePart = ""
    legacy_instance_type: Annotated[str, parsed(lambda word: word and _name_part(word))] = ""
    include_cluster_name_as_prefix: Flag | None = None
    autoscaling: _Autoscaling = _Autoscaling.model_construct()
    external: _External = _External.model_construct()
    labels: ListOf[_Pair] = Field([], examples=[_Pair.example])
    taints: ListOf[_Pair] = Field([], examples=[_Pair.example])

    @field_validator("labels", "taints", mode="before")
    @classmethod
    def _as_list(cls, tree: Any, info: ValidationInfo) -> Any:
        """Before release 1, labels and taints were a mapping, and no list."""
        if not isinstance(tree, Map) or not tree.keys().isdisjoint(("key", "value")):
            return tree
        pairs = Items()
        for key, value in read_table(tree, reader_of(info)).items():
            pairs.append(Map(key=Text(key, key.line, style='"'), value=value))
            pairs[-1].line = key.line
        return pairs


class _Worker(_SnakeModel):
    """The rest of it is read as a `_Pool`, whose faults are the group's own."""

    name: _NamePart


class _File(_SnakeModel):
    cluster_name: Annotated[str, parsed(check_value)] = ""
    include_instance_type_in_instance_name: Flag | None = None
    masters_pool: AnyMap = Map()
    masters: AnyMap = Map()
    worker_node_pools: ListOf[_Worker] = Field([], examples=["[{name: db, instance_type: cpx32}]"])


def read_pools(document: Document, faults: list[str]) -> list[Group]:
    reader = Reader(document.file, faults=faults)
    file = reader.read(_File, document.tree)
    if not (cluster := _required(reader, file, "cluster_name")):
        return []
    # Before release 2, a server's name always had the instance type, and a node group's never had the cluster's.
    is_old = any(key in document.tree for key in ("public_ssh_key_path", "ssh_key_path", "masters"))
    typed = file.include_instance_type_in_instance_name
    typed = is_old if typed is None else typed
    workers = [worker.name for worker in file.worker_node_pools]

    groups = []
    if masters := file.masters or file.masters_pool:
        name = "masters_pool" if "masters" in workers else "masters"
        own = Reader(document.file, f"group {name}")
        pool = own.read(_Pool, masters)
        names = _numbered(_stems(own, pool, cluster, "master", typed=typed))
        groups.append(_group(own, name, pool, equal_to({"cluster": cluster}), names))
    for worker in file.worker_node_pools:
        name = worker.name
        own = Reader(document.file, f"group {name}")
        pool = own.read(_Pool, worker.written)
        if not pool.autoscaling.enabled:
            groups.append(_group(own, name, pool, *_static_servers(own, pool, cluster, name, typed=typed)))
            continue
        # The autoscaler creates these servers, and gives them no `cluster` label.
        stated = pool.include_cluster_name_as_prefix
        prefixed = not is_old if stated is None else stated
        selector = node_group(own, f"{cluster}-{name}" if prefixed else name, pool.line)
        group = _group(own, name, pool, selector, ())
        is_unambiguous = all(f"{cluster}-{other}" != name for other in workers)
        if prefixed and stated is None and is_unambiguous and not group.faults:
            group = replace(
                group, wider_selector=parse_selector(f"{NODE_GROUP} in ({cluster}-{name},{name})")
            )
        groups.append(group)
    # The top-level settings differ between releases, so we doubt only the keys that cannot be a setting.
    odd = (
        k for k in document.tree if k in (*LISTS, "key", "value") or not re.fullmatch(r"[-\w]+", k, re.ASCII)
    )
    outside = tuple(ignored(reader, document.tree, odd, _TOOL))
    return [replace(group, doubts=(*group.doubts, *outside)) for group in groups]


def _required(reader: Reader, model: Model, key: str) -> str:
    """A field that only some files or pools need. A wrong value has been noted already."""
    if not model.written.get(key) or is_null(model.written[key]):
        reader.fault(model.line, f"{quote(key)} is missing here. Add it.")
    return str(getattr(model, key))


def _static_servers(
    reader: Reader, pool: _Pool, cluster: str, name: str, *, typed: bool
) -> tuple[Selector | None, tuple[str, ...]]:
    stems = _stems(reader, pool, cluster, f"pool-{name}-worker", typed=typed)
    if pool.instance_type == "external":
        # These are no Cloud servers, so they have no labels to select by.
        return None, tuple(stems[0] + index for index in _external_indexes(reader, pool))
    return equal_to({"cluster": cluster}), _numbered(stems)


def _stems(reader: Reader, pool: _Pool, cluster: str, role: str, *, typed: bool) -> list[str]:
    """The names of a static pool's servers, up to their number."""
    types = [_required(reader, pool, "instance_type") + "-" if typed else ""]
    if pool.legacy_instance_type:
        types.append(pool.legacy_instance_type + "-")
    return [f"{cluster}-{instance_type}{role}" for instance_type in dict.fromkeys(types)]


def _numbered(stems: list[str]) -> tuple[str, ...]:
    """With a `*` for the number, the pool `db` would also take the servers of a pool `db-worker2`."""
    return tuple(stem + "[0-9]" * digits for stem in stems for digits in range(1, _MOST_DIGITS + 1))


def _external_indexes(reader: Reader, pool: _Pool) -> Iterator[str]:
    for node in pool.external.nodes:
        if node.manage_hostname:
            yield _required(reader, node, "index")
        else:
            logger.warning(
                f"{reader.place(node.line)}this node keeps its own hostname, which is not in the file. "
                "To reach it, add that to the group's names in the config."
            )


def _group(
    reader: Reader, name: str, pool: _Pool, selector: Selector | None, names: tuple[str, ...]
) -> Group:
    entries = [Entry(Key(str(label.key)), label.literal, reader.place(label.line)) for label in pool.labels]
    for taint in pool.taints:
        effect = "" if ":" in taint.literal else ":NoSchedule"
        try:
            entries.append(
                Entry(*parse_taint(f"{taint.key}={taint.literal}{effect}"), reader.place(taint.line))
            )
        except BadInput as error:
            reader.fault(taint.line, str(error))
    faults = tuple(dict.fromkeys(reader.faults))
    doubts = (
        *unknown_fields(reader, pool.written, _POOL_FIELDS, _TOOL),
        *buried(reader, pool.written, (), LISTS, _TOOL),
    )
    place = reader.place(pool.line)
    return Group(name, tuple(entries), place, selector, faults=faults, names=names, doubts=doubts)
