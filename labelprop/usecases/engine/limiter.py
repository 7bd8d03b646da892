"""Counts the Hetzner requests of the last hour, and says which may be made now."""

import math
import secrets
import threading
from collections import Counter, deque
from dataclasses import replace

from labelprop.clock import Clock
from labelprop.core.budget import (
    DEFAULT_LIMIT,
    HOUR,
    RESERVE,
    SLOW_DOWN_AT,
    Budget,
    Meter,
    Pace,
    Purpose,
    Quota,
    running_low,
)
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.memory import Memory, Spent
from labelprop.usecases.ports import Cloud, Metrics

PROBE_AFTER = 60
"""However little was left, one request after this long finds out whether that is still so."""


class RateLimiter:
    """Worker threads count their requests here, so the counts are behind a lock. The rest belongs to its owner."""

    def __init__(
        self, cloud: Cloud | None, config: Config, clock: Clock, metrics: Metrics, *, paced: bool
    ) -> None:
        """A command that is not `paced` makes one pass whatever it costs, and keeps to the budget for the rest."""
        self._cloud = cloud
        self.config = config
        self._clock = clock
        self._metrics = metrics
        self._paced = paced
        self._process = secrets.token_hex(3)
        self._own: dict[Purpose, deque[float]] = {purpose: deque() for purpose in Purpose}
        self._earlier: tuple[tuple[float, Purpose, int], ...] = ()
        self._lock = threading.RLock()
        self.made: Counter[Purpose] = Counter()
        self.pass_cost = 1
        self._recalled_limit = DEFAULT_LIMIT

    @property
    def quota(self) -> Quota | None:
        return self._cloud.quota if self._cloud else None

    @property
    def has_cloud(self) -> bool:
        """`release` works without a token."""
        return self._cloud is not None

    @property
    def budget(self) -> Budget:
        return Budget(self.config.budget, self.quota.limit if self.quota else self._recalled_limit)

    @property
    def pace(self) -> Pace:
        if not self._paced:
            return Pace(self.pass_cost, HOUR)
        return self.budget.pace(self.pass_cost, self.config.schedule.seconds)

    @property
    def probe_at(self) -> float:
        """While the project runs low: when one request may find out whether that is still so."""
        quota = self.quota
        if quota and self._clock.steady() < quota.refilled_at(SLOW_DOWN_AT):
            return quota.seen + PROBE_AFTER
        return math.inf

    def cloud(self, purpose: Purpose, fence: Meter = lambda _: None) -> Cloud:
        """Hetzner, with every request charged to this purpose."""
        assert self._cloud is not None
        # The hour's first pass is finished whatever it costs, or a large fleet would never be read at all.
        unlimited = not self._paced or (purpose is Purpose.PASS and not self.spent()[purpose])
        pace = self.pace

        def meter(quota: Quota | None) -> None:
            fence(quota)
            with self._lock:
                if low := self._low(RESERVE, cost=1):
                    raise low
                if not (unlimited or self.budget.fits(purpose, self.spent() + Counter([purpose]), pace)):
                    raise ApiFailure(self._spent_message())
                self.charge(purpose)
            self._metrics.count_request(purpose)

        return self._cloud.metered(meter)

    def refusal(self, purpose: Purpose, cost: int, *, urgent: bool = False) -> str | None:
        """Why work of this cost should not start now. Joins and `urgent` work go on when the project runs low."""
        if low := self._low(RESERVE if urgent or purpose is Purpose.JOIN else SLOW_DOWN_AT, cost):
            return str(low)
        if self.budget.allows(purpose, cost, self.spent(), self.pace, urgent=urgent):
            return None
        return self._spent_message()

    def charge(self, purpose: Purpose, cost: int = 1) -> None:
        with self._lock:
            self._own[purpose].extend([self._clock.steady()] * cost)
            self.made[purpose] += cost

    def spent(self) -> Counter[Purpose]:
        horizon = self._clock.steady() - HOUR
        with self._lock:
            for times in self._own.values():
                while times and times[0] <= horizon:
                    times.popleft()
            spent = Counter({purpose: len(times) for purpose, times in self._own.items()})
            for at, purpose, requests in self._earlier:
                if at > horizon:
                    spent[purpose] += requests
        return spent

    def recall(self, memory: Memory, now: float) -> None:
        """Counts what other controllers have spent. `now` is on the memory's clock."""
        steady = self._clock.steady()
        self._recalled_limit = memory.limit or DEFAULT_LIMIT
        with self._lock:
            self._earlier = tuple(
                (steady - max(0, now - last), purpose, requests)
                for process, minutes in memory.requests.items()
                if process != self._process
                for last, *counts in minutes
                for purpose, requests in zip(Purpose, counts, strict=True)
            )

    def noted_in(self, memory: Memory, now: float) -> Memory:
        """Each process replaces only its own counts, so saving them twice does no harm."""
        steady = self._clock.steady()
        counts: Counter[tuple[int, Purpose]] = Counter()
        last: dict[int, float] = {}
        with self._lock:
            for purpose, times in self._own.items():
                for at in times:
                    counts[int(at // 60), purpose] += 1
                    last[int(at // 60)] = max(at, last.get(int(at // 60), at))
        own = [
            Spent(math.ceil(now - (steady - at)), *(counts[minute, purpose] for purpose in Purpose))
            for minute, at in sorted(last.items())
        ]
        requests = {
            process: tuple(
                m._replace(last=min(m.last, math.ceil(now))) for m in minutes if now < m.last + HOUR
            )
            for process, minutes in {**memory.requests, self._process: own}.items()
        }
        return replace(
            memory,
            requests={p: m for p, m in requests.items() if m},
            pass_cost=self.pass_cost,
            limit=self.budget.limit,
        )

    def _low(self, share: float, cost: int) -> ApiFailure | None:
        quota = self.quota
        now = self._clock.steady()
        if quota is None or now >= quota.refilled_at(share):
            return None
        is_probe = cost <= 1 and now >= self.probe_at
        return None if is_probe else running_low(quota)

    def _spent_message(self) -> str:
        return (
            f"our share of the request limit ({self.budget.hourly} an hour) leaves no room, so some Hetzner "
            "reads wait. Raise hetzner.budget, or lengthen schedule.interval."
        )
