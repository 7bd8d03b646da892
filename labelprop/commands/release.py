"""`release`: leaves no annotation, gate, drain or memory of ours behind."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop.balancers.prompts import annotate_command
from labelprop.balancers.targets import expected_targets
from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import Approve, DryRun, Output
from labelprop.cli.output import show, show_json
from labelprop.cli.render import block, diff_lines, exit_code, plan_json, summary
from labelprop.kube.installation import signs_of_life
from labelprop.logs import log_problems
from labelprop.model.keys import Key
from labelprop.model.objects import OWNED_ANNOTATION, TARGETS_ANNOTATION, Node
from labelprop.model.ownership import readable_claims, server_sources
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.policy import Policy
from labelprop.model.problems import ApiFailure, Problem, Reason, Severity
from labelprop.planning.diff import lift_gate, why_untouchable
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.round import Round
from labelprop.reconcile.world import World
from labelprop.reconcile.write import write_nodes
from labelprop.safety.holds import keep_held_nodes_as_they_are, offer_approvals
from labelprop.safety.last_target import keep_last_target
from labelprop.safety.rules import approve, guard, skip_failed_nodes, wait_for_the_lock
from labelprop.safety.workloads import ask_for_workloads, hold_harm


@connected
def release(
    connection: Connection,
    remove: Annotated[
        bool,
        Option(
            "--remove",
            help="Also remove every label, taint and annotation that labelprop manages, "
            "even those that the Node had before labelprop adopted them.",
        ),
    ] = False,
    dry_run: DryRun = False,
    output: Output = "text",
    approve: Approve = None,
    force: Annotated[
        bool, Option("--force", help="Approve every removal that the workload rule holds.")
    ] = False,
) -> None:
    """Give up ownership of every Node, to uninstall labelprop.

    It removes labelprop's annotations, lifts start-up gates, ends drains, and deletes the Lease labelprop-state.
    The Nodes keep their labels and taints unless you give --remove, which holds what would harm a workload.
    Stop the controller or CronJob first. No Hetzner token is needed.

    \b
    Examples:
      labelprop release --dry-run
      labelprop release --remove
    """
    with connection.world(dry_run=dry_run, approve=approve, lenient=True, needs_token=False) as world:
        plan, services = _give_up(world, signs_of_life(connection.api), remove=remove, force=force)
    log_problems(plan.all_problems())
    if output == "json":
        show_json(plan_json(plan, done=not dry_run) | {"services": services})
    else:
        show(diff_lines(plan, done=not dry_run))
        for name in services:
            show(block(name, ["Service"], [(f"- {TARGETS_ANNOTATION}", "annotation")]))
        show([summary(plan, done=not dry_run) if any(plan.all_changes()) else "No Node to change."])
    raise Exit(exit_code(plan))


def _give_up(world: World, running: Iterable[str], *, remove: bool, force: bool) -> tuple[Plan, list[str]]:
    """The plan, and the Services whose annotation goes. `running` are the signs that a labelprop still runs."""
    fix = "and it will take the Nodes back. Uninstall it first, then release."
    problems = [Problem(Reason.STILL_RUNNING, f"{sign}, {fix}") for sign in running]
    if problems and not world.dry_run:  # We would end drains and drop the brake's holds for nothing.
        return Plan(problems=tuple(problems)), []

    def planner(seen: Snapshot) -> Plan:
        return _plan_release(replace(seen, command=("release", "--remove")), remove=remove, force=force)

    cleared: list[str] = []

    def work(this_round: Round) -> None:
        write_nodes(this_round, planner)
        if not world.stop.is_set():
            this_round.journal.report([*problems, *_clear_services(this_round, cleared)])
        # The memory has the brake's holds, so it stays for as long as anything else of ours does.
        if not (world.dry_run or world.stop.is_set() or this_round.journal.plan.has(Severity.ERROR)):
            this_round.journal.report(_delete_memory(this_round))

    return reconcile(world, lambda: world.read(lambda _: ()), work).plan, cleared


def _delete_memory(this_round: Round) -> Iterator[Problem]:
    lock = this_round.world.lock
    installation = this_round.seen.installation
    if not (lock.exists or lock.fault):
        return
    if no_lock := this_round.take_lock():
        yield no_lock
        return
    try:
        lock.delete()
    except ApiFailure as failure:
        message = (
            f"the Lease {installation.memory} stays: {failure} To remove it: {installation.delete_memory}"
        )
        if failure.status == 403:
            logger.info(message)
        else:
            yield Problem(Reason.WRITE_FAILED, message)


def _clear_services(this_round: Round, cleared: list[str]) -> Iterator[Problem]:
    """Adds to `cleared` the Services whose annotation goes. Removing it prompts HCCM, so that takes the lock."""
    world = this_round.world
    seen = this_round.seen
    services = {service.name: service for service in seen.services}
    after = this_round.journal.plan.nodes_after(seen.nodes) if world.dry_run else seen.nodes
    for service in world.cluster.annotated_services():
        served = services.get(service.name)
        if served and not served.selector_fault and not expected_targets(served, after.values()):
            message = (
                f"removing {TARGETS_ANNOTATION} would make HCCM empty its load balancer, since no Node fits it. "
                f"If you really mean it: {annotate_command(service, seen, remove=True)}"
            )
            yield Problem(Reason.LAST_TARGET, message, service=service.name)
        elif world.dry_run:
            cleared.append(service.name)
        elif no_lock := this_round.take_lock():
            yield no_lock
        else:
            try:
                world.cluster.annotate_service(service, None, this_round.fence)
            except ApiFailure as failure:
                if failure.status != 404:
                    yield Problem(Reason.WRITE_FAILED, str(failure), service=service.name)
            else:
                cleared.append(service.name)
                this_round.journal.writes += 1


def _plan_release(seen: Snapshot, *, remove: bool, force: bool = False) -> Plan:
    """Removing everything is what `remove` asks for, so the brake has no say. Pods and traffic are still guarded."""
    ours = [node for _, node in sorted(seen.nodes.items()) if node.owned is not None or node.gated]
    node_plans = (approve(_release(node, seen.config.policy, remove), seen, forced=force) for node in ours)
    plan = Plan(tuple(node_plans), total=len(seen.nodes))
    rules = (
        ask_for_workloads,
        skip_failed_nodes,
        wait_for_the_lock,
        keep_last_target,
        keep_held_nodes_as_they_are,
        hold_harm,
    )
    return offer_approvals(guard(plan, seen, rules), seen)


def _release(node: Node, policy: Policy, remove: bool) -> NodePlan:
    if why := why_untouchable(node):
        return NodePlan(node).report(Reason.LEFT_ALONE, why)
    changes = []
    claims = readable_claims(node.owned)
    for key, claim in claims.items():
        # The exclusion of a drain or a cordon always goes: once we are uninstalled, nothing would lift it.
        goes = (remove or not server_sources(claim)) and not policy.protects(key)
        if not key.is_gate or node.get(key) is None:
            current = node.get(key)
            changes.append(Change(key, current, None if goes else current, why=", ".join(claim.sources)))
    if node.owned is not None and not claims:
        changes.append(Change(Key(OWNED_ANNOTATION), None, None, why="nothing readable in it"))
    return NodePlan(node, (*changes, *lift_gate(node)))
