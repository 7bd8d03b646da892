"""Guards a load balancer that is served only by targets which its Service no longer expects.

HCCM removes those the next time that it looks, and any exclusion, of any Node, makes it look at every Service.
"""

from collections.abc import Callable, Iterator, Sequence

from labelprop.balancers.prompts import awaits_targets, how_to_prompt
from labelprop.balancers.targets import hides_its_target, is_healthy, own_target, unexplained_ips
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Balancers, LoadBalancer, Service
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.rotation import can_be_target, is_expected
from labelprop.model.text import quote, some
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.holds import how_to_override


def hold_exclusions(plan: Plan, services: Sequence[Service], balancers: Balancers, seen: Snapshot) -> Plan:
    # A newly registered Node makes HCCM update every load balancer anyway, so holding its exclusion would not help.
    excluding = [p for p in plan.nodes if not p.is_gated_join and any(c.is_exclusion for c in p.writes)]
    if not (excluding and (at_risk := _would_be_emptied(services, balancers, seen))):
        return plan
    message = f"excluding it {_consequence(at_risk, plan, seen)}"
    return plan.amend(_hold(p, lambda change: change.is_exclusion, message, seen) for p in excluding)


def _would_be_emptied(services: Sequence[Service], balancers: Balancers, seen: Snapshot) -> list[Service]:
    def is_at_risk(service: Service, balancer: LoadBalancer) -> bool:
        if any(map(is_healthy, balancer.selected_health)):
            return False
        staying = 0
        hidden = [balancer.ips[ip] for ip in unexplained_ips(balancer, seen.nodes.values())]
        for node in seen.matching(service.selector):
            states = hidden if hides_its_target(node) else [own_target(balancer, node) or {}]
            if any(map(is_healthy, states)) and can_be_target(node):
                if node.ready:
                    return False
                staying += 1
        return sum(map(is_healthy, balancer.own_health)) > staying

    return [service for service in services if any(is_at_risk(service, b) for b in balancers.of(service))]


def _why_left_over(service: Service, plan: Plan, seen: Snapshot) -> str:
    if awaits_targets(service, plan, seen):
        fix = "Wait for HCCM to add them." if seen.config.follow_targets else how_to_prompt(service, seen)
        return f"none of the Nodes that it now selects is a target yet. {fix}"
    if seen.expected(service):
        return "none of the Nodes that it now selects is ready and healthy. Repair one, or select another."
    if not service.selector.requirements:
        return "every Node is excluded or leaving. Lift an exclusion, or add a Node."
    return (
        f"its node-selector {quote(service.selector.text)} matches no Node that can be a target. "
        "Correct that selector, or label a Node."
    )


def guard_lifts(plan: Plan, services: Sequence[Service], seen: Snapshot) -> Plan:
    """Lifting an exclusion makes HCCM look too. That matters only to a Service that no ready Node fits."""
    lifting = [p for p in plan.nodes if p.node.excluded and any(map(_is_lift, p.writes))]
    if not lifting or not (bare := _without_nodes(plan, services, seen)):
        return plan
    balancers = seen.need_balancers()
    if balancers.failure:
        message = f"lifting its exclusion could empty the load balancer of Service {bare[0].name}: {balancers.failure}"
    elif at_risk := _would_be_emptied(bare, balancers, seen):
        message = f"lifting its exclusion {_consequence(at_risk, plan, seen)}"
    else:  # Without a token, as for `release`, no load balancer is known.
        return plan.amend(problems=warn_of_lifts(plan, [s for s in bare if not balancers.of(s)], seen))
    return plan.amend(_hold(node_plan, _is_lift, message, seen) for node_plan in lifting)


def warn_of_lifts(plan: Plan, services: Sequence[Service], seen: Snapshot) -> Iterator[Problem]:
    after = plan.nodes_after(seen.nodes).values()
    for service in services:
        if not any(is_expected(service.selector, node) for node in after):
            message = (
                "no Node fits its node-selector. Lifting an exclusion makes HCCM look at every Service, and so "
                "remove any target that this one still has. Correct the selector, or label a Node."
            )
            yield Problem(Reason.NO_TARGETS, message, service=service.name)


def _without_nodes(plan: Plan, services: Sequence[Service], seen: Snapshot) -> list[Service]:
    after = plan.nodes_after(seen.nodes).values()
    foreign = seen.balancers.foreign if seen.balancers else ()
    served = (service for service in services if service.provisioned and service.name not in foreign)
    return [s for s in served if not any(node.ready and is_expected(s.selector, node) for node in after)]


def _is_lift(change: Change) -> bool:
    return change.key == EXCLUDE and change.new is None


def _consequence(at_risk: Sequence[Service], plan: Plan, seen: Snapshot) -> str:
    return (
        "would make HCCM look at every Service, and remove the last working target of Service "
        f"{some([service.name for service in at_risk])}: {_why_left_over(at_risk[0], plan, seen)}"
    )


def _hold(node_plan: NodePlan, which: Callable[[Change], bool], message: str, seen: Snapshot) -> NodePlan:
    command = how_to_override(node_plan, filter(which, node_plan.writes), seen)
    held = node_plan.hold(Reason.LAST_TARGET, which)
    return held.report(Reason.LAST_TARGET, with_ways_out(message, command))
