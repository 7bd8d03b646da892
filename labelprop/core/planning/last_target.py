"""The last target stays: no change of ours may leave a load balancer without a ready node."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice

from labelprop.core.balancers.targets import can_be_target, is_expected
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.labels.selector import Selector
from labelprop.core.model import Node, Service
from labelprop.core.plan import Change, NodePlan, Plan
from labelprop.core.planning.context import GuardContext
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import some

# Stands in for the Services when we may not read them.
_ANY_SERVICE = Service("")
_MOST_COMBINATIONS = 20_000


def keep_last_target(plan: Plan, situation: GuardContext) -> Plan:
    services = situation.seen.services
    if services is None:
        message = (
            "we may not read Services, so the last-target rule only keeps one Node from being excluded and "
            "cannot see node selectors. Grant list and watch on services."
        )
        plan = plan.amend(problems=[Problem(Reason.SERVICES_UNREADABLE, message)])
        services = [_ANY_SERVICE]
    if not services:
        return plan

    by_label: dict[str, list[tuple[Node, Change]]] = defaultdict(list)
    for node_plan in plan.nodes:
        for change in node_plan.changes:
            if not (change.held or change.key.effect):
                by_label[change.key.name].append((node_plan.node, change))

    needs: list[tuple[Service, frozenset[str]]] = []
    staying = set()
    for service in services:
        if not service.selector_fault and (leaving := _leaving(service.selector, by_label)):
            for keepers in _needs(service, leaving, situation):
                if keepers <= leaving:
                    needs.append((service, keepers))
                else:
                    staying.add(min(keepers - leaving))
    kept = _fewest([keepers for _, keepers in needs])
    return replace(plan, relied_on=kept | staying).amend(
        _keep(node_plan, [service for service, keepers in needs if node_plan.node.name in keepers])
        for node_plan in plan.nodes
        if node_plan.node.name in kept
    )


def _takes_out(selector: Selector, change: Change) -> bool:
    """A selector is a conjunction with one key to a term, so each change can be judged by itself."""
    if change.key.effect:
        return False
    return (change.key == EXCLUDE and change.is_take_out) or any(
        term.key == change.key.name and not term.accepts(change.new) for term in selector.requirements
    )


def _leaving(selector: Selector, by_label: Mapping[str, Sequence[tuple[Node, Change]]]) -> set[str]:
    return {
        node.name
        for name in {EXCLUDE.name, *(term.key for term in selector.requirements)}
        for node, change in by_label.get(name, ())
        if selector.matches(node.labels) and not node.excluded and _takes_out(selector, change)
    }


def _needs(service: Service, leaving: set[str], situation: GuardContext) -> Iterator[frozenset[str]]:
    """Sets of Nodes, one of each of which must stay for this Service's sake."""
    recent, selector = situation.recent, service.selector

    def settled(node: Node) -> bool:
        earlier = recent.earlier.get(node.name, ())
        return node.ready and all(is_expected(selector, state) for state in earlier)

    # The surest kind of target that the Service has decides. With no Ready Node at all we still keep one:
    # a control-plane outage makes every Node NotReady while they all serve.
    kinds: tuple[Callable[[Node], bool], ...] = (
        lambda node: settled(node) and node.server_id in recent.targets.get(service.name, (node.server_id,)),
        settled,
        lambda node: node.ready,
        lambda node: True,
    )
    expected = []
    for node in situation.seen.nodes.values():
        # A Robot server is a target only under HCCM settings that we cannot see, so we never rely on one.
        if selector.matches(node.labels) and node.server_id is not None and can_be_target(node):
            if node.name not in leaving and kinds[0](node):
                yield frozenset([node.name])
                return
            expected.append(node)
    for kind in kinds:
        if names := frozenset(node.name for node in expected if kind(node)):
            yield names
            return
    # Only departing Nodes are left. HCCM has not noticed them yet, and any exclusion would make it look.
    yield from (frozenset([name]) for name in leaving)


def _fewest(needs: Sequence[frozenset[str]]) -> frozenset[str]:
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


def _keep(node_plan: NodePlan, services: Sequence[Service]) -> NodePlan:
    held = [c for c in node_plan.writes if any(_takes_out(service.selector, c) for service in services)]
    names = {service.name for service in services}
    whose = "the cluster's load balancers" if _ANY_SERVICE in services else f"Service {some(names)}"
    edits = [f"{c.key.name}-" if c.new is None else c.key.spell(c.new) for c in held]
    command = shlex.join(["kubectl", "label", "--overwrite", "node", node_plan.node.name, *edits])
    message = (
        f"it is the last target of {whose}, and stays one until another ready Node can serve. "
        f"If you really mean it: {command}"
    )
    return node_plan.hold(Reason.LAST_TARGET, held.__contains__).report(Reason.LAST_TARGET, message)
