"""How our share of Hetzner's hourly request limit is divided."""

from dataclasses import dataclass

from labelprop.core.quota import DEFAULT_LIMIT, HOUR, Quota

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
