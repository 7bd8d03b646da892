"""Why a Node has, or lacks, each label, and whether it gets traffic."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labelprop.balancers.targets import (
    can_be_target,
    expected_targets,
    health,
    own_target,
    selectors_holding,
)
from labelprop.model.keys import Key
from labelprop.model.objects import Health, LoadBalancer, Node, Server, Service
from labelprop.model.ownership import readable_claims
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.problems import Problem
from labelprop.planning.match import Unmatched
from labelprop.planning.snapshot import Snapshot


class Origin(NamedTuple):
    key: Key
    value: str | None
    sources: tuple[str, ...]
    """Empty for a key that is not ours."""


@dataclass(frozen=True, slots=True)
class NodeStatus:
    plan: NodePlan
    """Its changes are the drift."""
    server: Server | None
    origins: tuple[Origin, ...]
    unused: tuple[str, ...]
    """Server labels that ask for nothing, and put the server in no group."""
    skipped: Mapping[str, str]
    """Why a wildcard did not copy some of those, by server key."""
    why_no_server: str

    @property
    def states(self) -> list[str]:
        node = self.plan.node
        flags = {"cordoned": node.cordoned, "departing": node.departing, "excluded": node.excluded}
        flags |= {"gated": node.gated, "paused": node.paused}
        return ["Ready" if node.ready else "NotReady", *(name for name, flag in flags.items() if flag)]


class Target(NamedTuple):
    """Something that a load balancer sends traffic to."""

    node: Node | None
    server_id: int | None
    ip: str | None
    health: str
    selector: str | None = None
    """The label-selector target that holds the server, if it is no target by itself."""


@dataclass(frozen=True, slots=True)
class BalancerStatus:
    service: Service
    balancer: LoadBalancer | None
    expected: tuple[Node, ...]
    targets: tuple[Target, ...]
    is_foreign: bool

    @property
    def drifts(self) -> bool:
        """Whether traffic goes to other Nodes than the expected ones."""
        reached = {t.node and t.node.name for t in self.targets if t.node or not (t.ip or t.selector)}
        return self.balancer is not None and reached != {node.name for node in self.expected}

    def health(self, server_id: int | None) -> str | None:
        """None for a server that is no target."""
        return next(
            (t.health for t in self.targets if server_id is not None and t.server_id == server_id), None
        )

    def traffic(self, node: Node) -> str:
        """Whether the Node is a target, in a few words."""
        if self.balancer is None:
            return "unknown" if self.is_foreign else "no"
        if (ports := health(self.balancer, node)) is None:
            return "no"
        by_selector = selectors_holding(self.balancer, node) and own_target(self.balancer, node) is None
        return _in_a_word(ports) + (", through a label selector" if by_selector else "")

    def why_not_expected(self, node: Node) -> str | None:
        if self.service.selector_fault:
            return "the node-selector does not parse"
        if node.excluded:
            return "it has the exclude label"
        if not can_be_target(node):
            return "it is departing" if node.departing else "it has no Hetzner providerID"
        failing = [r.key for r in self.service.selector.requirements if not r.accepts(node.labels.get(r.key))]
        return f"its label {failing[0]} does not fit the node-selector" if failing else None


@dataclass(frozen=True, slots=True)
class Status:
    nodes: tuple[NodeStatus, ...]
    balancers: tuple[BalancerStatus, ...]
    problems: tuple[Problem, ...]
    """Those of Services and of the cluster."""
    names: Mapping[int | None, str]
    """Node names by server ID."""


def make_status(nodes: Sequence[Node], seen: Snapshot, plan: Plan) -> Status:
    plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    by_server = {node.server_id: node for node in seen.nodes.values()}
    by_ip = {ip: node for node in seen.nodes.values() for ip in node.addresses}

    def balancer_status(service: Service) -> BalancerStatus:
        found = seen.balancers.of(service) if seen.balancers else ()
        balancer = found[0] if len(found) == 1 else None
        return BalancerStatus(
            service,
            balancer,
            tuple(expected_targets(service, seen.nodes.values())),
            tuple(_targets(balancer, by_server, by_ip)) if balancer else (),
            is_foreign=len(found) > 1 or bool(seen.balancers and service.name in seen.balancers.foreign),
        )

    shown = {"", *(node.name for node in nodes)}
    return Status(
        tuple(_node_status(plans.get(node.name) or NodePlan(node), seen) for node in nodes),
        tuple(map(balancer_status, seen.services)),
        tuple(problem for problem in plan.problems if problem.node in shown),
        {server_id: node.name for server_id, node in by_server.items()},
    )


def _node_status(plan: NodePlan, seen: Snapshot) -> NodeStatus:
    match = seen.matches[plan.node.name]
    server = seen.server_of(plan.node)
    labels = server.labels if server else {}
    desired = seen.desired(plan.node)
    groups = [group for group in seen.config.groups if group.name in desired.groups]
    used = desired.used | {term.key for g in groups if g.selector for term in g.selector.requirements}
    return NodeStatus(
        plan,
        server,
        tuple(_origins(plan.node)),
        tuple(f"{key}={labels[key]}" for key in sorted(labels.keys() - used)),
        {key: why for key, why in desired.skipped if key not in used},
        match.message if isinstance(match, Unmatched) else "",
    )


def _origins(node: Node) -> Iterator[Origin]:
    claims = readable_claims(node.owned)
    keys = {*claims, *map(Key, node.labels), *(taint.key for taint in node.taints)}
    for key in sorted(keys, key=lambda key: (key not in claims, key.effect, key.name)):
        yield Origin(key, node.get(key), claims[key].sources if key in claims else ())


def _targets(
    balancer: LoadBalancer, by_server: Mapping[int | None, Node], by_ip: Mapping[str, Node]
) -> Iterator[Target]:
    for server_id, ports in balancer.targets.items():
        yield Target(by_server.get(server_id), server_id, None, _in_a_word(ports))
    for ip, ports in balancer.ips.items():
        yield Target(by_ip.get(ip), None, ip, _in_a_word(ports))
    for selector, servers in balancer.selectors:
        for server_id in sorted(servers.keys() - balancer.targets.keys()):
            yield Target(by_server.get(server_id), server_id, None, _in_a_word(servers[server_id]), selector)


def _in_a_word(ports: Health) -> str:
    states = set(ports.values())
    return "unknown" if not states else "mixed" if len(states) > 1 else states.pop()
