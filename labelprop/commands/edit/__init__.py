"""`label`, `taint` and `push` are one operation: judge the edit, write the servers, and then update their Nodes.

The servers come first. A running controller then has nothing to undo, and the next pass, or the same command
again, finishes a run that was cut short.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from labelprop.cli.blocks import Part, blocks
from labelprop.cli.options import node_gone
from labelprop.cli.render import plan_json
from labelprop.commands.edit.labelling import Labelling
from labelprop.commands.edit.refusals import Refused, as_refused, judged, unaffordable, what_was_written
from labelprop.model.objects import CHANGES_ANNOTATION, Node, Server
from labelprop.model.plan import Plan, ServerPlan, Written
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import some
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.follow import follow
from labelprop.reconcile.one_pass import await_targets, reconcile
from labelprop.reconcile.round import Round
from labelprop.reconcile.servers import write_servers
from labelprop.reconcile.world import World
from labelprop.reconcile.write import write_nodes
from labelprop.safety.rules import ADOPTION_RULES, guard
from labelprop.signals import deferring_signals

AT_HETZNER = "at Hetzner, on"
"""Tells a block of servers from the block of their Nodes, which have the same names."""
_WRONG_FOR_NEW_SERVERS = (Reason.STALE_CLOUD_LABELS, Reason.BAD_FOR_NEW_SERVERS)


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
    is_refused: bool = False

    @property
    def has_drift(self) -> bool:
        """For `--check`: whether the servers or the Nodes differ from the file, or new servers would."""
        on_servers = any(c.key.name not in plan.no_drift for plan in self.servers for c in plan.changes)
        on_nodes = any(change.old != change.new for change in self.plan.all_changes())
        return on_servers or on_nodes or any(p.reason in _WRONG_FOR_NEW_SERVERS for p in self.plan.problems)

    @property
    def changed(self) -> Sequence[ServerPlan]:
        """The edits of servers that were made, or that a dry run would make."""
        return self.written.edits if self.written else self.servers

    def server_diff(self, *, verbose: bool, place: str = AT_HETZNER, why_removed: str = "") -> Iterator[str]:
        parts = (
            Part(
                plan.server.name,
                f"server {plan.server.id}",
                tuple((str(change), why_removed if change.new is None else "") for change in plan.changes),
                outcome="not applied" if self.written and not is_applied else "",
                groups=plan.groups,
            )
            for plan, is_applied in self._outcomes()
        )
        return blocks(parts, "server", verbose=verbose, place=place)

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


def carry_out(
    world: World,
    read: Callable[[], Snapshot],
    job_for: Callable[[Snapshot], Labelling],
    *,
    is_named: bool = False,
) -> Edited:
    """Makes the edit. `job_for` is called in each round, and sees each server as it was before we wrote it.

    `is_named` says that the user has named the Nodes.
    """
    edit = _Edit(job_for)
    result = reconcile(world, read, edit.work)
    job = edit.job
    seen = result.seen
    plan = result.plan
    written = edit.written
    if edit.is_refused:
        plan = plan.amend(problems=[what_was_written(written, plan, dry_run=world.dry_run)])
    if not world.dry_run and (written.edits or not edit.is_refused):
        with deferring_signals(world.stop):
            plan = await_targets(world, plan, seen.fleet)
            publish_outcome(world, plan, seen)
    if not (world.dry_run or edit.is_refused):
        plan = plan.amend(problems=_unfinished(job, seen))
    gone = (node_gone(name, is_named=is_named) for name in sorted(edit.chosen) if name not in seen.nodes)
    plan = plan.amend(problems=[*written.failures, *job.notes, *gone])
    changing = {p.server.id: p for p in (*map(job.edit, job.all_servers), *written.edits) if p.changes}
    plan = replace(plan, total=len(job.all_servers), matched=len(job.servers))
    return Edited(
        plan, list(changing.values()), None if world.dry_run else written, len(seen.nodes), edit.is_refused
    )


class _Edit:
    job: Labelling

    def __init__(self, job_for: Callable[[Snapshot], Labelling]) -> None:
        self._job_for = job_for
        self.written = Written()
        self.chosen: set[str] = set()
        """The names of the Nodes that any round has chosen."""
        self.is_refused = False

    def work(self, this_round: Round) -> None:
        seen = this_round.seen
        before = {p.server.id: p.server for p in self.written.edits if p.server.id in seen.fleet.servers}
        self.job, this_round.seen = this_round.world.plan(
            lambda s: self._job_for(s.with_servers(before)), seen
        )
        self.chosen.update(self.job.servers)
        try:
            todo = self._todo(seen)
            if this_round.world.dry_run or not (todo or self.written.done or self.written.failures):
                write_nodes(this_round, partial(judged, self.job, refused=_too_dear(todo, this_round)))
            else:
                self._write_servers(this_round, todo)
                write_nodes(this_round, lambda seen: self.job.update(seen, self._edited_nodes(seen)))
        except Refused as refusal:
            self.is_refused = True
            this_round.journal.planned(refusal.plan)
        else:
            follow(this_round)

    def _write_servers(self, this_round: Round, todo: Sequence[Server]) -> None:
        """Judges the edit, records the keys that it removes as ours, and then writes the servers."""
        if not todo:
            return
        verdict = partial(judged, self.job, refused=_too_dear(todo, this_round))
        preview = this_round.judge(verdict)
        if no_lock := this_round.take_lock():
            raise Refused(as_refused(preview, [no_lock]))
        if self.job.adopted(this_round.seen):
            write_nodes(this_round, self._adoptions)
            this_round.judge(verdict)  # It refuses if an adoption has failed.
        if not this_round.world.stop.is_set():
            write_servers(this_round, todo, self.job.edit, self.written)

    def _adoptions(self, seen: Snapshot) -> Plan:
        return guard(Plan(tuple(self.job.adopted(seen))), seen, ADOPTION_RULES)

    def _todo(self, seen: Snapshot) -> list[Server]:
        current = filter(None, (seen.fleet.servers.get(server.id) for server in self.job.all_servers))
        return [s for s in current if self.job.edit(s).changes and not self.written.has_given_up(s)]

    def _edited_nodes(self, seen: Snapshot) -> list[str]:
        """The Nodes whose server we have seen with the edit."""
        current = {name: seen.fleet.servers.get(server.id) for name, server in self.job.servers.items()}
        return [name for name, server in current.items() if server and not self.job.edit(server).changes]


def _too_dear(todo: Sequence[Server], this_round: Round) -> list[Problem]:
    return list(unaffordable(len(todo), len(this_round.seen.nodes), this_round.world.spending.quota))


def _unfinished(job: Labelling, seen: Snapshot) -> Iterator[Problem]:
    """Names the Nodes for which we have not seen every edit on both the server and the Node."""

    def is_done(node: Node) -> bool:
        server = seen.server_of(node)
        if not server or job.edit(server).changes:
            return False
        return all(job.is_done_on(node, key) for key in job.edits)

    nodes = [seen.nodes[name] for name in job.servers if name in seen.nodes]
    if names := [node.name for node in nodes if not is_done(node)]:
        message = f"not finished on {some(names, 20)}. Run the same command again to finish."
        yield Problem(Reason.WRITE_FAILED, message, "unfinished")
    elif job.edits and (names := [node.name for node in nodes if job.unrecorded(node)]):
        message = (
            f"the edit is made, but it is not recorded on {some(names, 20)}, so `push` may undo it. Let labelprop "
            f"write the annotation {CHANGES_ANNOTATION}, or remove it if it is corrupt, and run this again."
        )
        yield Problem(Reason.WRITE_FAILED, message, "unrecorded")
