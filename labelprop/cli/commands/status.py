"""`status`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Exit

from labelprop.cli.options import ConfigFile, Context, Kubeconfig, LogFormat, Output, Verbose
from labelprop.cli.output import progress_bars, show, show_json, styled
from labelprop.cli.render import change_json, change_row, problem_json, table
from labelprop.cli.wiring import connect_cluster, connect_hetzner, start
from labelprop.core.problems import Reason
from labelprop.core.reports.status import BalancerStatus, NodeStatus, Origin, Status
from labelprop.usecases.status import read_status

Rows = Iterator[tuple[str, ...]]


def status(
    node: Annotated[str | None, Argument(metavar="[NODE]", help="Explain this one Node in full.")] = None,
    output: Output = "text",
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Show labels' origins, drift, and load balancer targets.

    \b
    Examples:
      labelprop status
      labelprop status worker-1   # why does it have, or lack, a label? Does it get traffic?
    """
    config = start(config_file, log_format, verbose)
    cloud, cluster = connect_hetzner(), connect_cluster(kubeconfig, context)
    with progress_bars() as progress:
        found = read_status(cloud, cluster, config, node, progress)
    unread = any(problem.reason is Reason.HETZNER_FAILED for problem in found.problems)
    if output == "json":
        show_json(_json(found))
    else:
        # With Hetzner unread, a table of targets would say that there are none.
        sections = _one_node(found, unread) if node else _overview(found, unread)
        problems = [*(p for n in found.nodes for p in n.plan.problems), *found.problems]
        sections.append(table(("PROBLEM", "DETAIL"), [(p.reason, str(p)) for p in problems]))
        show(["\n\n".join("\n".join(lines) for lines in sections if lines)])
    raise Exit(1 if unread else 0)


def _overview(found: Status, unread: bool) -> list[list[str]]:
    nodes = [row for node in found.nodes for row in _node_rows(node)]
    targets = [row for balancer in found.balancers for row in _target_rows(balancer, found)]
    return [
        table(("NODE", "SERVER", "STATE", "MANAGED", "FROM"), nodes),
        _drift(found),
        [] if unread else table(("SERVICE", "LOAD BALANCER", "NODE", "EXPECTED", "TARGET"), targets),
    ]


def _one_node(found: Status, unread: bool) -> list[list[str]]:
    [one] = found.nodes
    node = one.plan.node
    traffic = [
        (
            b.service.name,
            _balancer(b),
            f"no: {why}" if (why := b.why_not_expected(node)) else "yes",
            b.health(node.server_id) or "no",
        )
        for b in found.balancers
    ]
    return [
        [styled(node.name, bold=True) + styled(f"  (server {_server(one)}; {', '.join(one.states)})")],
        table(
            ("ON THE NODE", "FROM"),
            [(_spell(o), ", ".join(o.sources) or "someone else") for o in one.origins],
        ),
        _drift(found),
        table(("SERVER LABELS THAT ASK FOR NOTHING",), [(label,) for label in one.unused]),
        [] if unread else table(("SERVICE", "LOAD BALANCER", "EXPECTED", "TARGET"), traffic),
    ]


def _drift(found: Status) -> list[str]:
    rows = [(n.plan.node.name, *change_row(change)) for n in found.nodes for change in n.plan.changes]
    return table(("NODE", "DRIFT", "WHY"), rows)


def _node_rows(one: NodeStatus) -> Rows:
    lead = (one.plan.node.name, _server(one), ",".join(one.states))
    for cells in [(_spell(o), ", ".join(o.sources)) for o in one.origins if o.sources] or [("-", "-")]:
        yield (*lead, *cells)
        lead = ("", "", "")


def _target_rows(one: BalancerStatus, found: Status) -> Rows:
    rows = {
        node.name: ("yes", one.health(node.server_id) or ("no" if node.server_id else "by IP"))
        for node in one.expected
    }
    for server_id in one.balancer.targets if one.balancer else ():
        rows.setdefault(found.names.get(server_id, f"server {server_id}"), ("no", f"{one.health(server_id)}"))
    lead = (one.service.name, _balancer(one))
    for name, cells in sorted(rows.items()) or [("-", ("-", "-"))]:
        yield (*lead, name, *cells)
        lead = ("", "")


def _spell(origin: Origin) -> str:
    return f"{origin.key} (absent)" if origin.value is None else origin.key.spell(origin.value)


def _server(one: NodeStatus) -> str:
    server_id = one.plan.node.server_id
    return "none" if server_id is None else str(server_id) if one.server else f"{server_id}, not found"


def _balancer(one: BalancerStatus) -> str:
    return one.balancer.name if one.balancer else "none"


def _json(found: Status) -> dict[str, object]:
    def node(one: NodeStatus) -> dict[str, object]:
        keys = [
            {
                "kind": o.key.kind,
                "key": o.key.name,
                "effect": o.key.effect or None,
                "value": o.value,
                "sources": o.sources,
            }
            for o in one.origins
        ]
        return {
            "name": one.plan.node.name,
            "server": one.server and {"id": one.server.id, "name": one.server.name},
            "states": one.states,
            "managed": [key for key in keys if key["sources"]],
            "unmanaged": [key for key in keys if not key["sources"]],
            "unusedServerLabels": one.unused,
            "drift": [change_json(one.plan, change) for change in one.plan.changes],
            "problems": [problem_json(problem) for problem in one.plan.problems],
        }

    def balancer(one: BalancerStatus) -> dict[str, object]:
        targets = one.balancer and [
            {"server": i, "node": found.names.get(i), "health": one.health(i)} for i in one.balancer.targets
        ]
        return {
            "service": one.service.name,
            "loadBalancer": one.balancer and {"id": one.balancer.id, "name": one.balancer.name},
            "selector": one.service.selector.text,
            "expected": sorted(node.name for node in one.expected),
            "targets": targets,
        }

    return {
        "nodes": [node(one) for one in found.nodes],
        "loadBalancers": [balancer(one) for one in found.balancers],
        "problems": [problem_json(problem) for problem in found.problems],
    }
