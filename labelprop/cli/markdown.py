"""A plan as a comment for a pull request. Users' text appears only as code, which Markdown does not interpret."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from labelprop.logs import folded
from labelprop.model.plan import Change, Plan, ServerPlan
from labelprop.model.problems import WAY_OUT, Problem, Severity
from labelprop.model.text import count, printable, some
from labelprop.safety.workloads.wording import describe_impact, spell_causes

_SECTION_BYTES = 20_000
"""There are three sections, and GitHub allows a comment 65,536 characters."""
_LONGEST_LINE = 6000
_LONGEST_CODE = 700
_MOST_NAMES = 3


def markdown(plan: Plan, servers: Sequence[ServerPlan] = ()) -> Iterator[str]:
    yield f"**labelprop: {_verdict(plan)}**"
    yield from _section("Workloads", list(_workloads(plan)))
    yield from _section("Changes", [*_changes(plan), *_server_changes(servers)])
    by_severity = sorted(folded(plan.all_problems()), key=lambda p: p.reason.severity is not Severity.ERROR)
    yield from _section("Problems", [_problem(problem) for problem in by_severity])


def _verdict(plan: Plan) -> str:
    changed = sum(any(change.old != change.new for change in p.writes) for p in plan.nodes)
    held = sum(1 for change in plan.all_changes() if change.held)
    harmed = sum(impact.harmed for impact in plan.impact)
    if plan.has(Severity.ERROR) and not held:
        return "this plan has errors, and may be incomplete."
    parts = [
        f"{changed} of {count(plan.total, 'Node')} would change" if changed else "no Node would change",
        held and f"{count(held, 'change')} would be held",
        harmed and f"{count(harmed, 'workload')} would be harmed",
        plan.prompts and f"{count(len(plan.prompts), 'load balancer')} would be updated",
    ]
    return "; ".join(str(part) for part in parts if part) + "."


def _workloads(plan: Plan) -> Iterator[str]:
    for impact in plan.impact:
        effect = _code(describe_impact(impact)) if impact.unknown or impact.why else describe_impact(impact)
        harm = "**Harmed:** " if impact.harmed else ""
        yield f"- {harm}{_code(str(impact.workload))}: {effect} ({_code(spell_causes(impact.causes))})"


def _changes(plan: Plan) -> Iterator[str]:
    """Each distinct change once: held ones first, and then those that reach the most Nodes."""
    nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
    first: dict[tuple[str, str], Change] = {}
    only_recorded = []
    for node_plan in plan.nodes:
        for change in node_plan.changes:
            if change.old == change.new:
                only_recorded.append(node_plan.node.name)
                continue
            kind = (str(change), change.held or "")
            first.setdefault(kind, change)
            nodes[kind].append(node_plan.node.name)
    if only_recorded:
        yield (
            f"- {count(len(only_recorded), 'key')} on {count(len(set(only_recorded)), 'Node')} would only be "
            "adopted or released. No value changes by that."
        )
    for prompt in plan.prompts:
        yield f"- Service {_code(prompt.service.name)}: {_code(str(prompt))}"
    for kind in sorted(nodes, key=lambda kind: (not kind[1], -len(nodes[kind]), kind)):
        text, held = kind
        names = nodes[kind]
        where = f"{count(len(names), 'Node')} ({_code(some(names, _MOST_NAMES))})"
        yield f"- {f'**Held ({held}):** ' if held else ''}{_code(text)} on {where}, for {_code(first[kind].why)}"


def _server_changes(servers: Sequence[ServerPlan]) -> Iterator[str]:
    names = defaultdict(list)
    for plan in servers:
        for change in plan.changes:
            names[str(change)].append(plan.server.name)
    for text, where in names.items():
        yield f"- At Hetzner: {_code(text)} on {count(len(where), 'server')} ({_code(some(where, _MOST_NAMES))})"


def _problem(problem: Problem) -> str:
    lines = (printable(line)[:_LONGEST_LINE] for line in str(problem).split(WAY_OUT))
    text = WAY_OUT.join(lines)[: 2 * _LONGEST_LINE]
    fence = _longer_than_any_run(text, at_least=3)
    return f"\n{problem.reason.severity.capitalize()} `{problem.reason}`:\n{fence}text\n{text}\n{fence}"


def _section(title: str, entries: Sequence[str]) -> Iterable[str]:
    if not entries:
        return
    yield f"\n### {title}"
    room = _SECTION_BYTES
    for number, entry in enumerate(entries):
        room -= len(entry.encode()) + 1
        if room < 0:
            yield f"\nAnd {len(entries) - number} more, which `labelprop plan` shows."
            return
        yield entry


def _code(text: str) -> str:
    text = printable(text)[:_LONGEST_CODE]
    ticks = _longer_than_any_run(text, at_least=1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _longer_than_any_run(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
