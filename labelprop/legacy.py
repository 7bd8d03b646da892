"""The entry functions of labelprop 0.1 whose arguments have changed. Each only calls the engine. See `moved`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Balancers, Observed
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.policy import Policy
from labelprop.core.stamps import Stamps
from labelprop.core.watching import Listed, Progress, no_progress
from labelprop.usecases.engine.command import Command
from labelprop.usecases.engine.follow import follow_all
from labelprop.usecases.engine.parts import cluster_planner
from labelprop.usecases.engine.patch import Outcome, patch
from labelprop.usecases.engine.servers import ReadKind, ServersRead
from labelprop.usecases.ports import Cloud, Cluster

OldPlanner = Callable[[Observed, Recent], Plan]


def observe(cloud: Cloud, cluster: Cluster, config: Config, progress: Progress = no_progress) -> Observed:
    command = Command(cloud, cluster, config, dry_run=True, progress=progress)
    command.reader.observe()
    return replace(command.state.snapshot(), balancers=Balancers())


def sync_nodes(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    *,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
) -> tuple[Plan, Observed]:
    command = Command(cloud, cluster, config, dry_run=dry_run, progress=progress)
    command.reader.observe()
    plan = command.run(cluster_planner(force=force))
    seen = _result(command)
    return plan, _after(plan, seen) if dry_run else seen


def preview(seen: Observed, planner: OldPlanner) -> tuple[Plan, Observed]:
    plan = planner(seen, Recent())
    return plan, _after(plan, seen)


def converge(
    cluster: Cluster, seen: Observed, planner: OldPlanner, progress: Progress = no_progress
) -> tuple[Plan, Observed]:
    command = _given(seen, Command(None, cluster, Config(), progress=progress))
    plan = command.run(lambda seen, _config, _now, recent: planner(seen, recent))
    return plan, _result(command)


def apply(cluster: Cluster, node_plans: Sequence[NodePlan]) -> Iterator[Outcome]:
    return map(partial(patch, cluster), node_plans)


def follow_targets(
    cloud: Cloud, cluster: Cluster, config: Config, plan: Plan, seen: Observed, *, dry_run: bool
) -> Plan:
    return follow_all(_given(seen, Command(cloud, cluster, config, dry_run=dry_run)), plan)


def announce(cluster: Cluster, plan: Plan, seen: Observed) -> None:
    reporter = _given(seen, Command(None, cluster, Config())).reporter
    reporter.done(node_plans=[p for p in plan.nodes if p.applied], prompts=plan.prompts)
    reporter.report(plan)
    reporter.flush()


def situation(
    seen: Observed, policy: Policy, now: float, recent: Recent | None = None, force: bool = False
) -> GuardContext:
    return GuardContext(seen, Config(policy=policy), now, recent or Recent())


def _given(seen: Observed, command: Command) -> Command:
    """Fills the command's state with what the caller has read."""
    state = command.state
    state.memory.refresh()
    state.nodes.take(Listed(seen.nodes))
    if seen.services is None:
        state.services.take(ApiFailure("we may not read Services.", 403))
    else:
        state.services.take(Listed({service.name: service for service in seen.services}))
    state.servers.take(ServersRead(command.clock.steady(), seen.fleet.servers))
    state.servers.set_failure(ReadKind.LIST, seen.fleet.failure)
    return command


def _result(command: Command) -> Observed:
    return replace(command.state.snapshot(), stamps=Stamps())


def _after(plan: Plan, seen: Observed) -> Observed:
    return replace(seen, nodes=plan.nodes_after(seen.nodes))
