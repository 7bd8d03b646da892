"""`label` and `taint`: plan, write the servers, and then bring their Nodes up to date.

The servers come first. A running controller then has nothing to undo, and the next pass, or the same command
again, finishes a run that was cut short.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.balancers.prompts import pending
from labelprop.core.balancers.targets import expected_targets, missed_by_hccm
from labelprop.core.budget import Purpose, pages
from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.editing.edits import Edits, is_done
from labelprop.core.editing.encode import encode_entries
from labelprop.core.editing.label import Labelling
from labelprop.core.editing.label_checks import as_refused, is_held, refusals, unreachable
from labelprop.core.editing.relabel import ServerPlan
from labelprop.core.errors import Failure
from labelprop.core.groups import Entry
from labelprop.core.model import Node, Server
from labelprop.core.plan import Plan
from labelprop.core.planning.match import lookup_for, match_nodes
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.text import some
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.engine import Engine
from labelprop.usecases.once import converge, observe, read_balancers_now, read_now, settle
from labelprop.usecases.ports import Cloud, Cluster
from labelprop.usecases.prompts import Prompter
from labelprop.usecases.relabel import ServerWriter, Written
from labelprop.usecases.servers import Found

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
    engine = Engine(cloud, cluster, config, dry_run=dry_run, clock=clock)
    observe(engine, progress, servers=False)
    servers, refused = _find_servers(engine, choice.pick(engine.nodes.objects), edits)
    job = Labelling(edits, servers, config, force)
    changing = [plan for plan in map(job.edit, servers.values()) if plan.changes]

    preview = settle(engine, job.preview)
    refused += refusals(job, preview, engine.seen)
    if refused or is_held(job, preview) or engine.servers.fleet.failure:
        return Labelled(as_refused(preview, refused, engine.seen), changing)
    if dry_run:
        return Labelled(preview, changing)

    if (adoption := converge(engine, job.adopt)).has(Severity.ERROR):
        return Labelled(adoption, changing)
    written = _write_servers(engine, job, changing, progress)
    unwritten = {plan.server.id for plan in changing} - written.confirmed.keys()
    ready = job.only([name for name, server in servers.items() if server.id not in unwritten])
    plan = converge(engine, ready.update, progress)
    if config.follow_targets:
        plan = _prompt_hccm(engine, plan)
    engine.reporter.finish(plan, engine.seen)
    plan = replace(
        plan, problems=(*plan.problems, *written.failures), total=len(servers), matched=len(servers)
    )
    return Labelled(_with_unfinished(plan, job, engine, unwritten), changing, written)


def _find_servers(
    engine: Engine, nodes: Sequence[Node], edits: Edits
) -> tuple[dict[str, Server], list[Problem]]:
    """One Node costs one look-up, however many other servers the project has."""
    engine.servers.in_use = True
    for node in nodes:
        engine.servers.want(lookup_for(node, engine.config), Purpose.SPARE)
    if engine.servers.wanted:
        read_now(engine, engine.servers.next_read(pages(len(engine.nodes.objects)))[1])
    seen = engine.seen
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    matches = match_nodes(seen.nodes.values(), seen.fleet, engine.config)
    servers, problems = {}, []
    for node in nodes:
        if isinstance(match := matches[node.name], Server):
            servers[node.name] = match
        else:
            problems.append(unreachable(node, match.message, edits))
    return servers, problems


def _write_servers(
    engine: Engine, job: Labelling, plans: Sequence[ServerPlan], progress: Progress
) -> Written:
    """Also gives the engine what was read back, which saves reading it once more."""
    cloud, selector = engine.limiter.cloud(Purpose.SPARE), engine.config.server_selector
    size = max(len(engine.nodes.objects), len(engine.servers.known))
    writer = ServerWriter(cloud, job.edit, progress, engine.clock, SETTLE, selector, size)
    written = writer.write([plan.server for plan in plans])
    for server_id in written.confirmed:
        engine.servers.mark_stale(server_id)
    engine.servers.take(Found(engine.clock.steady(), written.confirmed, answered=written.confirmed.keys()))
    return written


def _prompt_hccm(engine: Engine, plan: Plan) -> Plan:
    """Only for the Services that these changes concern. Unlike `sync`, it spends no request on confirming."""
    moves = [(p.node, p.after()) for p in plan.nodes if p.applied]
    nodes, services = engine.nodes.objects.values(), engine.services.objects
    missed = {
        name: expected_targets(services[name], nodes) for name in missed_by_hccm(services.values(), moves)
    }
    if not missed:
        return plan
    if not engine.balancers.is_fresh and (failure := read_balancers_now(engine)):
        return plan.amend(problems=[Problem(Reason.HETZNER_FAILED, str(failure))])
    prompter = Prompter(engine)
    verdicts = [prompter.verdicts[name] for name in prompter.settle(missed, missed)]
    prompts = tuple(verdict.prompt for verdict in verdicts if verdict.prompt)
    problems = [*(p for v in verdicts for p in v.problems), *(pending(prompt.service) for prompt in prompts)]
    return replace(plan, prompts=prompts).amend(problems=problems)


def _with_unfinished(plan: Plan, job: Labelling, engine: Engine, unwritten: set[int]) -> Plan:
    """Done means that both the server and the Node were seen with every edit."""
    nodes = engine.nodes.objects
    unfinished = [
        name
        for name, server in job.servers.items()
        if server.id in unwritten
        or name not in nodes
        or not all(is_done(nodes[name], key, value) for key, value in job.edits.items())
    ]
    message = f"not finished on {some(unfinished, 20)}. Run the same command again to finish."
    problem = Problem(Reason.WRITE_FAILED, message, "unfinished")
    return plan.amend(problems=[problem]) if unfinished else plan
