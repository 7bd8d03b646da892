"""The ways out that a hold offers."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta

from labelprop.balancers.guards import prompt_command
from labelprop.balancers.targets import health, is_expected
from labelprop.model import kops
from labelprop.model.approvals import Approval, day_of
from labelprop.model.objects import Balancers, Service
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Problem, with_ways_out
from labelprop.planning.snapshot import Snapshot

_MOST_APPROVALS = 60
_MOST_WORKLOADS = 10
"""Past this many, an approval has one pattern for each namespace."""


def offer_approvals(plan: Plan, seen: Snapshot) -> Plan:
    """Ends each hold's message with the approvals that release its Nodes, from every rule that holds them."""
    holds = [problem for problem in plan.problems if problem.approvals]

    def offer(problem: Problem) -> Problem:
        approvals = (
            a for other in holds if not other.nodes.isdisjoint(problem.nodes) for a in other.approvals
        )
        return replace(problem, message=with_ways_out(problem.message, *_how_to_approve(approvals, seen)))

    return replace(plan, problems=tuple(offer(p) if p.approvals else p for p in plan.problems))


def _how_to_approve(approvals: Iterable[Approval], seen: Snapshot) -> Iterator[str]:
    """For one run, and for the config."""
    harms: dict[str, set[str]] = defaultdict(set)
    for approval in approvals:
        harms[str(approval)].update(approval.harms)
    changes = sorted(harms)[:_MOST_APPROVALS]
    until = day_of(seen.now) + timedelta(weeks=1)
    entries = ", ".join(_config_entry(change, until, harms[change]) for change in changes)
    in_config = f"under policy: `approve: [{entries}]`."
    if seen.command is None:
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
    workloads = f", harms: [{', '.join(map(_in_yaml, sorted(harms)))}]" if harms else ""
    return f"{{change: {_in_yaml(change)}, until: {until}{workloads}}}"


def _in_yaml(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z][A-Za-z0-9./=_-]*", text) else json.dumps(text)


def is_applied_by_kops(change: Change) -> bool:
    """kops-controller copies a value in its own spelling to the Node, whatever we hold."""
    sources = change.claim.sources if change.claim else ()
    return change.old != change.new and any(source.startswith(kops.PREFIX) for source in sources)


def by_hand(node_plan: NodePlan, changes: Iterable[Change], seen: Snapshot) -> str:
    edits = [f"{c.key.name}-" if c.new is None else c.key.spell(c.new) for c in changes]
    command = seen.installation.kubectl("label", "--overwrite", "node", node_plan.node.name, *edits)
    return f"If you really mean it: {command}"


def awaiting_targets(services: Sequence[Service], plan: Plan, seen: Snapshot) -> Iterator[Service]:
    """Those that select, after this plan, some Node that is not a target yet."""
    after = plan.nodes_after(seen.nodes).values()
    balancers = seen.balancers or Balancers()
    for service in services:
        expected = (
            n for n in after if is_expected(service.selector, n) and n.server_id not in seen.deleted_servers
        )
        if (found := balancers.of(service)) and any(
            health(b, node) is None for node in expected for b in found
        ):
            yield service


def how_to_prompt(service: Service, seen: Snapshot) -> str:
    why = "does not notice label changes" if service.selector.requirements else "has missed a Node"
    return (
        f"HCCM {why}. To make it add the new targets of {service.name}, set "
        f"loadBalancers.enabled, or run `{prompt_command(service, seen)}`."
    )
