"""`label`, `taint` and `push` are one operation: judge the edit, write the servers, and then update their Nodes.

The servers come first. A running controller then has nothing to undo, and the next pass, or the same command
again, finishes a run that was cut short.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from labelprop.cli.render import block, plan_json
from labelprop.commands.edit.labelling import Labelling
from labelprop.commands.edit.refusals import as_refused, is_held, refusals, unaffordable
from labelprop.model.plan import Plan, ServerPlan, Written
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import some
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.world import World


@dataclass(frozen=True, slots=True)
class Edited:
    """What an edit did, or would do."""

    plan: Plan
    """The plan for the Nodes. It has every problem."""
    servers: Sequence[ServerPlan]
    """The servers that needed a change."""
    written: Written | None
    """None for a dry run."""
    nodes: int = 0
    """How many Nodes the cluster has."""

    @property
    def has_changes(self) -> bool:
        return bool(self.servers) or any(self.plan.all_changes())

    @property
    def changed(self) -> Sequence[ServerPlan]:
        """The edits of servers that were made, or that a dry run would make."""
        return list(filter(None, self.written.done.values())) if self.written else self.servers

    def server_diff(self, heading: str, why_removed: str = "") -> Iterator[str]:
        for plan, is_applied in self._outcomes():
            notes = [
                f"{heading} {plan.server.id}",
                f"group {', '.join(plan.groups)}" if plan.groups else "",
                "not applied" if self.written and not is_applied else "",
            ]
            rows = [(str(change), why_removed if change.new is None else "") for change in plan.changes]
            yield from block(plan.server.name, notes, rows)

    def json(self) -> dict[str, Any]:
        document = plan_json(self.plan, done=self.written is not None)
        document["changes"][:0] = (
            {
                "kind": "server-label",
                "action": change.action,
                "server": plan.server.id,
                "name": plan.server.name,
                "groups": plan.groups,
                "key": change.key.name,
                "old": change.old,
                "new": change.new,
                "applied": is_applied,
            }
            for plan, is_applied in self._outcomes()
            for change in plan.changes
        )
        return document

    def _outcomes(self) -> Iterator[tuple[ServerPlan, bool]]:
        """A server is planned again just before its write, so what was written can differ from the first plan."""
        for planned in self.servers:
            applied = self.written.done.get(planned.server.id) if self.written else None
            yield applied or planned, applied is not None


def carry_out(world: World, job: Labelling, seen: Snapshot, refused: Sequence[Problem] = ()) -> Edited:
    changing = [plan for plan in map(job.edit, job.servers.values()) if plan.changes]
    refused = [*refused, *unaffordable(len(changing), len(seen.nodes), world.spending.quota)]
    plan, seen = reconcile(world, partial(_next_step, job, refused), seen)
    if not (world.dry_run or plan.is_refused):
        publish_outcome(world.cluster, plan, seen)
        plan = _with_unfinished(plan.amend(problems=seen.written.failures), job, seen)
    return Edited(plan, changing, None if world.dry_run else seen.written, len(seen.nodes))


def _next_step(job: Labelling, refused: Sequence[Problem], seen: Snapshot) -> Plan:
    """The planner. Each call gives the next thing to write: the adoptions, then the servers, then the Nodes."""
    written = seen.written
    current = {name: seen.fleet.servers.get(server.id) for name, server in job.servers.items()}
    unedited = {name: server for name, server in current.items() if server and job.edit(server).changes}
    todo = [] if written.is_cut_short else [s for s in unedited.values() if s.id not in written.tried]
    if written.tried and not todo:
        return job.update(seen, current.keys() - unedited.keys())

    preview = job.preview(seen)
    if preview.needs_more:
        return preview
    obstacles = [*refused, *refusals(job, preview, seen)]
    if todo and seen.no_lock:
        obstacles.append(Problem(Reason.MEMORY_UNREADABLE, seen.no_lock))
    if obstacles or is_held(job, preview) or seen.fleet.failure:
        return as_refused(preview, obstacles, seen)
    if seen.is_preview or not todo:
        return preview
    if adoptions := job.adopted(seen):
        return Plan(tuple(adoptions), latch=seen.memory.latch, is_first_step=True)
    return Plan(servers=tuple(todo), edit=job.edit, latch=seen.memory.latch)


def _with_unfinished(plan: Plan, job: Labelling, seen: Snapshot) -> Plan:
    """Names the Nodes for which we have not seen every edit on both the server and the Node."""

    def is_done(name: str) -> bool:
        node = seen.nodes.get(name)
        server = seen.server_of(node) if node else None
        if not (node and server) or job.edit(server).changes:
            return False
        return all(job.is_done_on(node, key) for key in job.edits)

    unfinished = [name for name in job.servers if not is_done(name)]
    message = f"not finished on {some(unfinished, 20)}. Run the same command again to finish."
    plan = replace(plan, total=len(job.servers), matched=len(job.servers))
    return plan.amend(problems=[Problem(Reason.WRITE_FAILED, message, "unfinished")] if unfinished else ())
