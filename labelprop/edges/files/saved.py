"""Reads the saved output of `hcloud server list -o json` and `kubectl get nodes -o json`."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from labelprop.core.errors import BadInput
from labelprop.core.labels.selector import Selector
from labelprop.core.model import Fleet, Node, Observed, Server, Service
from labelprop.core.text import printable, quote
from labelprop.edges.files.text import MIB, STDIN, file_name, read_text
from labelprop.edges.hetzner_json import parse_server
from labelprop.edges.kube_json import parse_node, parse_service
from labelprop.edges.shapes import Json, WrongShape, field

MOST_BYTES = 512 * MIB
MOST_DEPTH = 64

_SERVERS = "hcloud server list -o json"
_NODES = "kubectl get nodes -o json"
_UNUSED = frozenset({"managedFields", "images", "server_type", "datacenter", "image"})

Item = TypeVar("Item")


def read_snapshots(servers_path: Path, nodes_path: Path, selector: Selector) -> Observed:
    if servers_path == nodes_path == STDIN:
        raise BadInput("only one of --servers and --nodes can be `-`. Save the other to a file.")
    servers: dict[int, Server] = {}
    for server in _read(servers_path, _SERVERS, "servers", parse_server):
        if servers.setdefault(server.id, server) != server:
            raise BadInput(
                f"{file_name(servers_path)}: server {server.id} is there twice. Save `{_SERVERS}` again."
            )
    nodes: dict[str, Node] = {}
    services: list[Service] = []
    for found in _read(nodes_path, _NODES, "items", _parse_object):
        if isinstance(found, Service):
            services.append(found)
        elif found and nodes.setdefault(found.name, found) != found:
            raise BadInput(
                f"{file_name(nodes_path)}: Node {quote(found.name)} is there twice. Save `{_NODES}` again."
            )
    return Observed(
        nodes,
        Fleet({i: server for i, server in servers.items() if selector.matches(server.labels)}),
        services,
    )


def _parse_object(raw: object) -> Node | Service | None:
    kind = field(raw, "kind", str, "Node")
    if kind not in ("Node", "Service"):
        raise WrongShape(f"this is a {printable(kind)}, not a Node")
    return parse_node(raw) if kind == "Node" else parse_service(raw)


def _read(path: Path, command: str, wrapper: str, parse: Callable[[object], Item]) -> Iterator[Item]:
    """The items of a bare list, of an API reply, or one item alone."""
    name, fix = file_name(path), f"The file must be the output of `{command}`."
    text = read_text(path, MOST_BYTES)
    try:
        document = json.loads(text, object_pairs_hook=_object)
        _check_depth(document)
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON: {error.msg}" if text.strip() else "the file is empty"
        raise BadInput(f"{name}:{error.lineno}: {cause}. {fix}") from None
    except RecursionError:
        raise BadInput(
            f"{name}: the file nests deeper than the limit of {MOST_DEPTH} levels. {fix}"
        ) from None
    except ValueError as error:
        raise BadInput(f"{name}: {error}. {fix}") from None
    if isinstance(document, dict):
        document = document.get(wrapper, [document])
    if not isinstance(document, list):
        raise BadInput(f"{name}: there is no list of {wrapper} here. {fix}")
    for number, raw in enumerate(document, 1):
        try:
            yield parse(raw)
        except WrongShape as error:
            raise BadInput(f"{name}: item {number}: {error}. {fix}") from None


def _check_depth(value: object, depth: int = 1) -> None:
    """The parser has a limit too, but it differs between Python versions."""
    if depth > MOST_DEPTH:
        raise RecursionError
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(child, depth + 1)


def _object(pairs: list[tuple[str, object]]) -> Json:
    if len(dict(pairs)) < len(pairs):
        raise WrongShape(
            f"the key {quote(Counter(key for key, _ in pairs).most_common(1)[0][0])} is repeated"
        )
    # Dropping the bulk as it is parsed keeps a large cluster's file from growing tenfold in memory.
    return {key: value for key, value in pairs if key not in _UNUSED or isinstance(value, str)}
