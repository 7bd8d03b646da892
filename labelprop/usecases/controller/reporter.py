"""Logs each change and each problem once, and publishes their Events without holding up the loop."""

import time
from collections.abc import Iterable
from functools import partial

from loguru import logger

from labelprop.core.errors import ApiFailure
from labelprop.core.model import Observed
from labelprop.core.plan import Plan
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.reports.events import Event, change_events, problem_events
from labelprop.usecases.announce import log_problem, publish
from labelprop.usecases.controller.backoff import Backoff
from labelprop.usecases.controller.inbox import Inbox
from labelprop.usecases.ports import Monitor, NodeStore

REPUBLISH_AFTER = 15 * 60
"""The API server drops an Event after an hour, and a standing problem should still have one."""
MOST_QUEUED = 1000


class Reporter:
    def __init__(self, cluster: NodeStore, inbox: Inbox, monitor: Monitor, *, dry_run: bool) -> None:
        self._cluster, self._inbox, self._monitor, self._dry_run = cluster, inbox, monitor, dry_run
        self._standing: dict[tuple[str, ...], Problem] = {}
        self._proposed: set[tuple[str, str]] = set()
        self._published: dict[str, float] = {}
        self._queued: dict[str, Event] = {}
        self._publishing = False
        self._backoff, self._last_failure = Backoff(first=5, longest=REPUBLISH_AFTER), ""

    def interrupted(self, failures: Iterable[Problem]) -> None:
        """While nothing is planned, what stood is taken to stand still."""
        others = [p for p in self._standing.values() if p.reason is not Reason.KUBERNETES_FAILED]
        self._log_problems([*others, *failures])

    def plan(self, standing: Plan, done: Plan, seen: Observed) -> None:
        """`done` is what has been written since the last call. Its problems were true until then."""
        self._log_problems([*done.all_problems(), *standing.all_problems()])
        if self._dry_run:
            proposed = {*_lines(standing), *_lines(done)}
            for name, text in sorted(proposed - self._proposed):
                logger.info(f"{name}: would make {text}")
            self._proposed = proposed
            return
        self._monitor.count_changes(done)
        for name, text in _lines(done):
            logger.bind(object=name).info(f"{name}: {text}")

        now = time.monotonic()
        events = {event.name: event for plan in (standing, done) for event in problem_events(plan, seen)}
        self._published = {
            n: at for n, at in self._published.items() if n in events and now < at + REPUBLISH_AFTER
        }
        for event in (*change_events(done), *(e for e in events.values() if e.name not in self._published)):
            if len(self._queued) < MOST_QUEUED:
                self._queued[event.name] = event
                self._published[event.name] = now

    def step(self) -> None:
        if self._queued and not self._publishing and self._backoff.is_over:
            batch, self._queued, self._publishing = list(self._queued.values()), {}, True
            self._inbox.start(partial(publish, self._cluster, batch), partial(self._finish, batch))

    def _log_problems(self, problems: Iterable[Problem]) -> None:
        """Takes all that stand now."""
        before, self._standing = self._standing, {problem.identity: problem for problem in problems}
        for identity, problem in self._standing.items():
            if identity not in before:
                log_problem(problem)
        for identity, problem in before.items():
            if identity not in self._standing and problem.reason.severity is Severity.ERROR:
                place = problem.node or problem.service
                logger.bind(reason=problem.reason).info(
                    f"{problem.reason} is over{f' on {place}' if place else ''}."
                )

    def _finish(self, batch: list[Event], failure: ApiFailure | None) -> None:
        self._publishing = False
        if failure is None:
            self._backoff.reset()
            self._last_failure = ""
            return
        if str(failure) != self._last_failure:
            logger.warning("some Events were not written: {}", failure)
        self._last_failure = str(failure)
        self._backoff.fail()
        for event in batch:  # Those of problems that still stand get another chance.
            self._published.pop(event.name, None)


def _lines(plan: Plan) -> list[tuple[str, str]]:
    lines = [(p.node.name, "; ".join(f"{c} ({c.why})" for c in p.writes)) for p in plan.nodes if p.writes]
    return lines + [(prompt.service.name, str(prompt)) for prompt in plan.prompts]
