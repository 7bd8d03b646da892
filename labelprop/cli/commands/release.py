"""`release`."""

from typing import Annotated

from typer import Exit, Option

from labelprop.cli.connected import connected
from labelprop.cli.options import (
    Approve,
    DryRun,
    Output,
)
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import block, diff, failed, plan_json, summary
from labelprop.cli.wiring import Connection
from labelprop.core.approvals import parse_approvals
from labelprop.core.model import TARGETS_ANNOTATION
from labelprop.logs import log_problems
from labelprop.usecases.release import release as give_up


@connected
def release(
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
    *,
    approve: Approve = None,
    force: Annotated[
        bool, Option("--force", help="Approve every removal that the workload rule holds.")
    ] = False,
    connection: Connection,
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
    from labelprop.edges.kube.inspector import Inspector

    approvals = parse_approvals(approve)
    given = connection.given_config()
    with progress_bars() as progress:
        world = connection.world(
            None, given, dry_run=dry_run, approvals=approvals, lenient=True, progress=progress
        )
        plan, services = give_up(world, Inspector(connection.api).signs_of_life(), remove=remove, force=force)
    log_problems(plan.all_problems())
    if output == "json":
        show_json(plan_json(plan, done=not dry_run) | {"services": services})
    else:
        show(diff(plan, done=not dry_run))
        show(
            line
            for name in services
            for line in block(name, "Service", [(f"- {TARGETS_ANNOTATION}", "annotation")])
        )
        show([summary(plan, done=not dry_run) if any(plan.all_changes()) else "No Node to change."])
    raise Exit(1 if failed(plan) else 0)
