"""How good a Node is as a load balancer's target. Every command, and every prompt, goes by this."""

from collections.abc import Iterable
from typing import NamedTuple

from labelprop.core.balancers.targets import health
from labelprop.core.model import LoadBalancer, Node


class Rank(NamedTuple):
    is_healthy: bool
    is_ready: bool
    lasts: bool
    """It is not departing, and nothing that is under way may yet remove it."""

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
    """Each port is ranked by itself. None stands for a load balancer that shows no health check of these Nodes."""
    ports = {port for node in nodes for port in health(balancer, node) or ()} if balancer else set()
    return [*sorted(ports)] or [None]
