"""Pairs each Node with its server, or says why it has none."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from labelprop.model.config import Config
from labelprop.model.objects import Fleet, Lookup, Node, Provider, Server
from labelprop.model.text import printable, some


class Why(Enum):
    NO_PROVIDER_ID = auto()
    NOT_CLOUD = auto()
    """It is known not to be a Hetzner Cloud server, so only a group can reach it, by its name."""
    UNREAD = auto()
    MISSING = auto()
    SHARED = auto()
    WRONG_ADDRESS = auto()


class Unmatched(NamedTuple):
    why: Why
    message: str


Match = Server | Unmatched

_NO_PROVIDER_ID = Unmatched(
    Why.NO_PROVIDER_ID, "it has no providerID. Check that HCCM is running, and that it tolerates the gate."
)
_ROBOT = Unmatched(
    Why.NOT_CLOUD, "it is a Robot server, and those have no labels. A group with `names` can reach it."
)
_FOREIGN = Unmatched(
    Why.NOT_CLOUD,
    "its providerID is not Hetzner's. If it is a Hetzner Cloud server all the same, set hetzner.match: name.",
)


def lookup_for(node: Node, config: Config) -> Lookup | None:
    """What to ask Hetzner for. A providerID of Hetzner's always wins over the name."""
    if node.provider in (Provider.CLOUD, Provider.ROBOT):
        return node.server_id
    return node.name if config.match_names else None


def match_nodes(nodes: Collection[Node], fleet: Fleet, config: Config) -> dict[str, Match]:
    by_name = {server.name: server for server in fleet.servers.values()} if config.match_names else {}
    claimants: dict[int | None, list[str]] = defaultdict(list)
    for node in nodes:
        claimants[node.server_id].append(node.name)

    def match(node: Node) -> Match:
        if node.server_id is not None and len(claimants[node.server_id]) > 1:
            message = f"the Nodes {some(claimants[node.server_id])} claim one server, so all are left alone."
            return Unmatched(Why.SHARED, f"{message} Delete the stale Node.")
        if node.server_id is not None:
            return fleet.servers.get(node.server_id) or _not_found(node, node.server_id, fleet, config)
        if lookup_for(node, config) is None:
            return {Provider.UNSET: _NO_PROVIDER_ID, Provider.ROBOT: _ROBOT}.get(node.provider, _FOREIGN)
        if not (server := by_name.get(node.name)):
            return _not_found(node, node.name, fleet, config)
        if server.id in claimants:
            fix = "so this one is left alone. Delete the stale Node."
            return Unmatched(Why.SHARED, f"the Node {some(claimants[server.id])} has its server, {fix}")
        if share_an_address(node.addresses, server.addresses):
            return server
        return _wrong_address(node, server)

    return {node.name: match(node) for node in nodes}


def _not_found(node: Node, lookup: Lookup, fleet: Fleet, config: Config) -> Unmatched:
    if not fleet.lacks(lookup):
        return Unmatched(Why.UNREAD, fleet.failure or "its server has not been read.")
    project = f"the Hetzner project{narrowed(config)}"
    if node.provider is Provider.OTHER:
        return Unmatched(
            Why.NOT_CLOUD, f"no server in {project} has its name. A group with `names` can reach it."
        )
    if node.provider is Provider.UNSET:
        message = (
            f"no server in {project} has its name, and it has no providerID. Give the server the Node's name."
        )
        return Unmatched(Why.MISSING, message)
    message = (
        f"its server is not in {project}, so its labels stay as they are. If the server was deleted, delete the "
        "Node. If it is in another project, this token cannot reach it: label the Node by hand."
    )
    return Unmatched(Why.MISSING, message)


def _wrong_address(node: Node, server: Server) -> Unmatched:
    message = (
        f"server {server.id} has its name but none of its addresses, so it is left alone. The Node has "
        f"{printable(', '.join(node.addresses))}, and the server {printable(', '.join(server.addresses)) or 'none'}. "
        "Check that the token belongs to this cluster's project, or have the kubelet report one of the server's "
        "addresses (--node-ip, or k3s's node-external-ip)."
    )
    return Unmatched(Why.WRONG_ADDRESS, message)


@lru_cache(maxsize=8192)
def share_an_address(of_node: tuple[str, ...], of_server: tuple[str, ...]) -> bool:
    """Keeps another project's `worker-1` from labelling our Node of that name. A Node with no address passes."""

    def is_in(address: str, network: str) -> bool:
        try:
            return ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False)
        except ValueError:
            return False

    if not of_node or not set(of_node).isdisjoint(of_server):
        return True
    return any(is_in(address, network) for address in of_node for network in of_server)


def narrowed(config: Config) -> str:
    selector = config.server_selector.text
    return f" under hetzner.labelSelector ({selector})" if selector else ""


def lookups_for(nodes: Iterable[Node], config: Config) -> set[Lookup]:
    return {lookup for node in nodes if (lookup := lookup_for(node, config)) is not None}
