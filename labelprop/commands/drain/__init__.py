"""`drain` and `undrain`: set or lift a Node's exclusion, then wait until Hetzner shows it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated

from typer import Argument, Exit, Option

from labelprop.balancers.compare import unusable
from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import AllNodes, DryRun, NodeChoice, NodeSelector, Output, Picked, choose_nodes
from labelprop.cli.output import show, show_json
from labelprop.cli.render import diff_lines, exit_code, plan_json, summary
from labelprop.commands.drain.confirm import Look, confirm
from labelprop.logs import log_problems
from labelprop.model import kops
from labelprop.model.config import parse_duration
from labelprop.model.errors import BadInput, Failure
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Node
from labelprop.model.ownership import DRAIN, Claim, sources_of
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Reason, Severity
from labelprop.model.text import listed
from labelprop.planning.diff import is_left_to_kops, why_untouchable
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.round import Round
from labelprop.reconcile.world import World
from labelprop.reconcile.write import write_nodes
from labelprop.safety.rules import DRAIN_RULES, guard
from labelprop.signals import deferring_signals

Nodes = Annotated[list[str] | None, Argument(metavar="NODE", help="Node names, as NAME or node/NAME.")]
Timeout = Annotated[str, Option(metavar="DURATION", help="How long to wait for Hetzner.")]
NoWait = Annotated[
    bool, Option("--no-wait", help="Exit as soon as the Node is changed, without waiting for Hetzner.")
]


def _command(description: str, *, draining: bool) -> Callable[..., None]:
    def command(
        connection: Connection,
        nodes: Nodes = None,
        selector: NodeSelector = None,
        everything: AllNodes = False,
        timeout: Timeout = "120s",
        no_wait: NoWait = False,
        dry_run: DryRun = False,
        output: Output = "text",
    ) -> None:
        choice = choose_nodes(nodes or (), selector, everything)
        try:
            seconds = parse_duration(timeout)
        except BadInput as error:
            raise BadInput(f"--timeout: {error}") from None
        with connection.world(
            dry_run=dry_run, command="drain" if draining else "undrain", lenient=True
        ) as world:
            plan = _change_exclusion(world, choice, draining=draining, timeout=None if no_wait else seconds)
        verbose = connection.verbose
        log_problems(plan.all_problems(), verbose=verbose)
        if output == "json":
            show_json(plan_json(plan, done=not dry_run))
        elif dry_run:
            if plan.nodes:
                show([*diff_lines(plan, done=False, verbose=verbose), summary(plan, done=False)])
        else:
            show(diff_lines(plan, done=True, verbose=verbose))
            if not exit_code(plan):
                show(_outcomes(plan, draining=draining, waited=not no_wait, verbose=verbose))
        raise Exit(exit_code(plan))

    command.__doc__ = description
    return connected(command)


drain = _command(
    """Take Nodes out of the cluster's load balancers.

    It returns when Hetzner confirms it, and evicts no pods.
    It refuses to take a load balancer's last target, or its last healthy one.

    \b
    Examples:
      labelprop drain worker-1 && kubectl drain worker-1 --ignore-daemonsets
      labelprop drain worker-1 worker-2 --timeout 5m
      labelprop drain -l pool=old --dry-run
    """,
    draining=True,
)

undrain = _command(
    """Put drained Nodes back into the load balancers.

    It returns when Hetzner confirms it. It undoes only `drain`: a Node stays out while its server, the config,
    kops, a cordon or a person excludes it.

    \b
    Example:
      labelprop undrain worker-1
    """,
    draining=False,
)


def _outcomes(plan: Plan, *, draining: bool, waited: bool, verbose: bool) -> Iterator[str]:
    """One sentence for all the Nodes that ended in the same state."""
    serverless = {problem.node for problem in plan.all_problems() if problem.reason is Reason.SERVER_MISSING}
    names_by_state = defaultdict(list)
    for node in (node_plan.after() for node_plan in plan.nodes):
        is_confirmed = waited and node.excluded == draining and (draining or node.name not in serverless)
        names_by_state[node.excluded, is_confirmed].append(node.name)
    for (is_excluded, is_confirmed), names in names_by_state.items():
        subject = f"{listed(names, verbose=verbose)} {'is' if len(names) == 1 else 'are'}"
        if not is_confirmed:
            yield f"{subject} {'excluded' if is_excluded else 'not excluded'}."
        elif is_excluded:
            yield f"{subject} excluded, and in none of the cluster's load balancers."
        else:
            target, it = ("is a target", "it") if len(names) == 1 else ("are targets", "them")
            yield f"{subject} not excluded, and {target} of each load balancer that expects {it}."


def _change_exclusion(world: World, choice: NodeChoice, *, draining: bool, timeout: float | None) -> Plan:
    """With no timeout, it does not wait."""
    picked = Picked(choice)

    def read() -> Snapshot:
        seen = world.read(picked.among)
        return _of_this_project(world, seen, picked.among(seen.nodes))

    def work(this_round: Round) -> None:
        write_nodes(this_round, lambda seen: _plan(picked.among(seen.nodes), seen, draining=draining))

    result = reconcile(world, read, work)
    seen = result.seen
    plan = replace(result.plan, nodes=tuple(p for p in result.plan.nodes if p.node.name in seen.nodes))
    with deferring_signals(world.stop):
        if plan.nodes:  # A refusal leaves no trace.
            publish_outcome(world, plan, seen)
        if timeout is not None and not plan.has(Severity.ERROR):
            watched = [
                p.after() for p in plan.nodes if draining or p.node.server_id not in seen.deleted_servers
            ]
            plan = confirm(world, plan, Look(watched, seen, draining), timeout)
    return plan.amend(problems=picked.gone(seen.nodes))


def _of_this_project(world: World, seen: Snapshot, nodes: Sequence[Node]) -> Snapshot:
    """Raises unless the token is for this cluster's project. In another project, no Node is ever a target."""
    for node in nodes:
        if node.server_id is None and not node.is_robot:
            raise Failure(
                f"{node.name} has no hcloud:// providerID, so Hetzner cannot confirm anything about it."
            )
    if not seen.fleet.failure:
        seen = world.read_balancers(seen)
    if seen.may_be_another_project and not (seen.fleet.listed or seen.fleet.failure):
        seen = world.list_servers(seen)
    if failure := seen.fleet.failure or (seen.balancers and seen.balancers.failure):
        raise Failure(failure)
    if seen.may_be_another_project:
        raise Failure(
            "this cluster's servers and load balancers are not in this Hetzner project. Check that the token "
            "belongs to the cluster's project."
        )
    return seen


