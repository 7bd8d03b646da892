"""`release`."""

from typing import Annotated

from typer import Exit, Option

from labelprop.cli.options import ConfigFile, Context, DryRun, Kubeconfig, LogFormat, Output, Verbose
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import block, diff, failed, log_problems, plan_json, summary
from labelprop.cli.wiring import connect_api, start
from labelprop.core.model import TARGETS_ANNOTATION
from labelprop.usecases.release import release as give_up


def release(
    remove: Annotated[bool, Option("--remove", help="Remove our labels and taints too.")] = False,
    dry_run: DryRun = False,
    output: Output = "text",
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Uninstall: give up ownership, and lift our gates and drains. Labels stay unless --remove.

    Stop the controller or CronJob first. No Hetzner token is needed.

    \b
    Examples:
      labelprop release --dry-run
      labelprop release --remove
    """
    from labelprop.edges.kube.cluster import Cluster
    from labelprop.edges.kube.inspector import Inspector

    config = start(config_file, log_format, verbose)
    api = connect_api(kubeconfig, context)
    with progress_bars() as progress:
        plan, services = give_up(
            Cluster(api), Inspector(api), config, remove=remove, dry_run=dry_run, progress=progress
        )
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
