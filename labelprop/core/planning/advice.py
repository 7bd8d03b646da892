"""The ways out that a hold on a load balancer's last target offers."""

from collections.abc import Iterable, Iterator, Sequence

from labelprop.core.balancers.targets import health, is_expected
from labelprop.core.model import TARGETS_ANNOTATION, Balancers, Service
from labelprop.core.plan import Change, NodePlan, Plan
from labelprop.core.planning.context import GuardContext


def by_hand(node_plan: NodePlan, changes: Iterable[Change], context: GuardContext) -> str:
    edits = [f"{c.key.name}-" if c.new is None else c.key.spell(c.new) for c in changes]
    command = context.seen.installation.kubectl("label", "--overwrite", "node", node_plan.node.name, *edits)
    return f"If you really mean it: {command}"


def awaiting_targets(services: Sequence[Service], plan: Plan, context: GuardContext) -> Iterator[Service]:
    """Those that select, after this plan, some Node that is not a target yet."""
    after = plan.nodes_after(context.seen.nodes).values()
    balancers = context.seen.balancers or Balancers()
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


def how_to_prompt(service: Service, context: GuardContext) -> str:
    namespace, _, name = service.name.partition("/")
    command = context.seen.installation.kubectl("annotate", "--overwrite", "-n", namespace, "service", name)
    return (
        f"HCCM does not notice label changes. To make it add the new targets of {service.name}, set "
        f"loadBalancers.enabled, or run `{command} {TARGETS_ANNOTATION}={int(context.now)}`."
    )
