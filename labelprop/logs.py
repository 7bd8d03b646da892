"""What a command says while it works: problems as log lines, and its progress."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from loguru import logger

from labelprop.model.problems import WAY_OUT, Problem, Reason, Severity, with_ways_out
from labelprop.model.text import some

_MOST_REPEATS = 5
_FOLDED = (
    Reason.WRITE_FAILED,
    Reason.NO_CONFIG,
    Reason.AFFECTS_WORKLOAD,
    Reason.OVERRIDDEN,
    Reason.LAST_TARGET,
)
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


def log_problems(problems: Iterable[Problem]) -> None:
    """Logs all the problems of a command's result, without repeating what they share."""
    for problem in folded(problems):
        log_problem(problem)


def folded(problems: Iterable[Problem]) -> Iterator[Problem]:
    """A problem that many Nodes share comes once, and so does each piece of advice."""
    said: set[str] = set()
    alike = defaultdict(list)
    for problem in problems:
        # The last-target rule gives each Node its own command, after a reason that they may share.
        shared = (
            problem.message.split(WAY_OUT)[0] if problem.reason is Reason.LAST_TARGET else problem.message
        )
        alike[shared, problem.service].append(problem)
    for (shared, _), group in alike.items():
        first = group[0]
        if len(group) > (1 if first.reason in _FOLDED else _MOST_REPEATS):
            places = [f"{p.node} (server {p.server_id})" if p.server_id else p.node for p in group]
            own = "".join(dict.fromkeys(p.message.removeprefix(shared) for p in group[:3]))
            group = [Problem(first.reason, f"{some(places, 3)}: {shared}{own}", first.subject)]
        for problem in group:
            what, *ways = problem.message.split(WAY_OUT)
            yield replace(problem, message=with_ways_out(what, *(way for way in ways if way not in said)))
            said.update(ways)
