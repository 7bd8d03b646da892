"""`doctor`."""

import os
from dataclasses import asdict
from functools import partial

from typer import Exit

from labelprop.cli.options import ConfigFile, Context, Kubeconfig, LogFormat, Output, Verbose
from labelprop.cli.output import show, show_json, start_logging, styled
from labelprop.cli.wiring import connect_api, connect_hetzner, load_config
from labelprop.core.reports.doctor import Result
from labelprop.usecases.doctor import examine

_COLOURS = {Result.OK: "green", Result.WARN: "yellow", Result.FAIL: "red"}


def doctor(
    output: Output = "text",
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Check the config, token, access rights and matching.

    Each failure comes with its fix. It writes nothing, and exits 1 when a check fails.

    \b
    Examples:
      labelprop doctor --config labelprop.yaml
      kubectl -n kube-system exec deploy/labelprop -- labelprop doctor
    """
    from labelprop.edges.kube.cluster import Cluster
    from labelprop.edges.kube.credentials import own_namespace
    from labelprop.edges.kube.inspector import Inspector

    def connect_cluster() -> tuple[Cluster, Inspector]:
        api = connect_api(kubeconfig, context)
        return Cluster(api), Inspector(api, own_namespace(os.environ))

    start_logging(log_format, verbose=verbose)
    checks = []
    for check in examine(partial(load_config, config_file), connect_hetzner, connect_cluster):
        checks.append(check)
        if output == "text":
            show(
                [
                    f"{styled(f'{check.result:4}', _COLOURS[check.result])}  {check.name:14}  {styled(check.message)}"
                ]
            )
    if output == "json":
        show_json({"checks": [asdict(check) for check in checks]})
    raise Exit(1 if any(check.result is Result.FAIL for check in checks) else 0)
