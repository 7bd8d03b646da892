"""The safety rules, each a function from a plan to a plan, in the order they apply."""

from labelprop.core.labels.keys import EXCLUDE, GATE
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.brake import brake_removals, brake_take_outs
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.last_target import keep_last_target
from labelprop.core.problems import Reason


def yield_contested_keys(plan: Plan, situation: GuardContext) -> Plan:
    """Writing a key that someone keeps writing back only loads the API server."""

    def back_off(node_plan: NodePlan) -> NodePlan:
        keys = [c.key for c in node_plan.changes if c.key in contested[node_plan.node.name]]
        for key in keys:
            message = (
                f"another controller keeps rewriting {key}, so we back off. To see which: "
                f"kubectl get node {node_plan.node.name} -o yaml --show-managed-fields"
            )
            node_plan = node_plan.report(Reason.CONTESTED, message, str(key))
        return node_plan.hold(Reason.CONTESTED, lambda change: change.key in keys)

    contested = situation.recent.contested
    return plan.amend(back_off(p) for p in plan.nodes if p.node.name in contested)


def keep_gate(plan: Plan, _: GuardContext) -> Plan:
    """The gate goes with a Node's labels, so it waits for any held one that pods could care about."""
    return plan.amend(
        node_plan.hold(reason, lambda change: change.key.name == GATE)
        for node_plan in plan.nodes
        if node_plan.node.gated
        for reason in [change.held for change in node_plan.changes if change.key != EXCLUDE]
        if reason
    )


RULES = (yield_contested_keys, brake_removals, brake_take_outs, keep_last_target, keep_gate)


def guard(plan: Plan, situation: GuardContext) -> Plan:
    for rule in RULES:
        plan = rule(plan, situation)
    return plan
