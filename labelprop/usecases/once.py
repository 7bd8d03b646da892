"""Drives the engine through one pass, for a command: it waits for each read, and ends when nothing is left to do."""

import random
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import count

from labelprop.core.budget import Purpose, pages
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Node
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.match import lookup_for
from labelprop.core.problems import Problem, Reason
from labelprop.core.reads import Read
from labelprop.core.watching import Listed, Progress, no_progress
from labelprop.parallel import deferring_signals, in_background
from labelprop.usecases.balancers import read_balancers
from labelprop.usecases.engine import Engine, Planner
from labelprop.usecases.patch import Outcome
from labelprop.usecases.servers import Found, read_servers

BATCH = 256
MOST_CONFLICTS = 6
_MOST_READS = 6
_MOST_IDLE_ROUNDS = 40
"""How often in a row another labelprop process may write the memory first, before we give up."""
INTERRUPTED = Problem(Reason.INTERRUPTED, "stopped by a signal. Run again to finish.")


def observe(engine: Engine, progress: Progress = no_progress, *, servers: bool = True) -> None:
    """Raises when Kubernetes fails. When Hetzner does, there is still something to plan and to say.

    The servers are read after the memory and the Nodes, so they are never older than what another labelprop
    did to those. A list of Nodes shows one moment, which its first page fixes, so the two overlap after that.
    """
    memory, services = in_background(engine.memory.refresh), in_background(engine.cluster.services)
    listing: list[Future[Found]] = []

    def on_page(task: str, done: int, total: int) -> None:
        progress(task, done, total)
        if servers and not listing:
            memory.result()
            engine.servers.in_use = True
            cloud, selector = engine.limiter.cloud(Purpose.PASS), engine.config.server_selector
            listing.append(
                in_background(lambda: read_servers(cloud, Read(0), selector, engine.clock, progress))
            )

    engine.nodes.take(Listed(engine.cluster.nodes(on_page)))
    memory.result()
    try:
        engine.services.take(Listed(services.result()))
    except ApiFailure as failure:
        if failure.status != 403:
            raise
        engine.services.take(failure)
    if listing:
        _take_servers(engine, listing[0].result)


def read_servers_of(engine: Engine, nodes: Collection[Node]) -> None:
    """For a command about a few Nodes. It reads the whole list instead, if that costs no more."""
    lookups = tuple({lookup for node in nodes if (lookup := lookup_for(node, engine.config)) is not None})
    list_cost = pages(len(engine.nodes.objects))
    engine.servers.in_use = True
    for lookup in lookups:
        engine.servers.want(lookup, Purpose.SPARE)
    if lookups:
        read_now(engine, Read(list_cost) if list_cost <= len(lookups) else Read(len(lookups), lookups))


def read_now(engine: Engine, read: Read) -> None:
    cloud = engine.limiter.cloud(Purpose.PASS)
    _take_servers(engine, lambda: read_servers(cloud, read, engine.config.server_selector, engine.clock))


def read_balancers_now(engine: Engine) -> ApiFailure | None:
    try:
        engine.balancers.take(read_balancers(engine.limiter.cloud(Purpose.SPARE), engine.clock))
    except ApiFailure as failure:
        engine.balancers.failure = str(failure)
        return failure
    return None


def rest(engine: Engine, seconds: float) -> bool:
    """Waits that long. False, and sooner, when the command is told to stop."""
    ends = engine.clock.steady() + seconds
    while not engine.stop.is_set() and (left := ends - engine.clock.steady()) > 0:
        engine.clock.sleep(min(left, 0.1))
    return not engine.stop.is_set()


def settle(engine: Engine, planner: Planner | None = None) -> Plan:
    """Plans, reads whatever the plan has to wait for, and plans again."""
    for _ in range(_MOST_READS):
        plan = engine.plan(planner)
        if engine.servers.wanted and not engine.servers.fleet.failure:
            read_now(engine, engine.servers.next_read(pages(len(engine.nodes.objects)))[1])
        elif (
            plan.needs_balancers
            and engine.limiter.has_cloud
            and not (engine.balancers.is_fresh or engine.balancers.failure)
        ):
            read_balancers_now(engine)
        else:
            break
    return plan


def converge(engine: Engine, planner: Planner | None = None, progress: Progress = no_progress) -> Plan:
    """Plans and applies, and plans afresh after a conflict. Returns what came of it."""
    plan = settle(engine, planner)
    if engine.dry_run:
        return plan
    finished: dict[str, NodePlan] = {}
    conflicts = idle_rounds = 0
    with deferring_signals(engine.stop):
        while pending := [node_plan for node_plan in plan.pending if node_plan.node.name not in finished]:
            outcomes = _apply(engine, plan, pending, progress)
            for outcome in (outcome for outcome in outcomes if not outcome.is_conflict):
                finished[outcome.plan.node.name] = (
                    outcome.plan if outcome.node else NodePlan(outcome.plan.node)
                )
            conflicts += any(outcome.is_conflict for outcome in outcomes)
            idle_rounds = 0 if outcomes else idle_rounds + 1
            is_done = all(node_plan.node.name in finished for node_plan in pending)
            if (
                is_done
                or engine.stop.is_set()
                or conflicts == MOST_CONFLICTS
                or idle_rounds == _MOST_IDLE_ROUNDS
            ):
                break
            engine.clock.sleep(random.uniform(0, 0.02 * idle_rounds))
            plan = settle(engine, planner)
    return _result(plan, finished, stopped=engine.stop.is_set())


def _apply(engine: Engine, plan: Plan, pending: Sequence[NodePlan], progress: Progress) -> list[Outcome]:
    """Batch after batch, until the plan goes out of date. Take-outs go first, while what they rest on is fresh."""
    pending, done = sorted(pending, key=lambda node_plan: node_plan.node.name not in plan.leaving), count(1)
    outcomes: list[Outcome] = []
    for start in range(0, len(pending), BATCH):
        batch = pending[start : start + BATCH]
        if engine.stop.is_set() or not (
            more := engine.apply(plan, batch, lambda: progress("Patching Nodes", next(done), len(pending)))
        ):
            break
        outcomes += more
    return outcomes


def _result(plan: Plan, finished: dict[str, NodePlan], *, stopped: bool) -> Plan:
    left = [node_plan for node_plan in plan.nodes if node_plan.writes and node_plan.node.name not in finished]
    nodes = {node_plan.node.name: node_plan for node_plan in plan.nodes} | finished
    plan = replace(plan, nodes=tuple(node_plan for _, node_plan in sorted(nodes.items())))
    if stopped:
        return plan.amend(problems=[INTERRUPTED])
    unread = "what it depends on could not be read again. Run again."
    busy = "someone else kept changing it, or a Node that it depends on. Run again."
    return plan.amend(
        p.report(Reason.WRITE_FAILED, unread if p.node.name in plan.waiting else busy) for p in left
    )


def _take_servers(engine: Engine, result: Callable[[], Found]) -> None:
    try:
        engine.servers.take(result())
    except ApiFailure as failure:
        engine.servers.failures["read"] = str(failure)
    engine.limiter.pass_cost = pages(len(engine.servers.known))
