"""`sync` and `plan`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connected import connected
from labelprop.cli.options import (
    Approve,
    DryRun,
    Output,
)
from labelprop.cli.output import progress_bars
from labelprop.cli.render import failed, report
from labelprop.cli.wiring import Connection, connect_hetzner
from labelprop.core.approvals import Approval, parse_approvals
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure, BadInput
from labelprop.core.plan import Plan
from labelprop.core.planning.planner import make_plan
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.sync import sync as one_pass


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
    result = _live(config, connection, parse_approvals(approve), dry_run=dry_run, force=force)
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
        Option(
            metavar="FILE", help="The output of `kubectl get nodes,services,pods,daemonsets,pv -A -o json`."
        ),
    ] = None,
    output: Annotated[
        Literal["text", "json", "markdown"],
        Option("--output", "-o", help="The format of the result. markdown suits a pull request's comment."),
    ] = "text",
    *,
    approve: Approve = None,
    connection: Connection,
) -> None:
    """Show what `sync` would do, as a diff.

    With --servers and --nodes it needs no network and no credentials.

    \b
    Examples:
      labelprop plan
      labelprop plan --check -o json
      labelprop plan --config labelprop.yaml -o markdown
      labelprop plan --servers servers.json --nodes nodes.json
    """
    config = connection.given_config()
    approvals = parse_approvals(approve)
    if servers and nodes:
        from labelprop.edges.files.saved import read_snapshots

        seen = read_snapshots(servers, nodes, config.server_selector, config.annotation_keys)
        result = make_plan(replace(seen, is_preview=True), config.approving(approvals), time.time())
    elif servers or nodes:
        raise BadInput(
            "--servers and --nodes go together. Give both to plan offline, or neither to plan live."
        )
    else:
        result = _live(config, connection, approvals, dry_run=True)
    report(result, output, done=False)
    if result.matched and not (result.managed or result.nodes):
        from labelprop.core.reports.cluster_checks import NOTHING_MANAGED

        logger.info(NOTHING_MANAGED)
    raise Exit(1 if failed(result) else 3 if check and (any(result.all_changes()) or result.prompts) else 0)


def _live(
    given: Config,
    connection: Connection,
    approvals: Sequence[Approval],
    *,
    dry_run: bool,
    force: bool = False,
) -> Plan:
    cloud = connect_hetzner()
    try:
        config = connection.config(given, writes=not dry_run).approving(approvals)
    except ApiFailure as failure:
        return Plan(problems=(Problem(Reason.KUBERNETES_FAILED, str(failure)),))
    with progress_bars() as progress:
        return one_pass(cloud, connection.cluster, config, dry_run=dry_run, force=force, progress=progress)
