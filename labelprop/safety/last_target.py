"""The last target stays: no change of ours may leave a load balancer without a node that serves."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from labelprop.balancers.compare import still_selected, still_targeted
from labelprop.balancers.landing import unsettled_nodes, unsettled_until
from labelprop.balancers.targets import expected_targets, health, ports_of, rank_of
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Balancers, LoadBalancer, Node, Service
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Problem, Reason
from labelprop.model.selector import Selector
from labelprop.model.text import some
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.advice import awaiting_targets, by_hand, how_to_prompt, is_applied_by_kops
from labelprop.safety.keepers import best_by_nodes_alone, few_that_serve_all, keeper_sets
from labelprop.safety.leftover_targets import guard_lifts, hold_exclusions

Leaving = Mapping[Service, Collection[str]]


def keep_last_target(plan: Plan, seen: Snapshot) -> Plan:
    services = [service for service in seen.services if not service.selector_fault]
    if not services:
        return plan
    if seen.balancers is None and unsettled_until(_moving(plan), seen):
        # Unless the targets show that HCCM's last update has landed, nothing could rely on these Nodes for a while.
        plan = replace(plan, needs_balancers=True)
    plan = guard_lifts(plan, services, seen)
    plan = _keep_one_joining(plan, services, seen)
    if not _leaving(plan, services):
        return plan
    if (balancers := seen.balancers) is None:
        return replace(plan, needs_balancers=True)
    if fault := seen.memory.fault:  # It would say whether HCCM is still at work on the other targets.
        return _hold_all(plan, services, Problem(Reason.MEMORY_UNREADABLE, fault))
    if unread := balancers.failure or _why_project_may_be_wrong(balancers, seen):
        message = f"no Node is taken out of a load balancer until their targets can be read: {unread}"
        return _hold_all(plan, services, Problem(Reason.LAST_TARGET, message, "unread"))
    plan = hold_exclusions(plan, services, balancers, seen)
    plan = _keep_one_each(plan, _leaving(plan, services), balancers, seen)
    excluded = (p.node for p in plan.nodes if any(change.is_exclusion for change in p.writes))
    plan = plan.amend(problems=still_targeted(excluded, balancers.by_service, seen.config.codec))
    return plan.amend(problems=_left_in_selector_targets(plan, _leaving(plan, services), balancers))


def leaving_nodes(plan: Plan, services: Sequence[Service]) -> frozenset[str]:
    """The Nodes that the plan takes out of some load balancer."""
    return frozenset().union(*_leaving(plan, services).values())


def _moving(plan: Plan) -> list[Node]:
    """The Nodes whose exclusion the plan sets or lifts. A joining Node never waits for the load balancers."""
    return [p.node for p in plan.nodes if not p.node.joining and any(c.moves_exclusion for c in p.writes)]


def _left_in_selector_targets(plan: Plan, leaving: Leaving, balancers: Balancers) -> Iterator[Problem]:
    for service, names in leaving.items():
        after = (p.after() for p in plan.nodes if p.node.name in names)
        yield from still_selected(after, service, balancers.of(service))


def _why_project_may_be_wrong(balancers: Balancers, seen: Snapshot) -> str:
    """To a token of another project, every load balancer of ours looks like someone else's."""
    may_be_wrong = balancers.foreign and seen.may_be_another_project
    return (
        "they are not in this Hetzner project, and nor is any Node's server. Check the token."
        if may_be_wrong
        else ""
    )


def takes_out(selector: Selector, node: Node, change: Change) -> bool:
    """A selector is a conjunction with one key to a term, so each change can be judged by itself."""
    # An exclusion makes HCCM look at every Service, so it concerns them all.
    return change.is_exclusion or (
        not (change.key.effect or node.excluded or node.joining)
        and any(
            term.key == change.key.name and not term.accepts(change.new) for term in selector.requirements
        )
        and selector.matches(node.labels)
    )


def _leaving(plan: Plan, services: Sequence[Service]) -> dict[Service, set[str]]:
    """For each Service that this plan concerns, the Nodes that it would take out. A joining Node is no target."""
    keys = {EXCLUDE.name, *(term.key for service in services for term in service.selector.requirements)}
    by_label: dict[str, list[tuple[Node, Change]]] = defaultdict(list)
    for node_plan in plan.nodes:
        if node_plan.node.joining:
            continue
        for change in node_plan.changes:
            if change.key.name in keys and not (change.held or change.key.effect):
                by_label[change.key.name].append((node_plan.node, change))

    found: dict[Selector, set[str]] = {}
    if by_label:
        for selector in {service.selector for service in services}:
            found[selector] = {
                node.name
                for name in {EXCLUDE.name, *(term.key for term in selector.requirements)}
                for node, change in by_label.get(name, ())
                if (change.key == EXCLUDE or selector.matches(node.labels))
                and takes_out(selector, node, change)
            }
    return {service: found[service.selector] for service in services if found.get(service.selector)}


