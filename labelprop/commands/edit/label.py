"""`label` and `taint`, with kubectl's syntax."""

from collections.abc import Iterable, Sequence
from typing import Annotated, NoReturn

from typer import Argument, Exit, Option

from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import (
    RESOURCES,
    AllNodes,
    Approve,
    DryRun,
    NodeChoice,
    NodeSelector,
    Output,
    Picked,
    choose_nodes,
)
from labelprop.cli.output import show, show_json
from labelprop.cli.render import diff_lines, exit_code, of_services, workloads
from labelprop.commands.edit import Edited, carry_out
from labelprop.commands.edit.hand_edits import notes_for
from labelprop.commands.edit.labelling import Labelling, NewValues, relabelled
from labelprop.commands.edit.refusals import unreachable
from labelprop.logs import log_problems
from labelprop.model.errors import BadInput, Failure
from labelprop.model.groups import Entry
from labelprop.model.keys import EFFECTS, Key, check_node_key, check_value, parse_label, parse_taint
from labelprop.model.objects import Node, Server
from labelprop.model.plan import Plan, ServerPlan
from labelprop.model.text import count, quote
from labelprop.planning.encoding import encode_entries
from labelprop.planning.match import Unmatched
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.world import World

_SYNTAX = {
    "label": "KEY=VALUE to set a label, or KEY- to remove one",
    "taint": "KEY=VALUE:EFFECT to set a taint, or KEY:EFFECT- or KEY- to remove one",
}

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


Taints = Annotated[
    list[str] | None,
    Option(
        "--taint", metavar="EDIT", help="A change of a taint, to make in the same patch. Can be repeated."
    ),
]


@connected
def label(
    connection: Connection,
    words: Words = None,
    taints: Taints = None,
    selector: NodeSelector = None,
    everything: AllNodes = False,
    dry_run: DryRun = False,
    force: Force = False,
    overwrite: Overwrite = False,
    output: Output = "text",
    approve: Approve = None,
) -> None:
    """Set or remove labels, on Nodes and their servers.

    KEY=VALUE sets a label, and KEY- removes it. `push` leaves such an edit as it is.
    If any rule would refuse or hold the change, nothing is written. Needs a read-write Hetzner token.

    \b
    Examples:
      labelprop label worker-1 team=payments
      labelprop label -l pool=db example.com/disk=nvme old-key- --dry-run
      labelprop label worker-1 pool=db --taint dedicated=db:NoSchedule
    """
    names, edits = _parse_edits(words or (), "label", taints or (), chosen=everything or selector is not None)
    choice = choose_nodes(names, selector, everything)
    with connection.world(dry_run=dry_run, approve=approve, command="label") as world:
        result = _edit(world, choice, edits, force=force)
    _report(result, output, done=not dry_run, verbose=connection.verbose)


@connected
def taint(
    connection: Connection,
    words: Words = None,
    selector: NodeSelector = None,
    everything: AllNodes = False,
    dry_run: DryRun = False,
    force: Force = False,
    overwrite: Overwrite = False,
    output: Output = "text",
    approve: Approve = None,
) -> None:
    """Set or remove taints, on Nodes and their servers.

    KEY=VALUE:EFFECT sets a taint. KEY:EFFECT- removes it, and KEY- removes it with any effect.
    If any rule would refuse or hold the change, nothing is written. Needs a read-write Hetzner token.

    \b
    Examples:
      labelprop taint worker-1 dedicated=db:NoSchedule
      labelprop taint worker-1 dedicated:NoSchedule-
      labelprop taint --all dedicated-
    """
    names, edits = _parse_edits(words or (), "taint", (), chosen=everything or selector is not None)
    choice = choose_nodes(names, selector, everything)
    with connection.world(dry_run=dry_run, approve=approve, command="taint") as world:
        result = _edit(world, choice, edits, force=force)
    _report(result, output, done=not dry_run, verbose=connection.verbose)


def label_job(nodes: Iterable[Node], edits: NewValues, seen: Snapshot, *, force: bool = False) -> Labelling:
    codec = seen.config.codec

    def relabel(server: Server) -> ServerPlan:
        return ServerPlan(server, (), relabelled(server.labels, edits, codec))

    matches = [(node, seen.matches[node.name]) for node in nodes]
    servers = {node.name: match for node, match in matches if isinstance(match, Server)}
    refused = [unreachable(node, m.message, edits) for node, m in matches if isinstance(m, Unmatched)]
    notes = {name: notes_for(seen.nodes[name], server, edits, codec) for name, server in servers.items()}
    return Labelling(
        relabel, servers, seen.nodes, seen.config, force, edits, hand_edits=notes, refused=refused
    )


def _edit(world: World, choice: NodeChoice, edits: NewValues, *, force: bool) -> Edited:
    # A key that is too long fails here, with the alias to add.
    entries = [Entry(key, value) for key, value in edits.items() if value is not None]
    encode_entries(entries, world.read_config().codec)
    picked = Picked(choice)

    def job_for(seen: Snapshot) -> Labelling:
        if seen.fleet.failure:
            raise Failure(seen.fleet.failure)
        return label_job(picked.among(seen.nodes), edits, seen, force=force)

    return carry_out(world, lambda: world.read(picked.among), job_for, is_named=bool(choice.names))


