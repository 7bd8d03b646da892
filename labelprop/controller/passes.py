"""When the leader makes a pass. Times are on the monotonic clock.

A full pass lists all servers. It comes on the schedule, stretched to fit the budget. Between those, an event can call
for a pass that reads only a few servers, or none: to move an exclusion, or to look at the load balancers.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping

from loguru import logger

from labelprop.balancers.targets import hccm_notices
from labelprop.controller.shared import QUIET, Shared
from labelprop.model.budget import HOUR, SLOW_DOWN_AT, Budget, Purpose, pages
from labelprop.model.config import Config
from labelprop.model.errors import ApiFailure
from labelprop.model.keys import EXCLUDE, excludes
from labelprop.model.objects import Node
from labelprop.model.ownership import sources_of
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason
from labelprop.model.rotation import is_expected
from labelprop.model.selector import Requirement, Selector
from labelprop.model.text import count, format_duration
from labelprop.planning.match import lookup_for
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.follow import follow
from labelprop.reconcile.journal import Result
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.one_pass import full_pass, reconcile
from labelprop.reconcile.round import Round
from labelprop.reconcile.world import World
from labelprop.reconcile.write import write_nodes
from labelprop.safety.planner import Focus, make_plan
from labelprop.transport import Backoff

HCCM_ACTS_WITHIN = 5
AUDIT_PASSES = 20
LONGEST_AUDIT = 5 * 60
"""Targets are checked after that many passes or seconds, even if nothing seems to have changed."""
_WORTH_STORING = 60
"""A shorter wait for the next list is not stored, so that an idle pass writes nothing."""
_FAILED_PASS = (Reason.HETZNER_FAILED, Reason.KUBERNETES_FAILED, Reason.NOTHING_MATCHED, Reason.OUT_OF_TIME)


class Passes:
    """One term as the leader. Nothing that was read outlives it, since another replica may act in between."""

    def __init__(self, shared: Shared, lock: Lock, on_progress: Callable[[], None]) -> None:
        self._shared = shared
        self._lock = lock
        self._on_progress = on_progress
        self._woken = shared.woken
        self._mutex = threading.Lock()
        """Guards `_due_since` and `_follow_at`, which the scheduler and the watches also write."""
        self._due_since: float | None = time.monotonic()
        """Since when a full pass has been asked for, and none has succeeded."""
        self._digest = shared.config.current.digest
        self._next_list = self._recall_next_list()
        self._backoff = Backoff()
        self._follow_at = 0.0
        self._next_poll = 0.0
        self._differed_at_last_poll: set[tuple[str, bool]] = set()
        self._has_passed = False

    @property
    def overdue(self) -> float:
        """The seconds since a full pass became due, by the schedule and the budget, if none has succeeded since."""
        return max(0, time.monotonic() - since) if (since := self._due_since) else 0

    @property
    def is_put_off(self) -> bool:
        """Whether the next full pass has to wait for the budget."""
        return time.monotonic() < self._next_list

    def request_pass(self) -> None:
        """Any number of requests before a pass starts make one pass."""
        with self._mutex:
            self._due_since = self._due_since or max(time.monotonic(), self._next_list)
        self._woken.add(())

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and _may_move_exclusion(old, new, self._shared.config.current):
            self._shared.wake_pass([new.name])
        services = self._shared.services.copy().values()
        if any(is_expected(s.selector, old) != is_expected(s.selector, new) for s in services):
            self.look_at_targets(HCCM_ACTS_WITHIN if hccm_notices(old, new) else QUIET)
        if not (old and new and (old.ready, old.excluded) == (new.ready, new.excluded)):
            self._shared.wake_pass(self._shared.report.held_for_traffic())

    def look_at_targets(self, after: float) -> None:
        with self._mutex:
            self._follow_at = min(self._follow_at, time.monotonic() + after)

    def _put_off_targets(self, seconds: float) -> None:
        with self._mutex:
            self._follow_at = max(self._follow_at, time.monotonic() + seconds)

    def step(self) -> None:
        """Waits a moment for something to be due, and does it."""
        now = time.monotonic()
        list_at = max(self._next_list, self._backoff.until) if self._due_since else math.inf
        names = self._woken.take(timeout=min(list_at - now, 0.1))
        now = time.monotonic()
        config = self._shared.config.current
        spending = self._shared.spending
        if now >= list_at and not self._must_wait("list", spending.running_low(SLOW_DOWN_AT)):
            self._full_pass(Purpose.PASS)
        elif config.digest != self._digest:
            self._digest = config.digest
            self.request_pass()
            if not spending.refusal(Purpose.URGENT, spending.pace.cost, config):
                self._full_pass(Purpose.URGENT)
        elif names or self._is_follow_due():
            self._partial_pass(names)
        elif spending.pace.poll_interval and now >= self._next_poll:
            self._poll(spending.pace.poll_interval)

    def _full_pass(self, purpose: Purpose) -> None:
        shared = self._shared
        began = time.monotonic()
        spent = shared.spending.spent_on_passes
        with self._mutex:
            due_since = self._due_since
            self._due_since = None  # A tick during the pass asks for the next one.
        plan, seen = self._pass(None, purpose)
        success = not any(p.reason in _FAILED_PASS and not p.of_balancers for p in plan.problems)
        if self._lock.stop.is_set():
            return
        if seen and seen.fleet.listed:
            self._set_pace(len(seen.fleet.servers))
        pace = shared.spending.pace
        polls = HOUR / pace.poll_interval if pace.poll_interval else 0
        if requests := shared.spending.spent_on_passes - spent:  # Retries put the next list off too.
            self._next_list = began + self._budget.shortest_interval(requests, polls)
        self._next_poll = began + (pace.poll_interval or 0)
        self._store_notes()
        shared.metrics.count_pass(time.monotonic() - began, success=success)
        if not success:
            with self._mutex:
                self._due_since = due_since
            self._backoff.fail()
            return
        self._backoff.reset()
        if not self._has_passed:
            self._has_passed = True
            logger.info(
                f"first pass done: {plan.matched} of {count(plan.total, 'Node')} matched to a server."
            )

    def _partial_pass(self, names: set[str]) -> None:
        shared = self._shared
        names |= shared.report.held_for_traffic()
        cost = min(len(names), shared.spending.pace.cost) + 1
        purpose = Purpose.URGENT if names else Purpose.SPARE
        if self._must_wait("partial", shared.spending.refusal(purpose, cost, shared.config.current)):
            self._woken.add(names, after=HCCM_ACTS_WITHIN)
            self._put_off_targets(HCCM_ACTS_WITHIN)
            return
        plan, _ = self._pass(names, purpose)
        if any(problem.reason in _FAILED_PASS for problem in plan.problems):
            self._woken.add(names, after=HCCM_ACTS_WITHIN)

    def _pass(self, names: Collection[str] | None, purpose: Purpose) -> tuple[Plan, Snapshot | None]:
        """With `names`, it reads only those Nodes' servers, and looks after their exclusions."""
        shared = self._shared
        checks_targets = self._is_follow_due() and (
            names is not None or not shared.spending.refusal(Purpose.SPARE, 1, shared.config.current)
        )
        if checks_targets:
            self._put_off_targets(min(AUDIT_PASSES * shared.spending.pace.interval, LONGEST_AUDIT))
        world = World(
            shared.cluster,
            shared.spending,
            shared.config.read,
            self._lock,
            dry_run=shared.dry_run,
            progress=lambda *_: self._on_progress(),
            on_write=shared.wrote,
            with_backoffs=shared.repeats.added_to,
            purpose=purpose,
        )
        try:
            if names is None:
                result = full_pass(world, make_plan, checks_targets=checks_targets)
            else:
                result = _pass_over(world, names, checks_targets=checks_targets)
        except ApiFailure as failure:
            shared.metrics.count_failure("kubernetes")
            plan = Plan(problems=(Problem(Reason.KUBERNETES_FAILED, str(failure)),))
            shared.report.set_problems("reads", plan.problems)
            self.look_at_targets(HCCM_ACTS_WITHIN)
            return plan, None
        plan = result.plan
        seen = result.seen
        if names is None:
            self._digest = seen.config.digest
        if any(problem.reason is Reason.HETZNER_FAILED for problem in plan.problems):
            shared.metrics.count_failure("hetzner")
            self.look_at_targets(6 * HCCM_ACTS_WITHIN)
        if result.look_again and not shared.dry_run:
            self.look_at_targets(result.look_again - seen.now)
        shared.report.took_pass(plan, None if seen.fleet.listed else names, result.services_in_step)
        return plan, seen

    def _poll(self, interval: float) -> None:
        """Lists the servers that ask for the exclusion, and wakes a pass for each Node that disagrees with them."""
        shared = self._shared
        config = shared.config.current
        key = config.codec.encode(EXCLUDE)
        carries = Selector(requirements=(*config.server_selector.requirements, Requirement(key, "exists")))
        self._next_poll = time.monotonic() + interval
        try:
            servers = shared.spending.cloud(Purpose.PASS).servers(carries).values()
        except ApiFailure:
            shared.metrics.count_failure("hetzner")
            return
        self._next_poll += interval * (pages(len(servers)) - 1)
        asking = {lookup for s in servers if excludes(s.labels[key]) for lookup in (s.id, s.name)}

        differing = set()
        for node in shared.nodes.copy().values():
            is_recorded = node.excluded and key in sources_of(node.owned, EXCLUDE)
            if (lookup_for(node, config) in asking) != is_recorded:
                differing.add((node.name, is_recorded))
        # A held exclusion differs at every poll, so only a new difference wakes a pass.
        self._woken.add(name for name, _ in differing - self._differed_at_last_poll)
        self._differed_at_last_poll = differing

    def _is_follow_due(self) -> bool:
        shared = self._shared
        is_wanted = shared.config.current.follow_targets and shared.services.copy()
        return bool(is_wanted) and time.monotonic() >= self._follow_at

    def _must_wait(self, work: str, refusal: object) -> bool:
        problems = [Problem(Reason.BUDGET_SPENT, str(refusal))] if refusal else []
        self._shared.report.set_problems(f"budget for {work}", problems)
        if refusal:
            self._lock.stop.wait(0.1)
        return bool(refusal)

    @property
    def _budget(self) -> Budget:
        return Budget.of(self._shared.config.current.budget, self._shared.spending.quota)

    def _set_pace(self, servers: int) -> None:
        scheduled = self._shared.config.current.schedule.seconds
        earlier = self._shared.spending.pace
        self._shared.spending.pace = pace = self._budget.pace(pages(servers), scheduled)
        if pace.interval > scheduled and pace != earlier:
            message = (
                f"a pass over {count(servers, 'server')} costs {count(pace.cost, 'request')}, so passes are "
                f"stretched to one every {format_duration(pace.interval)} to fit hetzner.budget."
            )
            if pace.poll_interval:
                message += f" Exclusions are read every {format_duration(pace.poll_interval)}."
            logger.warning(message)

    def _recall_next_list(self) -> float:
        """Reads the time of the next list from the memory, so that a restart or a new leader keeps to the budget."""
        shared = self._shared
        self._lock.read()
        wait = self._lock.memory.next_list - shared.cluster.now()
        nodes = shared.nodes.copy()
        shared.spending.pace = self._budget.pace(pages(len(nodes)), shared.config.current.schedule.seconds)
        if shared.dry_run or not 0 < wait < 24 * HOUR:
            return 0
        self._must_wait(
            "list", f"the next list of servers waits {format_duration(wait)}, to fit hetzner.budget."
        )
        self._due_since = time.monotonic() + wait
        return self._due_since

    def _store_notes(self) -> None:
        wait = self._next_list - time.monotonic()
        next_list = math.ceil(self._shared.cluster.now() + wait) if wait > _WORTH_STORING else 0
        if not self._shared.dry_run:
            self._lock.note(next_list=next_list, config=self._digest)


def _pass_over(world: World, names: Collection[str], *, checks_targets: bool) -> Result:
    def scope(nodes: Mapping[str, Node]) -> list[Node]:
        return [nodes[name] for name in names if name in nodes]

    def planner(seen: Snapshot) -> Plan:
        return make_plan(seen, only=None if seen.fleet.listed else dict.fromkeys(names, Focus([EXCLUDE])))

    def work(this_round: Round) -> None:
        write_nodes(this_round, planner)
        follow(this_round, always=checks_targets)

    return reconcile(world, lambda: world.read(scope), work)


def _may_move_exclusion(old: Node, new: Node, config: Config) -> bool:
    """Whether someone else has lifted the exclusion, or the Node's cordon or departure has begun or ended."""
    if old.excluded and not new.excluded and old.owned == new.owned:
        return True
    return config.drain_cordoned and (old.cordoned or old.departing) != (new.cordoned or new.departing)
