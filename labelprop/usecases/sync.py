"""`sync` and `plan`: one pass."""

from dataclasses import replace
from functools import partial

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.memory import Latch
from labelprop.core.plan import Plan
from labelprop.core.planning.planner import make_plan
from labelprop.core.problems import Problem, Reason
from labelprop.core.watching import Progress, no_progress
from labelprop.parallel import deferring_signals
from labelprop.usecases.engine import Engine
from labelprop.usecases.follow import follow
from labelprop.usecases.once import converge, observe
from labelprop.usecases.ports import Cloud, Cluster

_UNFINISHED = (Reason.HETZNER_FAILED, Reason.NOTHING_MATCHED, Reason.INTERRUPTED)


def sync(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    *,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
    clock: Clock = SYSTEM_CLOCK,
) -> Plan:
    engine = Engine(cloud, cluster, config, dry_run=dry_run, clock=clock)
    try:
        observe(engine, progress)
    except ApiFailure as failure:
        return Plan(problems=(Problem(Reason.KUBERNETES_FAILED, str(failure)),))
    with deferring_signals(engine.stop):
        plan = converge(engine, partial(make_plan, force=force), progress)
        if force and not dry_run:
            plan = _release_brake(engine, plan)
        if config.follow_targets:
            plan = follow(engine, plan)
        engine.reporter.finish(plan, engine.seen)
    return plan


def _release_brake(engine: Engine, plan: Plan) -> Plan:
    """Only after the removals have been made, so that a forced pass that could not run releases nothing."""
    memory = engine.memory
    if any(problem.reason in _UNFINISHED for problem in plan.problems):
        return plan
    memory.refresh()  # A running controller may have tripped the brake on these very removals.
    while (memory.current.latch.held or memory.current.removals) and not memory.current.fault:
        if memory.update(lambda current: replace(current, latch=Latch(), removals={})):
            memory.mention_if_private()
            break
    return plan.amend(
        problems=[Problem(Reason.MEMORY_UNREADABLE, fault)] if (fault := memory.current.fault) else []
    )
