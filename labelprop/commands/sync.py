"""`sync` and `plan`: one full pass, applied or only shown."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import FILES, Approve, DryRun, GroupNames, Output
from labelprop.cli.render import NOTHING_MANAGED, exit_code, report
from labelprop.commands.edit.push import Prune, Request, report_push
from labelprop.files.declarations import read_declarations
from labelprop.files.saved import EVERYTHING, read_snapshots
from labelprop.model.config import NO_CONFIG
from labelprop.model.errors import ApiFailure, BadInput
from labelprop.model.objects import Fleet
from labelprop.model.plan import Plan
from labelprop.model.policy import parse_approvals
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
        result, _ = _full_pass(world, force=force)
    report(result, output, done=not dry_run, verbose=connection.verbose)
    raise Exit(exit_code(result, strict=strict))


@connected
def plan(
    connection: Connection,
    check: Annotated[bool, Option("--check", help="Exit 3 when there are changes.")] = False,
    servers: Annotated[
        Path | None, Option(metavar="FILE", help="The output of `hcloud server list -o json`.")
    ] = None,
    nodes: Annotated[Path | None, Option(metavar="FILE", help=f"The output of `{EVERYTHING}`.")] = None,
    output: Annotated[
        Literal["text", "json", "markdown"],
        Option("--output", "-o", help="The format of the result. markdown suits a pull request's comment."),
    ] = "text",
    files: Annotated[list[Path] | None, FILES] = None,
    names: GroupNames = None,
    prune: Prune = False,
    approve: Approve = None,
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
    if files and (servers or nodes):
        raise BadInput("-f needs the live cluster. Leave out --servers and --nodes.")
    if (names or prune) and not files:
        raise BadInput("--group and --prune work on files. Give one with -f.")
    if bool(servers) != bool(nodes):
        raise BadInput(
            "--servers and --nodes go together. Give both to plan offline, or neither to plan live."
        )
    if files:
        request = Request(read_declarations(files), names or [], prune=prune, force=False)
        with connection.world(dry_run=True, approve=approve) as world:
            pushed = request.to_cluster(world)
        report_push(pushed, output, done=False, verbose=connection.verbose)
        raise Exit(exit_code(pushed.plan, differs=check and pushed.has_drift))
    if servers and nodes:
        seen = read_snapshots(servers, nodes, connection.given.approving(parse_approvals(approve)))
        result = make_plan(seen)
    else:
        with connection.world(dry_run=True, approve=approve) as world:
            result, seen = _full_pass(world)
    report(result, output, done=False, verbose=connection.verbose)
    if result.matched and not result.nodes and not any(node.owned for node in seen.nodes.values()):
        logger.info(NOTHING_MANAGED)
    raise Exit(exit_code(result, differs=check and bool(any(result.all_changes()) or result.prompts)))


def _full_pass(world: World, *, force: bool = False) -> tuple[Plan, Snapshot]:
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
