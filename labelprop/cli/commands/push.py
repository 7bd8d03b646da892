"""`push`."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from labelprop.cli.options import ConfigFile, DryRun, GroupNames, LogFormat, Output, Verbose
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import block, log_problems, problem_json, tally
from labelprop.cli.wiring import connect_hetzner, start
from labelprop.core.editing.push import Pusher, ServerPlan
from labelprop.core.editing.push_checks import push_faults, push_problems
from labelprop.core.plan import Action
from labelprop.core.text import count, printable
from labelprop.usecases.encode import encode_and_warn
from labelprop.usecases.push import Pushed, patient_meter, write_servers


def push(
    files: Annotated[
        list[Path],
        Option(
            "--file", "-f", metavar="FILE", help="kops manifests or a groups file; a folder, or - for stdin."
        ),
    ],
    names: GroupNames = None,
    dry_run: DryRun = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove the labels that the groups no longer declare.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Lift load balancer exclusions too.")] = False,
    output: Output = "text",
    config_file: ConfigFile = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Write groups' labels onto the servers that already exist.

    This is the only command that needs a read-write Hetzner token.

    \b
    Examples:
      labelprop push -f groups.yaml --dry-run
      kops get ig -o yaml | labelprop push -f -
      labelprop push -f cluster.yaml --group nodes-fsn1 --prune
    """
    from labelprop.edges.files.declarations import read_declarations

    config = start(config_file, log_format, verbose)
    declared = read_declarations(files)
    groups = declared.pick(names or [])
    encoded = encode_and_warn(groups, config, [*declared.faults, *push_faults(groups, prune=prune)])
    others = [group for group in declared.groups if group.name not in encoded]
    pusher = Pusher(groups, others, config.codec, prune=prune, force=force)

    cloud = connect_hetzner().metered(patient_meter())
    with progress_bars() as progress:
        servers = cloud.servers(config.server_selector, progress, whole=True).values()
    plans = pusher.plan_all(servers)
    problems = list(push_problems(groups, encoded, plans, servers, config))
    log_problems(problems)

    pending = [plan for plan in plans if plan.changes]
    if output == "text":
        show(line for plan in pending for line in _diff(plan))
    pushed = Pushed()
    if not dry_run:
        with _sigterm_interrupts(), progress_bars() as progress:
            pushed = write_servers(cloud, pusher, pending, progress)
    log_problems(pushed.failures)

    counted = pending if dry_run else list(filter(None, pushed.done.values()))
    actions = Counter(change.action for plan in counted for change in plan.changes)
    if output == "json":
        kinds = (Action.ADD, Action.CHANGE, Action.REMOVE)
        document = {
            "changes": [change for plan in pending for change in _changes_json(plan, pushed)],
            "problems": [problem_json(problem) for problem in (*problems, *pushed.failures)],
            "summary": {
                "servers": len(plans),
                "changed": len(counted),
                **{str(a): actions[a] for a in kinds},
                "dryRun": dry_run,
            },
        }
        show_json(document)
    else:
        selected = count(len(plans), "server")
        show([tally(len(counted), selected, actions, done=not dry_run) or f"No changes made to {selected}."])
        show(_whats_left(pending, pushed) if pushed.failures else ())
    raise Exit(1 if pushed.failures else 0)


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)


def _diff(plan: ServerPlan) -> Iterator[str]:
    rows = [(str(change), "no longer declared" if change.new is None else "") for change in plan.changes]
    return block(plan.server.name, f"server {plan.server.id}, group {', '.join(plan.groups)}", rows)


def _whats_left(pending: Sequence[ServerPlan], pushed: Pushed) -> Iterator[str]:
    for title, done in (("Done", True), ("Not done", False)):
        names = [printable(p.server.name) for p in pending if (p.server.id in pushed.done) == done]
        yield f"{title}: {', '.join(names) or 'none'}."
    yield "Run the same command again to finish."


def _changes_json(planned: ServerPlan, pushed: Pushed) -> Iterator[dict[str, object]]:
    written = pushed.done.get(planned.server.id)
    plan = written or planned
    for change in plan.changes:
        yield {
            "kind": "server-label",
            "action": change.action,
            "server": plan.server.id,
            "name": plan.server.name,
            "groups": plan.groups,
            "key": change.key.name,
            "old": change.old,
            "new": change.new,
            "applied": written is not None,
        }
