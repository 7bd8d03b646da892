"""Which Nodes each load balancer should send traffic to, and which it does."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from labelprop.balancers.targets import health, own_target, selectors_holding
from labelprop.model.objects import Balancers, Health, LoadBalancer, Node, Service
from labelprop.model.plan import NodePlan
from labelprop.model.rotation import can_be_target
from labelprop.planning.snapshot import Snapshot

_BY_SELECTOR = ", through a label selector"


class _Target(NamedTuple):
    """Something that a load balancer sends traffic to."""

    node: Node | None
    server_id: int | None
    health: str
    ip: str | None = None
    selector: str | None = None
    """The label-selector target that holds the server, if the server is not also a direct target."""

    def json(self) -> dict[str, object]:
        others = {name: value for name, value in (("ip", self.ip), ("selector", self.selector)) if value}
        return {
            "server": self.server_id,
            "node": self.node and self.node.name,
            "health": self.health,
            **others,
        }


class Balancer:
    """One Service's load balancer: the Nodes that it should have, and the targets that it has."""

    def __init__(self, service: Service, seen: Snapshot) -> None:
        balancers = seen.balancers or Balancers()
        found = balancers.of(service)
        self.service = service
        self.balancer = found[0] if len(found) == 1 else None
        self.is_unknown = len(found) > 1 or service.name in balancers.foreign
        placeholder = "unknown" if self.is_unknown else "none"
        self.name = self.balancer.name if self.balancer else placeholder
        self.expected = seen.expected(service)
        self.targets = list(_targets(self.balancer, seen.nodes.values())) if self.balancer else []

    @property
    def drifts(self) -> bool:
        """Whether traffic goes to other Nodes than the expected ones."""
        reached = {t.node and t.node.name for t in self.targets if t.node or not (t.ip or t.selector)}
        return self.balancer is not None and reached != {node.name for node in self.expected}

    def concerns(self, plan: NodePlan) -> bool:
        """Whether the Node is a target, or fits the node-selector now or after its changes."""
        selector = self.service.selector
        is_selected = selector.matches(plan.node.labels) or selector.matches(plan.after().labels)
        is_target = any(target.node and target.node.name == plan.node.name for target in self.targets)
        return is_selected or is_target or bool(self.service.selector_fault)

    def traffic(self, node: Node) -> str:
        """Whether the Node is a target, in a few words."""
        if self.balancer is None:
            return "unknown" if self.is_unknown else "no"
        if (ports := health(self.balancer, node)) is None:
            return "no"
        by_selector = selectors_holding(self.balancer, node) and own_target(self.balancer, node) is None
        return _in_a_word(ports) + (_BY_SELECTOR if by_selector else "")

    def rows(self) -> list[tuple[str, ...]]:
        """Each Node that is expected or is a target: its name, whether it is expected, and its health."""
        rows = {node.name: ("yes", self.traffic(node)) for node in self.expected}
        for target in self.targets:
            name = target.node.name if target.node else target.ip or f"server {target.server_id}"
            rows.setdefault(name, ("no", target.health + (_BY_SELECTOR if target.selector else "")))
        return [(name, *rest) for name, rest in sorted(rows.items())]

    def json(self) -> dict[str, object]:
        return {
            "service": self.service.name,
            "loadBalancer": self.balancer and {"id": self.balancer.id, "name": self.balancer.name},
            "selector": self.service.selector.text,
            "expected": sorted(node.name for node in self.expected),
            "targets": self.balancer and [t.json() for t in self.targets if not (t.ip or t.selector)],
            "otherTargets": [t.json() for t in self.targets if t.ip or t.selector],
        }


def _targets(balancer: LoadBalancer, nodes: Collection[Node]) -> Iterator[_Target]:
    by_server = {node.server_id: node for node in nodes}
    by_ip = {ip: node for node in nodes for ip in node.addresses}
    for server_id, ports in balancer.targets.items():
        yield _Target(by_server.get(server_id), server_id, _in_a_word(ports))
    for ip, ports in balancer.ips.items():
        yield _Target(by_ip.get(ip), None, _in_a_word(ports), ip=ip)
    for selector, servers in balancer.selectors:
        for server_id in sorted(servers.keys() - balancer.targets.keys()):
            yield _Target(by_server.get(server_id), server_id, _in_a_word(servers[server_id]), None, selector)


def _in_a_word(ports: Health) -> str:
    states = set(ports.values())
    if not states:
        return "unknown"
    return "mixed" if len(states) > 1 else states.pop()


def is_expected(node: Node, service: Service) -> str:
    if service.selector_fault:
        return "no: the node-selector does not parse"
    if node.excluded:
        return "no: it has the exclude label"
    if not can_be_target(node):
        return "no: it is departing" if node.departing else "no: it has no Hetzner providerID"
    failing = [r.key for r in service.selector.requirements if not r.accepts(node.labels.get(r.key))]
    return f"no: its label {failing[0]} does not fit the node-selector" if failing else "yes"
