"""`drain` and `undrain`: change the exclusion, then wait until Hetzner shows it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from labelprop.cli.choice import NodeChoice, choose_nodes
from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import (
    AllNodes,
    DryRun,
    NodeSelector,
    Output,
)
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import diff, failed, plan_json, summary
from labelprop.commands.drain.confirm import (
    held_elsewhere,
    unfinished,
    unidentified,
    unproven,
    why_waiting_is_useless,
)
from labelprop.commands.drain.plan import plan_drains
from labelprop.logs import log_problems
from labelprop.model.config import Config
from labelprop.model.objects import Balancers, Node
from labelprop.model.plan import Plan, Prompt
from labelprop.model.problems import ApiFailure, BadInput, Failure, Problem, Reason, Severity
from labelprop.model.schedule import parse_duration
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.follow import looks_until
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.world import World
from labelprop.reconcile.write import INTERRUPTED
from labelprop.signals import deferring_signals

Nodes = Annotated[list[str] | None, Argument(metavar="NODE", help="Node names, as NAME or node/NAME.")]
Timeout = Annotated[str, Option(metavar="DURATION", help="How long to wait for Hetzner.")]
NoWait = Annotated[
    bool, Option("--no-wait", help="Exit as soon as the Node is changed, without waiting for Hetzner.")
]


@connected
def drain(
    nodes: Nodes = None,
    selector: NodeSelector = None,
    everything: AllNodes = False,
    timeout: Timeout = "120s",
    no_wait: NoWait = False,
    dry_run: DryRun = False,
    output: Output = "text",
    *,
    connection: Connection,
) -> None:
    """Take Nodes out of the cluster's load balancers.

    It returns when Hetzner confirms it, and evicts no pods.
    It refuses to take a load balancer's last target, or its last healthy one.

    \b
    Examples:
      labelprop drain worker-1 && kubectl drain worker-1 --ignore-daemonsets
      labelprop drain worker-1 worker-2 --timeout 5m
      labelprop drain -l pool=old --dry-run
    """
    config = connection.given_config()
    choice = choose_nodes(nodes or (), selector, everything)
    _run(config, connection, choice, _patience(timeout, no_wait), output, draining=True, dry_run=dry_run)


@connected
def undrain(
    nodes: Nodes = None,
    selector: NodeSelector = None,
    everything: AllNodes = False,
    timeout: Timeout = "120s",
    no_wait: NoWait = False,
    dry_run: DryRun = False,
    output: Output = "text",
    *,
    connection: Connection,
) -> None:
    """Put drained Nodes back into the load balancers.

    It returns when Hetzner confirms it. It undoes only `drain`: a Node stays out while its server, the config,
    kops, a cordon or a person excludes it.

    \b
    Example:
      labelprop undrain worker-1
    """
    config = connection.given_config()
    choice = choose_nodes(nodes or (), selector, everything)
    _run(config, connection, choice, _patience(timeout, no_wait), output, draining=False, dry_run=dry_run)


def _patience(timeout: str, no_wait: bool) -> float | None:
    try:
        seconds = parse_duration(timeout)
    except BadInput as error:
        raise BadInput(f"--timeout: {error}") from None
    return None if no_wait else seconds


def _run(
    given: Config,
    connection: Connection,
    choice: NodeChoice,
    timeout: float | None,
    output: str,
    *,
    draining: bool,
    dry_run: bool,
) -> None:
    cloud = connect_hetzner()
    with progress_bars() as progress:
        world = connection.world(cloud, given, dry_run=dry_run, lenient=True, progress=progress)
        plan = _change_exclusion(world, choice, draining=draining, timeout=timeout)
    log_problems(plan.all_problems())
    if output == "json":
        show_json(plan_json(plan, done=not dry_run))
    elif dry_run:
        show([*diff(plan, done=False), summary(plan, done=False)] if plan.nodes else [])
    else:
        show(diff(plan, done=True))
        nodes_after = () if failed(plan) else (node_plan.after() for node_plan in plan.nodes)
        serverless = {
            p.node for p in plan.all_problems() if p.reason is Reason.SERVER_MISSING and not draining
        }
        show(
            _outcome(
                node,
                confirmed=timeout is not None and node.excluded == draining and node.name not in serverless,
            )
            for node in nodes_after
        )
    raise Exit(1 if failed(plan) else 0)


def _outcome(node: Node, *, confirmed: bool) -> str:
    state = "excluded"
    seen = "in none of the cluster's load balancers"
    if not node.excluded:
        state = "not excluded"
        seen = "is a target of each load balancer that expects it"
    return f"{node.name} is {state}, and {seen}." if confirmed else f"{node.name} is {state}."


def _change_exclusion(world: World, choice: NodeChoice, *, draining: bool, timeout: float | None) -> Plan:
    """With `draining` false it is undrain. With no timeout it does not wait."""
    world.scope = choice.pick
    seen = world.read()
    nodes = choice.pick(seen.nodes)
    seen = _of_this_project(world, seen, nodes)
    with deferring_signals(world.stop):
        plan, seen = reconcile(
            world, partial(plan_drains, [node.name for node in nodes], draining=draining), seen
        )
        if plan.nodes:  # A refusal leaves no trace.
            publish_outcome(world.cluster, plan, seen)
        if timeout is None or plan.has(Severity.ERROR):
            return plan
        watched = [p.after() for p in plan.nodes if draining or p.node.server_id not in seen.deleted_servers]
        problems = why_waiting_is_useless(
            watched, seen, seen.balancers or Balancers(), seen.config.codec, draining=draining
        )
        if not (problems or world.dry_run):
            problems, prompts = _wait(world, seen, watched, timeout, draining=draining)
            plan = replace(plan, prompts=prompts)
    return plan.amend(problems=problems)


def _of_this_project(world: World, seen: Snapshot, nodes: Sequence[Node]) -> Snapshot:
    """Raises unless the token is seen to be for this cluster's project: another's would confirm anything."""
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


def _wait(
    world: World, seen: Snapshot, nodes: Sequence[Node], timeout: float, *, draining: bool
) -> tuple[list[Problem], tuple[Prompt, ...]]:
    """What is still wrong when the waiting ends, and the prompts that it took."""
    problems: list[Problem] = []
    prompts: tuple[Prompt, ...] = ()
    held: list[Problem] = []
    balancers = Balancers()
    try:
        for look, seen in looks_until(world, seen, timeout):  # noqa: B020
            prompts += look.prompts
            held = [problem for problem in look.problems if problem.reason is Reason.PROMPT_HELD]
            balancers = seen.balancers or Balancers()
            if balancers.failure:
                problems = [Problem(Reason.HETZNER_FAILED, balancers.failure)]
                continue
            problems = list(unfinished(nodes, seen, balancers, draining=draining))
            if problems and (
                causes := why_waiting_is_useless(nodes, seen, balancers, seen.config.codec, draining=draining)
            ):
                return causes, prompts
            world.progress("Waiting for Hetzner", len(nodes) - len(problems), len(nodes))
            if not (problems := problems or list(unproven(nodes, seen, balancers))):
                break
    except ApiFailure as failure:
        problems = [Problem(Reason.KUBERNETES_FAILED, str(failure))]
    if problems:
        problems += held
    if problems and world.stop.is_set():
        problems.append(INTERRUPTED)
    if draining:
        problems = problems or list(unidentified(nodes, seen, balancers))
        problems += held_elsewhere(nodes, balancers.others)
    return problems, prompts
