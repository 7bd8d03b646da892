"""`export`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from labelprop.cli.connected import connected
from labelprop.cli.formats import format_groups_file
from labelprop.cli.options import (
    AllNodes,
    NodeSelector,
)
from labelprop.cli.output import progress_bars, show
from labelprop.cli.wiring import Connection, connect_hetzner
from labelprop.core.choice import choose_nodes
from labelprop.core.config import Config
from labelprop.core.editing.export import Export
from labelprop.core.editing.export_checks import new_aliases
from labelprop.logs import log_problems
from labelprop.usecases.export import export as export_nodes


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
      labelprop export > groups.yaml && labelprop push -f groups.yaml && labelprop sync
      labelprop export -l pool=db --key 'example.com/*'
      labelprop export --owned | labelprop push -f -   # undo a wipe that the brake is holding
    """
    given = connection.given_config()
    choice = choose_nodes(names or (), selector, everything, optional=True)
    cloud = connect_hetzner()
    with progress_bars() as progress:
        seen = connection.world(cloud, given, dry_run=True, progress=progress).read()
    result, problems = export_nodes(seen, connection.cluster, choice, patterns or [], owned=owned, by=by)
    log_problems(problems)
    show(_groups_file(result, seen.config))


def _groups_file(result: Export, config: Config) -> Iterator[str]:
    if new_aliases(result, config):
        yield "# Copy these mappings into labelprop's config: without them, sync cannot read the aliases."
    yield from format_groups_file(result.groups, result.codec.prefix, result.codec.mappings, result.notes)
