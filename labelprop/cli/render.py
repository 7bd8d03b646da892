"""Prints a plan as a diff or as JSON, and gives its exit code."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from labelprop.cli.blocks import Part, Row, blocks
from labelprop.cli.markdown import markdown
from labelprop.cli.output import show, show_json, styled
from labelprop.logs import log_problems
from labelprop.model.plan import Action, Change, NodePlan, Plan, Prompt
from labelprop.model.problems import Problem, Reason, Severity, on_one_line
from labelprop.model.text import count, printable
from labelprop.model.workloads import Impact
from labelprop.safety.workloads.wording import describe_impact, spell_causes

NOTHING_MANAGED = (
    "labelprop manages no key on any Node yet. To take over the labels and taints that they have, "
    "start with `labelprop export`."
)
_MOST_WORKLOADS = 50
_PAST = {"add": "added", "change": "changed", "remove": "removed", "adopt": "adopted", "release": "released"}


def report(plan: Plan, output: str, *, done: bool, verbose: bool) -> None:
    """`done` says that the plan was applied, and not just made."""
    log_problems(plan.all_problems(), verbose=verbose)
    if output == "json":
        show_json(plan_json(plan, done=done))
    elif output == "markdown":
        show(markdown(plan))
    elif plan.matched or plan.named or any(plan.all_changes()):
        show([*diff_lines(plan, done=done, verbose=verbose), summary(plan, done=done)])


def diff_lines(plan: Plan, *, done: bool, verbose: bool) -> Iterator[str]:
    shown = (p for p in plan.nodes if p.changes or (p.node.paused and p.problems))
    yield from blocks((_node_part(p, done=done) for p in shown), "Node", verbose=verbose)
    yield from blocks(map(_service_part, plan.prompts), "Service", verbose=verbose)
    yield from workloads(plan.impact)


def _node_part(node_plan: NodePlan, *, done: bool) -> Part:
    outcomes = (
        "not applied" if done and node_plan.writes and not node_plan.applied else "",
        "paused" if node_plan.node.paused else "",
    )
    return Part(
        node_plan.node.name,
        f"server {node_plan.server_id}" if node_plan.server_id else "",
        tuple(map(change_row, node_plan.changes)),
        outcome=", ".join(filter(None, outcomes)),
        values=tuple((change.key, change.old, change.new) for change in node_plan.changes),
    )


def _service_part(prompt: Prompt) -> Part:
    return Part(prompt.service.name, "Service", ((f"~ {prompt}", "through HCCM"),))


def workloads(impacts: Sequence[Impact]) -> Iterator[str]:
    if not impacts:
        return
    shown = impacts[:_MOST_WORKLOADS]
    rows = _aligned([(str(i.workload), describe_impact(i), spell_causes(i.causes)) for i in shown])
    yield styled("Workloads:", bold=True)
    for impact, row in zip(shown, rows, strict=True):
        yield "  " + styled(row, "red" if impact.harmed else None)
    if len(impacts) > len(shown):
        yield f"  and {len(impacts) - len(shown)} more, which -o json lists."
    yield ""


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Plain columns as kubectl prints them, so that grep and awk work. No rows, no table."""
    lines = _aligned([headings, *rows])
    return [styled(lines[0], bold=True), *lines[1:]] if rows else []


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(on_one_line(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def tally(changed: int, of: str, actions: Mapping[Any, int], *, done: bool) -> str:
    """Empty when there is nothing to count."""
    parts = [f"{actions[a]} {_PAST[a]}" if done else f"{actions[a]} to {a}" for a in Action if actions[a]]
    return f"{changed} of {of} {'changed' if done else 'to change'}: {', '.join(parts)}." if parts else ""


def summary(plan: Plan, *, done: bool) -> str:
    figures = _figures(plan, done=done)
    nodes = count(plan.total, "Node")
    text = tally(figures["changed"], nodes, figures, done=done) or (
        ("No Node changed." if done else "No Node to change.")
        if figures["held"] or figures["failed"] or figures["services"]
        else f"No changes: {plan.matched} of {nodes} matched to a server."
    )
    extras = (
        ("held", f"{count(figures['held'], 'change')} held."),
        ("failed", f"{count(figures['failed'], 'Node')} failed."),
        ("paused", f"{count(figures['paused'], 'Node')} paused."),
    )
    sentences = (sentence for name, sentence in extras if figures[name])
    return " ".join([text, *sentences, *of_services(plan.prompts, done=done)])


def of_services(prompts: Sequence[Prompt], *, done: bool) -> Iterator[str]:
    """A Service counts as updated only if its last prompt was seen to land."""
    last = {prompt.service.name: prompt for prompt in prompts}.values()
    landed = sum(prompt.landed for prompt in last)
    if landed:
        yield f"{count(landed, 'Service')} updated."
    if rest := len(last) - landed:
        yield f"{count(rest, 'Service')} {'waiting for HCCM' if done else 'to update'}."


def plan_json(plan: Plan, *, done: bool) -> dict[str, Any]:
    changes = [change_json(node_plan, change) for node_plan in plan.nodes for change in node_plan.changes]
    changes += map(_prompt_json, plan.prompts)
    return {
        "changes": changes,
        "problems": [problem_json(problem) for problem in plan.all_problems()],
        "impact": [impact_json(impact) for impact in plan.impact],
        "summary": {**_figures(plan, done=done), "dryRun": not done},
    }


def change_json(node_plan: NodePlan, change: Change) -> dict[str, object]:
    return {
        "kind": change.key.kind,
        "action": change.action,
        "node": node_plan.node.name,
        "server": node_plan.server_id,
        "key": change.key.name,
        "effect": change.key.effect if change.key.is_taint else None,
        "old": change.old,
        "new": change.new,
        "sources": list(change.claim.sources) if change.claim else [],
        "held": change.held,
        "applied": node_plan.applied and not change.held,
    }


def _prompt_json(prompt: Prompt) -> dict[str, object]:
    missing, extra, missing_ips, extra_ips = prompt.difference
    return {
        "kind": "targets",
        "action": "change",
        "service": prompt.service.name,
        "missing": sorted(missing),
        "extra": sorted(extra),
        "attempt": prompt.attempt,
        "applied": prompt.applied,
        **({"missingIPs": sorted(missing_ips)} if missing_ips else {}),
        **({"extraIPs": sorted(extra_ips)} if extra_ips else {}),
    }


def impact_json(impact: Impact) -> dict[str, object]:
    figures = {
        "nodesBefore": impact.nodes_before,
        "nodesAfter": impact.nodes_after,
        "podsStopped": impact.pods_stopped,
        "podsAtRisk": impact.pods_at_risk,
    }
    if impact.nodes_lost is not None:
        figures |= {"nodesGained": impact.nodes_gained, "nodesLost": impact.nodes_lost}
    return {
        **impact.workload._asdict(),
        **(dict.fromkeys(figures) if impact.unknown else figures),
        "harmed": impact.harmed,
        "harm": impact.harm,
        "keys": sorted({str(edit.key) for edit in impact.causes}),
        "unknown": impact.unknown or None,
    }


def problem_json(problem: Problem) -> dict[str, object]:
    return {
        "severity": problem.reason.severity,
        "reason": problem.reason,
        "node": problem.node or None,
        "server": problem.server_id,
        "service": problem.service or None,
        "subject": problem.subject or None,
        "message": problem.message,
    }


def exit_code(plan: Plan, *, strict: bool = False, differs: bool = False) -> int:
    """`differs` says that `--check` has found changes."""
    # `NoPlace` is only a guess about a pool that has no Node yet, so it does not fail even a strict run.
    reasons = {problem.reason for problem in plan.all_problems()} - {Reason.NO_PLACE}
    failing = (Severity.ERROR, Severity.WARNING) if strict else (Severity.ERROR,)
    if any(reason.severity in failing for reason in reasons):
        return 1
    return 3 if differs else 0


@lru_cache(maxsize=4096)
def change_row(change: Change) -> Row:
    if change.held:
        return f"! {change}", f"held ({change.held}); {change.why}"
    bookkeeping = f" ({change.action})" if change.old == change.new else ""
    return str(change), change.why + bookkeeping


def _figures(plan: Plan, *, done: bool) -> dict[str, int]:
    writing = [node_plan for node_plan in plan.nodes if node_plan.writes]
    counted = [node_plan for node_plan in writing if node_plan.applied or not done]
    actions = Counter(change.action for node_plan in counted for change in node_plan.writes)
    return {
        "nodes": plan.total,
        "matched": plan.matched,
        "changed": len(counted),
        **{str(action): actions[action] for action in Action},
        "held": sum(1 for change in plan.all_changes() if change.held),
        "failed": len(writing) - len(counted),
        "paused": sum(problem.reason is Reason.PAUSED for problem in plan.all_problems()),
        "services": len(plan.prompts),
    }
