"""`doctor`."""

from dataclasses import asdict
from functools import partial

from typer import Exit

from labelprop.cli.options import ConfigFile, Context, Kubeconfig, LogFormat, Namespace, Output, Verbose
from labelprop.cli.output import show, show_json, start_logging, styled
from labelprop.cli.wiring import Connection, connect_hetzner, load_config, parse_config
from labelprop.core.reports.doctor import Result
from labelprop.usecases.doctor import examine

_COLOURS = {Result.OK: "green", Result.WARN: "yellow", Result.FAIL: "red"}


def doctor(
    output: Output = "text",
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Check the config, token, access rights and matching.

    Each failure comes with its fix. It writes nothing, and exits 1 when a check fails.

    \b
    Examples:
      labelprop doctor
      kubectl -n kube-system exec deploy/labelprop -- labelprop doctor
    """
    from labelprop.edges.kube.inspector import Inspector

    start_logging(log_format, verbose=verbose)
    connection, checks = Connection(config_file, kubeconfig, context, namespace), []
    for check in examine(
        partial(load_config, config_file),
        connect_hetzner,
        lambda: (connection.cluster, Inspector(connection.api)),
        None if connection.is_installed_pod else parse_config,
    ):
        checks.append(check)
        if output == "text":
            result = styled(f"{check.result:4}", _COLOURS[check.result])
            show([f"{result}  {check.name:14}  {styled(check.message)}"])
    if output == "json":
        show_json({"checks": [asdict(check) for check in checks]})
    raise Exit(1 if any(check.result is Result.FAIL for check in checks) else 0)
