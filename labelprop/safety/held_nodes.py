"""A held Node stays as it is. A pool's label and taint belong together, so half of a change can be worse than all."""

from labelprop.model.keys import EXCLUDE
from labelprop.model.ownership import readable_claims, server_sources
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Reason
from labelprop.planning.snapshot import Snapshot


def keep_held_nodes_as_they_are(plan: Plan, _: Snapshot) -> Plan:
    return plan.amend(_keep(p) for p in plan.nodes if p.writes and p.has_holds)


def _keep(node_plan: NodePlan) -> NodePlan:
    # Someone may contest a key for weeks, and that must not stop the Node's other changes.
    reasons = [
        c.held
        for c in node_plan.changes
        if c.held and c.held is not Reason.CONTESTED and _is_neither_exclusion_nor_gate(c)
    ]
    if not reasons or node_plan.node.joining:
        return node_plan
    claims = readable_claims(node_plan.node.owned)

    def waits(change: Change) -> bool:
        recorded = claims.get(change.key)
        if change.key == EXCLUDE:
            # A wipe takes the server's exclusion too, and nobody wants traffic back on a Node because of a wipe.
            is_lost = bool(server_sources(recorded)) and not server_sources(change.claim)
            return is_lost and Reason.BRAKED in reasons and not change.approved
        is_repair = recorded is not None and recorded == change.claim
        if (
            change.approved
            or is_repair
            or change.old == change.new
            or not _is_neither_exclusion_nor_gate(change)
        ):
            return False
        # Additions go on, so that a key can be renamed. On a stripped Node they would put it in two pools.
        return change.old is not None or node_plan.is_stripped

    return node_plan.hold(reasons[0], waits)


def _is_neither_exclusion_nor_gate(change: Change) -> bool:
    return change.key != EXCLUDE and not change.key.is_gate
