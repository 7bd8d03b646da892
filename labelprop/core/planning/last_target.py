"""The last target stays: no change of ours may leave a load balancer without a node that serves."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from labelprop.core.balancers.compare import still_targeted
from labelprop.core.balancers.targets import (
    can_be_target,
    expected_targets,
    health,
    is_expected,
    is_healthy,
    own_target,
)
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.labels.selector import Selector
from labelprop.core.model import TARGETS_ANNOTATION, Balancers, LoadBalancer, Node, Service
from labelprop.core.plan import Change, NodePlan, Plan
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.keepers import fewest, needs
from labelprop.core.planning.match import may_be_another_project
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import quote, some

# Stands in for the Services when we may not read them.
_ANY_SERVICE = Service("")
_SERVICES_UNREADABLE = Problem(
    Reason.SERVICES_UNREADABLE,
    "we may not read Services, so the last-target rule only keeps one Node from being excluded and "
    "cannot see node selectors. Grant list and watch on services.",
)

Leaving = Mapping[Service, Collection[str]]


def keep_last_target(plan: Plan, context: GuardContext) -> Plan:
    seen, balancers = context.seen, context.seen.balancers
    services = [service for service in seen.services or () if not service.selector_fault]
    if seen.services is None:
        plan, services, balancers = plan.amend(problems=[_SERVICES_UNREADABLE]), [_ANY_SERVICE], Balancers()
    if not services:
        return plan
    plan = plan.amend(problems=_warn_of_lifts(plan, services, context))
    if not (leaving := _leaving(plan, services)):
        return plan
    plan = replace(plan, needs_balancers=seen.services is not None)

    if fault := seen.memory.fault:  # Another process may be relying on these very Nodes.
        return _hold_all(plan, services, Reason.MEMORY_UNREADABLE, Problem(Reason.MEMORY_UNREADABLE, fault))
    if balancers and (unread := balancers.failure or _why_doubted(balancers, context)):
        message = f"no Node is taken out of a load balancer until their targets can be read: {unread}"
        return _hold_all(plan, services, Reason.LAST_TARGET, Problem(Reason.LAST_TARGET, message, "unread"))
    if balancers:
        plan = _hold_exclusions(plan, _would_be_emptied(services, balancers, context), context)
        plan = _keep_one_each(plan, _leaving(plan, services), balancers, context)
        excluded = (p.node for p in plan.nodes if any(map(_excludes, p.writes)))
        plan = plan.amend(problems=still_targeted(excluded, balancers.by_service, context.config.codec))
        leaving = _leaving(plan, services)
    names = frozenset().union(*leaving.values())
    return replace(
        plan, leaving=names, waiting=names if balancers is None or balancers.stale else frozenset()
    )


def by_hand(node_plan: NodePlan, changes: Iterable[Change], context: GuardContext) -> str:
    edits = [f"{c.key.name}-" if c.new is None else c.key.spell(c.new) for c in changes]
    command = context.seen.installation.kubectl("label", "--overwrite", "node", node_plan.node.name, *edits)
    return f"If you really mean it: {command}"


def _why_doubted(balancers: Balancers, context: GuardContext) -> str:
    """To a token of another project, every load balancer of ours looks like someone else's."""
    is_doubted = balancers.foreign and may_be_another_project(context.seen, context.matches)
    return (
        "they are not in this Hetzner project, and nor is any Node's server. Check the token."
        if is_doubted
        else ""
    )


def _excludes(change: Change) -> bool:
    return change.key == EXCLUDE and change.is_take_out


def _takes_out(selector: Selector, node: Node, change: Change) -> bool:
    """A selector is a conjunction with one key to a term, so each change can be judged by itself."""
    # An exclusion makes HCCM look at every Service, so it concerns them all.
    return _excludes(change) or (
        not (change.key.effect or node.excluded)
        and any(
            term.key == change.key.name and not term.accepts(change.new) for term in selector.requirements
        )
        and selector.matches(node.labels)
    )


def _leaving(plan: Plan, services: Sequence[Service]) -> dict[Service, set[str]]:
    """For each Service that this plan concerns, the Nodes that it would take out."""
    keys = {EXCLUDE.name, *(term.key for service in services for term in service.selector.requirements)}
    by_label: dict[str, list[tuple[Node, Change]]] = defaultdict(list)
    for node_plan in plan.nodes:
        for change in node_plan.changes:
            if change.key.name in keys and not (change.held or change.key.effect):
                by_label[change.key.name].append((node_plan.node, change))

    found: dict[Selector, set[str]] = {}
    for selector in {service.selector for service in services} if by_label else ():
        found[selector] = {
            node.name
            for name in {EXCLUDE.name, *(term.key for term in selector.requirements)}
            for node, change in by_label.get(name, ())
            if (change.key == EXCLUDE or selector.matches(node.labels)) and _takes_out(selector, node, change)
        }
    return {service: found[service.selector] for service in services if found.get(service.selector)}


def _hold_all(plan: Plan, services: Sequence[Service], reason: Reason, problem: Problem) -> Plan:
    selectors = {service.selector for service in services}

    def hold(p: NodePlan) -> NodePlan:
        return p.hold(reason, lambda change: any(_takes_out(s, p.node, change) for s in selectors))

    return plan.amend(map(hold, plan.nodes), [problem])


