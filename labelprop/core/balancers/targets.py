"""Which Nodes HCCM should have in a Service's load balancer, and which load balancer that is."""

from collections.abc import Collection, Iterable, Sequence

from labelprop.core.labels.selector import Selector
from labelprop.core.model import AUTOSCALER_TAINT, LoadBalancer, Node, Service


def can_be_target(node: Node) -> bool:
    """The service controller's own filter, and HCCM's. Neither looks at readiness or a cordon."""
    return (node.server_id is not None or node.is_robot) and not (
        node.excluded or node.deleting or node.has_taint(AUTOSCALER_TAINT)
    )


def is_expected(selector: Selector, node: Node | None) -> bool:
    return node is not None and selector.matches(node.labels) and can_be_target(node)


def expected_targets(service: Service, nodes: Iterable[Node]) -> list[Node]:
    return [] if service.selector_fault else [node for node in nodes if is_expected(service.selector, node)]


def server_ids(nodes: Iterable[Node]) -> frozenset[int]:
    return frozenset(node.server_id for node in nodes if node.server_id is not None)


def hccm_notices(old: Node | None, new: Node | None) -> bool:
    """Whether this Node event makes HCCM reconcile every load balancer by itself."""
    return old is None or new is None or old.excluded != new.excluded or old.provider_id != new.provider_id


def match_balancers(
    services: Sequence[Service], balancers: Collection[LoadBalancer]
) -> dict[str, LoadBalancer]:
    """Each Service's load balancer, found as HCCM finds it. An adopted one may have a stale UID label."""
    by_uid = {balancer.service_uid: balancer for balancer in balancers if balancer.service_uid}
    by_name = {balancer.name: balancer for balancer in balancers}
    found = ((s.name, by_uid.get(s.uid) or by_name.get(s.balancer_name)) for s in services)
    return {name: balancer for name, balancer in found if balancer}
