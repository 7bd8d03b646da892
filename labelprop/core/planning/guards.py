"""The safety rules, each a function from a plan to a plan. `RULES` lists them in the order they apply."""

from dataclasses import replace

from labelprop.core.approvals import Approval, approval_for, in_force
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.advice import is_applied_by_kops
from labelprop.core.planning.brake import brake_removals, brake_take_outs, wait_for_memory
from labelprop.core.planning.context import GuardContext
from labelprop.core.planning.cordons import let_a_cordoned_node_serve
from labelprop.core.planning.freshness import require_fresh_reads
from labelprop.core.planning.last_target import keep_last_target
from labelprop.core.planning.workloads.rules import assess_impact, hold_harm
from labelprop.core.problems import Reason


def mark_approved(plan: Plan, context: GuardContext) -> Plan:
    """The brake and the workload rule then let these changes through, and nobody counts them."""
    if not (approvals := in_force(context.config.policy.approvals, context.now)):
        return plan
    return plan.amend(node_plan.derive(_with_approvals, approvals) for node_plan in plan.nodes)


def _with_approvals(node_plan: NodePlan, approvals: frozenset[Approval]) -> NodePlan:
    changes = (c.marked(approved=approval_for(c.key, c.new) in approvals) for c in node_plan.changes)
    return replace(node_plan, changes=tuple(changes))


def yield_contested_keys(plan: Plan, context: GuardContext) -> Plan:
    """Writing a key that someone keeps writing back only loads the API server."""

    def back_off(node_plan: NodePlan) -> NodePlan:
        name = node_plan.node.name
        fields = context.seen.installation.kubectl("get", "node", name, "-o", "yaml", "--show-managed-fields")
        for key, rewrites_record in contested[name].items():
            if rewrites_record:
                message = (
                    f"{key} keeps being undone, and our annotation with it, so we back off. Either another "
                    "labelprop disagrees, because it has another config, or some other controller rewrites the "
                    f"Node. Run one installation, with one config. To see who writes: {fields}"
                )
            elif any(change.key == key for change in node_plan.changes):
                message = f"another controller keeps rewriting {key}, so we back off. To see which: {fields}"
            else:
                continue
            node_plan = node_plan.report(Reason.CONTESTED, message, str(key))
        return node_plan.hold(Reason.CONTESTED, lambda change: change.key in contested[name])

    contested = context.recent.contested
    nodes = context.seen.nodes
    if not contested:
        return plan
    # Of two labelprops, the one that wrote last has nothing to change, and should say that it backs off too.
    drafts = {name: NodePlan(nodes[name]) for name in contested if name in nodes}
    drafts |= {node_plan.node.name: node_plan for node_plan in plan.nodes}
    judged = (back_off(draft) if name in contested else draft for name, draft in sorted(drafts.items()))
    return replace(plan, nodes=tuple(p for p in judged if p.changes or p.problems))


def keep_gate(plan: Plan, _: GuardContext) -> Plan:
    """The gate goes with a Node's labels, so it waits for any held one that pods could care about."""
    return plan.amend(
        node_plan.hold(reason, lambda change: change.key.is_gate)
        for node_plan in plan.nodes
        if node_plan.node.gated
        for reason in [change.held for change in node_plan.changes if change.key != EXCLUDE]
        if reason
    )


def mention_kops(plan: Plan, _: GuardContext) -> Plan:
    def mention(node_plan: NodePlan) -> NodePlan:
        for change in node_plan.changes:
            if change.held and is_applied_by_kops(change):
                message = (
                    f"our hold does not stop kops-controller, which sets {change.key.spell(change.new or '')} at this "
                    "Node's next event. Only undoing the server label does."
                )
                node_plan = node_plan.report(Reason.KOPS_APPLIES, message, str(change.key))
        return node_plan

    return plan.amend(mention(p) for p in plan.nodes if len(p.writes) < len(p.changes))


RULES = (
    mark_approved,
    assess_impact,
    yield_contested_keys,
    wait_for_memory,
    brake_removals,
    brake_take_outs,
    keep_last_target,
    let_a_cordoned_node_serve,
    hold_harm,
    keep_gate,
    mention_kops,
    require_fresh_reads,
)


def guard(plan: Plan, context: GuardContext) -> Plan:
    for rule in RULES:
        plan = rule(plan, context)
    return plan
