"""`export`: prints the Nodes' labels and taints as groups, and says what those groups lack."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

from typer import Argument, Option

from labelprop.cli.connection import Connection, connected
from labelprop.cli.formats import format_groups_file
from labelprop.cli.options import AllNodes, NodeSelector, choose_nodes
from labelprop.cli.output import show
from labelprop.commands.export.groups import Export, Machine, export_groups, reachable
from labelprop.kube.evidence import read_evidence
from labelprop.logs import log_problems
from labelprop.model.config import Config
from labelprop.model.errors import BadInput, Failure
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import PAUSED_ANNOTATION
from labelprop.model.ownership import GROUP, rank, readable_claims, server_key_of, server_sources, sources_of
from labelprop.model.policy import matches_any
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import count, did_you_mean, quote, some
from labelprop.planning.diff import under_other_prefix

_MOST_KEYS = 30


@connected
def export(
    connection: Connection,
    names: Annotated[list[str] | None, Argument(metavar="NODE", help="Default: every Node.")] = None,
    selector: NodeSelector = None,
    everything: AllNodes = False,
    patterns: Annotated[
        list[str] | None,
        Option(
            "--key",
            metavar="GLOB",
            help="Only the matching keys, even if another controller manages them. Can be repeated.",
        ),
    ] = None,
    owned: Annotated[
        bool, Option("--owned", help="Only the keys that labelprop took from server labels.")
    ] = False,
    by: Annotated[
        str | None,
        Option(
            metavar="SERVER-LABEL",
            help="One group for each value of this label, which reaches future Nodes too.",
        ),
    ] = None,
) -> None:
    """Print the Nodes' labels and taints as a groups file.

    It writes nothing. Review the file, then give it to `push` or paste it into the config.
    What it leaves out is listed on stderr, with the reason.

    \b
    Examples:
      labelprop export --by hcloud/node-group > labelprop.yaml
      labelprop export > groups.yaml && labelprop push -f groups.yaml
      labelprop export -l pool=db --key 'example.com/*'
      labelprop export --owned | labelprop push -f -   # undo a wipe that the brake is holding
    """
    choice = choose_nodes(names or (), selector, everything, optional=True)
    with connection.world(dry_run=True) as world:
        seen = world.read()
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    machines, problems = reachable(choice.pick(seen.nodes), seen)
    if not machines:
        raise Failure(
            str(problems[0]) if problems else "the cluster has no Nodes. Check the kubeconfig and context."
        )
    known = {key for machine in machines for key in machine.labels}
    if by is not None and by not in known:
        hint = did_you_mean(by, known) or f" They have: {some([quote(key) for key in known], 10) or 'none'}."
        raise BadInput(f"--by: no server of these Nodes has the label {quote(by)}.{hint}")
    evidence, failure = ({}, "") if owned else read_evidence(connection.api)
    if failure:
        message = f"check the file for storage drivers' labels, which we could not look up: {failure}"
        problems.append(Problem(Reason.EXPORT_INCOMPLETE, message))
    chosen = {machine.node.name for machine in machines}
    others = [server for n in seen.nodes.values() if n.name not in chosen and (server := seen.server_of(n))]
    config = seen.config
    result = export_groups(
        machines, config, patterns or (), owned=owned, by=by, others=others, evidence=evidence
    )
    log_problems([*problems, *_notices(result, machines, config, patterns or (), owned=owned)])
    if _new_aliases(result, config):
        show(["# Copy these mappings into labelprop's config: without them, sync cannot read the aliases."])
    show(format_groups_file(result.groups, result.codec.prefix, result.codec.mappings, result.notes))


def _new_aliases(export: Export, config: Config) -> Mapping[str, str]:
    """The aliases that `sync` does not know yet."""
    return {alias: name for alias, name in export.codec.mappings.items() if alias not in config.codec.table}


def _notices(
    export: Export, machines: Sequence[Machine], config: Config, patterns: Sequence[str], *, owned: bool
) -> Iterator[Problem]:
    """What the export lacks, and what else must be done for it to work."""
    for why, keys in sorted(export.left_out.items()):
        names = [f"{key} ({count(nodes, 'Node')})" for key, nodes in keys.items()]
        yield Problem(Reason.NOT_EXPORTED, f"left out {some(names, _MOST_KEYS)}: {why}.")
    if not export.groups:
        yield Problem(Reason.NOT_EXPORTED, "there is nothing to export, so the file has no group.")
    seen = {key.name for keys in (*export.keys.values(), *export.left_out.values()) for key in keys}
    for pattern in patterns:
        if not any(matches_any(name, [pattern]) for name in seen):
            yield Problem(Reason.NOT_EXPORTED, f"--key {quote(pattern)} matches nothing on these Nodes.")
    yield from _beyond_restoring(machines, config) if owned else _not_adopted(export, machines, config)
    if export.divider:
        message = (
            "these groups name each server, so they reach no future Node. For one group to a pool, add "
            f"`--by {shlex.quote(export.divider)}`."
        )
        yield Problem(Reason.EXPORT_INCOMPLETE, message)
    yield from _other_prefix(machines, config)
    if aliases := _new_aliases(export, config):
        entries = ", ".join(f'"{alias}": "{name}"' for alias, name in aliases.items())
        message = (
            "the file has aliases that the config lacks. `push` reads them from the file, but `sync` and `run` "
            "cannot use those server labels until the config has them too. Add them to it (with Helm, under "
            f"`config`), or give this file to `sync --config`: mappings: {{{entries}}}"
        )
        yield Problem(Reason.ALIASES_NEEDED, message)


def _not_adopted(export: Export, machines: Sequence[Machine], config: Config) -> Iterator[Problem]:
    exported = [machine for machine in machines if export.keys[machine.node.name]]
    facts = (
        (
            [m for m in exported if not m.server],
            "no Hetzner Cloud server matches, so `push` gives them nothing. Paste their groups into the "
            "config, or if they are Cloud servers after all, set hetzner.match: name",
        ),
        (
            [m for m in exported if m.node.paused],
            f"`sync` adopts nothing there while the annotation {PAUSED_ANNOTATION} is set",
        ),
        (
            [
                m
                for m in exported
                if EXCLUDE in export.keys[m.node.name] and not sources_of(m.node.owned, EXCLUDE)
            ],
            "someone else set the exclusion, so it does not become ours",
        ),
        (
            [m for m in machines if any(m.node.get(key) is None for key in m.desired(config).wanted)],
            "the server or the config asks for keys that are not there yet. `labelprop plan` shows them",
        ),
    )
    for concerned, fact in facts:
        if concerned:
            yield Problem(Reason.EXPORT_INCOMPLETE, f"{some([m.node.name for m in concerned])}: {fact}.")
    if exported and not config.policy.adopt:
        message = 'with policy.existing set to "keep", `sync` will not adopt these keys. Set it to "adopt".'
        yield Problem(Reason.EXPORT_INCOMPLETE, message)


def _beyond_restoring(machines: Sequence[Machine], config: Config) -> Iterator[Problem]:
    """What `--owned` cannot restore: a Node records only the server labels that gave it a key."""
    selectors = {GROUP + group.name: group.selector for group in config.groups}
    missing = set()
    stripped = []
    for node, server in machines:
        if not server:
            continue
        sources = {s for claim in readable_claims(node.owned).values() for s in server_sources(claim)}
        if all(rank([source]) for source in sources):
            stripped.append(node.name)
        for source in sources:
            read = server_key_of(source) if rank([source]) else None
            if read and read not in server.labels:
                missing.add(read)
            elif selector := selectors.get(source):
                missing |= {r.key for r in selector.requirements if not r.accepts(server.labels.get(r.key))}
    message = "this restores only keys that the Nodes still have, and no server labels of other tools."
    yield Problem(Reason.EXPORT_INCOMPLETE, message)
    if missing:
        message = (
            f"the config reads server labels that this cannot restore: {some(missing, _MOST_KEYS)}. "
            "Put them back with the tool that made the servers."
        )
        yield Problem(Reason.EXPORT_INCOMPLETE, message)
    if stripped:
        message = (
            f"there is nothing to restore for {some(stripped, _MOST_KEYS)}. "
            "`labelprop status NODE` shows any keys that were removed."
        )
        yield Problem(Reason.EXPORT_INCOMPLETE, message)


def _other_prefix(machines: Sequence[Machine], config: Config) -> Iterator[Problem]:
    if foreign := [quote(key) for m in machines for key in under_other_prefix(m.node, config.codec)]:
        message = (
            f"Nodes got keys from server labels such as {min(foreign)}, but the file has the prefix "
            f"{quote(config.codec.prefix)}. Export again with the cluster's --config."
        )
        yield Problem(Reason.NOT_DECODED, message)
