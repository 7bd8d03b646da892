"""Plans the changes that need only a Node's own server: a joining Node's first keys, and repairs.

They take no lock, and no rule that reads the pods, the load balancers or the memory holds them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from labelprop.model import kops
from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.objects import Node
from labelprop.model.ownership import Claim, claim_on, readable_claims
from labelprop.model.plan import Change, NodePlan, Plan, Role
from labelprop.planning.drafts import draft_plan
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.rules import RULES_WITHOUT_LOCK, guard


def plan_without_lock(seen: Snapshot, names: Iterable[str]) -> Plan:
    """These Nodes' changes that need no lock. Every other change is in its Node's `deferred`."""
    return guard(draft_plan(seen, names), seen, RULES_WITHOUT_LOCK)


def plan_joins_and_repairs(seen: Snapshot) -> Plan:
    """The first step of a full pass. A Node that is due an edit beside its repair gets both in one patch, later."""
    nodes = seen.nodes.values()
    plan = plan_without_lock(seen, (n.name for n in nodes if n.is_joining(seen.now) or drifted_keys(n)))
    due = (p for p in plan.writes if p.node.is_joining(seen.now) or not p.deferred)
    return replace(plan, nodes=tuple(due))


def drifted_keys(node: Node) -> dict[Key, Claim]:
    """The keys whose value, by our record, the Node should have and does not."""
    claims = readable_claims(node.owned).items()
    return {key: claim for key, claim in claims if not _has(node, key, claim)}


def lost_values(old: Node, new: Node, earlier: Mapping[Key, str]) -> dict[Key, str]:
    """For each drifted key, the value that the Node itself had before. `earlier` is the previous result, for `old`."""
    had = {key: earlier.get(key, old.get(key)) for key in drifted_keys(new)}
    return {key: value for key, value in had.items() if value is not None}


def plan_put_backs(seen: Snapshot, lost: Mapping[str, Mapping[Key, str]]) -> Plan:
    """Repairs for when the servers cannot be read. Each puts back a value that the Node had, by `lost_values`.

    The ownership record must agree with that value. It never supplies a value, since a kubelet can edit the record.
    """

    def put_back(node: Node) -> NodePlan:
        changes = (
            Change(key, node.get(key), value, claim, "as it was, until Hetzner can be read", role=Role.REPAIR)
            for key, claim in drifted_keys(node).items()
            if (value := lost[node.name].get(key)) is not None
            and claim_on(key, value, claim.sources) == claim
            # kops-controller may have seen a new value on the server before us.
            if not (seen.config.policy.refusal(key) or any(s.startswith(kops.PREFIX) for s in claim.sources))
        )
        return NodePlan(node, tuple(changes))

    nodes = (seen.nodes[name] for name in sorted(lost.keys() & seen.nodes.keys()))
    return guard(Plan(tuple(put_back(node) for node in nodes if not node.paused)), seen, RULES_WITHOUT_LOCK)


def plan_backed_off(node: Node, seen: Snapshot) -> NodePlan | None:
    """The plan for a Node whose only due changes are ones that we have backed off from.

    It needs no read of the server. None for any other Node.
    """
    if failure := seen.failed.get(node.name):
        return NodePlan(node, problems=(failure,))
    written = seen.contested.get(node.name, {})
    undone = [Change(key, node.get(key), value) for key, value in written.items() if node.get(key) != value]
    due = {*drifted_keys(node), *(taint.key for taint in node.taints if taint.key.is_gate)}
    if not undone or not due <= {change.key for change in undone}:
        return None
    return guard(Plan((NodePlan(node, tuple(undone)),)), seen, RULES_WITHOUT_LOCK).nodes[0]


def _has(node: Node, key: Key, claim: Claim) -> bool:
    if key == EXCLUDE:
        return node.excluded
    value = node.get(key)
    return value is not None and claim_on(key, value, claim.sources) == claim
