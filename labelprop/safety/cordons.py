"""A cordoned Node can still serve. So when no other Node can, the exclusion that we make for a cordon gives way."""

from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter

from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Node, Service
from labelprop.model.ownership import CORDON, sources_of
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Reason, with_ways_out
from labelprop.model.rotation import can_be_target, in_rotation
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.holds import how_to_override


def let_a_cordoned_node_serve(plan: Plan, seen: Snapshot) -> Plan:
    """Lifts one cordon's exclusion for each Service that nothing serves today.

    It goes by the Nodes as they are, since a later rule may still hold any change of the plan.
    """
    if not (services := _services(seen)):
        return plan
    plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    # If the plan already changes an exclusion, the cordon has ended or is no longer the only reason for it.
    changing = plan.pick(lambda node, change: node.excluded and change.key == EXCLUDE)
    nodes = {name: node for name, node in seen.nodes.items() if name not in changing}
    for service in services:
        if node := _stand_in(service, nodes.values(), seen):
            node_plan = plans.get(node.name) or NodePlan(node)
            why = f"cordoned, but nothing else serves {service.name}"
            lift = Change(EXCLUDE, node.get(EXCLUDE), None, why=why)
            plans[node.name] = replace(node_plan, changes=(*node_plan.changes, lift))
            nodes[node.name] = NodePlan(node, (lift,)).after()
    return replace(plan, nodes=tuple(plans[name] for name in sorted(plans)))


def keep_a_cordoned_node_serving(plan: Plan, seen: Snapshot) -> Plan:
    """Holds the exclusion of a cordoned Node that is the last to serve a Service.

    Unlike the last-target rule, it reads no load balancer. So its verdict stays the same while HCCM adds the target.
    """
    services = _services(seen)
    after = plan.nodes_after(seen.nodes) if services else {}
    for service in services:
        candidates = (n for n in after.values() if not (n.excluded and seen.nodes[n.name].excluded))
        if node := _stand_in(service, candidates, seen):
            [node_plan] = (p for p in plan.nodes if p.node.name == node.name)
            held = _keep_serving(node_plan, service, seen)
            plan = plan.amend([held])
            after[node.name] = held.after()
    return plan


def _services(seen: Snapshot) -> list[Service]:
    has_cordons = seen.config.drain_cordoned and any(node.cordoned for node in seen.nodes.values())
    if seen.no_lock or seen.is_edit or not has_cordons:
        return []
    return [service for service in seen.services if service.provisioned and not service.selector_fault]


def _stand_in(service: Service, nodes: Iterable[Node], seen: Snapshot) -> Node | None:
    """If none of these Nodes serves the Service, a Node that would serve it without the exclusion for its cordon."""
    fit = [node for node in nodes if service.selector.matches(node.labels) and _could_serve(node, seen)]
    if any(map(in_rotation, fit)):
        return None
    cordoned = (node for node in fit if sources_of(node.owned, EXCLUDE) == (CORDON,) and not node.paused)
    return min(cordoned, key=attrgetter("name"), default=None)


def _could_serve(node: Node, seen: Snapshot) -> bool:
    is_there = node.server_id not in seen.deleted_servers
    return node.ready and not node.departing and is_there and can_be_target(replace(node, labels={}))


def _keep_serving(node_plan: NodePlan, service: Service, seen: Snapshot) -> NodePlan:
    exclusions = [change for change in node_plan.writes if change.is_exclusion]
    message = with_ways_out(
        f"it is cordoned, but no other ready Node can serve Service {service.name}, so it is not excluded.",
        how_to_override(node_plan, exclusions, seen),
    )
    return node_plan.hold(Reason.LAST_TARGET, exclusions.__contains__).report(Reason.LAST_TARGET, message)
