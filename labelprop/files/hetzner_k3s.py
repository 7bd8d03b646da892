"""Reads a hetzner-k3s cluster config: each pool becomes a group that finds the pool's servers."""

import re
from collections.abc import Iterator
from dataclasses import replace

from loguru import logger

from labelprop.files.autoscaler import any_node_group, node_group
from labelprop.files.document import Document, Reader
from labelprop.files.yaml_tree import Map, Text
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import Key, check_value, parse_taint
from labelprop.model.problems import BadInput
from labelprop.model.selector import Selector, equal_to
from labelprop.model.text import did_you_mean, quote

POOLS = ("masters_pool", "worker_node_pools", "masters")
"""The last is from before release 1."""
_PREFIXED = "include_cluster_name_as_prefix"
_MOST_DIGITS = 3


def read_pools(document: Document, faults: list[str]) -> list[Group]:
    reader = Reader(document.file, faults=faults)
    tree = document.tree
    cluster = reader.required(tree, "cluster_name") and reader.parsed(tree["cluster_name"], check_value)
    if not cluster:
        return []
    # Before release 2, a server's name always had the instance type, and a node group's never had the cluster's.
    is_old = any(key in tree for key in ("public_ssh_key_path", "ssh_key_path", "masters"))
    typed = reader.flag(tree, "include_instance_type_in_instance_name", default=is_old)
    pools = reader.maps(tree, "worker_node_pools", "[{name: db, instance_type: cpx32}]")
    workers = [(name, pool) for pool in pools if (name := _word(reader, pool, "name"))]

    groups = []
    if masters := reader.map(tree, "masters" if "masters" in tree else "masters_pool"):
        name = "masters_pool" if "masters" in dict(workers) else "masters"
        own = Reader(document.file, f"group {name}")
        names = _numbered(_stems(own, masters, cluster, "master", typed=typed))
        groups.append(_group(own, name, masters, equal_to({"cluster": cluster}), names))
    for name, pool in workers:
        own = Reader(document.file, f"group {name}")
        if not _is_autoscaled(own, pool):
            groups.append(_group(own, name, pool, *_static_servers(own, pool, cluster, name, typed=typed)))
            continue
        # The autoscaler creates these servers, and gives them no `cluster` label.
        prefixed = own.flag(pool, _PREFIXED, default=not is_old)
        selector = node_group(own, f"{cluster}-{name}" if prefixed else name, pool.line)
        group = _group(own, name, pool, selector, ())
        is_unambiguous = all(f"{cluster}-{other}" != name for other, _ in workers)
        if prefixed and _PREFIXED not in pool and is_unambiguous and not group.faults:
            group = replace(group, wider_selector=any_node_group([f"{cluster}-{name}", name]))
        groups.append(group)
    return groups


def _is_autoscaled(reader: Reader, pool: Map) -> bool:
    autoscaling = reader.map(pool, "autoscaling")
    for key in autoscaling.keys() & {"labels", "taints"}:
        reader.fault(
            autoscaling.line_of(key), f'{quote(key)} is inside "autoscaling". Check the indentation.'
        )
    return reader.flag(autoscaling, "enabled", default=False)


def _static_servers(
    reader: Reader, pool: Map, cluster: str, name: str, *, typed: bool
) -> tuple[Selector | None, tuple[str, ...]]:
    stems = _stems(reader, pool, cluster, f"pool-{name}-worker", typed=typed)
    if reader.text(pool, "instance_type") == "external":
        # These are no Cloud servers, so they have no labels to select by.
        return None, tuple(stems[0] + index for index in _external_indexes(reader, pool))
    return equal_to({"cluster": cluster}), _numbered(stems)


def _stems(reader: Reader, pool: Map, cluster: str, role: str, *, typed: bool) -> list[str]:
    """The names of a static pool's servers, up to their number."""
    types = [_word(reader, pool, "instance_type") + "-" if typed else ""]
    if reader.text(pool, "legacy_instance_type"):
        types.append(_word(reader, pool, "legacy_instance_type") + "-")
    return [f"{cluster}-{instance_type}{role}" for instance_type in dict.fromkeys(types)]


def _numbered(stems: list[str]) -> tuple[str, ...]:
    """With a `*` for the number, the pool `db` would also take the servers of a pool `db-worker2`."""
    return tuple(stem + "[0-9]" * digits for stem in stems for digits in range(1, _MOST_DIGITS + 1))


def _external_indexes(reader: Reader, pool: Map) -> Iterator[str]:
    for node in reader.maps(reader.map(pool, "external"), "nodes", "[{host: 192.0.2.1, index: 1}]"):
        if reader.flag(node, "manage_hostname", default=True):
            yield _word(reader, node, "index")
        else:
            logger.warning(
                f"{reader.place(node.line)}this node keeps its own hostname, which is not in the file. "
                "To reach it, add that to the group's names in the config."
            )


def _group(reader: Reader, name: str, pool: Map, selector: Selector | None, names: tuple[str, ...]) -> Group:
    entries = [
        Entry(Key(key), value, reader.place(line)) for key, value, line in _pairs(reader, pool, "labels")
    ]
    for key, value, line in _pairs(reader, pool, "taints"):
        try:
            taint = parse_taint(f"{key}={value}" if ":" in value else f"{key}={value}:NoSchedule")
            entries.append(Entry(*taint, reader.place(line)))
        except BadInput as error:
            reader.fault(line, str(error))
    faults = tuple(dict.fromkeys(reader.faults))
    return Group(name, tuple(entries), reader.place(pool.line), selector, faults=faults, names=names)


def _pairs(reader: Reader, pool: Map, key: str) -> Iterator[tuple[str, str, int]]:
    written = pool.get(key)
    # Before release 1, labels and taints were a mapping, and no list.
    if isinstance(written, Map) and written.keys().isdisjoint(("key", "value")):
        for label, entry in reader.labels(pool, key).items():
            yield label, entry.value, written.line_of(label)
        return
    for item in reader.maps(pool, key, "[{key: tier, value: db}]"):
        name = reader.required(item, "key")
        value = reader.literal(item, "value")
        for other in (field for field in item if field not in ("key", "value")):
            _check_other_field(reader, item, other, value)
        if name:
            yield name, value, item.line


def _check_other_field(reader: Reader, item: Map, other: str, value: str) -> None:
    """hetzner-k3s ignores it. That is harmless, unless its Nodes then differ from what the file seems to say."""
    message = f"an entry has a key and a value, but no {quote(other)}."
    line = item.line_of(other)
    if other == "effect":
        if item[other] != (value.partition(":")[2] or "NoSchedule"):
            reader.fault(line, f'{message} Put it in the value, as in "db:NoSchedule".')
    elif "value" in item and isinstance(item[other], Text) and item[other]:
        logger.warning(f"{reader.place(line)}{message} It is ignored.")
    else:
        # This includes a field with no value, which is what a comma leaves behind in `{value: a,b}`.
        reader.fault(line, message + (did_you_mean(other, ["key", "value"]) or " Check the indentation."))


def _word(reader: Reader, parent: Map, key: str) -> str:
    """A part of a server's name. It goes into a glob pattern, where it must stay plain text."""
    word = reader.required(parent, key)
    if word and not re.fullmatch(r"[-\w.]{1,63}", word, re.ASCII):
        reader.fault(parent.line_of(key), f'{quote(key)} takes at most 63 letters, digits, "-" and "_".')
        return ""
    return word
