"""`label` and `taint`: plan, write the servers, and then bring their Nodes up to date.

The servers come first. A running controller then has nothing to undo, and the next pass, or the same command
again, finishes a run that was cut short.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.budget import Purpose
from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.editing.edits import Edits
from labelprop.core.editing.encode import encode_entries
from labelprop.core.editing.label import Labelling
from labelprop.core.editing.label_checks import as_refused, is_held, refusals, unaffordable, unreachable
from labelprop.core.editing.relabel import ServerPlan
from labelprop.core.errors import Failure
from labelprop.core.groups import Entry
from labelprop.core.model import Node, Server
from labelprop.core.plan import Plan
from labelprop.core.planning.match import match_nodes
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.text import some
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.engine.command import Command
from labelprop.usecases.engine.follow import follow_changed
from labelprop.usecases.engine.servers import ServersRead
from labelprop.usecases.ports import Cloud, Cluster
from labelprop.usecases.relabel import ServerWriter, Written

SETTLE = 0.3
"""Shorter than a push's wait for rival writers, because someone is waiting at the prompt."""


@dataclass(frozen=True, slots=True)
class Labelled:
    plan: Plan
    """Of the Nodes. It has every problem."""
    servers: Sequence[ServerPlan]
    """Those that needed a change."""
    written: Written = field(default_factory=Written)


def label(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    choice: NodeChoice,
    edits: Edits,
    *,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
    clock: Clock = SYSTEM_CLOCK,
) -> Labelled:
    # A key that is too long fails here, with the alias to add.
    encode_entries([Entry(key, value) for key, value in edits.items() if value is not None], config.codec)
    command = Command(cloud, cluster, config, dry_run=dry_run, clock=clock, progress=progress)
    state = command.state
    command.reader.observe(servers=False)
    servers, refused = _find_servers(command, choice.pick(state.nodes.objects), edits)
    job = Labelling(
        edits, servers, config, force, {name: state.nodes.objects[name].labels for name in servers}
    )
    changing = [plan for plan in map(job.edit, servers.values()) if plan.changes]

    preview = command.preview(job.preview)
    seen = state.snapshot()
    refused += refusals(job, preview, seen)
    refused += unaffordable(len(changing), _fleet_size(command), cloud.quota)
    if refused or is_held(job, preview) or seen.fleet.failure:
        return Labelled(as_refused(preview, refused, seen), changing)
    if dry_run:
        return Labelled(preview, changing)

    if (adoption := command.run(job.adopt)).has(Severity.ERROR):
        return Labelled(adoption, changing)
    written = _write_servers(command, job, changing, progress)
    unwritten = {plan.server.id for plan in changing} - written.confirmed.keys()
    ready = job.only([name for name, server in servers.items() if server.id not in unwritten])
    plan = command.run(
        ready.update, lambda plan: follow_changed(command, plan) if config.follow_targets else plan
    )
    command.reporter.flush()
    plan = replace(
        plan, problems=(*plan.problems, *written.failures), total=len(servers), matched=len(servers)
    )
    return Labelled(_with_unfinished(plan, job, state.nodes.objects, unwritten), changing, written)


def _find_servers(
    command: Command, nodes: Sequence[Node], edits: Edits
) -> tuple[dict[str, Server], list[Problem]]:
    """One Node costs one look-up, however many other servers the project has."""
    command.reader.read_servers_of(nodes)
    seen = command.state.snapshot()
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    matches = match_nodes(seen.nodes.values(), seen.fleet, command.config)
    servers = {}
    problems = []
    for node in nodes:
        if isinstance(match := matches[node.name], Server):
            servers[node.name] = match
        else:
            problems.append(unreachable(node, match.message, edits))
    return servers, problems


def _write_servers(
    command: Command, job: Labelling, plans: Sequence[ServerPlan], progress: Progress
) -> Written:
    """Also puts what was read back into the state, which saves reading it once more."""
    servers = command.state.servers
    cloud = command.limiter.cloud(Purpose.SPARE)
    selector = command.config.server_selector
    writer = ServerWriter(cloud, job.edit, progress, command.clock, SETTLE, selector, _fleet_size(command))
    written = writer.write([plan.server for plan in plans])
    servers.take(ServersRead(command.clock.steady(), written.confirmed, asked=written.confirmed.keys()))
    return written


def _fleet_size(command: Command) -> int:
    return max(len(command.state.nodes.objects), len(command.state.servers.known))


def _with_unfinished(plan: Plan, job: Labelling, nodes: Mapping[str, Node], unwritten: set[int]) -> Plan:
    """Done means that both the server and the Node were seen with every edit."""
    unfinished = [
        name
        for name, server in job.servers.items()
        if server.id in unwritten
        or name not in nodes
        or not all(job.is_done_on(nodes[name], key) for key in job.edits)
    ]
    message = f"not finished on {some(unfinished, 20)}. Run the same command again to finish."
    problem = Problem(Reason.WRITE_FAILED, message, "unfinished")
    return plan.amend(problems=[problem]) if unfinished else plan
