"""What follows when a rule holds a change: the rest of that Node waits too, and the message offers ways out."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import date, timedelta

from labelprop.model import kops
from labelprop.model.keys import EXCLUDE
from labelprop.model.ownership import readable_claims, server_sources
from labelprop.model.plan import Change, NodePlan, Plan, Role
from labelprop.model.policy import Approval, day_of
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.text import yaml_word
from labelprop.planning.snapshot import Snapshot

_MOST_APPROVALS = 60
_MOST_WORKLOADS = 10
"""Past this many, an approval has one pattern for each namespace."""


def keep_held_nodes_as_they_are(plan: Plan, _: Snapshot) -> Plan:
    """A pool's label and taint belong together, so half of a change can be worse than all of it."""
    return plan.amend(_hold_the_rest(p) for p in plan.nodes if p.writes and p.has_holds)


def _hold_the_rest(node_plan: NodePlan) -> NodePlan:
    # Someone may contest a key for weeks, and that must not stop the Node's other changes.
    ordinary = (c for c in node_plan.changes if c.key != EXCLUDE and not c.key.is_gate)
    reasons = [change.held for change in ordinary if change.held and change.held is not Reason.CONTESTED]
    if not reasons:
        return node_plan
    claims = readable_claims(node_plan.node.owned)

    def waits(change: Change) -> bool:
        if change.approved or change.role is not Role.EDIT:
            return False
        if change.key == EXCLUDE:
            # A wipe takes the server's exclusion too, and nobody wants traffic back on a Node because of a wipe.
            is_lost = bool(server_sources(claims.get(EXCLUDE))) and not server_sources(change.claim)
            return is_lost and Reason.BRAKED in reasons
        if change.old == change.new:
            return False
        # Additions go on, so that a key can be renamed. On a stripped Node they would put it in two pools.
        return change.old is not None or node_plan.is_stripped

    return node_plan.hold(reasons[0], waits)


def offer_approvals(plan: Plan, seen: Snapshot) -> Plan:
    """Ends each hold's message with the approvals that release its Nodes, from every rule that holds them."""
    holds = [problem for problem in plan.problems if problem.approvals]

    def offer(problem: Problem) -> Problem:
        approvals = (a for other in holds if other.nodes & problem.nodes for a in other.approvals)
        return replace(problem, message=with_ways_out(problem.message, *_how_to_approve(approvals, seen)))

    return replace(plan, problems=tuple(offer(p) if p.approvals else p for p in plan.problems))


def _how_to_approve(approvals: Iterable[Approval], seen: Snapshot) -> Iterator[str]:
    """The approvals as flags for one run, and as entries for the config."""
    harms: dict[str, set[str]] = defaultdict(set)
    for approval in approvals:
        harms[str(approval)].update(approval.harms)
    changes = sorted(harms)[:_MOST_APPROVALS]
    until = day_of(seen.now) + timedelta(weeks=1)
    entries = ", ".join(_config_entry(change, until, harms[change]) for change in changes)
    in_config = f"under policy: `approve: [{entries}]`."
    if seen.is_edit:
        yield f"If it is meant, add `{shlex.join(_flags(changes))}`."
    elif seen.config.is_proposed:  # It cannot write until it is installed.
        yield f"If it is meant, approve it in the same commit, {in_config}"
    else:
        typed = [str(approval) for approval in seen.config.policy.approvals if approval.until is None]
        yield f"If it is meant, run `{seen.installation.labelprop(*seen.command, *_flags([*typed, *changes]))}`."
        if seen.command == ("sync",):
            yield f"Or approve it in the config, {in_config}"
    if len(harms) > len(changes):
        yield f"The next run prints the approvals for the other {len(harms) - len(changes)} changes."


def _flags(changes: Iterable[str]) -> list[str]:
    return [word for change in changes for word in ("--approve", change)]


def _config_entry(change: str, until: date, harms: Collection[str]) -> str:
    if len(harms) > _MOST_WORKLOADS:
        harms = {f"*/{pattern.split('/')[1]}/*" for pattern in harms}
    workloads = f", harms: [{', '.join(map(yaml_word, sorted(harms)))}]" if harms else ""
    return f"{{change: {yaml_word(change)}, until: {until}{workloads}}}"


def is_applied_by_kops(change: Change) -> bool:
    """kops-controller copies a value in its own spelling to the Node, whatever we hold."""
    sources = change.claim.sources if change.claim else ()
    return change.old != change.new and any(source.startswith(kops.PREFIX) for source in sources)


def what_kops_does(change: Change) -> str:
    """What kops-controller does about a held change in kops's spelling.

    If the change keeps being undone, kops-controller probably still has the server's old labels in its cache.
    """
    new = change.key.spell(change.new or "")
    if change.held is Reason.CONTESTED and change.old is not None:
        return (
            f"{change.key.spell(change.old)} keeps coming back, and its server has {new}. With its "
            "CacheNodeidentityInfo option on, kops-controller restores the old value until its cache expires. "
            "If so, restart kops-controller, or wait."
        )
    return (
        f"our hold does not stop kops-controller, which sets {new} at this Node's next event, or later if its "
        "cache is on. Only undoing the server label does."
    )


def how_to_override(node_plan: NodePlan, changes: Iterable[Change], seen: Snapshot) -> str:
    edits = [f"{c.key.name}-" if c.new is None else c.key.spell(c.new) for c in changes]
    command = seen.installation.kubectl("label", "--overwrite", "node", node_plan.node.name, *edits)
    return f"If you really mean it: {command}"
