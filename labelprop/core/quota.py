"""The project's request limit at Hetzner, which HCCM and the CSI driver depend on too."""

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
