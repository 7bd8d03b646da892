"""When load balancers are read: before a take-out, while one is held, and for the Services that are due."""

from collections.abc import Callable, Collection
from functools import partial

from labelprop.clock import Backoff
from labelprop.core.budget import PROMPT_COST, Purpose
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Balancers
from labelprop.core.plan import Plan
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.balancers import Shown, read_balancers
from labelprop.usecases.controller.follower import Follower
from labelprop.usecases.controller.lane import Lane
from labelprop.usecases.engine import Engine

AUDIT_PASSES = 20
LONGEST_AUDIT = 5 * 60
"""All targets are compared every 20 intervals or five minutes, whichever is sooner, times their list's pages."""


class BalancerReads:
    def __init__(
        self, engine: Engine, lane: Lane, follower: Follower | None, on_change: Callable[[], None]
    ) -> None:
        self._engine, self._cache, self._lane = engine, engine.balancers, lane
        self._follower, self._on_change = follower, on_change
        self._while_held = Backoff(engine.clock, first=1, longest=120)
        self._next_audit, self._failure = 0.0, ""

    @property
    def problems(self) -> list[Problem]:
        if self._lane.refusal:
            return [Problem(Reason.BUDGET_SPENT, self._lane.refusal)]
        return [Problem(Reason.HETZNER_FAILED, self._failure, "load balancers")] if self._failure else []

    def hurry(self) -> None:
        """Something has happened that may give a held Node a successor."""
        self._while_held.reset()

    def are_awaited(self, plan: Plan) -> bool:
        """Whether some take-out could be made now, but for a fresh read."""
        engine = self._engine
        if engine.dry_run or self._cache.is_fresh or not (plan.needs_balancers and plan.leaving):
            return False
        leaving = (
            p
            for p in plan.nodes
            if p.node.name in plan.leaving and not engine.applier.is_resting(p.node.name)
        )
        fleet = engine.servers.fleet
        return any(not (p.server and fleet.is_stale(p.server)) for p in leaving)

    def step(self, plan: Plan) -> None:
        if self._lane.busy:
            return
        self._lane.refusal = None
        if not plan.needs_balancers:  # Or the next take-out, hours later, would start with an old failure.
            self._cache.failure = ""
        if plan.needs_balancers and self._for_take_outs(plan):
            return
        if self._follower and self._engine.services.objects and not self._engine.services.failure:
            self._for_services(self._follower)
        elif not plan.needs_balancers:
            self._failure = ""

    def _for_take_outs(self, plan: Plan) -> bool:
        is_awaited = self.are_awaited(plan) or bool(self._cache.failure and not self._cache.is_fresh)
        if not self._lane.is_due(0 if is_awaited else self._while_held.until):
            return False
        if self._start(None, self._cache.list_cost, (), urgent=is_awaited):
            self._while_held.fail()
        elif not is_awaited:
            self._lane.refusal = None  # The hold is reported already.
        elif self._lane.refusal != self._cache.failure:
            # Treat the budget's refusal as a failed read, so that the take-out is held and other changes go on.
            self._cache.failure = self._lane.refusal or ""
            self._on_change()
        return True

    def _for_services(self, follower: Follower) -> None:
        now, limiter = self._engine.clock.steady(), self._engine.limiter
        if not self._lane.is_due(min(self._next_audit, follower.next_due)):
            return
        names, audit = follower.due(now), now >= self._next_audit
        found = self._engine.seen.balancers or Balancers()
        ids = {balancer.id for name in names for balancer in found.by_service.get(name, ())}
        # Only a whole list shows whether HCCM is still at work on other Services.
        whole = audit or follower.needs_list(names) or not len(names) <= len(ids) <= self._cache.list_cost
        is_missed = follower.is_missed(names)
        # Routine looks leave a third of the spare share to the changes that HCCM would miss.
        margin = PROMPT_COST if is_missed else limiter.budget.spare(*limiter.pace) // 3
        self._start(None if whole else ids, (self._cache.list_cost if whole else len(ids)) + margin, names)
        if not (is_missed or audit):
            self._lane.refusal = None

    def _start(
        self, ids: Collection[int] | None, cost: int, names: Collection[str], *, urgent: bool = False
    ) -> bool:
        read = partial(read_balancers, clock=self._engine.clock, ids=ids)
        return self._lane.start(Purpose.SPARE, cost, read, partial(self._finish, names), urgent=urgent)

    def _finish(self, names: Collection[str], result: Shown | ApiFailure) -> None:
        self._on_change()
        if isinstance(result, ApiFailure):
            self._failure = self._cache.failure = str(result)
            return
        moved_at, self._failure = self._cache.moved_at, ""
        self._cache.take(result)
        if self._cache.moved_at != moved_at:
            self.hurry()
        if result.is_whole:
            period = min(AUDIT_PASSES * self._engine.limiter.pace.interval, LONGEST_AUDIT)
            self._next_audit = result.started + period * self._cache.list_cost
        elif None in result.balancers.values():
            self._next_audit = 0  # It may have been replaced, which only a list can tell.
            return
        if self._follower:
            self._follower.was_read(names, result)
