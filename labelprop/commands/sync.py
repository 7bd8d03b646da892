"""`sync`: one full pass, applied or only shown."""

from dataclasses import replace
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import Approve, DryRun, Output
from labelprop.cli.render import exit_code, report
from labelprop.model.config import NO_CONFIG
from labelprop.model.errors import ApiFailure
from labelprop.model.objects import Fleet
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.one_pass import await_targets, full_pass
from labelprop.reconcile.world import World
from labelprop.safety.planner import make_plan
from labelprop.signals import deferring_signals


@connected
def sync(
    connection: Connection,
    dry_run: DryRun = False,
    force: Annotated[
        bool, Option("--force", help="Approve everything that the brake or the workload rule holds.")
    ] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on warnings too.")] = False,
    output: Output = "text",
    approve: Approve = None,
) -> None:
    """Bring every Node up to date once, then exit.

    Nodes get what their servers' labels and the config ask for.
    Needs HCLOUD_TOKEN, HCLOUD_TOKEN_FILE or an hcloud CLI context. A read-only token is enough.

    \b
    Examples:
      labelprop sync --dry-run
      labelprop sync --config labelprop.yaml -o json
      labelprop sync --approve team-   # let the held removals of this label through
    """
    with connection.world(dry_run=dry_run, approve=approve) as world:
        result, _ = sync_pass(world, force=force)
    report(result, output, done=not dry_run, verbose=connection.verbose)
    raise Exit(exit_code(result, strict=strict))


def sync_pass(world: World, *, force: bool = False) -> tuple[Plan, Snapshot]:
    def planner(seen: Snapshot) -> Plan:
        installed = seen.config.installed  # Set when the given config differs from it, which makes a review.
        return make_plan(seen, force=force, today=replace(seen, config=installed) if installed else None)

    try:
        result = full_pass(world, planner, checks_targets=True)
    except ApiFailure as failure:
        nothing = Snapshot(NO_CONFIG, 0, {}, Fleet())
        return Plan(problems=(Problem(Reason.KUBERNETES_FAILED, str(failure)),)), nothing
    plan = result.plan
    seen = result.seen
    if world.dry_run and world.lock.fault:
        logger.warning("this does not show what the brake is holding: {}", world.lock.fault)
    if not world.dry_run:
        with deferring_signals(world.stop):
            plan = await_targets(world, plan, seen.fleet)
            publish_outcome(world, plan, seen)
    return plan, seen
