"""The one reporter: log lines, Events and counts. A failed Event never fails a pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from loguru import logger

from labelprop.clock import Backoff, Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.plan import NodePlan, Plan, Prompt
from labelprop.core.planning.workloads.messages import describe, spell_causes
from labelprop.core.pods import Impact, Workload
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.reports.events import Event, change_events, describe_writes, problem_events
from labelprop.core.text import some
from labelprop.parallel import in_parallel
from labelprop.usecases.engine.state import State
from labelprop.usecases.ports import Cluster, Metrics

REPUBLISH_AFTER = 15 * 60
"""The API server drops an Event after an hour, and a standing problem should still have one."""
MOST_QUEUED = 1000
_MOST_REPEATS = 5
_FOLDED = (Reason.WRITE_FAILED, Reason.NO_CONFIG, Reason.AFFECTS_WORKLOAD, Reason.OVERRIDDEN)
_LEVELS = {Severity.NOTICE: "INFO", Severity.WARNING: "WARNING", Severity.ERROR: "ERROR"}


class Reporter:
    def __init__(
        self, cluster: Cluster, state: State, clock: Clock, metrics: Metrics, *, dry_run: bool, logs: bool
    ) -> None:
        """Without `logs`, nothing is logged or counted: the command shows the whole plan when it ends."""
        self._cluster = cluster
        self._state = state
        self._clock = clock
        self._metrics = metrics
        self._dry_run = dry_run
        self._logs = logs
        self._last: Plan | None = None
        self.impact: dict[Workload, Impact] = {}
        """Of the changes made since the last report. A plan that is made halfway through them shows only the rest."""
        self._applied: list[NodePlan] = []
        self._prompts: list[Prompt] = []
        self._standing: dict[tuple[str, ...], Problem] = {}
        self._proposed: set[tuple[str, str]] = set()
        self._queued: dict[str, Event] = {}
        self._published: dict[str, float] = {}
        self._backoff = Backoff(clock, first=5, longest=REPUBLISH_AFTER)
        self._last_failure = ""

    def done(self, *, node_plans: Sequence[NodePlan] = (), prompts: Sequence[Prompt] = ()) -> None:
        """Logs and counts writes at once. Their Events wait for `report`, so that a large pass makes only one."""
        self._applied += node_plans
        self._prompts += prompts
        if self._logs:
            plan = Plan(tuple(node_plans), prompts=tuple(prompts))
            self._metrics.count_changes(plan)
            for name, text in _lines(plan):
                logger.bind(object=name).info(f"{name}: {text}")

    def note_impact(self, impacts: Iterable[Impact]) -> None:
        """For a plan whose changes are being written."""
        for impact in impacts:
            if impact.workload not in self.impact:
                self.impact[impact.workload] = impact
                if self._logs:
                    text = f"the plan's impact on {impact.workload}: {describe(impact)} ({spell_causes(impact.causes)})"
                    logger.bind(workload=str(impact.workload)).info(text)

    def report(self, plan: Plan | None) -> None:
        """Reports each problem once, for as long as it lasts. If `plan` is None, keep the problems already reported."""
        if plan is not None and plan is self._last:
            return
        self._last = plan
        self.impact = {}
        done = Plan(tuple(self._applied), prompts=tuple(self._prompts))
        self._applied = []
        self._prompts = []
        self._log_problems(
            [*done.all_problems(), *(plan.all_problems() if plan else self._standing.values())]
        )
        if self._dry_run:
            self._propose(plan or Plan())
            return
        now = self._clock.steady()
        seen = self._state.snapshot()
        events = {event.name: event for p in (plan or Plan(), done) for event in problem_events(p, seen)}
        if plan:
            recent = (name for name, at in self._published.items() if now < at + REPUBLISH_AFTER)
            self._published = {name: self._published[name] for name in recent if name in events}
        for event in (*change_events(done), *(e for e in events.values() if e.name not in self._published)):
            if len(self._queued) < MOST_QUEUED:
                self._queued[event.name] = event
                self._published[event.name] = now

    def announce(self, events: Iterable[Event]) -> None:
        """For what happens once, and belongs to no plan."""
        if not self._dry_run and len(self._queued) < MOST_QUEUED:
            self._queued.update((event.name, event) for event in events)

    def report_outage(self, failures: Iterable[Problem]) -> None:
        """While Kubernetes cannot be read nothing is planned, so only that failure can come or go."""
        others = [p for p in self._standing.values() if p.reason is not Reason.KUBERNETES_FAILED]
        self._log_problems([*others, *failures])

    def due_events(self, *, patient: bool = True) -> list[Event]:
        """The caller gives them to `publish`, on any thread, and the result to `published`."""
        if patient and not self._backoff.is_over:
            return []
        events = list(self._queued.values())
        self._queued = {}
        return events

    def publish(self, events: Sequence[Event]) -> ApiFailure | None:
        """Returns the last failure. Only an API server that is down stops the rest."""

        def attempt(event: Event) -> ApiFailure | None:
            try:
                self._cluster.publish(event)
            except ApiFailure as failure:
                if failure.transient:
                    raise
                return failure
            return None

        try:
            failures = [failure for failure in in_parallel(attempt, events, threads=4) if failure]
        except ApiFailure as failure:
            return failure
        return failures[-1] if failures else None

    def published(self, events: Sequence[Event], failure: ApiFailure | None) -> None:
        if failure is None:
            self._backoff.reset()
            self._last_failure = ""
            return
        if str(failure) != self._last_failure:
            logger.warning("some Events were not written: {}", failure)
        self._last_failure = str(failure)
        self._backoff.fail()
        for event in events:  # Those of problems that are still there get another chance.
            self._published.pop(event.name, None)

    def flush(self) -> None:
        """For a process that is about to end: publishes the Events of all that was reported."""
        events = self.due_events(patient=False)
        self.published(events, self.publish(events))

    def _propose(self, plan: Plan) -> None:
        proposed = set(_lines(plan)) if self._logs else set()
        for name, text in sorted(proposed - self._proposed):
            logger.info(f"{name}: would make {text}")
        self._proposed = proposed

    def _log_problems(self, problems: Iterable[Problem]) -> None:
        """Takes all that there are now."""
        if not self._logs:
            return
        before = self._standing
        self._standing = {problem.identity: problem for problem in problems}
        for identity, problem in self._standing.items():
            if identity not in before:
                log_problem(problem)
        for identity, problem in before.items():
            if identity not in self._standing and problem.reason.severity is Severity.ERROR:
                place = problem.node or problem.service
                logger.bind(reason=problem.reason).info(
                    f"{problem.reason} is over{f' on {place}' if place else ''}."
                )


def log_problem(problem: Problem) -> None:
    fields = {
        "reason": problem.reason,
        "node": problem.node,
        "server": problem.server_id,
        "service": problem.service,
    }
    logger.bind(**{k: v for k, v in fields.items() if v}).log(_LEVELS[problem.reason.severity], str(problem))


def log_problems(problems: Iterable[Problem]) -> None:
    """For a command's whole result."""
    for problem in folded(problems):
        log_problem(problem)


def folded(problems: Iterable[Problem]) -> Iterator[Problem]:
    """A problem that many Nodes share comes once."""
    alike = defaultdict(list)
    for problem in problems:
        alike[problem.message, problem.service].append(problem)
    for group in alike.values():
        first = group[0]
        if len(group) > (1 if first.reason in _FOLDED else _MOST_REPEATS):
            places = [f"{p.node} (server {p.server_id})" if p.server_id else p.node for p in group]
            group = [Problem(first.reason, f"{some(places, 3)}: {first.message}", first.subject)]
        yield from group


def _lines(plan: Plan) -> list[tuple[str, str]]:
    lines = [(p.node.name, describe_writes(p)) for p in plan.nodes if p.writes]
    return lines + [(prompt.service.name, str(prompt)) for prompt in plan.prompts]
