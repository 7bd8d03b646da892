"""What a command says while it works: problems as log lines, and its progress."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from loguru import logger

from labelprop.model.problems import WAY_OUT, Problem, Reason, Severity, with_ways_out
from labelprop.model.text import MOST_LISTED, listed, natural_order

_LEVELS = {Severity.NOTICE: "INFO", Severity.WARNING: "WARNING", Severity.ERROR: "ERROR"}

Progress = Callable[[str, int, int], None]
"""Takes the task, how much is done, and the total (0 when unknown)."""


def no_progress(task: str, done: int, total: int) -> None:
    pass


def log_problem(problem: Problem) -> None:
    fields = {
        "reason": problem.reason,
        "node": problem.node,
        "server": problem.server_id,
        "service": problem.service,
    }
    logger.bind(**{k: v for k, v in fields.items() if v}).log(_LEVELS[problem.reason.severity], str(problem))


def log_problems(problems: Iterable[Problem], *, verbose: bool = False) -> None:
    """Logs all the problems of a command's result, without repeating what they share."""
    for problem in folded(problems, verbose=verbose):
        log_problem(problem)


def folded(problems: Iterable[Problem], *, verbose: bool = False) -> Iterator[Problem]:
    """A problem that Nodes share comes once, and so does each piece of advice. `verbose` names every Node."""
    alike = defaultdict(list)
    for problem in problems:
        text = _shared_part(problem) if verbose else _without_own_name(_shared_part(problem), problem.node)
        alike[text, problem.reason, problem.service, bool(problem.node)].append(problem)
    said: set[str] = set()
    for group in alike.values():
        is_shared = len({problem.node for problem in group}) > 1
        shown = [_as_one(group, verbose=verbose)] if is_shared else group
        for problem in shown:
            what, *ways = problem.message.split(WAY_OUT)
            yield replace(problem, message=with_ways_out(what, *(way for way in ways if way not in said)))
            said.update(ways)


def _shared_part(problem: Problem) -> str:
    """The part of a message that Nodes may share. The last-target rule adds a command for each Node after it."""
    return problem.message.split(WAY_OUT)[0] if problem.reason is Reason.LAST_TARGET else problem.message


def _without_own_name(text: str, node: str) -> str:
    """A message may name its Node in a command, `kubectl annotate node web-1`, or in the API server's words."""
    return re.sub(rf'\b([Nn]odes? "?){re.escape(node)}(?![\w-]|\.\w)', r"\1", text) if node in text else text


def _as_one(group: Sequence[Problem], *, verbose: bool) -> Problem:
    group = sorted(group, key=lambda problem: natural_order(problem.node))
    first = group[0]
    places = {f"{p.node} (server {p.server_id})" if p.server_id else p.node for p in group}
    what, *ways = _shared_part(first).split(WAY_OUT)
    if any(_shared_part(problem) != _shared_part(first) for problem in group):
        what += " (The others differ only in the Node's name. -v shows each.)"
    named = group if verbose else group[:MOST_LISTED]
    own_ways = dict.fromkeys(p.message.removeprefix(_shared_part(p)) for p in named)
    message = with_ways_out(f"{listed(places, verbose=verbose)}: {what}", *ways) + "".join(own_ways)
    return Problem(first.reason, message, first.subject)
