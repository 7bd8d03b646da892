"""Puts the way back first in every hold's message: the commands, or the edits of the config, that undo the change."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from labelprop.model.keys import Key
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.policy import Approval
from labelprop.model.problems import WAY_OUT, Problem, Reason, with_ways_out
from labelprop.model.text import count, quote, some
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.undoing import Cause, Undoing, What, undoing_of

Edits = frozenset[tuple[Key, str | None]]

_ROOM = 1400
"""Characters for one hold's way back. An Event is cut at 4,096, and must keep the approvals that come after it."""
_ROOM_FOR_NAMES = 800
_MOST_COMMANDS = 3

_ADVICE = {
    What.GROUP_CHANGED: "give group {name} {keys} again, in the config.",
    What.GROUP_LEFT: (
        "bring {nodes} back into group {name}, which gave {keys}: restore the group's selector and names in the "
        "config, or the server's labels and name that they match."
    ),
    What.GROUP_DELETED: "put group {name} back in the config, with {keys}.",
    What.GROUP_GIVES: "take {keys} out of group {name} in the config, or take {nodes} out of that group.",
    What.COPIED_LABEL_CHANGED: "restore the server label {name} of {nodes}, which a copy rule made into {keys}.",
    What.COPY_RULE_CHANGED: "restore the config's copy rule for the server label {name}, which gave {keys}.",
    What.COPY_GIVES: "remove the server label {name} of {nodes}, or the copy rule that makes it into {keys}.",
    What.FACT_CHANGED: "change the server's {name} back for {nodes}. That fact gave {keys}.",
    What.FACT_WITHDRAWN: "put the fact {name} back in the config. It gave {keys}.",
    What.FACT_GIVES: "take the fact {name} out of the config. It gives {keys}.",
    What.ALIAS_CHANGED: "restore the config's mapping for the server label {name}, which gave {keys}.",
}


class Step(NamedTuple):
    text: str
    """Empty for a step that only counts the Nodes which did not fit in a command."""
    nodes: Collection[str]


def offer_ways_back(plan: Plan, seen: Snapshot) -> Plan:
    # A refused edit has written nothing, and a proposed config is not installed, so there is nothing to undo.
    if seen.is_edit or seen.config.is_proposed:
        return plan
    in_use = {edit.key for impact in plan.impact if impact.nodes_gained for edit in impact.causes}
    held = [p for p in plan.nodes if any(c.held and c.held.is_hold for c in p.changes)]
    undoings = {p.node.name: undoing_of(p, seen, in_use) for p in held}
    edited = sum(bool(undoing.edits) for undoing in undoings.values())
    holds = {p: _nodes_of(p, held) & undoings.keys() for p in plan.all_problems() if p.reason.is_hold}
    # No two commands may name one Node: the second would change nothing, and so be recorded as a hand edit.
    ways: dict[str, tuple[str, ...]] = {}
    for names in _merged(holds.values()):
        steps = _steps({name: undoings[name] for name in sorted(names)}, edited, seen)
        ways |= dict.fromkeys(names, tuple(_as_lines(steps, seen)))

    def ways_for(problem: Problem) -> Sequence[str]:
        names = holds.get(problem)
        return ways[min(names)] if names else ()

    return _with_first_ways_out(plan, ways_for)


def point_to_ways_back(plan: Plan, seen: Snapshot) -> Plan:
    """For the holds that stood before a `label`, `taint` or `push`.

    That command's own plan cannot give the way back: it sees only some Nodes, and would take its own additions for
    part of the mistake.
    """
    if seen.config.is_proposed:
        return plan
    pointer = f"This command did not cause that. `{seen.installation.labelprop('plan')}` prints the way back."

    def ways_for(problem: Problem) -> Sequence[str]:
        return [pointer] if problem.approvals or problem.reason is Reason.LAST_TARGET else ()

    return _with_first_ways_out(plan, ways_for)


def _with_first_ways_out(plan: Plan, ways_for: Callable[[Problem], Sequence[str]]) -> Plan:
    """Puts each problem's new ways out before the ones that its message has already."""

    def amended(problem: Problem) -> Problem:
        if not (ways := ways_for(problem)):
            return problem
        what, *others = problem.message.split(WAY_OUT)
        return replace(problem, message=with_ways_out(what, *ways, *others))

    nodes = (replace(p, problems=tuple(map(amended, p.problems))) for p in plan.nodes if p.problems)
    return replace(plan.amend(nodes), problems=tuple(map(amended, plan.problems)))


def _nodes_of(problem: Problem, held: Iterable[NodePlan]) -> set[str]:
    if problem.node:
        return {problem.node}
    # The load balancers are unread, so every Node that would leave one waits.
    if problem.reason is Reason.LAST_TARGET:
        return {p.node.name for p in held if any(c.held is Reason.LAST_TARGET for c in p.changes)}
    return set(problem.nodes)


def _merged(sets: Iterable[set[str]]) -> set[frozenset[str]]:
    """These sets, with any that overlap made into one."""
    set_of: dict[str, frozenset[str]] = {}
    for names in sorted(sets, key=len):
        merged = frozenset(names).union(*{set_of[name] for name in names if name in set_of})
        set_of |= dict.fromkeys(merged, merged)
    return set(set_of.values())


