"""What the controller tells people: log lines, Events and gauges. A problem is logged once for as long as it stands."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from loguru import logger

from labelprop.controller.metrics import Metrics
from labelprop.kube.cluster import Cluster
from labelprop.logs import log_problem
from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.objects import Event
from labelprop.model.plan import NodePlan, Plan, Prompt
from labelprop.model.problems import OF_ONE_PATCH, Problem, Reason, Severity
from labelprop.reconcile.events import change_events, describe_writes, publish
from labelprop.safety.workloads.wording import describe_impact, spell_causes
from labelprop.transport import Backoff

RENEW_EVENTS_AFTER = 15 * 60
"""The API server drops an Event after an hour, and a standing problem should always have one."""
_MOST_QUEUED = 1000
_OF_ANY_REPLICA = ("watch", "config")
_NOT_WORTH_TELLING = (Reason.TARGETS_PENDING, Reason.LEFT_FOR_SYNC, Reason.INTERRUPTED)


class Report:
    def __init__(self, metrics: Metrics, *, dry_run: bool) -> None:
        self._metrics = metrics
        self._dry_run = dry_run
        self._mutex = threading.RLock()
        self._full = Plan()
        self._nodes: dict[str, NodePlan] = {}
        """What the last look at each Node left held, or found wrong."""
        self._problems: dict[str, Sequence[Problem]] = {}
        """The problems that belong to no single Node, by the part of the controller that found them."""
        self._logged: dict[tuple[str, ...], Problem] = {}
        self._proposed: set[str] = set()
        self._services_in_step = 0
        self._written: list[Plan] = []
        self._news: list[Event] = []
        self._changed = threading.Event()

    @property
    def services_in_step(self) -> int:
        with self._mutex:
            return self._services_in_step

    @property
    def standing(self) -> Plan:
        """Everything that is held or wrong just now."""
        with self._mutex:
            return Plan(
                tuple(self._nodes.values()),
                tuple(problem for problems in self._problems.values() for problem in problems),
                impact=self._full.impact,
                matched=self._full.matched,
                latch=self._full.latch,
            )

    @property
    def has_matched(self) -> bool:
        """Whether the last full pass found some Node's server."""
        with self._mutex:
            return self._full.matched > 0

    def held_keys(self, name: str) -> set[Key]:
        with self._mutex:
            node_plan = self._nodes.get(name)
        return {change.key for change in node_plan.changes} if node_plan else set()

    def held_for_traffic(self) -> set[str]:
        """The Nodes whose exclusion is held. Whatever happens to another Node may release it."""
        with self._mutex:
            plans = list(self._nodes.values())
        reasons = (Reason.LAST_TARGET, Reason.BRAKED)
        return {p.node.name for p in plans for c in p.changes if c.key == EXCLUDE and c.held in reasons}

    def wrote(self, written: NodePlan | Prompt) -> None:
        """Logs and counts a write at once. Its Event waits, so that a large pass makes only one."""
        if isinstance(written, Prompt):
            self._metrics.count_write(written)
            logger.bind(object=written.service.name).info(f"{written.service.name}: {written}")
            return
        if written.applied:
            self._metrics.count_write(written)
            logger.bind(object=written.node.name).info(f"{written.node.name}: {describe_writes(written)}")
        if any(problem.reason is Reason.WRITE_FAILED for problem in written.problems):
            self._metrics.count_failure("kubernetes")

    def took_pass(self, plan: Plan, names: Collection[str] | None, services_in_step: int | None) -> None:
        """`names` are the Nodes that it looked at. None stands for all."""
        problems = [problem for problem in plan.problems if problem.reason not in _NOT_WORTH_TELLING]
        of_targets = list(filter(_is_about_targets, problems))
        with self._mutex:
            if services_in_step is not None:
                self._services_in_step = services_in_step
            if of_targets or services_in_step is not None:
                self._problems["targets"] = of_targets
            self._problems["reads"] = self._problems["partial"] = []
            others = [p for p in problems if not _is_about_targets(p)]
            self._problems["full" if names is None else "partial"] = others
            if names is None:
                self._full = Plan(impact=plan.impact, matched=plan.matched, latch=plan.latch)
                names = [*self._nodes, *(node_plan.node.name for node_plan in plan.nodes)]
            self._take(plan, names)
        if any(node_plan.applied and node_plan.pods_stopped for node_plan in plan.nodes):
            for impact in plan.impact:
                effect = f"{describe_impact(impact)} ({spell_causes(impact.causes)})"
                logger.bind(workload=str(impact.workload)).info(
                    f"the plan's impact on {impact.workload}: {effect}"
                )

    def took_lane(self, plan: Plan, finished: Collection[str]) -> None:
        """`finished` are the Nodes that the fast lane has dealt with whole. The others wait for a pass's report."""
        with self._mutex:
            self._take(plan, finished)

    def set_problems(self, source: str, problems: Sequence[Problem]) -> None:
        with self._mutex:
            if list(problems) != list(self._problems.get(source, ())):
                self._problems[source] = problems
                self._log_changes()

    def forget_term(self) -> None:
        """Another replica speaks for the cluster now."""
        with self._mutex:
            self._nodes.clear()
            self._full = Plan()
            self._problems = {
                source: p for source, p in self._problems.items() if source.startswith(_OF_ANY_REPLICA)
            }
            self._logged = {
                i: p
                for i, p in self._logged.items()
                if p.reason in (Reason.KUBERNETES_FAILED, Reason.BAD_CONFIG)
            }

    def announce(self, events: Iterable[Event]) -> None:
        """Publishes Events that belong to no plan, once."""
        with self._mutex:
            self._news += events
        self._changed.set()

    def keep_publishing(
        self, cluster: Cluster, events_of: Callable[[Plan], Iterable[Event]], ended: threading.Event
    ) -> None:
        """Runs on its own thread. Once `ended` is set, it publishes what is left and returns."""
        published: dict[str, float] = {}
        backoff = Backoff(first=5, longest=RENEW_EVENTS_AFTER)
        last_failure = ""
        while not self._dry_run:
            is_last = ended.is_set()
            self._changed.clear()
            with self._mutex:
                news = self._news
                written = self._written
                self._news = []
                self._written = []
            for done in written:  # Outside the mutex, since `events_of` takes other locks.
                news += [*change_events(done), *events_of(done)]
            now = time.monotonic()
            standing = {event.name: event for event in events_of(self.standing)}
            oldest = now - RENEW_EVENTS_AFTER
            published = {name: at for name, at in published.items() if name in standing and at > oldest}
            due = [event for name, event in standing.items() if name not in published]
            if failure := publish(cluster, [*news[:_MOST_QUEUED], *due]):
                if str(failure) != last_failure:
                    logger.warning("some Events were not written: {}", failure)
                last_failure = str(failure)
                ended.wait(backoff.fail())
            else:
                published.update((event.name, now) for event in due)
                backoff.reset()
            if is_last:
                return
            for _ in range(600):
                if ended.wait(0.1) or self._changed.is_set():
                    break

    def _take(self, plan: Plan, names: Collection[str]) -> None:
        """Replaces what stands on these Nodes with what the plan says, and queues the Events of its writes."""
        plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
        for name in names:
            self._nodes.pop(name, None)
            if node_plan := plans.get(name):
                held = tuple(change for change in node_plan.changes if change.held)
                problems = node_plan.without(lambda p: p.reason in OF_ONE_PATCH + _NOT_WORTH_TELLING).problems
                if held or problems:
                    self._nodes[name] = NodePlan(node_plan.node, held, problems, server=node_plan.server)
        applied = [
            replace(p.without(lambda problem: problem.reason not in OF_ONE_PATCH), changes=tuple(p.writes))
            for p in plan.nodes
            if p.applied
        ]
        done = Plan(tuple(applied), prompts=tuple(prompt for prompt in plan.prompts if prompt.applied))
        for problem in done.all_problems():
            log_problem(problem)
        if self._dry_run:
            self._propose(plan)
        elif (done.nodes or done.prompts) and len(self._written) < _MOST_QUEUED:
            self._written.append(done)
        self._log_changes()

    def _propose(self, plan: Plan) -> None:
        lines = [f"{p.node.name}: would make {describe_writes(p)}" for p in plan.writes]
        lines += (f"{prompt.service.name}: would make {prompt}" for prompt in plan.prompts)
        for line in lines:
            if line not in self._proposed:
                self._proposed.add(line)
                logger.info(line)

    def _log_changes(self) -> None:
        before = self._logged
        self._logged = {problem.identity: problem for problem in self.standing.all_problems()}
        for identity, problem in self._logged.items():
            if identity not in before:
                log_problem(problem)
        for identity, problem in before.items():
            if identity not in self._logged and problem.reason.severity is Severity.ERROR:
                place = problem.node or problem.service
                where = f" on {place}" if place else ""
                logger.bind(reason=problem.reason).info(f"{problem.reason} is over{where}.")
        self._changed.set()


def _is_about_targets(problem: Problem) -> bool:
    """Such a problem stands until a pass next looks at the load balancers, which not every pass does."""
    reasons = (Reason.STILL_TARGETED, Reason.STILL_SELECTED)
    return bool(problem.service) or problem.reason in reasons or problem.of_balancers
