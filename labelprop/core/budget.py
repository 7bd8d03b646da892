"""The project's hourly request limit at Hetzner, and how our share of it is divided."""

import math
from collections.abc import Callable
from dataclasses import dataclass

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
"""The most that full passes take."""
JOIN_SHARE = 0.1
"""Kept for joining Nodes, whatever else wants it."""
PROMPT_COST = 4
"""What HCCM spends on one update of a Service."""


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

    def shortest_interval(self, cost: int) -> float:
        """The least time between full passes of this cost. A whole number of them fits in any hour."""
        per_hour = self.hourly * PASS_SHARE / cost
        return HOUR / (int(per_hour) or per_hour or 1)

    def spare(self, cost: int, interval: float) -> int:
        """What is left each hour for load balancers and second looks, beside the passes and the joins."""
        passes = cost * HOUR / max(interval, self.shortest_interval(cost))
        return max(0, int(self.hourly * (1 - JOIN_SHARE) - passes))