def _as_lines(steps: Iterable[Step], seen: Snapshot) -> Iterator[str]:
    """One line for each step, as far as there is room."""
    room = _ROOM
    left: set[str] = set()
    start = "To undo it,"
    for text, names in steps:
        if text and (len(text) <= room or room == _ROOM):
            yield f"{start} {text}"
            start = "Also"
            room -= len(text) + len(WAY_OUT) + len(start)
        else:
            left.update(names)
    if left:
        plan = seen.installation.labelprop("plan")
        yield f"Then `{plan}` prints the way back for {count(len(left), 'more Node')}."


def _steps(undoings: Mapping[str, Undoing], edited: int, seen: Snapshot) -> Iterator[Step]:
    """`edited` is how many Nodes of the whole plan need an edit of their server."""
    installation = seen.installation
    if restored := _to_restore(undoings):
        words, chosen = ([], restored) if len(restored) == edited else _choose(restored, seen)
        export = installation.labelprop("export", "--owned", *words)
        push = installation.labelprop("push", "-f", "-")
        yield Step(f"restore the servers' labels from the Nodes: `{export} | {push}`.", chosen)
        yield Step("", restored[len(chosen) :])

    rest = {name: u for name, u in undoings.items() if u.edits and not (restored and u.is_in_export)}
    for edits, names in sorted(_by_edits(rest).items(), key=lambda item: -len(item[1])):
        words, chosen = _choose(names, seen)
        yield Step(f"run `{installation.labelprop(*_command(words, edits))}`.", chosen)
        yield Step("", names[len(chosen) :])

    for verb in ("uncordon", "cordon"):
        if names := [name for name, undoing in undoings.items() if undoing.kubectl == verb]:
            chosen = _first_names(names)
            yield Step(f"run `{installation.kubectl(verb, *chosen)}`.", chosen)
            yield Step("", names[len(chosen) :])

    yield from _in_the_config(undoings)


def _to_restore(undoings: Mapping[str, Undoing]) -> list[str]:
    """The Nodes to restore from an export. That is for a wipe, and for what would take many commands or names."""
    exported = {name: undoing for name, undoing in undoings.items() if undoing.is_in_export}
    names = list(exported)
    is_long = len(_by_edits(exported)) > _MOST_COMMANDS or _first_names(names) != names
    return names if is_long or any(undoing.is_wipe for undoing in exported.values()) else []


def _by_edits(undoings: Mapping[str, Undoing]) -> dict[Edits, list[str]]:
    names: dict[Edits, list[str]] = defaultdict(list)
    for name, undoing in undoings.items():
        names[frozenset(undoing.edits.items())].append(name)
    return names


def _command(nodes: Iterable[str], edits: Edits) -> list[str]:
    ordered = sorted(edits, key=lambda edit: (edit[1] is None, edit[0]))
    labels = [str(Approval(key, value)) for key, value in ordered if not key.is_taint]
    taints = [str(Approval(key, value)) for key, value in ordered if key.is_taint]
    if not labels:
        return ["taint", *nodes, *taints]
    return ["label", *nodes, *labels, *(word for taint in taints for word in ("--taint", taint))]


def _choose(names: list[str], seen: Snapshot) -> tuple[list[str], list[str]]:
    """The arguments that choose these Nodes, or as many of them as fit, and the names of the Nodes chosen."""
    first = _first_names(names)
    if first != names and (option := _option_for(names, seen)):
        return option, names
    return first, first


def _first_names(names: list[str]) -> list[str]:
    """The first names, as many as fit in a message."""
    length = 0
    for number, name in enumerate(names):
        length += len(name) + 1
        if length > _ROOM_FOR_NAMES:
            return names[:number]
    return names


def _option_for(names: list[str], seen: Snapshot) -> list[str]:
    """The option that chooses exactly these Nodes, if there is one."""
    if len(names) == len(seen.nodes):
        return ["--all"]
    shared = set(seen.nodes[names[0]].labels.items())
    for name in names:
        shared &= seen.nodes[name].labels.items()
    having = Counter(label for node in seen.nodes.values() for label in node.labels.items() & shared)
    exact = [f"{key}={value}" for (key, value), nodes in having.items() if nodes == len(names)]
    return ["-l", min(exact)] if exact else []


def _in_the_config(undoings: Mapping[str, Undoing]) -> Iterator[Step]:
    alike: dict[tuple[What, str], dict[str, list[Cause]]] = defaultdict(lambda: defaultdict(list))
    for node, undoing in undoings.items():
        for cause in undoing.causes:
            alike[cause.what, cause.name][node].append(cause)
    for (what, name), by_node in alike.items():
        keys = some([_spell(cause) for cause in set().union(*by_node.values())])
        yield Step(_ADVICE[what].format(name=quote(name), keys=keys, nodes=some(by_node, 3)), by_node.keys())


def _spell(cause: Cause) -> str:
    """An annotation's value can be any text."""
    return cause.key.spell(quote(cause.value) if cause.key.is_annotation else cause.value)
