"""`release`: leaves no annotation, gate, drain or memory of ours behind."""

from dataclasses import replace

from loguru import logger

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.balancers.prompts import forget_command
from labelprop.core.balancers.targets import expected_targets
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import TARGETS_ANNOTATION, Observed
from labelprop.core.plan import Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.release import plan_release
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.watching import Progress, no_progress
from labelprop.signals import deferring_signals
from labelprop.usecases.engine.command import Command
from labelprop.usecases.ports import Cluster, Inspector


def release(
    cluster: Cluster,
    inspector: Inspector,
    config: Config,
    *,
    remove: bool,
    dry_run: bool,
    force: bool = False,
    progress: Progress = no_progress,
    clock: Clock = SYSTEM_CLOCK,
) -> tuple[Plan, list[str]]:
    """The plan, and the Services whose annotation goes."""
    problems = [
        Problem(
            Reason.STILL_RUNNING,
            f"{sign}, and it will take the Nodes back. Uninstall it first, then release.",
        )
        for sign in inspector.signs_of_life()
    ]
    if problems and not dry_run:  # It would end drains and delete what the brake holds, to no purpose.
        return Plan(problems=tuple(problems)), []

    def planner(seen: Observed, config: Config, now: float, recent: Recent) -> Plan:
        context = GuardContext(seen, config, now, recent, command=("release", "--remove"))
        return plan_release(context, remove=remove, force=force)

    command = Command(None, cluster, config, dry_run=dry_run, clock=clock, progress=progress)
    command.reader.observe(servers=False)
    if command.state.services.failure:
        raise command.state.services.failure
    with deferring_signals(command.stop):
        plan = command.run(planner)
        if command.stop.is_set():
            return plan, []
        cleared, left = _clear_services(command, plan)
        plan = plan.amend(problems=[*problems, *left])
        # While anything of ours is left, so is the brake's latch.
        if not (dry_run or plan.has(Severity.ERROR)):
            plan = plan.amend(problems=_delete_memory(command))
    return plan, cleared


def _delete_memory(command: Command) -> list[Problem]:
    try:
        command.cluster.delete_memory()
    except ApiFailure as failure:
        installation = command.state.memory.installation
        message = (
            f"the Lease {installation.memory} stays: {failure} To remove it: {installation.delete_memory}"
        )
        if failure.status != 403:
            return [Problem(Reason.WRITE_FAILED, message)]
        logger.info(message)
    return []


def _clear_services(command: Command, plan: Plan) -> tuple[list[str], list[Problem]]:
    cluster = command.cluster
    services = command.state.services.objects
    nodes = command.state.nodes.objects
    after = plan.nodes_after(nodes) if command.dry_run else nodes
    problems = []
    cleared = []
    for service in cluster.annotated_services():
        served = services.get(service.name)
        if served and not served.selector_fault and not expected_targets(served, after.values()):
            message = (
                f"removing {TARGETS_ANNOTATION} would make HCCM empty its load balancer, since no Node fits it. "
                f"If you really mean it: {forget_command(service)}"
            )
            problems.append(Problem(Reason.LAST_TARGET, message, service=service.name))
            continue
        try:
            if not command.dry_run:
                cluster.annotate_service(replace(service, version=""), None)
            cleared.append(service.name)
        except ApiFailure as failure:
            if failure.status != 404:
                problems.append(Problem(Reason.WRITE_FAILED, str(failure), service=service.name))
    return cleared, problems
