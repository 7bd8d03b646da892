"""The ways out that a hold offers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from labelprop.core.approvals import approval_for, day_of
from labelprop.core.balancers.targets import health, is_expected
from labelprop.core.labels import kops
from labelprop.core.model import TARGETS_ANNOTATION, Balancers, Service
from labelprop.core.plan import Change, NodePlan, Plan
from labelprop.core.planning.context import GuardContext

_MOST_APPROVALS = 12
_MOST_IN_CONFIG = 60


def how_to_approve(held: Iterable[Change], context: GuardContext, *, or_force: bool = False) -> Iterator[str]:
    """The approvals that would release these changes: for one `sync`, and for the config."""
    changes = sorted({str(approval_for(change.key, change.new)) for change in held})
    command = context.seen.installation.labelprop
    if context.is_edit:
        yield "If it is meant, add --force."
        return
    until = day_of(context.now) + timedelta(weeks=1)
    entries = ", ".join(f"{{change: {_in_yaml(c)}, until: {until}}}" for c in changes[:_MOST_IN_CONFIG])
    in_config = f"under policy: `approve: [{entries}]`."
    if context.config.is_proposed:  # A `sync` with this config would be undone, and would skip its review.
        if changes:
            yield f"If it is meant, approve it in the same commit, {in_config}"
        return
    if 0 < len(changes) <= _MOST_APPROVALS:
        flags = (word for change in changes for word in ("--approve", change))
        yield f"If it is meant, run `{command('sync', *flags)}`."
        edit = context.seen.installation.edit_config
        yield f"Or approve it in the config{f' (`{edit}`)' if edit else ''}, {in_config}"
    if or_force or len(changes) > _MOST_APPROVALS:
        yield f"`{command('sync', '--force')}` approves everything that is held when it runs."


def _in_yaml(change: str) -> str:
    return json.dumps(change) if ":" in change or not change[0].isalpha() else change


def is_applied_by_kops(change: Change) -> bool:
    """kops-controller copies a value in its own spelling to the Node, whatever we hold."""
    sources = change.claim.sources if change.claim else ()
    return change.old != change.new and any(source.startswith(kops.PREFIX) for source in sources)


def by_hand(node_plan: NodePlan, changes: Iterable[Change], context: GuardContext) -> str:
    edits = [f"{c.key.name}-" if c.new is None else c.key.spell(c.new) for c in changes]
    command = context.seen.installation.kubectl("label", "--overwrite", "node", node_plan.node.name, *edits)
    return f"If you really mean it: {command}"


def awaiting_targets(services: Sequence[Service], plan: Plan, context: GuardContext) -> Iterator[Service]:
    """Those that select, after this plan, some Node that is not a target yet."""
    after = plan.nodes_after(context.seen.nodes).values()
    balancers = context.seen.balancers or Balancers()
    for service in services:
        expected = (
            n
            for n in after
            if is_expected(service.selector, n) and n.server_id not in context.deleted_servers
        )
        if (found := balancers.of(service)) and any(
            health(b, node) is None for node in expected for b in found
        ):
            yield service


def how_to_prompt(service: Service, context: GuardContext) -> str:
    namespace, _, name = service.name.partition("/")
    command = context.seen.installation.kubectl("annotate", "--overwrite", "-n", namespace, "service", name)
    why = "does not notice label changes" if service.selector.requirements else "has missed a Node"
    return (
        f"HCCM {why}. To make it add the new targets of {service.name}, set "
        f"loadBalancers.enabled, or run `{command} {TARGETS_ANNOTATION}={int(context.now)}`."
    )
