"""`drain` and `undrain`: change the exclusion, then wait until Hetzner shows it."""

from collections.abc import Sequence
from dataclasses import replace

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.balancers.confirm import held_elsewhere, hopeless, unfinished
from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.errors import Failure
from labelprop.core.model import Balancers, Node, Observed
from labelprop.core.plan import Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.drain import plan_drains
from labelprop.core.planning.match import deleted_servers, match_nodes, may_be_another_project
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.reads import Read
from labelprop.core.watching import Progress, no_progress
from labelprop.parallel import deferring_signals
from labelprop.usecases.engine import Engine
from labelprop.usecases.once import (
    INTERRUPTED,
    converge,
    observe,
    read_balancers_now,
    read_now,
    read_servers_of,
    rest,
)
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
    engine = Engine(cloud, cluster, config, dry_run=dry_run, clock=clock)
    observe(engine, progress, servers=False)
    if engine.services.failure:
        raise engine.services.failure
    choice = names if isinstance(names, NodeChoice) else NodeChoice(tuple(dict.fromkeys(names)))
    nodes = choice.pick(engine.nodes.objects) if names else []
    _read_hetzner(engine, nodes)

    def planner(seen: Observed, config: Config, now: float, recent: Recent) -> Plan:
        matches = match_nodes(seen.nodes.values(), seen.fleet, config)
        return plan_drains(
            [node.name for node in nodes], GuardContext(seen, config, now, recent, matches), draining=draining
        )

    with deferring_signals(engine.stop):
        plan = converge(engine, planner)
        engine.reporter.finish(plan if plan.nodes else None, engine.seen)
        if timeout is None or plan.has(Severity.ERROR):
            return plan
        seen, deleted = engine.seen, deleted_servers(engine.seen, config)
        watched = [p.after() for p in plan.nodes if draining or p.node.server_id not in deleted]
        problems = hopeless(watched, seen, seen.balancers or Balancers(), config.codec, draining=draining)
        if not (problems or dry_run):
            problems = _wait(engine, watched, draining, timeout, progress)
    return plan.amend(problems=problems)


def _read_hetzner(engine: Engine, nodes: Sequence[Node]) -> None:
    """Raises unless the token is seen to be for this cluster's project: another's would confirm anything."""
    for node in nodes:
        if node.server_id is None and not node.is_robot:
            raise Failure(
                f"{node.name} has no hcloud:// providerID, so Hetzner cannot confirm anything about it."
            )
    ids = {node.server_id for node in engine.nodes.objects.values()} - {None}
    read_servers_of(engine, nodes)
    if (
        ids
        and ids.isdisjoint(engine.servers.known)
        and not (engine.servers.is_listed or engine.servers.fleet.failure)
    ):
        read_now(engine, Read(0))
    if failure := engine.servers.fleet.failure or read_balancers_now(engine):
        raise Failure(str(failure))
    seen = engine.seen
    if may_be_another_project(seen, match_nodes(seen.nodes.values(), seen.fleet, engine.config)):
        raise Failure(
            "this cluster's servers and load balancers are not in this Hetzner project. Check that the token "
            "belongs to the cluster's project."
        )


def _wait(
    engine: Engine, nodes: Sequence[Node], draining: bool, timeout: float, progress: Progress
) -> list[Problem]:
    clock, pause = engine.clock, 0.5
    deadline = clock.steady() + timeout
    while True:
        failure = read_balancers_now(engine)
        balancers = engine.seen.balancers or Balancers()
        if failure:
            problems = [Problem(Reason.HETZNER_FAILED, str(failure))]
        elif problems := list(unfinished(nodes, engine.seen, balancers, draining=draining)):
            progress("Waiting for Hetzner", len(nodes) - len(problems), len(nodes))
            if causes := hopeless(nodes, engine.seen, balancers, engine.config.codec, draining=draining):
                return causes
        if not problems or (failure and not failure.transient) or (left := deadline - clock.steady()) <= 0:
            break
        if not rest(engine, min(pause, left)):
            return [*problems, INTERRUPTED]
        pause = min(pause * 1.5, _LONGEST_POLL)
    if not draining:
        return problems
    if not problems:
        _close_take_outs(engine, nodes)
    return [*problems, *held_elsewhere(nodes, balancers.others)]


def _close_take_outs(engine: Engine, nodes: Sequence[Node]) -> None:
    """HCCM has removed them. So once they are targets again, others can rely on them without waiting."""
    memory, done = engine.memory, {node.short_id for node in nodes}
    ours = {node: out for node, out in memory.current.take_outs.items() if node in done}
    while ours.items() & memory.current.take_outs.items() and not memory.current.fault:
        memory.update(lambda m: replace(m, take_outs=dict(m.take_outs.items() - ours.items())))
