"""A cordoned Node can still serve. So when no other Node can, the exclusion that we make for a cordon gives way."""

from dataclasses import replace

from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Node
from labelprop.model.ownership import CORDON, sources_of
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Reason
from labelprop.model.rotation import can_be_target, in_rotation
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.holds import by_hand


def let_a_cordoned_node_serve(plan: Plan, seen: Snapshot) -> Plan:
    """This rule does not read the load balancers, so that its verdict stays the same while HCCM adds the target."""
    has_cordons = seen.config.drain_cordoned and any(node.cordoned for node in seen.nodes.values())
    if seen.no_lock or seen.is_edit or not has_cordons:
        return plan
    plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    after = plan.nodes_after(seen.nodes)
    for service in seen.services:
        if service.selector_fault or not service.provisioned:
            continue
        fit = [n for n in after.values() if service.selector.matches(n.labels) and _could_serve(n, seen)]
        if any(map(in_rotation, fit)):
            continue
        if not (cordoned := [n for n in fit if sources_of(n.owned, EXCLUDE) == (CORDON,) and not n.paused]):
            continue
        node = min((seen.nodes[n.name] for n in cordoned), key=lambda node: (node.excluded, node.name))
        plans[node.name] = _let_serve(plans.get(node.name) or NodePlan(node), service.name, seen)
        after[node.name] = plans[node.name].after()
    return replace(plan, nodes=tuple(plans[name] for name in sorted(plans)))


def _could_serve(node: Node, seen: Snapshot) -> bool:
    is_there = node.server_id not in seen.deleted_servers
    return node.ready and not node.departing and is_there and can_be_target(replace(node, labels={}))


def _let_serve(node_plan: NodePlan, service: str, seen: Snapshot) -> NodePlan:
    node = node_plan.node
    if node.excluded:
        lift = Change(EXCLUDE, node.get(EXCLUDE), None, why=f"cordoned, but nothing else serves {service}")
        return replace(node_plan, changes=(*(c for c in node_plan.changes if c.key != EXCLUDE), lift))
    exclusions = [change for change in node_plan.writes if change.is_exclusion]
    message = (
        f"it is cordoned, but no other ready Node can serve Service {service}, so it is not excluded. "
        f"{by_hand(node_plan, exclusions, seen)}"
    )
    return node_plan.hold(Reason.LAST_TARGET, exclusions.__contains__).report(Reason.LAST_TARGET, message)
