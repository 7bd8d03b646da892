"""Which excluded Nodes HCCM may still add to a load balancer.

If a Service expects a Node that is not a target yet, HCCM may be about to add it. Excluding the Node does not cancel
that update, and afterwards nothing shows that the update is under way. So we note the Node in the memory as we exclude
it. The note stays until the Node has become a target, or the load balancer's targets have stopped changing.
"""

import math
from collections.abc import Collection, Mapping

from labelprop.balancers.compare import compare, is_full
from labelprop.balancers.landing import has_stood_still
from labelprop.balancers.record import targets_digest
from labelprop.balancers.targets import hides_its_target, own_target, unexplained_ips
from labelprop.model.memory import BUSY_FOR, EVERY_NODE, Incoming, Stillness
from labelprop.model.objects import Balancers, LoadBalancer, Node, Service
from labelprop.model.rotation import is_expected
from labelprop.planning.snapshot import Snapshot


def after_moving(moving: Collection[Node], seen: Snapshot) -> Mapping[str, Incoming]:
    """What to remember when we are about to set or lift these Nodes' exclusions."""
    if not moving:
        return seen.memory.incoming
    ids = {node.short_id for node in moving}
    incoming = {key: entry._replace(nodes=entry.nodes - ids) for key, entry in seen.memory.incoming.items()}
    for service in seen.services:
        if awaited := {node.short_id for node in _awaited(moving, service, seen)}:
            earlier = incoming.get(service.short_id, Incoming())
            incoming[service.short_id] = Incoming(earlier.nodes | awaited, _as_of_now(service, seen))
    return incoming


def to_watch(drained: Collection[Node], seen: Snapshot) -> dict[str, Incoming]:
    """The incoming Nodes in the memory, plus the drained Nodes of each Service that HCCM is still setting up."""
    incoming = dict(seen.memory.incoming)
    for service in (service for service in seen.services if _is_being_set_up(service, seen)):
        if selected := {node.short_id for node in drained if service.selector.matches(node.labels)}:
            earlier = incoming.get(service.short_id) or Incoming(still=_as_of_now(service, seen))
            incoming[service.short_id] = earlier._replace(nodes=earlier.nodes | selected)
    return incoming


def after_look(incoming: Mapping[str, Incoming], seen: Snapshot) -> dict[str, Incoming]:
    """Drops the Nodes that have become targets. Drops all of a Service's Nodes once its targets stop changing."""
    later = {}
    for service in (service for service in seen.services if service.short_id in incoming):
        nodes, still = incoming[service.short_id]
        if (current := _as_of_now(service, seen)).targets != still.targets:
            still = current
        found = _balancers(service, seen)
        shown = {n.short_id for n in seen.nodes.values() for b in found if own_target(b, n) is not None}
        awaited = frozenset() if has_stood_still(still, seen) else nodes - shown
        later[service.short_id] = Incoming(awaited, still)
    return later


def may_arrive(node: Node, service: Service, incoming: Mapping[str, Incoming]) -> bool:
    return not incoming.get(service.short_id, Incoming()).nodes.isdisjoint({node.short_id, EVERY_NODE})


def _awaited(moving: Collection[Node], service: Service, seen: Snapshot) -> list[Node]:
    """The moving Nodes that the Service expects, and that its load balancer lacks and has room for."""
    if service.selector_fault:
        return []
    expected = [
        n for n in moving if is_expected(service.selector, n) and n.server_id not in seen.deleted_servers
    ]
    if _is_being_set_up(service, seen):
        return expected
    names = {node.name for node in moving}
    staying = [node for node in seen.expected(service) if node.name not in names]
    # A target that leaves makes room, even for a Node that is excluded along with it.
    with_room = [
        b for b in _balancers(service, seen) if not is_full(b, compare(staying, b, seen.nodes.values()))
    ]
    return [node for node in expected if any(_lacks(b, node, service, seen) for b in with_room)]


def _lacks(balancer: LoadBalancer, node: Node, service: Service, seen: Snapshot) -> bool:
    if own_target(balancer, node) is not None:
        return False
    if not hides_its_target(node):
        return True
    hidden = sum(hides_its_target(n) and own_target(balancer, n) is None for n in seen.expected(service))
    return len(unexplained_ips(balancer, seen.nodes.values())) < hidden


def _is_being_set_up(service: Service, seen: Snapshot) -> bool:
    return not (service.provisioned or service.selector_fault) and seen.now < service.created + BUSY_FOR


def _as_of_now(service: Service, seen: Snapshot) -> Stillness:
    return Stillness(targets_digest(_balancers(service, seen)), math.ceil(seen.now))


def _balancers(service: Service, seen: Snapshot) -> Collection[LoadBalancer]:
    return (seen.balancers or Balancers()).of(service)
