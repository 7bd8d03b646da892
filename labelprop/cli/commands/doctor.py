"""`doctor`."""

from dataclasses import asdict

from typer import Exit

from labelprop.cli.connected import connected
from labelprop.cli.options import Output
from labelprop.cli.output import show, show_json, styled
from labelprop.cli.wiring import Connection, connect_hetzner
from labelprop.core.problems import on_one_line
from labelprop.core.reports.doctor import Result
from labelprop.edges.files.config import parse_config

_COLOURS = {Result.OK: "green", Result.WARN: "yellow", Result.FAIL: "red"}


@connected
def doctor(
    output: Output = "text",
    *,
    connection: Connection,
) -> None:
    """Check the config, token, access rights and matching.

    Each failure comes with its fix. It writes nothing, and exits 1 when a check fails.

    \b
    Examples:
      labelprop doctor
      kubectl -n kube-system exec deploy/labelprop -- labelprop doctor
    """
    from labelprop.edges.kube.inspector import Inspector
    from labelprop.usecases.doctor import examine

    checks = []
    for check in examine(
        connection.given_config,
        connect_hetzner,
        lambda: (connection.cluster, Inspector(connection.api)),
        None if connection.config_map else parse_config,
    ):
        checks.append(check)
        if output == "text":
            result = styled(f"{check.result:4}", _COLOURS[check.result])
            show([f"{result}  {check.name:14}  {styled(on_one_line(check.message))}"])
    if output == "json":
        show_json({"checks": [asdict(check) for check in checks]})
    raise Exit(1 if any(check.result is Result.FAIL for check in checks) else 0)
