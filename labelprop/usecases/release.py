"""`release`: leaves no annotation, gate, drain or memory of ours behind."""

from collections.abc import Iterable
from dataclasses import replace

from loguru import logger

from labelprop.core.balancers.prompts import forget_command
from labelprop.core.balancers.targets import expected_targets
from labelprop.core.errors import ApiFailure
from labelprop.core.installation import MEMORY_LEASE
from labelprop.core.model import TARGETS_ANNOTATION
from labelprop.core.plan import Plan
from labelprop.core.planning.release import plan_release
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.world import World
from labelprop.signals import deferring_signals


def release(
    world: World, signs_of_life: Iterable[str], *, remove: bool, force: bool
) -> tuple[Plan, list[str]]:
    """The plan, and the Services whose annotation goes."""
    problems = [
        Problem(
            Reason.STILL_RUNNING,
            f"{sign}, and it will take the Nodes back. Uninstall it first, then release.",
        )
        for sign in signs_of_life
    ]
    if problems and not world.dry_run:  # It would end drains and delete what the brake holds, to no purpose.
        return Plan(problems=tuple(problems)), []

    def planner(seen: Snapshot) -> Plan:
        return plan_release(replace(seen, command=("release", "--remove")), remove=remove, force=force)

    world.scope = lambda _: ()
    plan, seen = reconcile(world, planner)
    if world.stop.is_set():
        return plan, []
    with deferring_signals(world.stop):
        cleared, left = _clear_services(world, plan, seen)
        plan = plan.amend(problems=[*problems, *left])
        # While anything of ours is left, so is the brake's latch.
        if not (world.dry_run or plan.has(Severity.ERROR)):
            plan = plan.amend(problems=_delete_memory(world))
    return plan, cleared


def _delete_memory(world: World) -> list[Problem]:
    try:
        world.cluster.leases(MEMORY_LEASE).delete()
    except ApiFailure as failure:
        installation = world.cluster.installation()
        message = (
            f"the Lease {installation.memory} stays: {failure} To remove it: {installation.delete_memory}"
        )
        if failure.status != 403:
            return [Problem(Reason.WRITE_FAILED, message)]
        logger.info(message)
    return []


def _clear_services(world: World, plan: Plan, seen: Snapshot) -> tuple[list[str], list[Problem]]:
    cluster = world.cluster
    services = {service.name: service for service in seen.services}
    after = plan.nodes_after(seen.nodes) if world.dry_run else seen.nodes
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
            if not world.dry_run:
                cluster.annotate_service(replace(service, version=""), None)
            cleared.append(service.name)
        except ApiFailure as failure:
            if failure.status != 404:
                problems.append(Problem(Reason.WRITE_FAILED, str(failure), service=service.name))
    return cleared, problems
