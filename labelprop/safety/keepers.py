"""Chooses the Nodes that must go on serving a load balancer."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from labelprop.balancers.landing import unsettled_nodes
from labelprop.balancers.targets import can_be_target, health, in_rotation, ports_of, rank_of
from labelprop.model.objects import LoadBalancer, Node, Service
from labelprop.planning.snapshot import Snapshot


def keeper_sets(
    service: Service,
    balancer: LoadBalancer | None,
    leaving: Collection[str],
    seen: Snapshot,
    labelled: Mapping[str, Node],
) -> Iterator[frozenset[str]]:
    """At least one Node in each set must remain a target. With no load balancer to look at, Nodes alone decide.

    `labelled` has the joining Nodes that the plan labels, as they will then be. No other joining Node counts.
    """
    selector = service.selector

    def exists(node: Node) -> bool:
        """A deletion during a list can hide a live server, so one that Hetzner shows as a target can be kept."""
        is_shown = balancer is not None and health(balancer, node) is not None
        return node.server_id not in seen.deleted_servers or (is_shown and node.name in leaving)

    def may_stay(node: Node) -> bool:
        after = labelled.get(node.name)
        return not node.joining or (
            after is not None and selector.matches(after.labels) and in_rotation(after)
        )

    matching = [node for node in seen.matching(selector) if may_stay(node)]
    if balancer:
        pool = [node for node in matching if can_be_target(node) and exists(node)]
        # With none of them shown yet, they are all about to become its targets.
        pool = [node for node in pool if _is_target(node, balancer)] or pool
    else:
        pool = [node for node in matching if in_rotation(node) and exists(node)]
        # Whether HCCM makes a Robot server a target depends on settings that we cannot see.
        if not (seen.balancers and service.name in seen.balancers.foreign):
            pool = [node for node in pool if node.server_id is not None] or pool

    if not pool:
        # Only departing Nodes are left. HCCM has not noticed them yet, and any exclusion would make it look.
        for node in matching:
            if node.name in leaving and (health(balancer, node) is not None if balancer else exists(node)):
                yield frozenset([node.name])
        return
    unsettled = unsettled_nodes(service, seen) if balancer else set()
    for port in ports_of(balancer, pool):
        ranks = {node.name: rank_of(node, balancer, port, may_go=node.name in unsettled) for node in pool}
        # One of those that serve best now must stay, and so must one of those that will still be there later.
        for order in (attrgetter("for_now"), attrgetter("for_later")):
            best = max(map(order, ranks.values()))
            yield frozenset(name for name, rank in ranks.items() if order(rank) == best)


def best_by_nodes_alone(nodes: Iterable[Node], seen: Snapshot) -> frozenset[str]:
    """Those of these Nodes that are likeliest to serve, when no load balancer has been looked at."""
    pool = [node for node in nodes if in_rotation(node) and node.server_id not in seen.deleted_servers]
    pool = [node for node in pool if node.server_id is not None] or pool
    return frozenset(node.name for node in [node for node in pool if node.ready] or pool)


def few_that_serve_all(sets: Sequence[frozenset[str]]) -> frozenset[str]:
    """A Node from each of these sets. It prefers Nodes that are in many of them, and ties go by name."""
    distinct = set(sets)
    chosen: set[str] = set()
    while unmet := [keepers for keepers in distinct if keepers.isdisjoint(chosen)]:
        uses = Counter(name for keepers in unmet for name in keepers)
        chosen.add(min(uses, key=lambda name: (-uses[name], name)))
    return frozenset(chosen)


def _is_target(node: Node, balancer: LoadBalancer) -> bool:
    if node.is_robot:
        return health(balancer, node) is not None
    return node.server_id in balancer.targets or node.server_id in balancer.selected
