"""Chooses the Nodes that must go on serving a load balancer."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice

from labelprop.core.balancers.targets import can_be_target, health, in_rotation
from labelprop.core.model import LoadBalancer, Node, Service
from labelprop.core.planning.context import GuardContext

_MOST_COMBINATIONS = 20_000


def keeper_sets(
    service: Service,
    balancer: LoadBalancer | None,
    leaving: Collection[str],
    context: GuardContext,
    labelled: Mapping[str, Node] = {},
) -> Iterator[frozenset[str]]:
    """At least one Node in each set must remain a target. With no load balancer to look at, Nodes alone decide.

    `labelled` has the joining Nodes that the plan labels, as they will then be. No other joining Node counts.
    """
    seen = context.seen
    selector = service.selector

    def exists(node: Node) -> bool:
        """A deletion during a list can hide a live server, so one that Hetzner shows as a target can be kept."""
        is_shown = balancer is not None and health(balancer, node) is not None
        return node.server_id not in context.deleted_servers or (is_shown and node.name in leaving)

    def is_sure(node: Node) -> bool:
        earlier = context.recent.earlier.get(node.name, ())
        # A slow HCCM may yet remove a Node that was out for a moment.
        was_out = balancer and context.was_just_taken_out(node) and not context.is_being_taken_out(node)
        return (
            node.ready
            and not was_out
            and all(state and selector.matches(state.labels) and in_rotation(state) for state in earlier)
        )

    def may_stay(node: Node) -> bool:
        after = labelled.get(node.name)
        return not node.joining or (
            after is not None and selector.matches(after.labels) and in_rotation(after)
        )

    matching = [node for node in context.matching(selector) if may_stay(node)]
    if balancer:
        reached = balancer.selected.union(balancer.targets)
        shown = (
            n for n in matching if n.server_id in reached or (n.is_robot and health(balancer, n) is not None)
        )
        pool = [node for node in shown if can_be_target(node) and exists(node)]
        if not pool:  # Then the expected Nodes are about to become its targets.
            pool = [node for node in matching if can_be_target(node) and exists(node)]
    else:
        pool = [node for node in matching if in_rotation(node) and exists(node)]
        # Whether HCCM makes a Robot server a target depends on settings that we cannot see.
        if not (seen.balancers and service.name in seen.balancers.foreign):
            pool = [node for node in pool if node.server_id is not None] or pool

    # The surest kind of Node that there is decides. With no Ready Node at all we still keep one: a
    # control-plane outage makes every Node NotReady while they all serve.
    kinds: tuple[Callable[[Node], bool], ...] = (is_sure, lambda node: node.ready, lambda node: True)
    for kind in kinds:
        fitting = [node for node in pool if kind(node)]
        if free := frozenset(node.name for node in fitting if not context.is_being_taken_out(node)):
            yield free
            return
        # Some process has begun to take these out. If it was this one, it stops. If not, they will go, so
        # another Node must stay as well.
        if ours := frozenset(node.name for node in fitting if node.name in leaving):
            yield ours
    # Only departing Nodes are left. HCCM has not noticed them yet, and any exclusion would make it look.
    for node in matching:
        if node.name in leaving and (health(balancer, node) is not None if balancer else exists(node)):
            yield frozenset([node.name])


def best_by_nodes_alone(nodes: Iterable[Node], context: GuardContext) -> frozenset[str]:
    """Those of these Nodes that are likeliest to serve, when no load balancer has been looked at."""
    pool = [node for node in nodes if in_rotation(node) and node.server_id not in context.deleted_servers]
    pool = [node for node in pool if node.server_id is not None] or pool
    return frozenset(node.name for node in [node for node in pool if node.ready] or pool)


def fewest(sets: Sequence[frozenset[str]]) -> frozenset[str]:
    """The smallest set with a Node from each of these; greedy where that would take too long. Ties go by name."""
    distinct = list(set(sets))
    greedy: set[str] = set()
    while unmet := [keepers for keepers in distinct if keepers.isdisjoint(greedy)]:
        uses = Counter(name for keepers in unmet for name in keepers)
        greedy.add(min(uses, key=lambda name: (-uses[name], name)))
    if len(greedy) <= 2:  # Had one Node been enough, greedy would have taken it.
        return frozenset(greedy)

    by_use: dict[tuple[bool, ...], str] = {}
    for name in sorted(frozenset().union(*distinct)):
        by_use.setdefault(tuple(name in keepers for keepers in distinct), name)
    smaller = (c for size in range(2, len(greedy)) for c in combinations(by_use.values(), size))
    for choice in islice(smaller, _MOST_COMBINATIONS):
        if not any(keepers.isdisjoint(choice) for keepers in distinct):
            return frozenset(choice)
    return frozenset(greedy)
