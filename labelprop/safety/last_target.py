"""The last target stays: no change of ours may leave a load balancer without a node that serves."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from operator import attrgetter

from labelprop.balancers.compare import manual_changes_at_risk, still_selected, still_targeted
from labelprop.balancers.landing import unsettled_nodes
from labelprop.balancers.prompts import awaits_targets, how_to_prompt
from labelprop.balancers.targets import health, ports_of, rank_of
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Balancers, LoadBalancer, Node, Service
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.rotation import can_be_target, expected_targets, in_rotation
from labelprop.model.selector import Selector
from labelprop.model.text import some
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.holds import how_to_override, is_applied_by_kops
from labelprop.safety.leftover_targets import guard_lifts, hold_exclusions

Leaving = Mapping[Service, Collection[str]]
_ANOTHER_PROJECT = "they are not in this Hetzner project, and nor is any Node's server. Check the token."


def keep_last_target(plan: Plan, seen: Snapshot) -> Plan:
    services = [service for service in seen.services if not service.selector_fault]
    if not services:
        return plan
    if _moving(plan):
        seen.need_balancers()  # They show what HCCM's update will undo, and if its last update has landed.
    return _warn_of_manual_changes(_keep_last_target(plan, services, seen), services, seen)


def _warn_of_manual_changes(plan: Plan, services: Sequence[Service], seen: Snapshot) -> Plan:
    """Setting or lifting an exclusion makes HCCM update every load balancer. It goes ahead, with a warning."""
    if not (moving := _moving(plan)):
        return plan
    first = next(node_plan for node_plan in plan.nodes if node_plan.node is moving[0])
    cause = "lifting its exclusion" if first.node.excluded else "excluding it"
    for service in services:
        for balancer in seen.need_balancers().of(service):
            if undone := manual_changes_at_risk(service, balancer, seen.nodes.values()):
                message = (
                    f"{cause} makes HCCM update the load balancer of Service {service.name}, and {undone}."
                )
                first = first.report(Reason.UNDOES_MANUAL_CHANGES, message, service.name)
    return plan.amend([first])


def _keep_last_target(plan: Plan, services: Sequence[Service], seen: Snapshot) -> Plan:
    plan = guard_lifts(plan, services, seen)
    plan = keep_one_gated_node(plan, seen)
    if not _leaving(plan, services):
        return plan
    balancers = seen.need_balancers()
    if fault := seen.memory.fault:  # Only the memory says whether HCCM is still changing other targets.
        return _hold_all(plan, services, Problem(Reason.MEMORY_UNREADABLE, fault))
    # To a token of another project, every load balancer of ours looks like someone else's.
    if balancers.failure or (balancers.foreign and seen.may_be_another_project):
        unread = balancers.failure or _ANOTHER_PROJECT
        message = f"no Node is taken out of a load balancer until their targets can be read: {unread}"
        return _hold_all(plan, services, Problem(Reason.LAST_TARGET, message, "unread"))
    plan = hold_exclusions(plan, services, balancers, seen)
    plan = _keep_one_each(plan, _leaving(plan, services), balancers, seen)
    excluded = (p.node for p in plan.nodes if any(change.is_exclusion for change in p.writes))
    problems = list(still_targeted(excluded, balancers.by_service, seen.config.codec))
    for service, names in _leaving(plan, services).items():
        after = (p.after() for p in plan.nodes if p.node.name in names)
        problems += still_selected(after, service, balancers.of(service))
    return plan.amend(problems=problems)


def leaving_nodes(plan: Plan, services: Sequence[Service]) -> frozenset[str]:
    """The Nodes that the plan takes out of some load balancer."""
    return frozenset().union(*_leaving(plan, services).values())


def _moving(plan: Plan) -> list[Node]:
    """The Nodes whose exclusion the plan sets or lifts.

    Gated joins are left out, since they never wait for the load balancers.
    """
    return [p.node for p in plan.nodes if not p.is_gated_join and any(c.moves_exclusion for c in p.writes)]


def takes_out(selector: Selector, node: Node, change: Change) -> bool:
    """Whether the change takes the Node out of a Service with this selector. Each term has only one key."""
    if change.is_exclusion:  # It makes HCCM look at every Service, so it concerns them all.
        return True
    if change.key.effect or node.excluded or node.gated_from_start:
        return False
    breaks_a_term = any(t.key == change.key.name and not t.accepts(change.new) for t in selector.requirements)
    return breaks_a_term and selector.matches(node.labels)


def _leaving(plan: Plan, services: Sequence[Service]) -> dict[Service, set[str]]:
    """For each Service that this plan concerns, the Nodes that it would take out.

    A gated join is left to `keep_one_gated_node`.
    """
    keys = {EXCLUDE.name, *(term.key for service in services for term in service.selector.requirements)}
    by_label: dict[str, list[tuple[Node, Change]]] = defaultdict(list)
    for node_plan in plan.nodes:
        if node_plan.is_gated_join:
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
    joins = {p.node.name for p in plan.nodes if p.is_gated_join}
    leaving = plan.pick(
        lambda node, c: node.name not in joins and any(takes_out(s, node, c) for s in selectors)
    )
    return plan.hold(leaving, problem)


def _labelled_by(plan: Plan) -> dict[str, Node]:
    """The gated Nodes that this plan gives their first keys, as they will then be."""
    return {p.node.name: p.after() for p in plan.nodes if p.is_gated_join and p.writes}


def keep_one_gated_node(plan: Plan, seen: Snapshot) -> Plan:
    """If all of a Service's Nodes are gated and due an exclusion, holds the exclusion of one Node.

    This goes by the Nodes alone, since a gated Node waits neither for the load balancers nor for the memory.
    """
    excluding = {p.node.name for p in plan.nodes if p.is_gated_join and any(c.is_exclusion for c in p.writes)}
    if not excluding:
        return plan
    labelled = _labelled_by(plan)
    unmet = []
    for service in (service for service in seen.services if not service.selector_fault):
        nodes = (labelled.get(name, node) for name, node in seen.nodes.items())
        selected = (seen.nodes[n.name] for n in nodes if service.selector.matches(n.labels))
        if (keepers := _likeliest_targets(selected, seen)) and keepers <= excluding:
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
            for keepers in _sets_to_keep(service, balancer, names, seen, labelled):
                if others := keepers.difference(names):
                    staying.add(min(others & staying or others))
                else:
                    unmet.append((service, keepers))
    plan, kept = _keep_fewest(plan, unmet, seen)
    relied_on = kept | staying
    going = set().union(*leaving.values())
    return plan.amend(replace(p, relies_on=relied_on) for p in plan.nodes if p.node.name in going)


def _keep_fewest(
    plan: Plan, unmet: Sequence[tuple[Service, frozenset[str]]], seen: Snapshot
) -> tuple[Plan, frozenset[str]]:
    """Each of these Services needs one Node of its set to stay. Holds as few Nodes as will do, and names them."""
    kept = _one_from_each([keepers for _, keepers in unmet])
    held = (
        _hold_as_last_target(p, [service for service, keepers in unmet if p.node.name in keepers], plan, seen)
        for p in plan.nodes
        if p.node.name in kept
    )
    return plan.amend(held), kept


def _hold_as_last_target(
    node_plan: NodePlan, services: Sequence[Service], plan: Plan, seen: Snapshot
) -> NodePlan:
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
        awaiting = (service for service in services if awaits_targets(service, plan, seen))
        sentences += [how_to_prompt(service, seen) for service in islice(awaiting, 3)]
    message = with_ways_out(" ".join(sentences), how_to_override(node_plan, held, seen))
    return node_plan.hold(Reason.LAST_TARGET, held.__contains__).report(Reason.LAST_TARGET, message)


def _last_healthy(node: Node, services: Sequence[Service], plan: Plan, seen: Snapshot) -> Iterator[str]:
    """Says so where other targets would stay, but fail their health check."""
    after = plan.nodes_after(seen.nodes).values()
    for service in services:
        staying = expected_targets(service, after)
        for balancer in (seen.balancers or Balancers()).of(service):
            for port in ports_of(balancer, [node]):
                is_healthy = rank_of(node, balancer, port).is_healthy
                is_last = not any(rank_of(other, balancer, port).is_healthy for other in staying)
                if is_healthy and is_last and ports_of(balancer, staying) != [None]:
                    advice = _advice(balancer, staying, port)
                    yield f"Without it there would be no healthy target on port {port}. {advice}"


def _advice(balancer: LoadBalancer, staying: Iterable[Node], port: int | None) -> str:
    states = {node.name: (health(balancer, node) or {}).get(port or 0) for node in staying}
    if unchecked := [name for name, state in states.items() if state == "unknown"]:
        return f"Hetzner has not checked the health of {some(unchecked)} yet. Wait a moment, and try again."
    return "Under externalTrafficPolicy: Local, move one of the Service's pods to another Node first."


def _sets_to_keep(
    service: Service,
    balancer: LoadBalancer | None,
    leaving: Collection[str],
    seen: Snapshot,
    labelled: Mapping[str, Node],
) -> Iterator[frozenset[str]]:
    """At least one Node in each set must remain a target. With no load balancer to look at, Nodes alone decide.

    `labelled` has the gated Nodes that the plan labels, as they will then be. No other gated Node is relied on.
    """
    selector = service.selector

    def exists(node: Node) -> bool:
        """A list can skip a live server, so a server that is still shown as a target may exist after all."""
        is_shown = balancer is not None and health(balancer, node) is not None
        return node.server_id not in seen.deleted_servers or (is_shown and node.name in leaving)

    def may_stay(node: Node) -> bool:
        after = labelled.get(node.name)
        if not node.gated_from_start or node.name in leaving:
            return True
        return after is not None and selector.matches(after.labels) and in_rotation(after)

    matching = [node for node in seen.matching(selector) if may_stay(node)]
    if balancer:
        pool = [node for node in matching if can_be_target(node) and exists(node)]
        # If none of them is a target yet, they are all about to be.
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
        # One of the best targets must stay. So must one of those that are not about to leave.
        for order in (attrgetter("for_now"), attrgetter("for_later")):
            best = max(map(order, ranks.values()))
            yield frozenset(name for name, rank in ranks.items() if order(rank) == best)


def _likeliest_targets(nodes: Iterable[Node], seen: Snapshot) -> frozenset[str]:
    """Of these Nodes, the ones that are likeliest to serve. For when no load balancer has been read."""
    pool = [node for node in nodes if in_rotation(node) and node.server_id not in seen.deleted_servers]
    pool = [node for node in pool if node.server_id is not None] or pool
    return frozenset(node.name for node in [node for node in pool if node.ready] or pool)


def _one_from_each(sets: Sequence[frozenset[str]]) -> frozenset[str]:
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
