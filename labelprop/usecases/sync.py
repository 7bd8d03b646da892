"""`sync` and `plan`: one pass."""

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.plan import Plan
from labelprop.core.problems import Problem, Reason
from labelprop.core.watching import Progress, no_progress
from labelprop.signals import deferring_signals
from labelprop.usecases.engine.command import Command
from labelprop.usecases.engine.follow import follow_all
from labelprop.usecases.engine.memory import SharedMemory
from labelprop.usecases.engine.parts import cluster_planner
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
    command = Command(cloud, cluster, config, dry_run=dry_run, clock=clock, progress=progress)
    try:
        command.reader.observe()
    except ApiFailure as failure:
        return Plan(problems=(Problem(Reason.KUBERNETES_FAILED, str(failure)),))

    def follow(plan: Plan) -> Plan:
        if force and not dry_run:
            plan = _release_brake(command.state.memory, plan, command.state.now())
        return follow_all(command, plan) if config.follow_targets else plan

    with deferring_signals(command.stop):
        plan = command.run(cluster_planner(force=force), follow)
        command.reporter.flush()
    return plan


def _release_brake(memory: SharedMemory, plan: Plan, now: float) -> Plan:
    """Only after the removals have been made, so that a forced pass that could not run releases nothing."""
    if any(problem.reason in _UNFINISHED for problem in plan.problems):
        return plan
    memory.refresh()  # A running controller may have tripped the brake on these very removals.
    while memory.current.counts_any and not memory.current.fault:
        if memory.update(lambda current: current.released(now)):
            memory.mention_if_private()
            break
    if fault := memory.current.fault:
        return plan.amend(problems=[Problem(Reason.MEMORY_UNREADABLE, fault)])
    return plan