def _keep_one_each(plan: Plan, leaving: Leaving, balancers: Balancers, context: GuardContext) -> Plan:
    unmet: list[tuple[Service, frozenset[str]]] = []
    staying: set[str] = set()
    for service, names in leaving.items():
        if not any(service.selector.matches(context.seen.nodes[name].labels) for name in names):
            continue
        for balancer in balancers.of(service) or [None]:
            for keepers in needs(service, balancer, names, context):
                if others := keepers.difference(names):
                    staying.add(min(others & staying or others))
                else:
                    unmet.append((service, keepers))
    kept = fewest([keepers for _, keepers in unmet])
    return replace(plan, relied_on=kept | staying).amend(
        _keep(p, [service for service, keepers in unmet if p.node.name in keepers], plan, context)
        for p in plan.nodes
        if p.node.name in kept
    )


def _keep(node_plan: NodePlan, services: Sequence[Service], plan: Plan, context: GuardContext) -> NodePlan:
    node, selectors = node_plan.node, {service.selector for service in services}
    held = [c for c in node_plan.writes if any(_takes_out(selector, node, c) for selector in selectors)]
    names = {service.name for service in services}
    whose = "the cluster's load balancers" if _ANY_SERVICE in services else f"Service {some(names)}"
    sentences = [f"it is the last target of {whose}, and stays one until another ready Node serves."]
    others = {
        n.name
        for s in selectors
        for n in context.matching(s)
        if context.was_just_taken_out(n) and not n.excluded
    }
    if others := others - {node.name}:
        sentences.append(
            f"A labelprop process is taking out {some(others)}, or did so in the last half minute."
        )
    if not context.config.follow_targets:
        sentences += [
            _how_to_prompt(s, context) for s in islice(_awaiting_targets(services, plan, context), 3)
        ]
    message = " ".join([*sentences, by_hand(node_plan, held, context)])
    return node_plan.hold(Reason.LAST_TARGET, held.__contains__).report(Reason.LAST_TARGET, message)


def _awaiting_targets(services: Sequence[Service], plan: Plan, context: GuardContext) -> Iterator[Service]:
    """Those that select, after this plan, some Node that is not a target yet."""
    after, balancers = plan.nodes_after(context.seen.nodes).values(), context.seen.balancers or Balancers()
    for service in services:
        expected = (
            n
            for n in after
            if is_expected(service.selector, n) and n.server_id not in context.deleted_servers
        )
        if (found := balancers.of(service)) and any(
            health(b, node) is None for node in expected for b in found
        ):
            yield service


def _how_to_prompt(service: Service, context: GuardContext) -> str:
    namespace, _, name = service.name.partition("/")
    command = context.seen.installation.kubectl("annotate", "--overwrite", "-n", namespace, "service", name)
    return (
        f"HCCM does not notice label changes. To make it add the new targets of {service.name}, set "
        f"loadBalancers.enabled, or run `{command} {TARGETS_ANNOTATION}={int(context.now)}`."
    )


def _would_be_emptied(
    services: Sequence[Service], balancers: Balancers, context: GuardContext
) -> list[Service]:
    """Services that are served only by targets which HCCM will remove the next time that it looks."""

    def is_at_risk(service: Service, balancer: LoadBalancer) -> bool:
        if any(is_healthy(ports) for target in balancer.selectors for ports in target.servers.values()):
            return False
        staying = 0
        for node in context.matching(service.selector):
            if is_healthy(own_target(balancer, node) or {}) and can_be_target(node):
                if node.ready:
                    return False
                staying += 1
        return sum(map(is_healthy, (*balancer.targets.values(), *balancer.ips.values()))) > staying

    return [service for service in services if any(is_at_risk(service, b) for b in balancers.of(service))]


def _hold_exclusions(plan: Plan, services: Sequence[Service], context: GuardContext) -> Plan:
    if not services:
        return plan
    service = services[0]
    if any(_awaiting_targets([service], plan, context)):
        cause = "none of the Nodes that it now selects is a target yet"
        fix = (
            "Wait for HCCM to add them."
            if context.config.follow_targets
            else _how_to_prompt(service, context)
        )
    elif expected_targets(service, context.seen.nodes.values()):
        cause, fix = (
            "none of the Nodes that it now selects is ready and healthy",
            "Repair one, or select another.",
        )
    elif service.selector.requirements:
        cause = f"its node-selector {quote(service.selector.text)} matches no Node that can be a target"
        fix = "Correct that selector, or label a Node."
    else:
        cause, fix = "every Node is excluded or leaving", "Lift an exclusion, or add a Node."

    def hold(node_plan: NodePlan) -> NodePlan:
        message = (
            f"excluding it would make HCCM look at every Service, and remove the last working target of Service "
            f"{some([s.name for s in services])}: {cause}. {fix} "
            f"{by_hand(node_plan, filter(_excludes, node_plan.writes), context)}"
        )
        return node_plan.hold(Reason.LAST_TARGET, _excludes).report(Reason.LAST_TARGET, message)

    return plan.amend(hold(p) for p in plan.nodes if any(map(_excludes, p.writes)))


def _warn_of_lifts(plan: Plan, services: Sequence[Service], context: GuardContext) -> Iterator[Problem]:
    """Lifting an exclusion makes HCCM look too. It gives capacity back, so it is never held."""
    if not any(c.key == EXCLUDE and c.new is None for p in plan.nodes if p.node.excluded for c in p.writes):
        return
    after = plan.nodes_after(context.seen.nodes).values()
    foreign = context.seen.balancers.foreign if context.seen.balancers else ()
    for service in services:
        if (
            service.provisioned
            and service.name not in foreign
            and not any(is_expected(service.selector, node) for node in after)
        ):
            message = (
                "no Node fits its node-selector. Lifting an exclusion makes HCCM look at every Service, and so "
                "remove any target that this one still has. Correct the selector, or label a Node."
            )
            yield Problem(Reason.NO_TARGETS, message, service=service.name)
