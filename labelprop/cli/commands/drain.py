"""`drain` and `undrain`."""

from typing import Annotated

from typer import Argument, Exit, Option

from labelprop.cli.connected import connected
from labelprop.cli.options import (
    AllNodes,
    DryRun,
    NodeSelector,
    Output,
)
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import diff, failed, plan_json, summary
from labelprop.cli.wiring import Connection, connect_hetzner
from labelprop.core.choice import NodeChoice, choose_nodes
from labelprop.core.config import Config
from labelprop.core.errors import BadInput
from labelprop.core.model import Node
from labelprop.core.problems import Reason
from labelprop.core.schedule import parse_duration
from labelprop.logs import log_problems
from labelprop.usecases.drain import drain as change_exclusion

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
        plan = change_exclusion(world, choice, draining=draining, timeout=timeout)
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
