"""Gives up everything of ours on the Nodes."""

from labelprop.core.labels.keys import Key
from labelprop.core.labels.ownership import readable_claims, server_sources
from labelprop.core.model import OWNED_ANNOTATION, Node
from labelprop.core.plan import Change, NodePlan, Plan
from labelprop.core.planning.diff import lift_gate
from labelprop.core.planning.drain import why_untouchable
from labelprop.core.planning.guards import approve, skip_failed_nodes, wait_for_the_lock
from labelprop.core.planning.last_target import keep_last_target
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.planning.workloads.rules import assess_impact, hold_harm
from labelprop.core.policy import Policy
from labelprop.core.problems import Reason


def plan_release(seen: Snapshot, *, remove: bool, force: bool = False) -> Plan:
    """Removing everything is what `remove` asks for, so the brake has no say. Pods and traffic are still guarded."""
    ours = [node for _, node in sorted(seen.nodes.items()) if node.owned is not None or node.gated]
    node_plans = (approve(_release(node, seen.config.policy, remove), seen, forced=force) for node in ours)
    plan = Plan(tuple(node_plans), total=len(seen.nodes), latch=seen.memory.latch)
    for rule in (assess_impact, skip_failed_nodes, wait_for_the_lock, keep_last_target, hold_harm):
        plan = rule(plan, seen)
    return plan


def _release(node: Node, policy: Policy, remove: bool) -> NodePlan:
    if why := why_untouchable(node):
        return NodePlan(node).report(Reason.LEFT_ALONE, why)
    changes = []
    claims = readable_claims(node.owned)
    for key, claim in claims.items():
        # The exclusion of a drain or a cordon always goes: once we are uninstalled, nothing would lift it.
        goes = (remove or not server_sources(claim)) and not policy.protects(key)
        if not key.is_gate or node.get(key) is None:
            changes.append(
                Change(key, node.get(key), None if goes else node.get(key), why=", ".join(claim.sources))
            )
    if node.owned is not None and not claims:
        changes.append(Change(Key(OWNED_ANNOTATION), None, None, why="nothing readable in it"))
    return NodePlan(node, (*changes, *lift_gate(node)))
