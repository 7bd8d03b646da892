"""What `status` prints: an overview, one Node in full, or JSON. Text is a list of sections, each a list of lines."""

from collections.abc import Iterable, Iterator, Sequence

from labelprop.cli.output import styled
from labelprop.cli.render import change_json, change_row, problem_json, table
from labelprop.commands.status.changes import Changes, changes_of
from labelprop.commands.status.origins import origins, unused_labels
from labelprop.commands.status.traffic import Balancer, is_expected
from labelprop.logs import folded
from labelprop.model.objects import Node
from labelprop.model.plan import NodePlan
from labelprop.model.problems import WAY_OUT, Problem, Severity
from labelprop.model.text import count, some
from labelprop.planning.match import Unmatched
from labelprop.planning.snapshot import Snapshot

Row = tuple[str, ...]
_COLOURS = {Severity.WARNING: "yellow", Severity.ERROR: "red"}


def overview(plans: Sequence[NodePlan], balancers: Sequence[Balancer], seen: Snapshot) -> list[list[str]]:
    rows = []
    for node in (node_plan.node for node_plan in plans):
        managed = [(str(origin), origin.in_words) for origin in origins(node, seen) if origin.recorded]
        rows += _under((node.name, _server(node, seen), ",".join(_states(node))), managed or [("-", "-")])
    targets = []
    for balancer in balancers:
        targets += _under((balancer.service.name, balancer.name), balancer.rows() or [("-", "-", "-")])
    return [
        table(("NODE", "SERVER", "STATE", "MANAGED", "FROM"), rows),
        _drift(plans),
        table(("SERVICE", "LOAD BALANCER", "NODE", "EXPECTED", "TARGET"), targets),
    ]


def one_node(plan: NodePlan, balancers: Sequence[Balancer], seen: Snapshot) -> list[list[str]]:
    node = plan.node
    match = seen.matches[node.name]
    keys = [(str(origin), origin.in_words) for origin in origins(node, seen)]
    unused, skipped = unused_labels(node, seen)
    unused_rows = [(label, skipped.get(label.partition("=")[0], "")) for label in unused]
    traffic = [(b.service.name, b.name, is_expected(node, b.service), b.traffic(node)) for b in balancers]
    return [
        [
            styled(node.name, bold=True)
            + styled(f"  (server {_server(node, seen)}; {', '.join(_states(node))})")
        ],
        [styled(f"No server is matched: {match.message}")] if isinstance(match, Unmatched) else [],
        table(("ON THE NODE", "FROM"), keys),
        changes_of([node.name], seen)[node.name].lines(),
        _drift([plan]),
        table(("SERVER LABELS THAT ASK FOR NOTHING", "WHY" if skipped else ""), unused_rows),
        table(("SERVICE", "LOAD BALANCER", "EXPECTED", "TARGET"), traffic),
    ]


def other_services(names: Sequence[str]) -> list[str]:
    """One line for the Services that do not concern the chosen Nodes."""
    text = f"Not selected by the node-selector of {count(len(names), 'Service')}: {some(names)}."
    return [styled(text)] if names else []


def problem_lines(problems: Iterable[Problem], *, verbose: bool) -> Iterator[str]:
    """As `sync` prints them, with the reason in place of the level."""
    for problem in folded(problems, verbose=verbose):
        message = WAY_OUT.join(map(styled, str(problem).split(WAY_OUT)))
        yield f"{styled(f'{problem.reason}:', _COLOURS.get(problem.reason.severity), bold=True)} {message}"


def node_json(plan: NodePlan, changes: Changes, seen: Snapshot) -> dict[str, object]:
    node = plan.node
    server = seen.server_of(node)
    match = seen.matches[node.name]
    unused, skipped = unused_labels(node, seen)
    keys = list(origins(node, seen))
    return {
        "name": node.name,
        "server": server and {"id": server.id, "name": server.name},
        "whyNoServer": match.message if isinstance(match, Unmatched) else None,
        "states": _states(node),
        "managed": [origin.json() for origin in keys if origin.recorded],
        "unmanaged": [origin.json() for origin in keys if not origin.recorded],
        **changes.json(),
        "unusedServerLabels": unused,
        "skippedServerLabels": skipped,
        "drift": [change_json(plan, change) for change in plan.changes],
        "problems": [problem_json(problem) for problem in plan.problems],
    }


def _states(node: Node) -> list[str]:
    flags = [name for name in ("cordoned", "departing", "excluded", "gated", "paused") if getattr(node, name)]
    return ["Ready" if node.ready else "NotReady", *flags]


def _server(node: Node, seen: Snapshot) -> str:
    if server := seen.server_of(node):
        return str(server.id)
    return "none" if node.server_id is None else f"{node.server_id}, not found"


def _drift(plans: Sequence[NodePlan]) -> list[str]:
    rows = [(plan.node.name, *change_row(change)) for plan in plans for change in plan.changes]
    return table(("NODE", "DRIFT", "WHY"), rows)


def _under(lead: Row, rows: Sequence[Row]) -> list[Row]:
    """The rows, with these cells in front of the first one, and blank cells in front of the others."""
    return [(*lead, *rows[0]), *(("",) * len(lead) + row for row in rows[1:])]