def _plan(nodes: Sequence[Node], seen: Snapshot, *, draining: bool) -> Plan:
    """All or nothing: a script that asked for several Nodes cannot go on from half of them."""

    def plan_node(node: Node) -> NodePlan:
        draft = NodePlan(node, server=seen.server_of(node))
        if why := why_untouchable(node):
            return draft.report(Reason.LEFT_ALONE, why)
        if node.server_id in seen.deleted_servers:
            message = "its server was not found in the project. If it was deleted, delete the Node too."
            draft = draft.report(Reason.SERVER_MISSING, message)
        return _drain(draft) if draining else _undrain(draft, seen)

    plan = Plan(tuple(map(plan_node, nodes)), total=len(nodes), matched=len(nodes))
    plan = guard(plan, seen, DRAIN_RULES)
    if not (balancers := seen.need_balancers()).failure:
        plan = plan.amend(problems=filter(None, (unusable(service, balancers) for service in seen.services)))
    if plan.has(Severity.ERROR):
        refusals = (problem for problem in plan.all_problems() if problem.reason.severity is Severity.ERROR)
        return Plan(problems=tuple(refusals), total=len(nodes))
    return plan


def _drain(draft: NodePlan) -> NodePlan:
    node = draft.node
    sources = sources_of(node.owned, EXCLUDE)
    current = node.get(EXCLUDE)
    if draft.server and (label := kops.label_against_exclusion(draft.server.labels)):
        message = (
            f"its server has the label {label}, so kops-controller would undo a drain within "
            "seconds. Remove that server label, and take it out of the instance group's nodeLabels."
        )
        return draft.report(Reason.LEFT_ALONE, message)
    if node.excluded and not sources:
        message = "it was already excluded by someone else. That stays theirs to lift; undrain will not."
        return draft.report(Reason.KEPT, message)
    if node.excluded and DRAIN in sources:
        return draft
    ours = Claim("true", tuple(sorted({*sources, DRAIN})))
    change = Change(EXCLUDE, current, current if node.excluded else "true", ours, "drain")
    return replace(draft, changes=(change,))


def _undrain(draft: NodePlan, seen: Snapshot) -> NodePlan:
    node = draft.node
    current = node.get(EXCLUDE)
    sources = set(sources_of(node.owned, EXCLUDE))
    if DRAIN in sources:
        # The server or the config may have begun to ask for the exclusion since the last pass.
        want = seen.desired(node).wanted.get(EXCLUDE)
        sources = (sources - {DRAIN}) | set(want.sources if want else ())
        is_kops = is_left_to_kops(EXCLUDE, want, node, draft.server)
        rest = Claim("true", tuple(sorted(sources))) if sources and not is_kops else None
        change = Change(EXCLUDE, current, current if sources else None, rest, "undrain")
        draft = replace(draft, changes=(change,))
    if draft.after().excluded:
        whose = f"for {', '.join(sorted(sources))}" if sources else "since someone else set the label"
        return draft.report(Reason.STILL_EXCLUDED, f"it stays excluded, {whose}. undrain lifts only a drain.")
    return draft
