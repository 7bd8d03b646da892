"""Reads the saved output of `hcloud server list -o json` and `kubectl get nodes -o json`, or their YAML."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from labelprop.hetzner.parsing import parse_server
from labelprop.kube.other_kinds import other_kind_of, read_with_others
from labelprop.kube.parsing import object_name, parse_node, parse_service
from labelprop.kube.workloads import KINDS
from labelprop.loader import (
    MIB,
    MOST_DEPTH,
    STDIN,
    Items,
    Map,
    Tree,
    file_name,
    is_null,
    parse_documents,
    read_text,
)
from labelprop.model.config import Config
from labelprop.model.errors import BadInput
from labelprop.model.objects import Balancers, Fleet, Node, Server, Service
from labelprop.model.text import printable, quote
from labelprop.model.workloads import Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.shapes import Json, WrongShape, field

_MOST_BYTES = 512 * MIB

_SERVERS = "hcloud server list -o json"
_NODES = "kubectl get nodes -o json"
EVERYTHING = (
    "kubectl get nodes,svc,pods,deploy,sts,ds,cronjobs,pv,pvc,sc,csinodes,pc,runtimeclasses,ns -A -o json"
)
_UNUSED = frozenset(
    {"managedFields", "images", "nodeInfo", "capacity", "runtimeHandlers"}
    | {"env", "envFrom", "command", "args", "volumeMounts", "securityContext", "projected", "lifecycle"}
    | {"livenessProbe", "readinessProbe", "startupProbe"}
    | {"ephemeralContainers", "containerStatuses", "initContainerStatuses"}
    | {"prices", "locations", "server_types"}
)
"""Bulky fields of Nodes, pods and servers that we never read. They are dropped while the file is parsed."""
_NOT_OF_SERVERS = frozenset(
    {"load_balancer_type", "linux_device", "ip_range", "fingerprint", "rules", "type"}
)
"""Hetzner's other resources have an ID and labels too. Each has one of these fields, and no server does."""
_LABEL_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "nodeLabels")
_FLAGS = ("unschedulable", "controller", "hostNetwork", "paused", "globalDefault")
_NUMBERS = (
    "id",
    "replicas",
    "updatedReplicas",
    "start",
    "maxSkew",
    "minDomains",
    "port",
    "hostPort",
    "containerPort",
    "priority",
    "count",
)
_JSON = re.compile(r"\s*+(?:[{\[]|null\s*+\Z)")

Item = TypeVar("Item")


def read_snapshots(servers_path: Path, nodes_path: Path, config: Config) -> Snapshot:
    if servers_path == nodes_path == STDIN:
        raise BadInput("only one of --servers and --nodes can be `-`. Save the other to a file.")
    servers: dict[int, Server] = {}
    for server in _read(servers_path, _SERVERS, "servers", _parse_server):
        if servers.setdefault(server.id, server) != server:
            raise _twice(servers_path, f"server {server.id}", _SERVERS)
    nodes: dict[str, Node] = {}
    services: list[Service] = []
    others: dict[str, list[Json]] = {kind: [] for kind in KINDS}
    of_programs: list[Json] = []
    for found in _read(nodes_path, _NODES, "items", partial(_parse_object, config.annotation_keys)):
        if isinstance(found, dict) and other_kind_of(found):
            of_programs.append(found)
        elif isinstance(found, dict):
            others[found["kind"]].append(found)
        elif isinstance(found, Service):
            services.append(found)
        elif found and nodes.setdefault(found.name, found) != found:
            raise _twice(nodes_path, f"Node {quote(found.name)}", _NODES)
    kinds = [kind for kind in others if others[kind]] + ["Service"] * bool(services)
    kinds += [raw["kind"] for raw in of_programs]
    if kinds and not nodes:
        fix = f"The file must be the output of `{_NODES}`."
        raise BadInput(f"{file_name(nodes_path)}: this lists {kinds[0]}s, and no Node. {fix}")
    fleet = Fleet({i: s for i, s in servers.items() if config.server_selector.matches(s.labels)})
    workloads = _workloads(others, of_programs, file_name(nodes_path))
    return Snapshot(config, time.time(), nodes, fleet, services, Balancers(), workloads, is_preview=True)


def _twice(path: Path, what: str, command: str) -> BadInput:
    return BadInput(f"{file_name(path)}: {what} is there twice. Save `{command}` again.")


def _workloads(objects: Mapping[str, list[Json]], of_programs: list[Json], name: str) -> Workloads:
    """If the pods refer to a kind that the file has none of, the user probably did not save that kind."""
    try:
        workloads = read_with_others(lambda kind: objects[kind], of_programs)
    except WrongShape as error:
        raise BadInput(f"{name}: {error}. The file must be the output of `{EVERYTHING}`.") from None
    if not (lacks := [KINDS[kind][0] for kind in KINDS if kind in workloads.lacking]):
        return workloads
    gap = f"{name} has no {' and no '.join(lacks)}, so what this does to pods is not fully known."
    return replace(workloads, gap=f"{gap} Save `{EVERYTHING}`.")