def _hold_all(plan: Plan, services: Sequence[Service], problem: Problem) -> Plan:
    selectors = {service.selector for service in services}

    def hold(p: NodePlan) -> NodePlan:
        return p.hold(problem.reason, lambda change: any(takes_out(s, p.node, change) for s in selectors))

    return plan.amend((hold(p) for p in plan.nodes if not p.node.joining), [problem])


def _labelled_by(plan: Plan) -> dict[str, Node]:
    """The joining Nodes that this plan gives their first keys, as they will then be."""
    return {p.node.name: p.after() for p in plan.nodes if p.node.joining and p.writes}


def _keep_one_joining(plan: Plan, services: Sequence[Service], seen: Snapshot) -> Plan:
    """Of Nodes that all join with an exclusion, one stays for a Service that has no other.

    This goes by the Nodes alone, since a joining Node waits neither for the load balancers nor for the memory.
    """
    excluding = {p.node.name for p in plan.nodes if p.node.joining and any(c.is_exclusion for c in p.writes)}
    if not excluding:
        return plan
    labelled = _labelled_by(plan)
    unmet = []
    for service in services:
        nodes = (labelled.get(name, node) for name, node in seen.nodes.items())
        selected = (seen.nodes[n.name] for n in nodes if service.selector.matches(n.labels))
        if (keepers := best_by_nodes_alone(selected, seen)) and keepers <= excluding:
            unmet.append((service, keepers))
    return _keep_fewest(plan, unmet, seen)[0]


def _keep_one_each(plan: Plan, leaving: Leaving, balancers: Balancers, seen: Snapshot) -> Plan:
    unmet: list[tuple[Service, frozenset[str]]] = []
    staying: set[str] = set()
    labelled = _labelled_by(plan)
    for service, names in leaving.items():
        if not any(service.selector.matches(seen.nodes[name].labels) for name in names):
            continue
        for balancer in balancers.of(service) or [None]:
            for keepers in keeper_sets(service, balancer, names, seen, labelled):
                if others := keepers.difference(names):
                    staying.add(min(others & staying or others))
                else:
                    unmet.append((service, keepers))
    plan, kept = _keep_fewest(plan, unmet, seen)
    return replace(plan, relied_on=kept | staying)


def _keep_fewest(
    plan: Plan, unmet: Sequence[tuple[Service, frozenset[str]]], seen: Snapshot
) -> tuple[Plan, frozenset[str]]:
    """Holds as few Nodes as will leave each of these Services one of its keepers, and says which."""
    kept = few_that_serve_all([keepers for _, keepers in unmet])
    held = (
        _keep(p, [service for service, keepers in unmet if p.node.name in keepers], plan, seen)
        for p in plan.nodes
        if p.node.name in kept
    )
    return plan.amend(held), kept


def _keep(node_plan: NodePlan, services: Sequence[Service], plan: Plan, seen: Snapshot) -> NodePlan:
    node = node_plan.node
    selectors = {service.selector for service in services}
    held = [c for c in node_plan.writes if any(takes_out(selector, node, c) for selector in selectors)]
    names = {service.name for service in services}
    whose = f"Service {some(names)}"
    sentences = [f"it is the last target of {whose}, and stays one until another ready Node serves."]
    if any(map(is_applied_by_kops, held)):
        sentences = [
            f"it is the last target of {whose}, so we hold this change. kops-controller makes it all the same."
        ]
    sentences += islice(_last_healthy(node, services, plan, seen), 1)
    if unsettled := set().union(*(unsettled_nodes(service, seen) for service in services)) - {node.name}:
        sentences.append(
            f"HCCM may still be updating the target of {some(unsettled)}, for up to half a minute."
        )
    if not seen.config.follow_targets:
        sentences += [how_to_prompt(s, seen) for s in islice(awaiting_targets(services, plan, seen), 3)]
    message = " ".join([*sentences, by_hand(node_plan, held, seen)])
    return node_plan.hold(Reason.LAST_TARGET, held.__contains__).report(Reason.LAST_TARGET, message)


def _last_healthy(node: Node, services: Sequence[Service], plan: Plan, seen: Snapshot) -> Iterator[str]:
    """Says so where other targets would stay, but fail their health check."""
    after = plan.nodes_after(seen.nodes).values()
    for service in services:
        staying = expected_targets(service, after)
        for balancer in (seen.balancers or Balancers()).of(service):
            for port in ports_of(balancer, [node]):
                is_last = not any(rank_of(other, balancer, port).is_healthy for other in staying)
                if (
                    is_last
                    and rank_of(node, balancer, port).is_healthy
                    and ports_of(balancer, staying) != [None]
                ):
                    advice = _advice(balancer, staying, port)
                    yield f"Without it there would be no healthy target on port {port}. {advice}"


def _advice(balancer: LoadBalancer, staying: Iterable[Node], port: int | None) -> str:
    if unchecked := [
        node.name for node in staying if (health(balancer, node) or {}).get(port or 0) == "unknown"
    ]:
        return f"Hetzner has not checked the health of {some(unchecked)} yet. Wait a moment, and try again."
    return "Under externalTrafficPolicy: Local, move one of the Service's pods to another Node first."
