"""`export`: makes groups of the labels and taints that the Nodes have. It writes nothing."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from typer import Argument, Option

from labelprop.cli.choice import NodeChoice, choose_nodes
from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.formats import format_groups_file
from labelprop.cli.options import (
    AllNodes,
    NodeSelector,
)
from labelprop.cli.output import progress_bars, show
from labelprop.commands.export.groups import Export, export_groups, reachable
from labelprop.commands.export.notices import export_problems, new_aliases
from labelprop.kube.cluster import Cluster
from labelprop.logs import log_problems
from labelprop.model.config import Config
from labelprop.model.problems import BadInput, Failure, Problem, Reason
from labelprop.model.text import did_you_mean, quote, some
from labelprop.planning.snapshot import Snapshot


@connected
def export(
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
    *,
    by: Annotated[
        str | None,
        Option(
            metavar="SERVER-LABEL",
            help="One group for each value of this label, which reaches future Nodes too.",
        ),
    ] = None,
    connection: Connection,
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
    given = connection.given_config()
    choice = choose_nodes(names or (), selector, everything, optional=True)
    cloud = connect_hetzner()
    with progress_bars() as progress:
        seen = connection.world(cloud, given, dry_run=True, progress=progress).read()
    result, problems = _export_nodes(seen, connection.cluster, choice, patterns or [], owned=owned, by=by)
    log_problems(problems)
    show(_groups_file(result, seen.config))


def _groups_file(result: Export, config: Config) -> Iterator[str]:
    if new_aliases(result, config):
        yield "# Copy these mappings into labelprop's config: without them, sync cannot read the aliases."
    yield from format_groups_file(result.groups, result.codec.prefix, result.codec.mappings, result.notes)


def _export_nodes(
    seen: Snapshot,
    cluster: Cluster,
    choice: NodeChoice,
    patterns: Sequence[str] = (),
    *,
    owned: bool = False,
    by: str | None = None,
) -> tuple[Export, list[Problem]]:
    config = seen.config
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    machines, problems = reachable(choice.pick(seen.nodes), seen)
    if not machines:
        raise Failure(
            str(problems[0]) if problems else "the cluster has no Nodes. Check the kubeconfig and context."
        )
    known = {key for machine in machines if machine.server for key in machine.server.labels}
    if by is not None and by not in known:
        hint = did_you_mean(by, known) or f" They have: {some([quote(key) for key in known], 10) or 'none'}."
        raise BadInput(f"--by: no server of these Nodes has the label {quote(by)}.{hint}")
    evidence, failure = ({}, "") if owned else cluster.evidence()
    if failure:
        message = f"check the file for storage drivers' labels, which we could not look up: {failure}"
        problems.append(Problem(Reason.EXPORT_INCOMPLETE, message))
    chosen = {machine.node.name for machine in machines}
    rest, _ = reachable([node for node in seen.nodes.values() if node.name not in chosen], seen)
    others = [machine.server for machine in rest if machine.server]
    result = export_groups(machines, config, patterns, owned=owned, by=by, others=others, evidence=evidence)
    return result, [*problems, *export_problems(result, machines, config, patterns, owned=owned)]
