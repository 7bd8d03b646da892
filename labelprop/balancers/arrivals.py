"""Which excluded Nodes HCCM may still add to a load balancer.

A Node that is expected, and is no target, may be on its way in, whatever the cause. An exclusion does not stop that
update, and hides that it is due. So such a Node is noted in the memory as we exclude it. It stays there until it has
arrived, or the load balancer's targets have stood still.
"""

import math
from collections.abc import Collection, Mapping

from labelprop.balancers.compare import compare, is_full
from labelprop.balancers.landing import has_stood_still
from labelprop.balancers.record import targets_digest
from labelprop.balancers.targets import hides_its_target, own_target, unexplained_ips
from labelprop.model.memory import BUSY_FOR, EVERY_NODE, Arrivals, Stillness
from labelprop.model.objects import Balancers, LoadBalancer, Node, Service
from labelprop.model.rotation import is_expected
from labelprop.planning.snapshot import Snapshot


def after_moving(moving: Collection[Node], seen: Snapshot) -> Mapping[str, Arrivals]:
    """What to remember when we are about to set or lift these Nodes' exclusions."""
    if not moving:
        return seen.memory.arrivals
    ids = {node.short_id for node in moving}
    arrivals = {key: entry._replace(nodes=entry.nodes - ids) for key, entry in seen.memory.arrivals.items()}
    for service in seen.services:
        if awaited := {node.short_id for node in _awaited(moving, service, seen)}:
            earlier = arrivals.get(service.short_id, Arrivals())
            arrivals[service.short_id] = Arrivals(earlier.nodes | awaited, _as_of_now(service, seen))
    return arrivals


def to_watch(drained: Collection[Node], seen: Snapshot) -> dict[str, Arrivals]:
    """What the memory has, and these Nodes for each Service that HCCM is still setting up, whoever excluded them."""
    arrivals = dict(seen.memory.arrivals)
    for service in (service for service in seen.services if _is_being_set_up(service, seen)):
        if selected := {node.short_id for node in drained if service.selector.matches(node.labels)}:
            earlier = arrivals.get(service.short_id) or Arrivals(still=_as_of_now(service, seen))
            arrivals[service.short_id] = earlier._replace(nodes=earlier.nodes | selected)
    return arrivals


def after_look(arrivals: Mapping[str, Arrivals], seen: Snapshot) -> dict[str, Arrivals]:
    """Without the Nodes that have arrived, which are ordinary targets now, and those that are no longer coming."""
    later = {}
    for service in (service for service in seen.services if service.short_id in arrivals):
        nodes, still = arrivals[service.short_id]
        if (current := _as_of_now(service, seen)).targets != still.targets:
            still = current
        found = _balancers(service, seen)
        shown = {n.short_id for n in seen.nodes.values() for b in found if own_target(b, n) is not None}
        later[service.short_id] = Arrivals(
            frozenset() if has_stood_still(still, seen) else nodes - shown, still
        )
    return later


def may_arrive(node: Node, service: Service, arrivals: Mapping[str, Arrivals]) -> bool:
    return not arrivals.get(service.short_id, Arrivals()).nodes.isdisjoint({node.short_id, EVERY_NODE})


def _awaited(moving: Collection[Node], service: Service, seen: Snapshot) -> list[Node]:
    """Those of these Nodes that the Service expects, and that its load balancer lacks and has room for."""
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
