"""Guards a load balancer that is served only by targets which its Service no longer expects.

HCCM removes those the next time that it looks, and any exclusion, of any Node, makes it look at every Service.
"""

from collections.abc import Iterator, Sequence

from labelprop.core.balancers.targets import (
    can_be_target,
    expected_targets,
    is_expected,
    is_healthy,
    own_target,
)
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.model import Balancers, LoadBalancer, Service
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.advice import awaiting_targets, by_hand, how_to_prompt
from labelprop.core.planning.context import GuardContext
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import quote, some


def hold_exclusions(
    plan: Plan, services: Sequence[Service], balancers: Balancers, context: GuardContext
) -> Plan:
    # A joining Node makes HCCM look in any case.
    excluding = [p for p in plan.nodes if not p.node.joining and any(c.is_exclusion for c in p.writes)]
    if not (excluding and (at_risk := _would_be_emptied(services, balancers, context))):
        return plan
    message = (
        "excluding it would make HCCM look at every Service, and remove the last working target of Service "
        f"{some([service.name for service in at_risk])}: {_why_left_over(at_risk[0], plan, context)}"
    )

    def hold(node_plan: NodePlan) -> NodePlan:
        exclusions = [change for change in node_plan.writes if change.is_exclusion]
        held = node_plan.hold(Reason.LAST_TARGET, exclusions.__contains__)
        return held.report(Reason.LAST_TARGET, f"{message} {by_hand(node_plan, exclusions, context)}")

    return plan.amend(map(hold, excluding))


def _would_be_emptied(
    services: Sequence[Service], balancers: Balancers, context: GuardContext
) -> list[Service]:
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


def _why_left_over(service: Service, plan: Plan, context: GuardContext) -> str:
    if any(awaiting_targets([service], plan, context)):
        fix = (
            "Wait for HCCM to add them." if context.config.follow_targets else how_to_prompt(service, context)
        )
        return f"none of the Nodes that it now selects is a target yet. {fix}"
    if expected_targets(service, context.seen.nodes.values()):
        return "none of the Nodes that it now selects is ready and healthy. Repair one, or select another."
    if not service.selector.requirements:
        return "every Node is excluded or leaving. Lift an exclusion, or add a Node."
    return (
        f"its node-selector {quote(service.selector.text)} matches no Node that can be a target. "
        "Correct that selector, or label a Node."
    )


def warn_of_lifts(plan: Plan, services: Sequence[Service], context: GuardContext) -> Iterator[Problem]:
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
