"""`plan`: shows what `sync` or `push` would do, on the live cluster or from saved files."""

from pathlib import Path
from typing import Annotated, Literal

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import FILES, Approve, GroupNames
from labelprop.cli.render import NOTHING_MANAGED, exit_code, report
from labelprop.commands.edit.push import Prune, Request, report_push
from labelprop.commands.sync import sync_pass
from labelprop.files.declarations import read_declarations
from labelprop.files.saved import EVERYTHING, read_snapshots
from labelprop.model.errors import BadInput
from labelprop.model.policy import parse_approvals
from labelprop.safety.planner import make_plan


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
            result, seen = sync_pass(world)
    report(result, output, done=False, verbose=connection.verbose)
    if result.matched and not result.nodes and not any(node.owned for node in seen.nodes.values()):
        logger.info(NOTHING_MANAGED)
    raise Exit(exit_code(result, differs=check and bool(any(result.all_changes()) or result.prompts)))
