"""`label`, `taint` and `push`: judge the edit, write the servers, and then bring their Nodes up to date.

The servers come first. A running controller then has nothing to undo, and the next pass, or the same command
again, finishes a run that was cut short.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from labelprop.cli.choice import NodeChoice
from labelprop.commands.edit.labelling import Labelling
from labelprop.commands.edit.refusals import as_refused, is_held, refusals, unaffordable, unreachable
from labelprop.commands.edit.relabel import relabelled
from labelprop.commands.edit.syntax import Edits
from labelprop.model.groups import Entry
from labelprop.model.objects import Server
from labelprop.model.plan import Plan, ServerPlan, Written
from labelprop.model.problems import Failure, Problem, Reason
from labelprop.model.text import some
from labelprop.planning.encoding import encode_entries
from labelprop.planning.match import Unmatched
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.world import World


@dataclass(frozen=True, slots=True)
class Labelled:
    plan: Plan
    """Of the Nodes. It has every problem."""
    servers: Sequence[ServerPlan]
    """Those that needed a change."""
    written: Written
    nodes: int = 0
    """How many the cluster has."""


def label(world: World, choice: NodeChoice, edits: Edits, *, force: bool = False) -> Labelled:
    # A key that is too long fails here, with the alias to add.
    encode_entries(
        [Entry(key, value) for key, value in edits.items() if value is not None], world.read_config().codec
    )
    world.scope = choice.pick
    seen = world.read()
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    nodes = choice.pick(seen.nodes)
    # A selector may stop matching once the edit is made.
    world.scope = lambda current: [current[node.name] for node in nodes if node.name in current]
    servers = {node.name: server for node in nodes if (server := seen.server_of(node))}
    refused = [
        unreachable(n, match.message, edits)
        for n in nodes
        if isinstance(match := seen.matches[n.name], Unmatched)
    ]

    def relabel(server: Server) -> ServerPlan:
        return ServerPlan(server, (), relabelled(server.labels, edits, seen.config.codec))

    return carry_out(world, Labelling(relabel, servers, seen.nodes, seen.config, force, edits), seen, refused)


def carry_out(world: World, job: Labelling, seen: Snapshot, refused: Sequence[Problem] = ()) -> Labelled:
    changing = [plan for plan in map(job.edit, job.servers.values()) if plan.changes]
    refused = [*refused, *unaffordable(len(changing), len(seen.nodes), world.spending.quota)]
    plan, seen = reconcile(world, partial(_next_step, job, refused), seen)
    if not (world.dry_run or plan.is_refused):
        publish_outcome(world.cluster, plan, seen)
        plan = _with_unfinished(plan.amend(problems=seen.written.failures), job, seen)
    return Labelled(plan, changing, seen.written, len(seen.nodes))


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
    """Done means that both the server and the Node were seen with every edit."""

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
