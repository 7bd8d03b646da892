"""The brake. Hetzner replaces a server's labels as a set, so one careless script can wipe a fleet."""

from collections.abc import Callable, Collection
from functools import partial

from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.model import Node
from labelprop.core.plan import Change, Plan
from labelprop.core.planning.context import GuardContext
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import count

JUST_JOINED = 10 * 60


def counts_as_take_out(node: Node, now: float, change: Change) -> bool:
    if not change.is_take_out or (change.key == EXCLUDE and node.departing):
        return False
    first_labels = node.gated or (node.owned is None and now - node.created < JUST_JOINED)
    return not first_labels


def brake_removals(plan: Plan, situation: GuardContext) -> Plan:
    return _brake(plan, situation, "removals", situation.recent.removals, lambda _, c: c.is_removal)


def brake_take_outs(plan: Plan, situation: GuardContext) -> Plan:
    def counts(node: Node, change: Change) -> bool:
        return counts_as_take_out(node, situation.now, change)

    return _brake(plan, situation, "take-outs", situation.recent.take_outs, counts)


def _brake(
    plan: Plan,
    situation: GuardContext,
    kind: str,
    already: Collection[str],
    counts: Callable[[Node, Change], bool],
) -> Plan:
    pending = [p for p in plan.nodes if any(not c.held and counts(p.node, c) for c in p.changes)]
    reached = len({p.node.name for p in pending}.union(situation.seen.nodes.keys() & already))
    limit = situation.policy.max_disrupted.of(plan.matched)
    if situation.force or not pending or reached <= limit:
        return plan
    earlier = f", {reached - len(pending)} of them recently," if reached > len(pending) else ""
    message = (
        f"{kind} are held: they would reach {count(reached, 'Node')}{earlier} and policy.maxDisrupted "
        f"allows {limit}. Check them with `labelprop plan`; if they are meant, run `labelprop sync --force`."
    )
    held = (p.hold(Reason.BRAKED, partial(counts, p.node)) for p in pending)
    return plan.amend(held, [Problem(Reason.BRAKED, message, kind)])
