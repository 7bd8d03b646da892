"""`push` is `label` for whole groups. `plan -f` previews it."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.markdown import markdown
from labelprop.cli.options import FILES, Approve, DryRun, GroupNames, Output
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import diff_lines, exit_code, summary, tally
from labelprop.commands.edit import AT_HETZNER, Edited, carry_out
from labelprop.commands.edit.groups import Pusher, push_faults, refuse_wide_selector
from labelprop.commands.edit.labelling import Labelling
from labelprop.commands.edit.pool import Pool, push_job
from labelprop.commands.encode import encode_and_warn
from labelprop.files.declarations import Declarations, read_declarations
from labelprop.logs import log_problems
from labelprop.model.config import Config
from labelprop.model.errors import Failure
from labelprop.model.history import PUSH
from labelprop.model.plan import Action, Plan, ServerPlan, Written
from labelprop.model.policy import parse_approvals
from labelprop.model.text import count, natural_order, printable
from labelprop.planning.manifests import with_cloud_labels
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.servers import ServerWriter, patient_meter
from labelprop.reconcile.world import World
from labelprop.signals import signals_interrupt

_NO_CLUSTER = " For a cluster that does not exist yet, add --servers-only."

Prune = Annotated[
    bool,
    Option("--prune", help="Remove labelprop's and kops's Node labels and taints that no group declares."),
]


@connected
def push(
    connection: Connection,
    files: Annotated[list[Path], FILES],
    names: GroupNames = None,
    dry_run: DryRun = False,
    check: Annotated[
        bool, Option("--check", help="Write nothing, and exit 3 when there are changes.")
    ] = False,
    prune: Prune = False,
    force: Annotated[
        bool, Option("--force", help="Approve these changes, and no others, whatever they harm.")
    ] = False,
    output: Output = "text",
    approve: Approve = None,
    servers_only: Annotated[
        bool,
        Option(
            "--servers-only",
            help="For a cluster that does not exist yet: judge nothing, and write every matching server.",
        ),
    ] = False,
) -> None:
    """Write groups' labels onto this cluster's servers and Nodes.

    It leaves what `label` and `taint` have set by hand, and lists it.
    If any of its changes would be held, nothing is written. Needs a read-write Hetzner token.

    \b
    Examples:
      labelprop push -f groups.yaml --dry-run
      kops get ig -o yaml | labelprop push -f -
      labelprop push -f cluster.yaml --group nodes-fsn1 --prune
    """
    request = Request(read_declarations(files), names or [], prune=prune, force=force)
    dry_run = dry_run or check
    # Nothing goes to stdout until the servers are written: a reader that stops, as `head` does, would end us.
    if servers_only:
        result = request.to_servers_only(
            connection.given.approving(parse_approvals(approve)), dry_run=dry_run
        )
    else:
        with connection.world(
            dry_run=dry_run, approve=approve, command=PUSH, without_cluster=_NO_CLUSTER
        ) as world:
            result = request.to_cluster(world)
    report_push(result, output, done=not dry_run, verbose=connection.verbose)
    # With a cluster, an error has named the unfinished Nodes already.
    if servers_only and output == "text" and result.written and result.written.failures:
        show(_whats_left(result.servers, result.written))
    raise Exit(exit_code(result.plan, differs=check and result.has_drift))


class Request:
    """The groups to push, and how."""

    def __init__(self, declared: Declarations, names: Sequence[str], *, prune: bool, force: bool) -> None:
        self._declared = declared
        self._groups = declared.pick(names)
        self._prune = prune
        self._force = force

    def to_cluster(self, world: World) -> Edited:
        self._check(world.read_config())
        with_aliases = replace(world, read_config=lambda: self._declared.config_for(world.read_config()))
        return carry_out(with_aliases, with_aliases.read, self._job)

    def _job(self, seen: Snapshot) -> Labelling:
        if seen.fleet.failure:
            raise Failure(seen.fleet.failure)
        return push_job(self._pusher(seen.config), seen, force=self._force)

    def to_servers_only(self, given: Config, *, dry_run: bool) -> Edited:
        self._groups = list(map(refuse_wide_selector, self._groups))
        self._check(given)
        config = self._declared.config_for(given)
        pusher = self._pusher(config)
        pool = Pool(pusher, config, time.time(), self._force)
        cloud = connect_hetzner().metered(patient_meter())
        with signals_interrupt(), progress_bars() as progress:
            listed = cloud.servers(config.server_selector, progress, whole=True)
            servers = sorted(listed.values(), key=lambda server: server.name)
            pusher.check(servers)
            decisions = list(filter(None, map(pool.decide, servers)))
            pending = [decision.plan for decision in decisions if decision.plan.changes]
            writer = ServerWriter(cloud, pool.plan, progress, config.server_selector, len(servers))
            written = None if dry_run else writer.write([plan.server for plan in pending])
        left = (problem for decision in decisions for problem in decision.left.values())
        problems = (*pusher.problems(servers), *left, *(written.failures if written else ()))
        return Edited(Plan(problems=problems, total=len(decisions)), pending, written)

    def _check(self, config: Config) -> None:
        """Raises with every fault of the groups."""
        if self._declared.mappings and not config.exists:
            logger.info("sync can read the file's aliases only if its config has the same mappings.")
        config = self._declared.config_for(config)
        faults = [*self._declared.faults, *push_faults(self._groups, prune=self._prune)]
        encode_and_warn([with_cloud_labels(group, config.codec) for group in self._groups], config, faults)

    def _pusher(self, config: Config) -> Pusher:
        pushed = {group.name for group in self._groups}
        groups = [with_cloud_labels(group, config.codec) for group in self._declared.groups]
        others = [group for group in groups if group.name not in pushed]
        return Pusher([g for g in groups if g.name in pushed], others, config.codec, prune=self._prune)


def report_push(result: Edited, output: str, *, done: bool, verbose: bool) -> None:
    plan = result.plan
    log_problems(plan.all_problems(), verbose=verbose)
    actions = Counter(change.action for server in result.changed for change in server.changes)
    if output == "markdown":
        show(markdown(replace(plan, total=result.nodes), result.servers))
    elif output == "json":
        document = result.json()
        document["summary"] = {
            "servers": plan.total,
            "changed": len(result.changed),
            **{str(action): actions[action] for action in (Action.ADD, Action.CHANGE, Action.REMOVE)},
            "dryRun": not done,
            "nodesChanged": document["summary"]["changed"],
            "held": document["summary"]["held"],
        }
        show_json(document)
    else:
        selected = count(plan.total, "server")
        unchanged = f"No changes {'made to' if result.servers else 'needed on'} {selected}."
        place = AT_HETZNER if plan.nodes else ""
        show(
            [
                *result.server_diff(verbose=verbose, place=place, why_removed="no longer declared"),
                *diff_lines(plan, done=done, verbose=verbose),
                tally(len(result.changed), selected, actions, done=done) or unchanged,
            ]
        )
        if any(plan.all_changes()) and not (done and result.is_refused):
            show([summary(plan, done=done)])


def _whats_left(pending: Sequence[ServerPlan], written: Written) -> Iterator[str]:
    for title, done in (("Done", True), ("Not done", False)):
        names = [printable(p.server.name) for p in pending if (p.server.id in written.done) == done]
        yield f"{title}: {', '.join(sorted(names, key=natural_order)) or 'none'}."
    yield "Run the same command again to finish."
