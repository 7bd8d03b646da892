"""`sync` and `plan`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from labelprop.cli.options import ConfigFile, Context, DryRun, Kubeconfig, LogFormat, Output, Verbose
from labelprop.cli.output import progress_bars
from labelprop.cli.render import failed, report
from labelprop.cli.wiring import connect_cluster, connect_hetzner, start
from labelprop.core.errors import BadInput
from labelprop.core.planning.planner import make_plan
from labelprop.edges.files.saved import read_snapshots
from labelprop.usecases.sync import sync as one_pass


def sync(
    dry_run: DryRun = False,
    force: Annotated[bool, Option("--force", help="Release the brake, and no other rule.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on warnings too.")] = False,
    output: Output = "text",
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Apply server labels to Nodes once, then exit.

    Needs HCLOUD_TOKEN or HCLOUD_TOKEN_FILE. A read-only token is enough.

    \b
    Examples:
      labelprop sync --dry-run
      labelprop sync --config labelprop.yaml -o json
      labelprop sync --force   # a large removal that the brake held is meant
    """
    config = start(config_file, log_format, verbose)
    cloud, cluster = connect_hetzner(), connect_cluster(kubeconfig, context)
    with progress_bars() as progress:
        result = one_pass(cloud, cluster, config, dry_run=dry_run, force=force, progress=progress)
    report(result, output, done=not dry_run)
    raise Exit(1 if failed(result, strict=strict) else 0)


def plan(
    check: Annotated[bool, Option("--check", help="Exit 3 when there are changes.")] = False,
    servers: Annotated[
        Path | None, Option(metavar="FILE", help="The output of `hcloud server list -o json`.")
    ] = None,
    nodes: Annotated[
        Path | None, Option(metavar="FILE", help="The output of `kubectl get nodes -o json`, or -o yaml.")
    ] = None,
    output: Output = "text",
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Show what `sync` would do, as a diff.

    With --servers and --nodes it needs no network and no credentials.

    \b
    Examples:
      labelprop plan
      labelprop plan --check -o json
      labelprop plan --servers servers.json --nodes nodes.json
    """
    config = start(config_file, log_format, verbose)
    if servers and nodes:
        result = make_plan(read_snapshots(servers, nodes, config.server_selector), config, time.time())
    elif servers or nodes:
        raise BadInput(
            "--servers and --nodes go together. Give both to plan offline, or neither to plan live."
        )
    else:
        cloud, cluster = connect_hetzner(), connect_cluster(kubeconfig, context)
        with progress_bars() as progress:
            result = one_pass(cloud, cluster, config, dry_run=True, progress=progress)
    report(result, output, done=False)
    raise Exit(1 if failed(result) else 3 if check and (any(result.all_changes()) or result.prompts) else 0)
