"""`push`."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from loguru import logger
from typer import Exit, Option

from labelprop.cli.encode import encode_and_warn
from labelprop.cli.options import ConfigFile, DryRun, GroupNames, LogFormat, Output, Verbose
from labelprop.cli.output import progress_bars, show, show_json
from labelprop.cli.render import block, log_problems, problem_json, tally
from labelprop.cli.wiring import connect_hetzner, start
from labelprop.core.problems import Problem, Reason
from labelprop.core.push import Pusher, ServerPlan
from labelprop.core.push_checks import push_faults, push_problems
from labelprop.core.text import count, printable
from labelprop.usecases.ports import Cloud
from labelprop.usecases.push import patient_meter, write_servers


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
    written, failures = ([], []) if dry_run else _write(cloud, pusher, pending)
    log_problems(failures)
    _report(output, len(plans), pending, None if dry_run else written, [*problems, *failures])
    raise Exit(1 if failures else 0)


def _write(
    cloud: Cloud, pusher: Pusher, pending: Sequence[ServerPlan]
) -> tuple[list[ServerPlan], list[Problem]]:
    written: list[ServerPlan] = []
    failures = []
    left = {plan.server.id: plan.server.name for plan in pending}
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress_bars() as progress:
            for done, pushed in enumerate(write_servers(cloud, pusher, pending), 1):
                progress("Writing servers", done, len(pending))
                if pushed.failure:
                    failures.append(
                        Problem(
                            Reason.WRITE_FAILED,
                            str(pushed.failure),
                            "",
                            left[pushed.server_id],
                            pushed.server_id,
                        )
                    )
                else:
                    written += filter(None, [pushed.plan])
                    del left[pushed.server_id]
    except KeyboardInterrupt:
        failures.append(Problem(Reason.WRITE_FAILED, "interrupted."))
    finally:
        signal.signal(signal.SIGTERM, handler)
    return written, failures


def _report(
    output: str,
    selected: int,
    pending: Sequence[ServerPlan],
    written: Sequence[ServerPlan] | None,
    problems: Sequence[Problem],
) -> None:
    """`written` is None in a dry run."""
    counted, failed = (
        pending if written is None else written,
        any(p.reason is Reason.WRITE_FAILED for p in problems),
    )
    actions = Counter(str(change.action) for plan in counted for change in plan.changes)
    done = {plan.server.id: plan for plan in written or ()}
    if output == "json":
        shown = [done.get(plan.server.id, plan) for plan in pending]
        changes = [
            {"kind": "server-label", "action": c.action, "server": plan.server.id, "name": plan.server.name}
            | {
                "groups": plan.groups,
                "key": c.key.name,
                "old": c.old,
                "new": c.new,
                "applied": plan.server.id in done,
            }
            for plan in shown
            for c in plan.changes
        ]
        figures = {
            "servers": selected,
            "changed": len(counted),
            **{a: actions[a] for a in ("add", "change", "remove")},
        }
        summary = figures | {"dryRun": written is None}
        show_json({"changes": changes, "problems": [problem_json(p) for p in problems], "summary": summary})
        return
    servers = count(selected, "server")
    show(
        [tally(len(counted), servers, actions, done=written is not None) or f"No changes made to {servers}."]
    )
    if failed:
        for title, wanted in (("Done", True), ("Not done", False)):
            names = [printable(plan.server.name) for plan in pending if (plan.server.id in done) == wanted]
            show([f"{title}: {', '.join(names) or 'none'}."])
        logger.info("run the same command again to finish.")


def _diff(plan: ServerPlan) -> Iterator[str]:
    note = f"server {plan.server.id}, group {', '.join(plan.groups)}"
    return block(
        plan.server.name, note, [(str(c), "no longer declared" * (c.new is None)) for c in plan.changes]
    )
