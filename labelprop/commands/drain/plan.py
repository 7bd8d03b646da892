"""Takes Nodes out of load balancers by hand, and puts them back. Only the drain's own part of the claim changes."""

from collections.abc import Collection
from dataclasses import replace

from labelprop.balancers.compare import unusable
from labelprop.model import kops
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import PAUSED_ANNOTATION, Node
from labelprop.model.ownership import (
    DRAIN,
    Claim,
    CorruptOwnership,
    NewerOwnership,
    parse_claims,
    readable_claims,
)
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Reason, Severity
from labelprop.planning.diff import is_control_plane, newer_ownership
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.last_target import keep_last_target
from labelprop.safety.rules import skip_failed_nodes, wait_for_the_lock


def plan_drains(names: Collection[str], seen: Snapshot, *, draining: bool) -> Plan:
    """All or nothing: a script that asked for several Nodes cannot go on from half of them."""

    def plan_node(node: Node) -> NodePlan:
        draft = NodePlan(node, server=seen.server_of(node))
        if why := why_untouchable(node):
            return draft.report(Reason.LEFT_ALONE, why)
        if node.server_id in seen.deleted_servers:
            message = "its server was not found in the project. If it was deleted, delete the Node too."
            draft = draft.report(Reason.SERVER_MISSING, message)
        return drain_node(draft) if draining else undrain_node(draft, seen)

    drafts = tuple(plan_node(seen.nodes[name]) for name in names if name in seen.nodes)
    plan = Plan(drafts, total=len(names), matched=len(names), latch=seen.memory.latch)
    for rule in (skip_failed_nodes, wait_for_the_lock, keep_last_target):
        plan = rule(plan, seen)
    if seen.balancers and not seen.balancers.failure:
        plan = plan.amend(problems=filter(None, (unusable(s, seen.balancers) for s in seen.services)))
    if plan.has(Severity.ERROR):
        refusals = (problem for problem in plan.all_problems() if problem.reason.severity is Severity.ERROR)
        return Plan(problems=tuple(refusals), total=len(names), latch=plan.latch)
    return replace(plan, needs_balancers=seen.balancers is None)


def why_untouchable(node: Node) -> str | None:
    if node.paused:
        return f"it is paused, so it is left alone. Remove its annotation {PAUSED_ANNOTATION} first."
    try:
        parse_claims(node.owned)
    except NewerOwnership as version:
        return newer_ownership(version)
    except CorruptOwnership:
        pass
    return None


def drain_node(draft: NodePlan) -> NodePlan:
    node = draft.node
    claim = readable_claims(node.owned).get(EXCLUDE)
    current = node.get(EXCLUDE)
    if draft.server and (label := kops.label_against_exclusion(draft.server.labels)):
        message = (
            f"its server has the label {label}, so kops-controller would undo a drain within "
            "seconds. Remove that server label, and take it out of the instance group's nodeLabels."
        )
        return draft.report(Reason.LEFT_ALONE, message)
    if node.excluded and claim is None:
        message = "it was already excluded by someone else. That stays theirs to lift; undrain will not."
        return draft.report(Reason.KEPT, message)
    sources = claim.sources if claim else ()
    if node.excluded and DRAIN in sources:
        return draft
    ours = Claim("true", tuple(sorted({*sources, DRAIN})))
    return replace(
        draft, changes=(Change(EXCLUDE, current, current if node.excluded else "true", ours, "drain"),)
    )


def undrain_node(draft: NodePlan, seen: Snapshot) -> NodePlan:
    node = draft.node
    server = draft.server
    claim = readable_claims(node.owned).get(EXCLUDE)
    current = node.get(EXCLUDE)
    sources = set(claim.sources) if claim else set()
    if DRAIN in sources:
        # Its other sources are asked now, since no pass may have run after one began to want the exclusion.
        want = seen.desired(node).wanted.get(EXCLUDE)
        sources = (sources - {DRAIN}) | set(want.sources if want else ())
        control_plane = is_control_plane(node, server)
        is_kops = want and want.spelled_by_kops and kops.depends_on(EXCLUDE, control_plane=control_plane)
        rest = Claim("true", tuple(sorted(sources))) if sources and not is_kops else None
        draft = replace(
            draft, changes=(Change(EXCLUDE, current, current if sources else None, rest, "undrain"),)
        )
    if draft.after().excluded:
        whose = f"for {', '.join(sorted(sources))}" if sources else "since someone else set the label"
        return draft.report(Reason.STILL_EXCLUDED, f"it stays excluded, {whose}. undrain lifts only a drain.")
    return draft
