"""The ways out that a hold offers."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from labelprop.balancers.targets import health, is_expected
from labelprop.model import kops
from labelprop.model.approvals import approval_for, day_of
from labelprop.model.objects import TARGETS_ANNOTATION, Balancers, Service
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.planning.snapshot import Snapshot

_MOST_APPROVALS = 60


def how_to_approve(held: Iterable[Change], seen: Snapshot) -> Iterator[str]:
    """The approvals that would release these changes: for one run, and for the config."""
    every = sorted({str(approval_for(change.key, change.new)) for change in held})
    if not (changes := every[:_MOST_APPROVALS]):
        return
    flags = [word for change in changes for word in ("--approve", change)]
    until = day_of(seen.now) + timedelta(weeks=1)
    entries = ", ".join(f"{{change: {_in_yaml(change)}, until: {until}}}" for change in changes)
    in_config = f"under policy: `approve: [{entries}]`."
    if seen.command is None:
        yield f"If it is meant, add `{shlex.join(flags)}`."
    elif seen.config.is_proposed:  # It cannot write until it is installed.
        yield f"If it is meant, approve it in the same commit, {in_config}"
    else:
        yield f"If it is meant, run `{seen.installation.labelprop(*seen.command, *flags)}`."
        if seen.command == ("sync",):
            yield f"Or approve it in the config, {in_config}"
    if len(every) > len(changes):
        yield f"The next run prints the approvals for the other {len(every) - len(changes)} changes."


def _in_yaml(change: str) -> str:
    return json.dumps(change) if ":" in change or not change[0].isalpha() else change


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
    namespace, _, name = service.name.partition("/")
    command = seen.installation.kubectl("annotate", "--overwrite", "-n", namespace, "service", name)
    why = "does not notice label changes" if service.selector.requirements else "has missed a Node"
    return (
        f"HCCM {why}. To make it add the new targets of {service.name}, set "
        f"loadBalancers.enabled, or run `{command} {TARGETS_ANNOTATION}={int(seen.now)}`."
    )
