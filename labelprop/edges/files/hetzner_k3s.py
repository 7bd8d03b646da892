"""Reads a hetzner-k3s cluster config: each pool becomes a group that finds the pool's servers."""

import re
from collections.abc import Iterator

from loguru import logger

from labelprop.core.errors import BadInput
from labelprop.core.groups import Entry, Group
from labelprop.core.labels.keys import Key, check_value, parse_taint
from labelprop.core.labels.selector import Selector, equal_to
from labelprop.core.text import did_you_mean, quote
from labelprop.edges.files.autoscaler import node_group
from labelprop.edges.files.document import Document, Reader
from labelprop.edges.files.yaml_tree import Map

POOLS = ("masters_pool", "worker_node_pools")
_MOST_DIGITS = 3


def read_pools(document: Document, faults: list[str]) -> list[Group]:
    reader = Reader(document.file, faults=faults)
    tree = document.tree
    cluster = reader.required(tree, "cluster_name") and reader.parsed(tree["cluster_name"], check_value)
    if not cluster:
        return []
    # Release 1, the only one with this key, always put the instance type in a server's name.
    is_old = "public_ssh_key_path" in tree
    typed = reader.flag(tree, "include_instance_type_in_instance_name", default=is_old)
    pools = reader.maps(tree, "worker_node_pools", "[{name: db, instance_type: cpx32}]")
    workers = [(name, pool) for pool in pools if (name := _word(reader, pool, "name"))]

    groups = []
    if masters := reader.map(tree, "masters_pool"):
        name = "masters_pool" if "masters" in dict(workers) else "masters"
        own = Reader(document.file, f"group {name}")
        names = _numbered(_stems(own, masters, cluster, "master", typed=typed))
        groups.append(_group(own, name, masters, equal_to({"cluster": cluster}), names))
    for name, pool in workers:
        own = Reader(document.file, f"group {name}")
        groups.append(_group(own, name, pool, *_worker_servers(own, pool, cluster, name, typed=typed)))
    return groups


def _worker_servers(
    reader: Reader, pool: Map, cluster: str, name: str, *, typed: bool
) -> tuple[Selector | None, tuple[str, ...]]:
    if reader.flag(reader.map(pool, "autoscaling"), "enabled", default=False):
        # The autoscaler creates these servers, and gives them no `cluster` label.
        prefixed = reader.flag(pool, "include_cluster_name_as_prefix", default=True)
        return node_group(reader, f"{cluster}-{name}" if prefixed else name, pool.line), ()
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
    for item in reader.maps(pool, key, "[{key: tier, value: db}]"):
        # hetzner-k3s ignores other fields, so to follow `effect:` would differ from what its Nodes have.
        for other in (field for field in item if field not in ("key", "value")):
            fix = ' Put it in the value, as in "db:NoSchedule".' if other == "effect" else ""
            hint = fix or did_you_mean(other, ["key", "value"]) or " Check the indentation."
            reader.fault(item.line_of(other), f"an entry has a key and a value, but no {quote(other)}.{hint}")
        if name := reader.required(item, "key"):
            yield name, reader.literal(item, "value"), item.line


def _word(reader: Reader, parent: Map, key: str) -> str:
    """A part of a server's name. It goes into a glob pattern, where it must stay plain text."""
    word = reader.required(parent, key)
    if word and not re.fullmatch(r"[-\w.]{1,63}", word, re.ASCII):
        reader.fault(parent.line_of(key), f'{quote(key)} takes at most 63 letters, digits, "-" and "_".')
        return ""
    return word
