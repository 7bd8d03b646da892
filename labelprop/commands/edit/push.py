"""`push`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop.cli.connection import connect_hetzner
from labelprop.cli.options import FILES, ConfigFile, DryRun, GroupNames, LogFormat, Output, Verbose, start
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import problem_json, server_changes_json, server_diff, tally
from labelprop.commands.edit.groups import Pusher, push_faults, push_problems
from labelprop.commands.encode import encode_and_warn
from labelprop.files.declarations import read_declarations
from labelprop.hetzner.api import Hetzner
from labelprop.logs import Progress, log_problems, no_progress
from labelprop.model.config import Config
from labelprop.model.groups import Group
from labelprop.model.plan import Action, ServerPlan, Written
from labelprop.model.problems import Problem
from labelprop.model.text import count, printable
from labelprop.reconcile.servers import ServerWriter, patient_meter
from labelprop.signals import signals_interrupt


@dataclass(frozen=True, slots=True)
class Push:
    selected: int
    """How many servers the groups select."""
    pending: Sequence[ServerPlan]
    """Those of them that needed a change."""
    problems: Sequence[Problem]
    written: Written


def push(
    files: Annotated[list[Path], FILES],
    names: GroupNames = None,
    dry_run: DryRun = False,
    check: Annotated[
        bool, Option("--check", help="Write nothing, and exit 3 when there are changes.")
    ] = False,
    prune: Annotated[
        bool,
        Option(
            "--prune", help="Remove labelprop's and kops's Node labels and taints that no group declares."
        ),
    ] = False,
    force: Annotated[
        bool,
        Option("--force", help="Also lift load balancer exclusions, which are left in place by default."),
    ] = False,
    output: Output = "text",
    config_file: ConfigFile = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Write groups' labels onto the servers that already exist.

    It reads the labels back, and exits 0 only when they are all there. Needs a read-write Hetzner token.

    \b
    Examples:
      labelprop push -f groups.yaml --dry-run
      kops get ig -o yaml | labelprop push -f -
      labelprop push -f cluster.yaml --group nodes-fsn1 --prune
    """
    config = start(config_file, log_format, verbose)
    declared = read_declarations(files)
    groups = declared.pick(names or [])
    config = declared.config_for(config)
    encoded = encode_and_warn(groups, config, [*declared.faults, *push_faults(groups, prune=prune)])
    if declared.mappings and not config.given:
        logger.info("sync can read the file's aliases only if its config has the same mappings.")
    dry_run = dry_run or check
    cloud = connect_hetzner()
    # Nothing goes to stdout until the servers are written: a reader that stops, as `head` does, would end us.
    with signals_interrupt(), progress_bars() as progress:
        result = _push_groups(
            cloud,
            config,
            declared.groups,
            encoded,
            prune=prune,
            force=force,
            dry_run=dry_run,
            warn=log_problems,
            progress=progress,
        )
    log_problems(result.written.failures)
    _report(result, output, dry_run=dry_run)
    raise Exit(1 if result.written.failures else 3 if check and result.pending else 0)


def _report(result: Push, output: str, *, dry_run: bool) -> None:
    pending = result.pending
    failures = result.written.failures
    written = None if dry_run else result.written
    counted = list(filter(None, written.done.values())) if written else pending
    actions = Counter(change.action for plan in counted for change in plan.changes)
    if output == "json":
        kinds = (Action.ADD, Action.CHANGE, Action.REMOVE)
        document = {
            "changes": list(server_changes_json(pending, written)),
            "problems": [problem_json(problem) for problem in (*result.problems, *failures)],
            "summary": {
                "servers": result.selected,
                "changed": len(counted),
                **{str(a): actions[a] for a in kinds},
                "dryRun": dry_run,
            },
        }
        show_json(document)
    else:
        selected = count(result.selected, "server")
        show(server_diff(pending, written, "no longer declared"))
        show(
            [
                tally(len(counted), selected, actions, done=not dry_run)
                or f"No changes {'made to' if pending else 'needed on'} {selected}."
            ]
        )
        show(_whats_left(pending, result.written) if failures else ())


def _whats_left(pending: Sequence[ServerPlan], written: Written) -> Iterator[str]:
    for title, done in (("Done", True), ("Not done", False)):
        names = [printable(p.server.name) for p in pending if (p.server.id in written.done) == done]
        yield f"{title}: {', '.join(names) or 'none'}."
    yield "Run the same command again to finish."


def _push_groups(
    cloud: Hetzner,
    config: Config,
    declared: Sequence[Group],
    encoded: Mapping[str, Mapping[str, str]],
    *,
    prune: bool = False,
    force: bool = False,
    dry_run: bool = False,
    warn: Callable[[Iterable[Problem]], None] = lambda _: None,
    progress: Progress = no_progress,
) -> Push:
    """`encoded` has the server labels of the groups to push. `warn` hears of problems before the first write."""
    groups = [group for group in declared if group.name in encoded]
    others = [group for group in declared if group.name not in encoded]
    pusher = Pusher(groups, others, config.codec, prune=prune, force=force)

    cloud = cloud.metered(patient_meter())
    servers = cloud.servers(config.server_selector, progress, whole=True).values()
    plans = pusher.plan_all(servers)
    problems = list(push_problems(groups, encoded, plans, servers, config))
    warn(problems)

    pending = [plan for plan in plans if plan.changes]
    writer = ServerWriter(
        cloud, pusher.plan, progress, selector=config.server_selector, fleet_size=len(servers)
    )
    return Push(
        len(plans), pending, problems, Written() if dry_run else writer.write([p.server for p in pending])
    )
