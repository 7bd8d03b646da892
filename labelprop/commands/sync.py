"""`sync` and `plan`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import (
    FILES,
    Approve,
    DryRun,
    GroupNames,
    Output,
)
from labelprop.cli.output import progress_bars
from labelprop.cli.render import failed, report
from labelprop.commands.doctor.cluster import NOTHING_MANAGED
from labelprop.commands.edit.push import Prune, Request, exit_code, report_push
from labelprop.files.declarations import read_declarations
from labelprop.files.saved import EVERYTHING, read_snapshots
from labelprop.model.approvals import Approval, parse_approvals
from labelprop.model.config import Config
from labelprop.model.objects import Fleet
from labelprop.model.plan import Plan
from labelprop.model.problems import ApiFailure, BadInput, Problem, Reason
from labelprop.planning.planner import make_plan
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.follow import looks_until
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.world import World
from labelprop.signals import deferring_signals

_CONFIRM_FOR = 3.5
"""How long `sync` waits for HCCM, in seconds. After that, the next run looks again."""


@connected
def sync(
    dry_run: DryRun = False,
    force: Annotated[
        bool,
        Option("--force", help="Approve everything that the brake or the workload rule holds."),
    ] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on warnings too.")] = False,
    output: Output = "text",
    *,
    approve: Approve = None,
    connection: Connection,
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
    config = connection.given_config()
    result, _ = _live(config, connection, parse_approvals(approve), dry_run=dry_run, force=force)
    report(result, output, done=not dry_run)
    raise Exit(1 if failed(result, strict=strict) else 0)


@connected
def plan(
    check: Annotated[bool, Option("--check", help="Exit 3 when there are changes.")] = False,
    servers: Annotated[
        Path | None, Option(metavar="FILE", help="The output of `hcloud server list -o json`.")
    ] = None,
    nodes: Annotated[
        Path | None,
        Option(metavar="FILE", help=f"The output of `{EVERYTHING}`."),
    ] = None,
    output: Annotated[
        Literal["text", "json", "markdown"],
        Option("--output", "-o", help="The format of the result. markdown suits a pull request's comment."),
    ] = "text",
    *,
    files: Annotated[list[Path] | None, FILES] = None,
    names: GroupNames = None,
    prune: Prune = False,
    approve: Approve = None,
    connection: Connection,
) -> None:
    """Show what `sync` would do, as a diff. With -f, show what `push` would do.

    With --servers and --nodes it needs no network and no credentials.

    \b
    Examples:
      labelprop plan
      labelprop plan --check -o json
      labelprop plan --config labelprop.yaml -o markdown
      labelprop plan -f cluster.yaml --prune
      labelprop plan --servers servers.json --nodes nodes.json
    """
    config = connection.given_config()
    approvals = parse_approvals(approve)
    if files and (servers or nodes):
        raise BadInput("-f needs the live cluster. Leave out --servers and --nodes.")
    if files:
        request = Request(read_declarations(files), names or [], prune=prune, force=False)
        with progress_bars() as progress:
            world = connection.world(
                connect_hetzner(), config, dry_run=True, approvals=approvals, progress=progress
            )
            pushed = request.to_cluster(world)
        report_push(pushed, output, done=False)
        raise Exit(exit_code(pushed, check=check))
    if names or prune:
        raise BadInput("--group and --prune work on files. Give one with -f.")
    if servers and nodes:
        seen = read_snapshots(servers, nodes, config.approving(approvals))
        result = make_plan(seen)
    elif servers or nodes:
        raise BadInput(
            "--servers and --nodes go together. Give both to plan offline, or neither to plan live."
        )
    else:
        result, seen = _live(config, connection, approvals, dry_run=True)
    report(result, output, done=False)
    if result.matched and not result.nodes and not any(node.owned for node in seen.nodes.values()):
        logger.info(NOTHING_MANAGED)
    raise Exit(1 if failed(result) else 3 if check and (any(result.all_changes()) or result.prompts) else 0)


def _live(
    given: Config,
    connection: Connection,
    approvals: Sequence[Approval],
    *,
    dry_run: bool,
    force: bool = False,
) -> tuple[Plan, Snapshot]:
    cloud = connect_hetzner()
    with progress_bars() as progress:
        world = connection.world(
            cloud, given, dry_run=dry_run, approvals=approvals, checks_targets=True, progress=progress
        )

        def planner(seen: Snapshot) -> Plan:
            installed = seen.config.installed
            return make_plan(seen, force=force, today=replace(seen, config=installed) if installed else None)

        try:
            plan, seen = reconcile(world, planner)
        except ApiFailure as failure:
            return Plan(problems=(Problem(Reason.KUBERNETES_FAILED, str(failure)),)), Snapshot(
                given, 0, {}, Fleet()
            )
        if dry_run and world.lock.fault:
            logger.warning("this does not show what the brake is holding: {}", world.lock.fault)
        with deferring_signals(world.stop):
            if not dry_run:
                plan = _confirmed(world, plan, seen)
            publish_outcome(world.cluster, plan, seen)
    return plan, seen


def _confirmed(world: World, plan: Plan, seen: Snapshot) -> Plan:
    """Gives HCCM a moment, and then says only of the Services that are still pending that they are."""
    pending = {problem.service for problem in plan.problems if problem.reason is Reason.TARGETS_PENDING}
    if not pending or world.stop.wait(0.5):
        return plan
    with suppress(ApiFailure):
        for look, _ in looks_until(world, seen, _CONFIRM_FOR):
            plan = replace(plan, prompts=(*plan.prompts, *look.prompts))
            if look.services_in_step is not None:
                pending &= {p.service for p in look.problems if p.reason is Reason.TARGETS_PENDING}
            if not pending:
                break
    problems = (p for p in plan.problems if p.reason is not Reason.TARGETS_PENDING or p.service in pending)
    return replace(plan, problems=tuple(problems))
