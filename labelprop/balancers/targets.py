"""Which Nodes Hetzner shows as a load balancer's targets, and how healthy each target is."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from labelprop.model.objects import Balancers, Health, LoadBalancer, Node, Service


def server_ids(nodes: Iterable[Node]) -> frozenset[int]:
    return frozenset(node.server_id for node in nodes if node.server_id is not None)


def hccm_notices(old: Node | None, new: Node | None) -> bool:
    """Whether this Node event makes HCCM reconcile every load balancer by itself."""
    if old is None or new is None:
        return True
    return (old.excluded, old.provider, old.server_id) != (new.excluded, new.provider, new.server_id)


def match_balancers(services: Sequence[Service], balancers: Collection[LoadBalancer]) -> Balancers:
    """Each Service's load balancer, found as HCCM finds it. An adopted one may have a stale UID label."""
    by_uid = defaultdict(list)
    for balancer in balancers:
        by_uid[balancer.service_uid or None].append(balancer)
    by_name = {balancer.name: [balancer] for balancer in balancers}
    found = {s.name: tuple(by_uid.get(s.uid) or by_name.get(s.balancer_name, ())) for s in services}
    taken = {balancer.id for group in found.values() for balancer in group}
    return Balancers(
        {name: group for name, group in found.items() if group},
        frozenset(service.name for service in services if service.provisioned and not found[service.name]),
        tuple(balancer for balancer in balancers if balancer.id not in taken),
    )


def own_target(balancer: LoadBalancer, node: Node) -> Health | None:
    """The health of the target that HCCM keeps for this Node: its server, or a Robot server's address."""
    if node.is_robot:
        return next((balancer.ips[ip] for ip in node.addresses if ip in balancer.ips), None)
    return None if node.server_id is None else balancer.targets.get(node.server_id)


def selectors_holding(balancer: LoadBalancer, node: Node) -> list[str]:
    return [target.selector for target in balancer.selectors if node.server_id in target.servers]


def health(balancer: LoadBalancer, node: Node) -> Health | None:
    """The Node's health, through any kind of target. None when the load balancer sends it nothing."""
    if (own := own_target(balancer, node)) is not None:
        return own
    by_selector = (t.servers[i] for t in balancer.selectors for i in t.servers.keys() & {node.server_id})
    by_hand = (balancer.ips[ip] for ip in node.addresses if ip in balancer.ips)
    return next(by_selector, next(by_hand, None))


def is_healthy(ports: Health) -> bool:
    return "healthy" in ports.values()


def places_used(balancer: LoadBalancer) -> int:
    """Every kind of target counts toward `max_targets`. HCCM counts a selector as one, however many it holds."""
    return len(balancer.targets) + len(balancer.ips) + len(balancer.selectors)


def hides_its_target(node: Node) -> bool:
    """A Robot server's target is its main IPv4 address. Under HCCM's ipv6 address family, its Node does not show it."""
    if not node.is_robot:
        return False
    shows_ipv6 = any(":" in address for address in node.addresses)
    shows_public_ipv4 = any(map(_is_public_ipv4, node.addresses))
    return not node.addresses or (shows_ipv6 and not shows_public_ipv4)


def _is_public_ipv4(address: str) -> bool:
    try:
        return ipaddress.IPv4Address(address).is_global
    except ValueError:
        return False


def unexplained_ips(balancer: LoadBalancer, nodes: Iterable[Node]) -> set[str]:
    """The IP targets that are no Node's address. Any of them may be that of a Node which hides its own."""
    return set(balancer.ips).difference(*(node.addresses for node in nodes)) if balancer.ips else set()


class Rank(NamedTuple):
    """How well a Node serves one port of a load balancer."""

    is_healthy: bool
    is_ready: bool
    lasts: bool
    """It is not departing, and no update that HCCM has begun may remove it."""

    @property
    def for_now(self) -> tuple[bool, ...]:
        """To sort by. Readiness comes second, since a control-plane outage makes Nodes NotReady while they serve."""
        return self.is_healthy, self.is_ready, self.lasts

    @property
    def for_later(self) -> tuple[bool, ...]:
        return self.lasts, self.is_healthy, self.is_ready


def rank_of(node: Node, balancer: LoadBalancer | None, port: int | None, *, may_go: bool = False) -> Rank:
    ports = health(balancer, node) if balancer else None
    is_healthy = port is not None and ports is not None and ports.get(port) == "healthy"
    return Rank(is_healthy, node.ready, not (node.departing or may_go))


def ports_of(balancer: LoadBalancer | None, nodes: Iterable[Node]) -> list[int | None]:
    """The ports on which these Nodes' health is checked. It gives [None] if there is none, to rank them once."""
    ports = {port for node in nodes for port in health(balancer, node) or ()} if balancer else set()
    return [*sorted(ports)] or [None]