def _parse_server(raw: object) -> Server:
    if isinstance(raw, dict) and (foreign := raw.keys() & _NOT_OF_SERVERS):
        raise WrongShape(f"this is not a server, since it has the field {quote(min(foreign))}")
    return parse_server(raw)


def _parse_object(annotation_keys: Collection[str], raw: object) -> Node | Service | Json | None:
    kind = field(raw, "kind", str, "Node")
    if isinstance(raw, dict) and other_kind_of(raw):
        return raw
    if kind in KINDS and isinstance(raw, dict):  # These are read once all of them are known.
        object_name(raw)
        return raw
    if kind not in ("Node", "Service"):
        raise WrongShape(f"this is a {printable(kind)}, not a Node")
    return parse_node(raw, annotation_keys) if kind == "Node" else parse_service(raw)


def _read(path: Path, command: str, wrapper: str, parse: Callable[[object], Item]) -> Iterator[Item]:
    """The items of a bare list, of an API reply, or one item alone."""
    name = file_name(path)
    fix = f"The file must be the output of `{command}`."
    text = read_text(path, _MOST_BYTES)
    try:
        documents = [_from_json(text)] if _JSON.match(text) else _from_yaml(text, name)
    except json.JSONDecodeError as error:
        raise BadInput(f"{name}:{error.lineno}: this is not valid JSON: {error.msg}. {fix}") from None
    except RecursionError:
        raise BadInput(
            f"{name}: the file nests deeper than the limit of {MOST_DEPTH} levels. {fix}"
        ) from None
    except ValueError as error:
        raise BadInput(f"{name}: {error}. {fix}") from None
    if not documents:
        raise BadInput(f"{name}:1: the file is empty. {fix}")
    items: list[object] = []
    kinds = [_listed_kind(document) for document in documents]
    if all(kinds) and (wrapper == "servers" or "Node" not in kinds):
        raise BadInput(f"{name}: this is a {printable(kinds[0])}List. {fix}")
    for document, kind in zip(documents, kinds, strict=True):
        found = document.get(wrapper, [document]) if isinstance(document, dict) else document
        # The hcloud CLI may print null for a project with no servers.
        if not isinstance(found, list) and (found, wrapper) != (None, "servers"):
            raise BadInput(f"{name}: there is no list of {wrapper} here. {fix}")
        if isinstance(found, list):
            items += ({"kind": kind} | raw if kind and isinstance(raw, dict) else raw for raw in found)
    for number, raw in enumerate(items, 1):
        try:
            yield parse(raw)
        except WrongShape as error:
            raise BadInput(f"{name}: item {number}: {error}. {fix}") from None


def _listed_kind(document: object) -> str:
    """Pod for a PodList, whose items do not say what they are. Empty for kubectl's List, whose items do."""
    kind = document.get("kind") if isinstance(document, dict) else None
    return kind.removesuffix("List") if isinstance(kind, str) and kind.endswith("List") else ""


def _from_json(text: str) -> object:
    document = json.loads(text, object_pairs_hook=_object)
    _check_depth(document)
    return document


def _from_yaml(text: str, name: str) -> list[object]:
    return [_as_json(tree) for tree in parse_documents(text, name, large=True, unused=_UNUSED)]


def _as_json(tree: Tree, key: str = "", parent_key: str = "") -> object:
    """Every scalar is the text as typed, except for null and the few fields that we read as something else."""
    if isinstance(tree, Map):
        if tree.repeats:
            raise WrongShape(f"the key {quote(tree.repeats[0])} is repeated on line {tree.repeats[0].line}")
        return {str(name): _as_json(value, name, key) for name, value in tree.items()}
    if isinstance(tree, Items):
        return [_as_json(item) for item in tree]
    if tree.style or parent_key in _LABEL_MAPS:
        return str(tree)
    if key in _FLAGS and tree.lower() in ("true", "false"):
        return tree.lower() == "true"
    if key in _NUMBERS and re.fullmatch("-?[0-9]{1,19}", tree):
        return int(tree)
    return None if is_null(tree) else str(tree)


def _check_depth(value: object, depth: int = 1) -> None:
    """The parser has a limit too, but it differs between Python versions."""
    if depth > MOST_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            _check_depth(child, depth + 1)


def _object(pairs: list[tuple[str, object]]) -> Json:
    if len(dict(pairs)) < len(pairs):
        raise WrongShape(
            f"the key {quote(Counter(key for key, _ in pairs).most_common(1)[0][0])} is repeated"
        )
    # Dropping the bulk as it is parsed keeps a large cluster's file from growing tenfold in memory.
    return {key: value for key, value in pairs if key not in _UNUSED or isinstance(value, str)}
