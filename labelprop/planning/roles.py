"""Classes each change once, as a first key, a repair or an edit. The safety rules read the role, not the Node's age."""

from dataclasses import replace

from labelprop.model.ownership import readable_claims
from labelprop.model.plan import Change, NodePlan, Role


def with_roles(draft: NodePlan, now: float) -> NodePlan:
    if not draft.changes:
        return draft
    node = draft.node
    is_joining = node.is_joining(now)
    claims = readable_claims(node.owned)

    def role_of(change: Change) -> Role:
        is_addition = change.old in (None, change.new)
        if node.gated_from_start or change.key.is_gate or (is_joining and is_addition):
            return Role.FIRST_KEY
        is_recorded = change.claim is not None and change.claim == claims.get(change.key)
        return Role.REPAIR if is_recorded else Role.EDIT

    return replace(draft, changes=tuple(change.marked(role=role_of(change)) for change in draft.changes))
