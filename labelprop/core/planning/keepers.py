"""Chooses the Nodes that must go on serving a load balancer."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations, islice

from labelprop.core.balancers.targets import can_be_target, health, in_rotation
from labelprop.core.model import LoadBalancer, Node, Service
from labelprop.core.planning.context import GuardContext

_MOST_COMBINATIONS = 20_000


def needs(
    service: Service, balancer: LoadBalancer | None, leaving: Collection[str], context: GuardContext
) -> Iterator[frozenset[str]]:
    """Sets of Nodes, one of each of which must stay. With no load balancer to look at, Nodes alone decide."""
    seen, selector = context.seen, service.selector

    def exists(node: Node) -> bool:
        return node.server_id not in context.deleted_servers

    def is_free(node: Node) -> bool:
        return not context.is_being_taken_out(node)

    def is_sure(node: Node) -> bool:
        earlier = context.recent.earlier.get(node.name, ())
        return (
            node.ready
            and exists(node)
            and all(state and selector.matches(state.labels) and in_rotation(state) for state in earlier)
            and (not context.was_just_taken_out(node) if balancer else is_free(node))
        )

    matching = [node for node in seen.nodes.values() if selector.matches(node.labels)]
    if balancer:
        expected = [node for node in matching if can_be_target(node)]
        targets = [node for node in expected if health(balancer, node) is not None]
        pool = targets or [node for node in expected if exists(node)]  # Those are about to become targets.
    else:
        pool = [node for node in matching if in_rotation(node) and exists(node)]
        # Whether HCCM makes a Robot server a target depends on settings that we cannot see.
        if not (seen.balancers and service.name in seen.balancers.foreign):
            pool = [node for node in pool if node.server_id is not None] or pool

    # The surest kind of Node that there is decides. With no Ready Node at all we still keep one: a
    # control-plane outage makes every Node NotReady while they all serve.
    kinds: tuple[Callable[[Node], bool], ...] = (
        is_sure,
        lambda node: is_free(node) and exists(node) and node.ready,
        lambda node: is_free(node) and exists(node),
        lambda node: node.name in leaving,
    )
    for kind in kinds:
        if names := frozenset(node.name for node in pool if kind(node)):
            yield names
            return
    # Only departing Nodes are left. HCCM has not noticed them yet, and any exclusion would make it look.
    for node in matching:
        if node.name in leaving and (health(balancer, node) is not None if balancer else exists(node)):
            yield frozenset([node.name])


def fewest(needs: Sequence[frozenset[str]]) -> frozenset[str]:
    """The smallest set with a Node from each need; greedy where that would take too long. Ties go by name."""
    distinct = list(set(needs))
    greedy: set[str] = set()
    while unmet := [need for need in distinct if need.isdisjoint(greedy)]:
        uses = Counter(name for need in unmet for name in need)
        greedy.add(min(uses, key=lambda name: (-uses[name], name)))
    if len(greedy) <= 2:  # Had one Node been enough, greedy would have taken it.
        return frozenset(greedy)

    by_use: dict[tuple[bool, ...], str] = {}
    for name in sorted(frozenset().union(*distinct)):
        by_use.setdefault(tuple(name in need for need in distinct), name)
    smaller = (c for size in range(2, len(greedy)) for c in combinations(by_use.values(), size))
    for choice in islice(smaller, _MOST_COMBINATIONS):
        if not any(need.isdisjoint(choice) for need in distinct):
            return frozenset(choice)
    return frozenset(greedy)
