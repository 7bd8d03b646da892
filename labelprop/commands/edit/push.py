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
from labelprop.cli.render import diff, failed, plan_json, server_changes_json, server_diff, summary, tally
from labelprop.commands.edit.groups import Pusher, narrowed, other_clusters, push_faults, push_problems
from labelprop.commands.edit.job import Labelled, carry_out
from labelprop.commands.edit.labelling import Labelling
from labelprop.commands.encode import encode_and_warn
from labelprop.files.declarations import Declarations, read_declarations
from labelprop.logs import log_problems
from labelprop.model.approvals import approval_for, in_force, parse_approvals
from labelprop.model.config import Config
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Server
from labelprop.model.plan import Action, Plan, ServerPlan, Written
from labelprop.model.problems import BadInput, Failure, Problem
from labelprop.model.text import count, printable
from labelprop.reconcile.servers import ServerWriter, patient_meter
from labelprop.reconcile.world import World
from labelprop.signals import signals_interrupt

Prune = Annotated[
    bool,
    Option("--prune", help="Remove labelprop's and kops's Node labels and taints that no group declares."),
]


@connected
def push(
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
    *,
    approve: Approve = None,
    servers_only: Annotated[
        bool,
        Option(
            "--servers-only",
            help="For a cluster that does not exist yet: judge nothing, and write every matching server.",
        ),
    ] = False,
    connection: Connection,
) -> None:
    """Write groups' labels onto this cluster's servers and Nodes.

    If any of its changes would be held, nothing is written. Needs a read-write Hetzner token.

    \b
    Examples:
      labelprop push -f groups.yaml --dry-run
      kops get ig -o yaml | labelprop push -f -
      labelprop push -f cluster.yaml --group nodes-fsn1 --prune
    """
    given = connection.given_config()
    approvals = parse_approvals(approve)
    request = Request(read_declarations(files), names or [], prune=prune, force=force)
    dry_run = dry_run or check
    # Nothing goes to stdout until the servers are written: a reader that stops, as `head` does, would end us.
    if servers_only:
        result = request.to_servers_only(given.approving(approvals), dry_run=dry_run)
    else:
        with progress_bars() as progress:
            cloud = connect_hetzner()
            try:
                world = connection.world(
                    cloud, given, dry_run=dry_run, approvals=approvals, progress=progress
                )
            except BadInput as error:
                raise BadInput(
                    f"{error} For a cluster that does not exist yet, add --servers-only."
                ) from None
            result = request.to_cluster(world)
    report_push(result, output, done=not dry_run)
    raise Exit(exit_code(result, check=check))


