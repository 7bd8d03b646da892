"""Counts our Hetzner requests of the last hour, and says which may be made now."""

import threading
import time
from collections import deque
from collections.abc import Callable
from enum import StrEnum

from labelprop.core.budget import (
    HOUR,
    JOIN_SHARE,
    PASS_SHARE,
    RESERVE,
    SLOW_DOWN_AT,
    Budget,
    Meter,
    Quota,
    running_low,
)
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.usecases.ports import Cloud, Monitor

PROBE_AFTER = 60
"""However little was left, one request after this long finds out whether that is still so."""


class Purpose(StrEnum):
    PASS = "pass"
    JOIN = "join"
    SPARE = "spare"


class Ledger:
    def __init__(self, cloud: Cloud, config: Config, monitor: Monitor, fence: Callable[[], None]) -> None:
        self._cloud, self._config, self._monitor, self._fence = cloud, config, monitor, fence
        self._times: dict[Purpose, deque[float]] = {purpose: deque() for purpose in Purpose}
        self._lock = threading.RLock()
        self.made = dict.fromkeys(Purpose, 0)
        self.pass_cost = 1

    @property
    def quota(self) -> Quota | None:
        return self._cloud.quota

    @property
    def budget(self) -> Budget:
        return Budget.of(self._config.budget, self.quota)

    @property
    def interval(self) -> float:
        return max(self._config.schedule.seconds, self.budget.shortest_interval(self.pass_cost))

    @property
    def spare(self) -> int:
        return self.budget.spare(self.pass_cost, self.interval)

    def cloud(self, purpose: Purpose) -> Cloud:
        """Hetzner, with every request charged to this purpose."""
        return self._cloud.metered(self._meter(purpose))

    def refusal(self, purpose: Purpose, cost: int) -> str | None:
        """Why work of this cost should not start now."""
        if low := self._low(RESERVE if purpose is Purpose.JOIN else SLOW_DOWN_AT):
            return str(low)
        hourly, own = self.budget.hourly, self._spent(purpose) + cost
        if purpose is Purpose.JOIN:
            fits = self._total() + cost <= hourly
        elif purpose is Purpose.SPARE:
            fits = own <= self.spare and self._total() + cost <= hourly * (1 - JOIN_SHARE)
        else:
            fits = own <= max(hourly * PASS_SHARE, cost) and self._total(more_passes=cost) <= hourly
        return None if fits else self._spent_message()

    def charge(self, purpose: Purpose, cost: int = 1) -> None:
        with self._lock:
            self._times[purpose].extend([time.monotonic()] * cost)
            self.made[purpose] += cost

    def _meter(self, purpose: Purpose) -> Meter:
        def meter(_: Quota | None) -> None:
            self._fence()
            with self._lock:
                if low := self._low(RESERVE):
                    raise low
                total = self._total(more_passes=1) if purpose is Purpose.PASS else self._total() + 1
                if total > self.budget.hourly:
                    raise ApiFailure(self._spent_message())
                self.charge(purpose)
            self._monitor.count_request(purpose)

        return meter

    def _low(self, share: float) -> ApiFailure | None:
        quota = self.quota
        if quota and time.monotonic() < min(quota.refilled_at(share), quota.seen + PROBE_AFTER):
            return running_low(quota)
        return None

    def _spent(self, purpose: Purpose) -> int:
        with self._lock:
            times, horizon = self._times[purpose], time.monotonic() - HOUR
            while times and times[0] <= horizon:
                times.popleft()
            return len(times)

    def _total(self, more_passes: int = 0) -> float:
        """A pass too large for an hour's share is spread over several, and must not starve the joins."""
        passes, share = self._spent(Purpose.PASS) + more_passes, self.budget.hourly * PASS_SHARE
        counted = min(passes, share) if self.pass_cost > share else passes
        return counted + self._spent(Purpose.JOIN) + self._spent(Purpose.SPARE)

    def _spent_message(self) -> str:
        return (
            f"our share of the request limit ({self.budget.hourly} an hour) leaves no room, so some Hetzner "
            "reads wait. Raise hetzner.budget, or lengthen schedule.interval."
        )
