"""`drain` and `undrain`: change the exclusion, then wait until Hetzner shows it."""

from collections.abc import Sequence
from dataclasses import replace

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.balancers.confirm import (
    held_elsewhere,
    hopeless,
    in_doubt,
    unfinished,
    unidentified,
    unproven,
)
from labelprop.core.balancers.targets import expected_targets, server_ids
from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure, Failure
from labelprop.core.model import Balancers, Node, Observed
from labelprop.core.plan import Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.drain import plan_drains
from labelprop.core.planning.match import deleted_servers, match_nodes, may_be_another_project
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.watching import Progress, no_progress
from labelprop.signals import deferring_signals
from labelprop.usecases.engine.command import INTERRUPTED, Command
from labelprop.usecases.engine.memory import SharedMemory
from labelprop.usecases.engine.reader import WHOLE_LIST
from labelprop.usecases.engine.targets import Prompter
from labelprop.usecases.ports import Cloud, Cluster

_LONGEST_POLL = 5


def drain(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    names: Sequence[str] | NodeChoice,
    *,
    draining: bool,
    timeout: float | None,
    progress: Progress = no_progress,
    dry_run: bool = False,
    clock: Clock = SYSTEM_CLOCK,
) -> Plan:
    """With `draining` false it is undrain. With no timeout it does not wait."""
    command = Command(cloud, cluster, config, dry_run=dry_run, clock=clock, progress=progress)
    state = command.state
    command.reader.observe(servers=False)
    if state.services.failure:
        raise state.services.failure
    choice = names if isinstance(names, NodeChoice) else NodeChoice(tuple(dict.fromkeys(names)))
    nodes = choice.pick(state.nodes.objects) if names else []
    _read_hetzner(command, nodes)

    def planner(seen: Observed, config: Config, now: float, recent: Recent) -> Plan:
        matches = match_nodes(seen.nodes.values(), seen.fleet, config)
        return plan_drains(
            [node.name for node in nodes], GuardContext(seen, config, now, recent, matches), draining=draining
        )

    with deferring_signals(command.stop):
        plan = command.run(planner)
        if plan.nodes:  # A refusal leaves no trace.
            command.reporter.flush()
        if timeout is None or plan.has(Severity.ERROR):
            return plan
        seen = state.snapshot()
        deleted = deleted_servers(seen, config)
        watched = [p.after() for p in plan.nodes if draining or p.node.server_id not in deleted]
        problems = hopeless(watched, seen, seen.balancers or Balancers(), config.codec, draining=draining)
        if not (problems or dry_run):
            problems = _wait(command, watched, draining, timeout, progress)
    return plan.amend(problems=problems)


def _read_hetzner(command: Command, nodes: Sequence[Node]) -> None:
    """Raises unless the token is seen to be for this cluster's project: another's would confirm anything."""
    for node in nodes:
        if node.server_id is None and not node.is_robot:
            raise Failure(
                f"{node.name} has no hcloud:// providerID, so Hetzner cannot confirm anything about it."
            )
    servers = command.state.servers
    ids = server_ids(command.state.nodes.objects.values())
    command.reader.read_servers_of(nodes, prefer_list=True)
    if ids and ids.isdisjoint(servers.known) and not (servers.is_listed or servers.failure):
        command.reader.read_servers(WHOLE_LIST)
    if failure := servers.failure or command.reader.read_balancers():
        raise Failure(str(failure))
    seen = command.state.snapshot()
    if may_be_another_project(seen, match_nodes(seen.nodes.values(), seen.fleet, command.config)):
        raise Failure(
            "this cluster's servers and load balancers are not in this Hetzner project. Check that the token "
            "belongs to the cluster's project."
        )


def _wait(
    command: Command, nodes: Sequence[Node], draining: bool, timeout: float, progress: Progress
) -> list[Problem]:
    deadline = command.clock.steady() + timeout
    pause = 0.5
    prompter = Prompter(command)
    doubted: set[str] = set()
    while True:
        reason, failure = _look(command)
        seen = command.state.snapshot()
        balancers = seen.balancers or Balancers()
        if failure:
            problems = [Problem(reason, str(failure))]
        else:
            services = in_doubt(seen, balancers, command.state.now())
            doubted.update(service.name for service in services)
            problems = list(unfinished(nodes, seen, balancers, draining=draining))
            if problems and (
                causes := hopeless(nodes, seen, balancers, command.config.codec, draining=draining)
            ):
                return causes
            if problems:
                _prompt_again(prompter, doubted - {service.name for service in services}, seen)
            progress("Waiting for Hetzner", len(nodes) - len(problems), len(nodes))
            problems = problems or list(unproven(nodes, services))
        left = deadline - command.clock.steady()
        if not problems or (failure and not failure.transient) or left <= 0:
            break
        if not command.rest(min(pause, left)):
            return [*problems, INTERRUPTED]
        pause = min(pause * 1.5, _LONGEST_POLL)
    if not draining:
        return problems
    problems = problems or list(unidentified(nodes, seen, balancers))
    if not problems:
        _close_take_outs(command.state.memory, nodes)
    return [*problems, *held_elsewhere(nodes, balancers.others)]


def _look(command: Command) -> tuple[Reason, ApiFailure | None]:
    """The Services come first: a prompt that is sent after this list is from Nodes that have our change."""
    try:
        command.reader.read_services()
    except ApiFailure as failure:
        return Reason.KUBERNETES_FAILED, failure
    return Reason.HETZNER_FAILED, command.reader.read_balancers()


def _prompt_again(prompter: Prompter, names: set[str], seen: Observed) -> None:
    """An earlier prompt has landed, perhaps over our change. Nothing else would make HCCM look again."""
    services = (service for service in seen.services or () if service.name in names)
    prompter.compare({s.name: expected_targets(s, seen.nodes.values()) for s in services}, missed=names)


def _close_take_outs(memory: SharedMemory, nodes: Sequence[Node]) -> None:
    """HCCM has removed them. So once they are targets again, others can rely on them without waiting."""
    done = {node.short_id for node in nodes}
    ours = {node: out for node, out in memory.current.take_outs.items() if node in done}
    while ours.items() & memory.current.take_outs.items() and not memory.current.fault:
        memory.update(lambda m: replace(m, take_outs=dict(m.take_outs.items() - ours.items())))