class Request:
    """The groups to push, and how."""

    def __init__(self, declared: Declarations, names: Sequence[str], *, prune: bool, force: bool) -> None:
        self._declared = declared
        self._groups = declared.pick(names)
        self._prune = prune
        self._force = force
        self._encoded: dict[str, dict[str, str]] = {}

    def to_cluster(self, world: World) -> Labelled:
        read_config = world.read_config
        world.read_config = lambda: self._declared.config_for(read_config())
        self._check(read_config())
        seen = world.read()
        if seen.fleet.failure:
            raise Failure(seen.fleet.failure)
        pusher = self._pusher(seen.config, seen.now)
        of_nodes = {name: match for name, match in seen.matches.items() if isinstance(match, Server)}
        plans = pusher.plan_all(of_nodes.values())
        selected = {plan.server.id for plan in plans}
        ours = {server.id for server in of_nodes.values()}
        foreign = [s for s in seen.fleet.servers.values() if s.id not in ours and pusher.selects(s)]
        problems = [
            *self._problems(plans, foreign, seen.config),
            *other_clusters(foreign, any_ours=bool(plans)),
        ]
        servers = {name: server for name, server in of_nodes.items() if server.id in selected}
        job = Labelling(pusher.plan, servers, seen.nodes, seen.config, self._force, declared=pusher.keys_of)
        result = carry_out(world, job, seen)
        return replace(result, plan=result.plan.amend(problems=problems))

    def to_servers_only(self, given: Config, *, dry_run: bool) -> Labelled:
        self._groups = list(map(narrowed, self._groups))
        config = self._check(given)
        pusher = self._pusher(config, time.time())
        cloud = connect_hetzner().metered(patient_meter())
        with signals_interrupt(), progress_bars() as progress:
            servers = cloud.servers(config.server_selector, progress, whole=True).values()
            plans = pusher.plan_all(servers)
            pending = [plan for plan in plans if plan.changes]
            writer = ServerWriter(cloud, pusher.plan, progress, config.server_selector, len(servers))
            written = Written() if dry_run else writer.write([plan.server for plan in pending])
        problems = (*self._problems(plans, (), config), *written.failures)
        return Labelled(Plan(problems=problems, total=len(plans)), pending, written)

    def _check(self, config: Config) -> Config:
        """Raises with every fault of the groups. Returns the config with their prefix and mappings."""
        if self._declared.mappings and not config.given:
            logger.info("sync can read the file's aliases only if its config has the same mappings.")
        config = self._declared.config_for(config)
        faults = [*self._declared.faults, *push_faults(self._groups, prune=self._prune)]
        self._encoded = encode_and_warn(self._groups, config, faults)
        return config

    def _pusher(self, config: Config, now: float) -> Pusher:
        others = [group for group in self._declared.groups if group.name not in self._encoded]
        may_lift = self._force or approval_for(EXCLUDE, None) in in_force(config.policy.approvals, now)
        return Pusher(self._groups, others, config.codec, prune=self._prune, lifts_exclusions=may_lift)

    def _problems(
        self, plans: Sequence[ServerPlan], foreign: Sequence[Server], config: Config
    ) -> list[Problem]:
        return list(push_problems(self._groups, self._encoded, plans, foreign, config))


def exit_code(result: Labelled, *, check: bool) -> int:
    has_changes = result.servers or any(result.plan.all_changes())
    return 1 if failed(result.plan) else 3 if check and has_changes else 0


def report_push(result: Labelled, output: str, *, done: bool) -> None:
    plan = result.plan
    log_problems(plan.all_problems())
    if output == "markdown":
        show(markdown(replace(plan, total=result.nodes), result.servers))
        return
    written = result.written if done else None
    counted = list(filter(None, written.done.values())) if written else result.servers
    actions = Counter(change.action for server in counted for change in server.changes)
    if output == "json":
        document = plan_json(plan, done=done)
        document["changes"][:0] = server_changes_json(result.servers, written)
        document["summary"] = {
            "servers": plan.total,
            "changed": len(counted),
            **{str(action): actions[action] for action in (Action.ADD, Action.CHANGE, Action.REMOVE)},
            "dryRun": not done,
            "nodesChanged": document["summary"]["changed"],
            "held": document["summary"]["held"],
        }
        show_json(document)
        return
    selected = count(plan.total, "server")
    unchanged = f"No changes {'made to' if result.servers else 'needed on'} {selected}."
    show(
        server_diff(
            result.servers, written, "no longer declared", "at Hetzner, on server" if plan.nodes else "server"
        )
    )
    show(diff(plan, done=done))
    show([tally(len(counted), selected, actions, done=done) or unchanged])
    if any(plan.all_changes()) and not (done and plan.is_refused):
        show([summary(plan, done=done)])
    if result.written.failures:
        show(_whats_left(result.servers, result.written))


def _whats_left(pending: Sequence[ServerPlan], written: Written) -> Iterator[str]:
    for title, done in (("Done", True), ("Not done", False)):
        names = [printable(p.server.name) for p in pending if (p.server.id in written.done) == done]
        yield f"{title}: {', '.join(names) or 'none'}."
    yield "Run the same command again to finish."
