"""Chooses the Nodes that must go on serving a load balancer."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice
from operator import attrgetter

from labelprop.core.balancers.ranks import ports_of, rank_of
from labelprop.core.balancers.record import unsettled_prompt
from labelprop.core.balancers.targets import can_be_target, expected_targets, health, in_rotation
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

    unsettled = unsettled_prompt(service, seen.balancers, context.now) if seen.balancers else None
    at_risk = (
        unsettled.may_remove(expected_targets(service, context.matching(selector))) if unsettled else set()
    )

    def may_go(node: Node) -> bool:
        """A slow HCCM may yet remove a Node that was out for a moment."""
        earlier = context.recent.earlier.get(node.name, ())
        was_out = balancer and context.was_just_taken_out(node) and not context.is_being_taken_out(node)
        was_in = all(state and selector.matches(state.labels) and in_rotation(state) for state in earlier)
        return bool(was_out) or not was_in or node.name in at_risk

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

    if pool:
        going = {node.name for node in pool if may_go(node)}
        for port in ports_of(balancer, pool):
            ranks = {node.name: rank_of(node, balancer, port, may_go=node.name in going) for node in pool}
            # One of those that serve best now must stay, and so must one of those that will still be there later.
            for order in (attrgetter("for_now"), attrgetter("for_later")):
                yield from _best(pool, {name: order(rank) for name, rank in ranks.items()}, leaving, context)
        if not all(map(context.is_being_taken_out, pool)):
            return
    # Only departing Nodes are left. HCCM has not noticed them yet, and any exclusion would make it look.
    for node in matching:
        if node.name in leaving and (health(balancer, node) is not None if balancer else exists(node)):
            yield frozenset([node.name])


def _best(
    pool: Collection[Node],
    ranks: Mapping[str, tuple[bool, ...]],
    leaving: Collection[str],
    context: GuardContext,
) -> Iterator[frozenset[str]]:
    for least in sorted(set(ranks.values()), reverse=True):
        fitting = [node for node in pool if ranks[node.name] >= least]
        if free := frozenset(node.name for node in fitting if not context.is_being_taken_out(node)):
            yield free
            return
        # Some process has begun to take these out. If it was this one, it stops. If not, they will go, so
        # another Node must stay as well.
        if ours := frozenset(node.name for node in fitting if node.name in leaving):
            yield ours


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
