"""What a patch adds to its Node's record of changes."""

from dataclasses import replace

from labelprop.model.history import Author, History, LastChange, format_history, parse_history
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Node
from labelprop.model.ownership import Claim, is_spelled, readable_claims
from labelprop.model.plan import Change, NodePlan, Role
from labelprop.model.text import shorten


def after_with_record(node_plan: NodePlan, author: Author, now: float) -> Node:
    """The Node as its patch leaves it."""
    after = node_plan.after()
    if node_plan.erases_history:
        return after if node_plan.has_holds else replace(after, history=None)
    if (history := parse_history(node_plan.node.history)) is None:
        return after
    updated = _updated(history, node_plan, author, int(now))
    return after if updated == history else replace(after, history=format_history(updated.at(now)))


def author_of(change: Change, node_plan: NodePlan, author: Author) -> Author:
    """A command also makes changes that were due anyway. They are credited to a pass, not to the command's user."""
    return Author() if change.key in node_plan.incidental else author


def source_of(change: Change, earlier: Claim | None) -> str:
    """What asks for the new value, or had given the value that is removed."""
    claim = change.claim or earlier
    return claim.sources[0] if claim else ""


def _updated(history: History, node_plan: NodePlan, author: Author, now: int) -> History:
    claims = readable_claims(node_plan.node.owned)
    changes = dict(history.changes)
    hand_edits = dict(history.hand_edits)
    for change in node_plan.writes:
        key = change.key
        earlier = claims.get(key)
        if _is_worth_recording(change, earlier):
            was = shorten(change.old) if key.is_annotation and change.old else change.old
            changes.pop(key, None)
            changes[key] = LastChange(
                now, was, author_of(change, node_plan, author), source_of(change, earlier), change.new is None
            )
        # A hand edit is over once the Node follows a server that no longer agrees with it.
        from_server = change.claim.value if change.claim and is_spelled(change.claim) else None
        if key in hand_edits and hand_edits[key].value != from_server:
            del hand_edits[key]
    for key, edit in node_plan.hand_edits.items():
        hand_edits.pop(key, None)
        if edit:
            hand_edits[key] = edit
    return History(changes, hand_edits)


def _is_worth_recording(change: Change, earlier: Claim | None) -> bool:
    if change.role is Role.REPAIR or change.key.is_gate:
        return False
    # `push` lifts only an exclusion that it set, so we record one even if the Node was drained already.
    begins_on_server = change.key == EXCLUDE and is_spelled(change.claim) and not is_spelled(earlier)
    return change.old != change.new or begins_on_server
