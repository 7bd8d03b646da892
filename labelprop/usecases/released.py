"""The entry functions of labelprop 0.1 whose arguments have changed. Each only calls the engine. See `moved`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Balancers, Observed
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.planner import make_plan
from labelprop.core.policy import Policy
from labelprop.core.watching import Listed, Progress, no_progress
from labelprop.usecases import once
from labelprop.usecases.engine import Engine
from labelprop.usecases.follow import follow
from labelprop.usecases.patch import Outcome, patch
from labelprop.usecases.ports import Cloud, Cluster
from labelprop.usecases.servers import Found

OldPlanner = Callable[[Observed, Recent], Plan]


def observe(cloud: Cloud, cluster: Cluster, config: Config, progress: Progress = no_progress) -> Observed:
    engine = Engine(cloud, cluster, config, dry_run=True)
    once.observe(engine, progress)
    return replace(engine.seen, balancers=Balancers())


def sync_nodes(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    *,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
) -> tuple[Plan, Observed]:
    engine = Engine(cloud, cluster, config, dry_run=dry_run)
    once.observe(engine, progress)
    plan = once.converge(engine, partial(make_plan, force=force), progress)
    return plan, _after(plan, engine.seen) if dry_run else engine.seen


def preview(seen: Observed, planner: OldPlanner) -> tuple[Plan, Observed]:
    plan = planner(seen, Recent())
    return plan, _after(plan, seen)


def converge(
    cluster: Cluster, seen: Observed, planner: OldPlanner, progress: Progress = no_progress
) -> tuple[Plan, Observed]:
    engine = _engine_at(seen, None, cluster, Config())
    plan = once.converge(engine, lambda seen, _config, _now, recent: planner(seen, recent), progress)
    return plan, engine.seen


def apply(cluster: Cluster, node_plans: Sequence[NodePlan]) -> Iterator[Outcome]:
    return map(partial(patch, cluster), node_plans)


def follow_targets(
    cloud: Cloud, cluster: Cluster, config: Config, plan: Plan, seen: Observed, *, dry_run: bool
) -> Plan:
    return (
        plan
        if seen.fleet.failure
        else follow(_engine_at(seen, cloud, cluster, config, dry_run=dry_run), plan)
    )


def announce(cluster: Cluster, plan: Plan, seen: Observed) -> None:
    reporter = Engine(None, cluster, Config()).reporter
    reporter.done(node_plans=[p for p in plan.nodes if p.applied], prompts=plan.prompts)
    reporter.finish(plan, seen)


def situation(
    seen: Observed, policy: Policy, now: float, recent: Recent | None = None, force: bool = False
) -> GuardContext:
    return GuardContext(seen, Config(policy=policy), now, recent or Recent())


def _engine_at(
    seen: Observed, cloud: Cloud | None, cluster: Cluster, config: Config, *, dry_run: bool = False
) -> Engine:
    engine = Engine(cloud, cluster, config, dry_run=dry_run)
    engine.memory.refresh()
    engine.nodes.take(Listed(seen.nodes))
    if seen.services is None:
        engine.services.take(ApiFailure("we may not read Services.", 403))
    else:
        engine.services.take(Listed({service.name: service for service in seen.services}))
    engine.servers.take(Found(engine.clock.steady(), seen.fleet.servers))
    engine.servers.failures["read"] = seen.fleet.failure
    return engine


def _after(plan: Plan, seen: Observed) -> Observed:
    return replace(seen, nodes=plan.nodes_after(seen.nodes))
