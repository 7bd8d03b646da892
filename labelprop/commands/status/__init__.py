"""`status`: why a Node has or lacks each label, who changed it last, and whether the Node gets traffic."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Exit, Option

from labelprop.balancers.prompts import judge_all
from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import AllNodes, NodeSelector, Output, choose_nodes
from labelprop.cli.output import show, show_json
from labelprop.cli.render import problem_json
from labelprop.commands.status.changes import changes_of
from labelprop.commands.status.traffic import Balancer
from labelprop.commands.status.views import node_json, one_node, other_services, overview, problem_lines
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.planning.diff import diff
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.world import World
from labelprop.safety.planner import make_plan

_OF_EVERY_NODE = (Reason.HETZNER_FAILED, Reason.NOTHING_MATCHED)


@connected
def status(
    connection: Connection,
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
) -> None:
    """Show where labels came from, and which Nodes get traffic.

    \b
    Examples:
      labelprop status
      labelprop status --drift
      labelprop status worker-1   # its labels, who changed them last, and whether it gets traffic
    """
    choice = choose_nodes(names or (), selector, everything, optional=True)
    with connection.world(dry_run=True) as world:
        seen = world.read()
        chosen = choice.pick(seen.nodes)
        plan, seen = survey(world, seen)
    plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    nodes = [plans.get(node.name) or NodePlan(node) for node in chosen]
    balancers = [Balancer(service, seen) for service in seen.services]
    shown = {"", *(node.name for node in chosen)}
    problems = [problem for problem in plan.problems if problem.node in shown]
    is_unread = any(problem.reason is Reason.HETZNER_FAILED for problem in problems)

    others = []
    if output != "json" and (choice.names or choice.selector):
        concerned = {b.service.name for b in balancers if any(map(b.concerns, nodes))}
        others = [b.service.name for b in balancers if b.service.name not in concerned]
        balancers = [b for b in balancers if b.service.name in concerned]
        problems = [p for p in problems if p.service in concerned or _concerns(p, nodes)]
    if drift:
        nodes = [node_plan for node_plan in nodes if _drifts(node_plan, seen)]
        balancers = [balancer for balancer in balancers if balancer.drifts]

    if output == "json":
        _show_json(nodes, balancers, problems, seen)
    else:
        balancers = [] if is_unread else balancers  # A table of targets would say that there are none.
        in_full = len(choice.names) == 1 and not drift
        sections = one_node(nodes[0], balancers, seen) if in_full else overview(nodes, balancers, seen)
        sections.append([] if drift else other_services(others))
        of_nodes = (problem for node_plan in nodes for problem in node_plan.problems)
        sections.append(list(problem_lines([*of_nodes, *problems], verbose=connection.verbose)))
        show(["\n\n".join("\n".join(lines) for lines in sections if lines) or "No drift."])
    raise Exit(1 if is_unread else 0)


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


def _concerns(problem: Problem, plans: Sequence[NodePlan]) -> bool:
    """Whether a problem of the cluster bears on one of these Nodes."""
    if names := problem.nodes | ({problem.node} - {""}):
        return any(plan.node.name in names for plan in plans)
    changes = [change for plan in plans for change in plan.changes]
    if problem.reason is Reason.IMPACT_UNKNOWN:
        return bool(changes)
    return problem.reason in _OF_EVERY_NODE or any(change.held is problem.reason for change in changes)


def _drifts(plan: NodePlan, seen: Snapshot) -> bool:
    """Whether a change is due, or a problem such as a clash keeps the Node from being as its sources ask."""
    node = plan.node
    if node.paused:  # Its plan is empty, whatever its sources ask.
        plan = diff(node, seen.desired(node), seen.config, seen.server_of(node), seen.installation)
    reasons = (problem.reason for problem in plan.problems)
    return bool(plan.changes) or any(r is Reason.KEPT or r.severity is not Severity.NOTICE for r in reasons)


def _show_json(
    plans: Sequence[NodePlan], balancers: Sequence[Balancer], problems: Sequence[Problem], seen: Snapshot
) -> None:
    changes = changes_of([plan.node.name for plan in plans], seen)
    show_json(
        {
            "nodes": [node_json(plan, changes[plan.node.name], seen) for plan in plans],
            "loadBalancers": [balancer.json() for balancer in balancers],
            "problems": [problem_json(problem) for problem in problems],
        }
    )
