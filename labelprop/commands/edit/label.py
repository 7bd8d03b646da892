"""`label` and `taint`, with kubectl's syntax."""

from collections.abc import Callable
from typing import Annotated

from typer import Argument, Exit, Option

from labelprop.cli.choice import choose_nodes
from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import (
    AllNodes,
    Approve,
    DryRun,
    NodeSelector,
    Output,
)
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import diff, failed, plan_json, server_changes_json, server_diff, workloads
from labelprop.commands.edit.job import Labelled
from labelprop.commands.edit.job import label as edit_nodes
from labelprop.commands.edit.syntax import parse_edits
from labelprop.logs import log_problems
from labelprop.model.approvals import parse_approvals
from labelprop.model.plan import Plan
from labelprop.model.text import count

Words = Annotated[
    list[str] | None, Argument(metavar="NODE|CHANGE", help="Nodes, then changes in kubectl's syntax.")
]
Force = Annotated[
    bool, Option("--force", help="Let these changes, and no others, past the brake and the workload rule.")
]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite", help="Has no effect: a value is always replaced. It is here because kubectl has it."
    ),
]


def _command(kind: str, description: str) -> Callable[..., None]:
    """The two commands differ only in the syntax of a change, and in their help."""

    def command(
        words: Words = None,
        selector: NodeSelector = None,
        everything: AllNodes = False,
        dry_run: DryRun = False,
        force: Force = False,
        overwrite: Overwrite = False,
        output: Output = "text",
        *,
        approve: Approve = None,
        connection: Connection,
    ) -> None:
        given = connection.given_config()
        names, edits = parse_edits(words or (), kind, chosen=everything or selector is not None)
        choice = choose_nodes(names, selector, everything)
        cloud = connect_hetzner()
        with progress_bars() as progress:
            world = connection.world(
                cloud, given, dry_run=dry_run, approvals=parse_approvals(approve), progress=progress
            )
            result = edit_nodes(world, choice, edits, force=force)
        log_problems(result.plan.all_problems())
        _report(result, output, done=not dry_run)
        raise Exit(1 if failed(result.plan) else 0)

    command.__name__ = kind
    command.__doc__ = description
    return connected(command)


label = _command(
    "label",
    """Set or remove labels, on Nodes and their servers.

    KEY=VALUE sets a label, and KEY- removes it.
    If any rule would refuse or hold the change, nothing is written. Needs a read-write Hetzner token.

    \b
    Examples:
      labelprop label worker-1 team=payments
      labelprop label -l pool=db example.com/disk=nvme old-key- --dry-run
    """,
)

taint = _command(
    "taint",
    """Set or remove taints, on Nodes and their servers.

    KEY=VALUE:EFFECT sets a taint. KEY:EFFECT- removes it, and KEY- removes it with any effect.
    If any rule would refuse or hold the change, nothing is written. Needs a read-write Hetzner token.

    \b
    Examples:
      labelprop taint worker-1 dedicated=db:NoSchedule
      labelprop taint worker-1 dedicated:NoSchedule-
      labelprop taint --all dedicated-
    """,
)


def _report(result: Labelled, output: str, *, done: bool) -> None:
    plan = result.plan
    written = result.written if done else None
    changed = sum(map(bool, written.done.values())) if written else len(result.servers)
    if output == "json":
        document = plan_json(plan, done=done)
        document["changes"][:0] = server_changes_json(result.servers, written)
        document["summary"]["serversChanged"] = changed
        show_json(document)
    elif done and not (changed or any(p.applied for p in plan.nodes)):
        show(workloads(plan.impact))
        show([] if failed(plan) else [f"No changes needed on {count(plan.total, 'node')}."])
    else:
        show(server_diff(result.servers, written, heading="at Hetzner, on server"))
        show([*diff(plan, done=done), _summary(changed, plan, done=done)])


def _summary(servers: int, plan: Plan, *, done: bool) -> str:
    changed = sum(bool(p.writes and (p.applied or not done)) for p in plan.nodes)
    nodes = count(plan.total, "node")
    what = f"{count(servers, 'server')} and {nodes if changed == plan.total else f'{changed} of {nodes}'}"
    return f"Changed {what}." if done else f"Would change {what}."
