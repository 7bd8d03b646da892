"""Which Nodes HCCM should have in a Service's load balancer."""

from collections.abc import Iterable

from labelprop.model.objects import AUTOSCALER_TAINT, Node, Service
from labelprop.model.selector import Selector


def in_rotation(node: Node) -> bool:
    """The service controller's filter. It looks at neither readiness nor a cordon."""
    return not (node.excluded or node.deleting or node.has_taint(AUTOSCALER_TAINT))


def can_be_target(node: Node) -> bool:
    """HCCM also ignores every Node that is not Hetzner's."""
    return (node.server_id is not None or node.is_robot) and in_rotation(node)


def is_expected(selector: Selector, node: Node | None) -> bool:
    return node is not None and selector.matches(node.labels) and can_be_target(node)


def expected_targets(service: Service, nodes: Iterable[Node]) -> list[Node]:
    return [] if service.selector_fault else [node for node in nodes if is_expected(service.selector, node)]
