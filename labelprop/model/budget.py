"""The project's hourly request limit at Hetzner, and how our share of it is divided."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from labelprop.model.errors import ApiFailure

HOUR = 3600
DEFAULT_LIMIT = 3600
PAGE_SIZE = 50
RESERVE = 0.1
"""The part of the limit that we never use: without requests, volumes stop attaching."""
SLOW_DOWN_AT = 0.25
"""With less than this share of the project's limit left, only joins go at full speed."""


@dataclass(frozen=True, slots=True)
class Quota:
    """The project's request limit and what is left of it, by the last reply. `seen` is on the monotonic clock."""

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
"""Full passes, together with the polls for the exclusion, may take this share of our budget."""
POLL_SHARE = 1 / 6
"""Those polls alone may take this share: 120 requests an hour by default."""
JOIN_SHARE = 0.1
"""This share is reserved for joining Nodes, which may also spend beyond the budget. Urgent reads may use half of it."""


class Purpose(StrEnum):
    PASS = "pass"
    JOIN = "join"
    URGENT = "urgent"
    """A repair, or a pass between the scheduled ones, for an exclusion or a new config."""
    SPARE = "spare"
    """Following load balancers, and whatever else can wait."""


_LEAVES_FOR_JOINS = {Purpose.URGENT: 0.5, Purpose.SPARE: 1}
"""How much of the joins' share each purpose must leave."""


class Pace(NamedTuple):
    """How often the controller reads all servers."""

    cost: int
    """The requests of one full pass."""
    interval: float
    poll_interval: float | None = None
    """The seconds between polls for the exclusion label. None when passes are frequent enough without them."""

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

    @property
    def spent_message(self) -> str:
        return (
            f"our share of the request limit ({self.hourly} an hour) leaves no room, so some Hetzner reads wait. "
            "Raise hetzner.budget, or lengthen schedule.interval."
        )

    def shortest_interval(self, cost: int, polls: float = 0) -> float:
        """The least time between full passes of this cost. A whole number of them fits in any hour."""
        per_hour = (self.hourly * PASS_SHARE - polls) / cost
        return HOUR / (int(per_hour) or per_hour or 1)

    def pace(self, cost: int, scheduled: float) -> Pace:
        """The schedule, stretched to fit. If that makes passes rare, the exclusion is polled for in between."""
        interval = self.shortest_interval(cost)
        most_polls = int(self.hourly * POLL_SHARE + 1e-6)
        poll_interval = max(2 * scheduled, HOUR / most_polls) if most_polls else interval
        if poll_interval < interval and cost + HOUR / poll_interval <= self.hourly * PASS_SHARE:
            return Pace(cost, self.shortest_interval(cost, HOUR / poll_interval), poll_interval)
        return Pace(cost, max(scheduled, interval))

    def beside_passes(self, pace: Pace, purpose: Purpose) -> float:
        """The requests an hour that full passes leave over, less the part that this purpose must leave for joins."""
        left = self.hourly - min(pace.hourly, self.hourly * PASS_SHARE)
        return left - self.hourly * JOIN_SHARE * _LEAVES_FOR_JOINS[purpose]


def update_cost(ports: int, target_changes: int = 1) -> int:
    """What HCCM was measured to spend on one update of a Service, when Hetzner's actions take a while."""
    return 2 + 3 * (max(ports, 1) + target_changes)