def _report(result: Edited, output: str, *, done: bool, verbose: bool) -> NoReturn:
    plan = result.plan
    nodes = count(plan.total, "Node")
    log_problems(plan.all_problems(), verbose=verbose)
    if output == "json":
        document = result.json()
        document["summary"]["serversChanged"] = len(result.changed)
        show_json(document)
    elif not _has_a_diff(result, done=done):
        show(workloads(plan.impact))
        show([] if exit_code(plan) else [f"No changes needed on {nodes}."])
    else:
        last = " ".join([_summary(result, done=done), *of_services(plan.prompts, done=done)])
        show([*result.server_diff(verbose=verbose), *diff_lines(plan, done=done, verbose=verbose), last])
    raise Exit(exit_code(plan))


def _has_a_diff(result: Edited, *, done: bool) -> bool:
    """A real run shows a diff only if it has written something. A dry run shows held changes too."""
    if done:
        return bool(result.changed or _changed_nodes(result.plan, done=True))
    return bool(result.changed) or any(result.plan.all_changes())


def _changed_nodes(plan: Plan, *, done: bool) -> int:
    return sum(1 for node_plan in plan.nodes if node_plan.writes and (node_plan.applied or not done))


def _summary(result: Edited, *, done: bool) -> str:
    plan = result.plan
    if result.is_refused and not done:
        return "Would change nothing, since the edit is refused."
    changed = _changed_nodes(plan, done=done)
    servers = f"{'Changed' if done else 'Would change'} {count(len(result.changed), 'server')}"
    if changed == plan.total:
        return f"{servers} and {count(changed, 'Node')}."
    if exit_code(plan):
        return f"{servers} and {changed} of {count(plan.total, 'Node')}."
    nodes = f" and {count(changed, 'Node')}" if changed else ""
    rest = count(plan.total - changed, "other Node" if changed else "Node")
    return f"{servers}{nodes}. No change {'was' if done else 'is'} needed on {rest}."


def _parse_edits(
    words: Sequence[str], kind: str, taints: Sequence[str], *, chosen: bool
) -> tuple[list[str], NewValues]:
    """Splits the arguments of `label` or `taint` into Nodes and edits. Raises with every fault.

    `chosen` says that an option chooses the Nodes.
    """
    first = next((number for number, word in enumerate(words) if _is_edit(word)), len(words))
    if first == len(words) and not taints:
        raise BadInput(f"say what to change: {_SYNTAX[kind]}.")
    edits: dict[Key, str | None] = {}
    origin: dict[Key, str] = {}
    faults = []
    parse_word = _label_edit if kind == "label" else _taint_edit
    to_parse = [(parse_word, word) for word in words[first:]]
    to_parse += [(_taint_edit, word) for word in taints]
    for parse, word in to_parse:
        try:
            if not (_is_edit(word) or word in taints):
                raise BadInput(f"{quote(word)} is no change. Name the Nodes first, and then {_SYNTAX[kind]}.")
            for key, value in parse(word):
                check_node_key(key.name)
                check_value(value or "")
                origin.setdefault(key, word)
                if edits.setdefault(key, value) != value:
                    raise BadInput(f"{quote(origin[key])} and {quote(word)} disagree about {key}. Keep one.")
        except BadInput as error:
            faults.append(str(error))
    if faults:
        raise BadInput(*faults)
    # kubectl needs the resource type first, as in `label nodes worker-1 a=b`, so it is accepted here too.
    has_resource_type = first > 0 and words[0].lower() in RESOURCES and (chosen or first > 1)
    start = 1 if has_resource_type else 0
    return list(words[start:first]), edits


def _is_edit(word: str) -> bool:
    """No Node's name has "=" or ":" in it, or ends in "-"."""
    return "=" in word or ":" in word or word.endswith("-")


def _label_edit(word: str) -> Iterable[tuple[Key, str | None]]:
    if word.rstrip("-").rpartition(":")[2] in EFFECTS and ":" in word:
        raise BadInput(f"{quote(word)} is a taint. Use `labelprop taint` for it, or `--taint`.")
    if "=" not in word and word.endswith("-"):
        return [(Key(word[:-1]), None)]
    name, value = parse_label(word)
    if value.endswith("-"):
        raise BadInput(
            f'{quote(word)}: a value cannot end in "-". To remove the label, write {quote(name + "-")}.'
        )
    return [(Key(name), value)]


def _taint_edit(word: str) -> Iterable[tuple[Key, str | None]]:
    if not word.endswith("-"):
        return [parse_taint(word)]
    if ":" in word or "=" in word:  # As in kubectl, a value here is ignored.
        return [(parse_taint(word[:-1])[0], None)]
    return [(Key(word[:-1], effect), None) for effect in EFFECTS]
