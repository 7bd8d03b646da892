"""Why a Node has, or lacks, each label, and whether it gets traffic."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labelprop.core.balancers.targets import can_be_target, expected_targets
from labelprop.core.config import Config
from labelprop.core.labels.keys import Key
from labelprop.core.labels.ownership import readable_claims
from labelprop.core.model import LoadBalancer, Node, Observed, Server, Service
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.desired import desired_by
from labelprop.core.problems import Problem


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
    """Server labels that ask for nothing."""

    @property
    def states(self) -> list[str]:
        node = self.plan.node
        flags = {"cordoned": node.cordoned, "departing": node.departing, "excluded": node.excluded}
        flags |= {"gated": node.gated, "paused": node.paused}
        return ["Ready" if node.ready else "NotReady", *(name for name, flag in flags.items() if flag)]


@dataclass(frozen=True, slots=True)
class BalancerStatus:
    service: Service
    balancer: LoadBalancer | None
    expected: tuple[Node, ...]

    def health(self, server_id: int | None) -> str | None:
        """None for a server that is no target."""
        if self.balancer is None or server_id is None or server_id not in self.balancer.targets:
            return (
                "through a label selector" if self.balancer and server_id in self.balancer.selected else None
            )
        states = set(self.balancer.targets[server_id].values())
        return "unknown" if not states else "mixed" if len(states) > 1 else states.pop()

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


def make_status(
    nodes: Sequence[Node], seen: Observed, plan: Plan, balancers: Mapping[str, LoadBalancer], config: Config
) -> Status:
    plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    return Status(
        tuple(_node_status(plans.get(node.name) or NodePlan(node), seen, config) for node in nodes),
        tuple(
            BalancerStatus(
                service, balancers.get(service.name), tuple(expected_targets(service, seen.nodes.values()))
            )
            for service in seen.services or ()
        ),
        plan.problems,
        {node.server_id: node.name for node in seen.nodes.values()},
    )


def _node_status(plan: NodePlan, seen: Observed, config: Config) -> NodeStatus:
    server = None if plan.node.server_id is None else seen.fleet.servers.get(plan.node.server_id)
    labels = server.labels if server else {}
    unused = sorted(labels.keys() - desired_by(labels, config).used)
    return NodeStatus(
        plan, server, tuple(_origins(plan.node)), tuple(f"{key}={labels[key]}" for key in unused)
    )


def _origins(node: Node) -> Iterator[Origin]:
    claims = readable_claims(node.owned)
    keys = {*claims, *map(Key, node.labels), *(taint.key for taint in node.taints)}
    for key in sorted(keys, key=lambda key: (key not in claims, key.effect, key.name)):
        yield Origin(key, node.get(key), claims[key].sources if key in claims else ())
