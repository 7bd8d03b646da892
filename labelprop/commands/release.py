"""`release`: leaves no annotation, gate, drain or memory of ours behind."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop.balancers.prompts import against_any_prompt, annotate_command
from labelprop.cli.blocks import Part, blocks
from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import Approve, DryRun, Output
from labelprop.cli.output import show, show_json
from labelprop.cli.render import diff_lines, exit_code, plan_json, summary
from labelprop.kube.installation import signs_of_life
from labelprop.logs import log_problems
from labelprop.model.budget import Purpose, update_cost
from labelprop.model.errors import ApiFailure, BadInput, Overtaken
from labelprop.model.keys import Key
from labelprop.model.objects import CHANGES_ANNOTATION, OWNED_ANNOTATION, TARGETS_ANNOTATION, Node, Service
from labelprop.model.ownership import readable_claims, server_sources
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.policy import Policy
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.planning.diff import lift_gate, why_untouchable
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.round import Round
from labelprop.reconcile.spending import Spending
from labelprop.reconcile.world import World
from labelprop.reconcile.write import write_nodes
from labelprop.safety.holds import offer_approvals
from labelprop.safety.rules import RELEASE_RULES, approve, guard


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
    Stop the controller or CronJob first. No Hetzner token is needed. Without a token, it leaves its annotation on
    LoadBalancer Services, and prints the command that removes it.

    \b
    Examples:
      labelprop release --dry-run
      labelprop release --remove
    """
    with connection.world(dry_run=dry_run, approve=approve, lenient=True, needs_token=False) as world:
        plan, services = _give_up(
            _with_any_token(world), signs_of_life(connection.api), remove=remove, force=force
        )
    verbose = connection.verbose
    log_problems(plan.all_problems(), verbose=verbose)
    if output == "json":
        show_json(plan_json(plan, done=not dry_run) | {"services": services})
    else:
        removal = (f"- {TARGETS_ANNOTATION}", "annotation")
        show(diff_lines(plan, done=not dry_run, verbose=verbose))
        show(blocks((Part(name, "Service", (removal,)) for name in services), "Service", verbose=verbose))
        show([summary(plan, done=not dry_run) if any(plan.all_changes()) else "No Node to change."])
    raise Exit(exit_code(plan))


def _with_any_token(world: World) -> World:
    try:
        return replace(world, spending=Spending(connect_hetzner()))
    except BadInput as error:
        logger.debug("going on without a Hetzner token: {}", error)
        return world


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

    def read() -> Snapshot:
        """The servers matter only to load balancers: they say which targets can exist, and whose project this is."""
        seen = world.read(lambda _: ())
        return world.list_servers(seen) if seen.services and world.spending.has_token else seen

    return reconcile(world, read, work).plan, cleared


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
    served = {service.name: service for service in seen.services}
    annotated = [served.get(service.name, service) for service in world.cluster.annotated_services()]
    if world.spending.has_token and any(service.name in served for service in annotated):
        seen = world.read_balancers(seen)  # Afresh, since HCCM may have acted on our writes.
    if world.dry_run:
        seen = replace(seen, nodes=this_round.journal.plan.nodes_after(seen.nodes))
    for service in annotated:
        if service.name in served and (problem := _why_it_stays(service, seen, world)):
            yield problem
        elif world.dry_run:
            cleared.append(service.name)
        elif no_lock := this_round.take_lock():
            yield no_lock
        else:
            try:
                world.cluster.annotate_service(service, None, this_round.fence)
            except ApiFailure as failure:
                if failure.status == 409:
                    raise Overtaken(f"Service {service.name} kept changing.") from None
                if failure.status != 404:
                    yield Problem(Reason.WRITE_FAILED, str(failure), service=service.name)
            else:
                cleared.append(service.name)
                this_round.journal.writes += 1
                if service.name in served:
                    world.spending.charge(Purpose.SPARE, update_cost(len(service.ports)))


def _why_it_stays(service: Service, seen: Snapshot, world: World) -> Problem | None:
    reason = Reason.PROMPT_HELD
    if failure := seen.need_balancers().failure or seen.fleet.failure:
        reason = Reason.HETZNER_FAILED
        why = f"We cannot see what that would undo: {failure}"
    elif seen.need_balancers().foreign and seen.may_be_another_project:
        why = "We cannot see what that would undo, since the token is not for this cluster's Hetzner project."
    elif against := against_any_prompt(service, seen):
        why = against[0].upper() + against[1:]
    elif not world.spending.has_token:
        why = "Without a Hetzner token, we cannot see whether that would undo a manual change."
    elif world.spending.refusal(Purpose.SPARE, update_cost(len(service.ports)), seen.config):
        reason = Reason.BUDGET_SPENT
        why = "That must wait for our share of the request limit (hetzner.budget)."
    else:
        return None
    message = (
        f"the annotation {TARGETS_ANNOTATION} stays, because removing it makes HCCM update the load balancer. {why} "
        f"To remove it all the same, run `{annotate_command(service, seen, remove=True)}`."
    )
    return Problem(reason, message, service=service.name)


def _plan_release(seen: Snapshot, *, remove: bool, force: bool = False) -> Plan:
    ours = [node for _, node in sorted(seen.nodes.items()) if _bears_our_marks(node)]
    node_plans = (approve(_release(node, seen.config.policy, remove), seen, forced=force) for node in ours)
    plan = Plan(tuple(node_plans), total=len(seen.nodes))
    return offer_approvals(guard(plan, seen, RELEASE_RULES), seen)


def _bears_our_marks(node: Node) -> bool:
    return node.owned is not None or node.history is not None or node.gated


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
    if node.history is not None and node.owned is None:
        changes.append(Change(Key(CHANGES_ANNOTATION), None, None, why="our record of changes"))
    return NodePlan(node, (*changes, *lift_gate(node)), erases_history=True)
