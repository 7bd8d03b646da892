"""`status`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from typer import Argument, Exit, Option

from labelprop.balancers.prompts import judge_all
from labelprop.cli.choice import choose_nodes
from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import (
    AllNodes,
    NodeSelector,
    Output,
)
from labelprop.cli.output import progress_bars, show, show_json, styled
from labelprop.cli.render import change_json, change_row, problem_json, table
from labelprop.commands.status.origins import BalancerStatus, NodeStatus, Origin, Status, Target, make_status
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import shorten
from labelprop.planning.planner import make_plan
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.world import World

Rows = Iterator[tuple[str, ...]]


@connected
def status(
    names: Annotated[
        list[str] | None,
        Argument(metavar="NODE", help="Default: every Node. Name just one to see it in full."),
    ] = None,
    selector: NodeSelector = None,
    everything: AllNodes = False,
    drift: Annotated[
        bool, Option("--drift", help="Show only the Nodes and targets that are not as they should be.")
    ] = False,
    output: Output = "text",
    *,
    connection: Connection,
) -> None:
    """Show where labels came from, and which Nodes get traffic.

    \b
    Examples:
      labelprop status
      labelprop status --drift
      labelprop status worker-1   # why it has or lacks a label, and whether it gets traffic
    """
    given = connection.given_config()
    choice = choose_nodes(names or (), selector, everything, optional=True)
    cloud = connect_hetzner()
    with progress_bars() as progress:
        world = connection.world(cloud, given, dry_run=True, progress=progress)
        seen = world.read()
        chosen = choice.pick(seen.nodes)
        plan, seen = survey(world, seen)
    found = make_status(chosen, seen, plan)
    if drift:
        nodes = tuple(one for one in found.nodes if one.plan.changes)
        found = replace(found, nodes=nodes, balancers=tuple(b for b in found.balancers if b.drifts))
    unread = any(problem.reason is Reason.HETZNER_FAILED for problem in found.problems)
    if output == "json":
        show_json(_json(found))
    else:
        # With Hetzner unread, a table of targets would say that there are none.
        sections = (
            _one_node(found, unread) if len(choice.names) == 1 and not drift else _overview(found, unread)
        )
        problems = [*(p for n in found.nodes for p in n.plan.problems), *found.problems]
        sections.append(table(("PROBLEM", "DETAIL"), [(p.reason, str(p)) for p in problems]))
        show(["\n\n".join("\n".join(lines) for lines in sections if lines) or "No drift."])
    raise Exit(1 if unread else 0)


def _overview(found: Status, unread: bool) -> list[list[str]]:
    nodes = [row for node in found.nodes for row in _node_rows(node)]
    targets = [row for balancer in found.balancers for row in _target_rows(balancer)]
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
            b.traffic(node),
        )
        for b in found.balancers
    ]
    return [
        [styled(node.name, bold=True) + styled(f"  (server {_server(one)}; {', '.join(one.states)})")],
        [styled(f"No server is matched: {one.why_no_server}")] if one.why_no_server else [],
        table(
            ("ON THE NODE", "FROM"),
            [(_spell(o), _whose(o)) for o in one.origins],
        ),
        _drift(found),
        table(
            ("SERVER LABELS THAT ASK FOR NOTHING", "WHY" if one.skipped else ""),
            [(label, one.skipped.get(label.partition("=")[0], "")) for label in one.unused],
        ),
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


def _target_rows(one: BalancerStatus) -> Rows:
    rows = {node.name: ("yes", one.traffic(node)) for node in one.expected}
    for target in one.targets:
        name = target.node.name if target.node else target.ip or f"server {target.server_id}"
        rows.setdefault(
            name, ("no", target.health + (", through a label selector" if target.selector else ""))
        )
    lead = (one.service.name, _balancer(one))
    for name, cells in sorted(rows.items()) or [("-", ("-", "-"))]:
        yield (*lead, name, *cells)
        lead = ("", "")


def _spell(origin: Origin) -> str:
    return f"{origin.key} (absent)" if origin.value is None else origin.key.spell(shorten(origin.value))


def _whose(origin: Origin) -> str:
    return ", ".join(origin.sources) or (
        "labelprop's start-up gate" if origin.key.is_gate else "someone else"
    )


def _server(one: NodeStatus) -> str:
    server_id = one.plan.node.server_id
    return str(one.server.id) if one.server else "none" if server_id is None else f"{server_id}, not found"


def _balancer(one: BalancerStatus) -> str:
    return one.balancer.name if one.balancer else "unknown" if one.is_foreign else "none"


def _json(found: Status) -> dict[str, object]:
    def node(one: NodeStatus) -> dict[str, object]:
        keys = [
            {
                "kind": o.key.kind,
                "key": o.key.name,
                "effect": o.key.effect if o.key.is_taint else None,
                "value": o.value,
                "sources": o.sources,
            }
            for o in one.origins
        ]
        return {
            "name": one.plan.node.name,
            "server": one.server and {"id": one.server.id, "name": one.server.name},
            "whyNoServer": one.why_no_server or None,
            "states": one.states,
            "managed": [key for key in keys if key["sources"]],
            "unmanaged": [key for key in keys if not key["sources"]],
            "unusedServerLabels": one.unused,
            "skippedServerLabels": one.skipped,
            "drift": [change_json(one.plan, change) for change in one.plan.changes],
            "problems": [problem_json(problem) for problem in one.plan.problems],
        }

    def target(one: Target) -> dict[str, object]:
        others = {name: value for name, value in (("ip", one.ip), ("selector", one.selector)) if value}
        return {"server": one.server_id, "node": one.node and one.node.name, "health": one.health, **others}

    def balancer(one: BalancerStatus) -> dict[str, object]:
        return {
            "service": one.service.name,
            "loadBalancer": one.balancer and {"id": one.balancer.id, "name": one.balancer.name},
            "selector": one.service.selector.text,
            "expected": sorted(node.name for node in one.expected),
            "targets": one.balancer and [target(t) for t in one.targets if not (t.ip or t.selector)],
            "otherTargets": [target(t) for t in one.targets if t.ip or t.selector],
        }

    return {
        "nodes": [node(one) for one in found.nodes],
        "loadBalancers": [balancer(one) for one in found.balancers],
        "problems": [problem_json(problem) for problem in found.problems],
    }


def survey(world: World, seen: Snapshot) -> tuple[Plan, Snapshot]:
    """What a pass would do, with the problems of every load balancer, whether or not targets are followed."""
    if seen.services and not seen.fleet.failure:
        seen = world.read_balancers(seen)
    plan, seen = world.plan(make_plan, seen)
    # With no server found, the token may be another project's, and its load balancers say nothing about ours.
    if not (seen.balancers and (plan.matched or plan.named)):
        return plan, seen
    if seen.balancers.failure:
        return plan.amend(problems=[Problem(Reason.HETZNER_FAILED, seen.balancers.failure)]), seen
    return plan.amend(problems=[p for verdict in judge_all(seen).values() for p in verdict.problems]), seen
