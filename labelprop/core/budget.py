"""The project's hourly request limit at Hetzner, and how our share of it is divided."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from labelprop.core.errors import ApiFailure

HOUR = 3600
DEFAULT_LIMIT = 3600
PAGE_SIZE = 50
RESERVE = 0.1
"""The part of the limit that we never use: without requests, volumes stop attaching."""
SLOW_DOWN_AT = 0.25
"""With less than this share of the project's limit left, only joins go at full speed."""


@dataclass(frozen=True, slots=True)
class Quota:
    """What the last reply said, and when on the monotonic clock."""

    limit: int
    remaining: int
    seen: float

    @property
    def above_reserve(self) -> int:
        return math.floor(self.remaining - self.limit * RESERVE)

    def refilled_at(self, share: float) -> float:
        """When that share of the limit will be back, if nobody else spends any."""
        return self.seen + max(0, self.limit * share - self.remaining) * HOUR / self.limit


Meter = Callable[[Quota | None], None]
"""Called before every Hetzner request, retries included. It may wait, or refuse by raising."""


def stop_when_low(quota: Quota | None) -> None:
    if quota and quota.above_reserve < 0:
        raise running_low(quota)


def running_low(quota: Quota) -> ApiFailure:
    return ApiFailure(
        f"only {quota.remaining} of the project's {quota.limit} hourly Hetzner requests are left, and HCCM and "
        "the CSI driver need them, so we send no more for now. Find what spends them."
    )


def pages(items: int) -> int:
    return max(1, -(-items // PAGE_SIZE))


PASS_SHARE = 0.8
"""The most that full passes take, together with the polls for the exclusion."""
POLL_SHARE = 1 / 6
"""The most that those polls take: 120 requests an hour by default."""
JOIN_SHARE = 0.1
"""Kept for joining Nodes, whatever else wants it."""
PROMPT_COST = 8
"""What HCCM was measured to spend on one update of a Service, when Hetzner's actions take a while."""


class Purpose(StrEnum):
    PASS = "pass"
    JOIN = "join"
    SPARE = "spare"
    """Reading load balancers, prompting HCCM, and reading a server again before a repair."""


class Pace(NamedTuple):
    """How often the controller reads all servers."""

    cost: int
    """The requests of one full pass."""
    interval: float
    poll_interval: float | None = None
    """Between polls for the exclusion, when passes are too far apart for it."""

    @property
    def hourly(self) -> float:
        return self.cost * HOUR / self.interval + (HOUR / self.poll_interval if self.poll_interval else 0)


@dataclass(frozen=True, slots=True)
class Budget:
    share: float
    limit: int

    @classmethod
    def of(cls, share: float, quota: Quota | None) -> "Budget":
        """Until a reply has told us the limit, Hetzner's usual one stands in."""
        return cls(share, quota.limit if quota else DEFAULT_LIMIT)

    @property
    def hourly(self) -> int:
        return int(self.limit * self.share + 1e-6)

    def shortest_interval(self, cost: int, polls: float = 0) -> float:
        """The least time between full passes of this cost. A whole number of them fits in any hour."""
        per_hour = (self.hourly * PASS_SHARE - polls) / cost
        return HOUR / (int(per_hour) or per_hour or 1)

    def pace(self, cost: int, scheduled: float) -> Pace:
        """The schedule, stretched to fit. The exclusion steers traffic, so it does not wait for such a pass."""
        interval = self.shortest_interval(cost)
        most_polls = int(self.hourly * POLL_SHARE + 1e-6)
        poll_interval = max(2 * scheduled, HOUR / most_polls) if most_polls else interval
        if poll_interval < interval and cost + HOUR / poll_interval <= self.hourly * PASS_SHARE:
            return Pace(cost, self.shortest_interval(cost, HOUR / poll_interval), poll_interval)
        return Pace(cost, max(scheduled, interval))

    def spare(self, cost: int, interval: float, poll_interval: float | None = None) -> int:
        """What is left each hour beside the joins, and passes at this pace."""
        passes = Pace(cost, max(interval, self.shortest_interval(cost)), poll_interval)
        return max(0, int(self.hourly * (1 - JOIN_SHARE) - passes.hourly))

    def total(self, spent: Mapping[Purpose, int], pace: Pace) -> float:
        """A pass too large for an hour's share is spread over several hours, so only that share counts."""
        share = self.hourly * PASS_SHARE
        passes = min(spent[Purpose.PASS], share) if pace.cost > share else spent[Purpose.PASS]
        return passes + spent[Purpose.JOIN] + spent[Purpose.SPARE]

    def fits(self, purpose: Purpose, spent: Mapping[Purpose, int], pace: Pace) -> bool:
        """Whether the last hour's requests, with one for this purpose as the latest, are within the budget.

        Joins always have their share, whatever other work has spent, as under a larger budget before a restart.
        """
        kept_for_joins = int(self.hourly * JOIN_SHARE + 1e-6)
        total = self.total(spent, pace)
        if purpose is Purpose.JOIN:
            return spent[purpose] <= kept_for_joins or total <= self.hourly
        # Routine work stops short of that share. A read that a write waits for may reach halfway into it.
        return total + max(0, kept_for_joins // 2 - spent[Purpose.JOIN]) <= self.hourly

    def allows(
        self, purpose: Purpose, cost: int, spent: Mapping[Purpose, int], pace: Pace, *, urgent: bool = False
    ) -> bool:
        """Whether work may start. `spent` is of the last hour, and `urgent` marks a read that a write waits for."""
        after = {**spent, purpose: spent[purpose] + cost}
        if not self.fits(purpose, after, pace):
            return False
        if purpose is Purpose.PASS:
            return after[purpose] <= max(self.hourly * PASS_SHARE, cost)
        if purpose is Purpose.JOIN and after[purpose] <= self.hourly * JOIN_SHARE:
            return True
        if purpose is Purpose.SPARE and not urgent:
            is_within_share = after[purpose] <= self.spare(*pace)
            return is_within_share and self.total(after, pace) <= self.hourly * (1 - JOIN_SHARE)
        # These may slow the passes down to half their pace, but never stop them.
        return after[Purpose.JOIN] + after[Purpose.SPARE] + pace.hourly / 2 <= self.hourly
