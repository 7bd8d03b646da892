"""What Hetzner last showed of the load balancers, and whether HCCM is still at work on them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from labelprop.clock import Clock
from labelprop.core.balancers.targets import match_balancers
from labelprop.core.budget import pages
from labelprop.core.model import Balancers, LoadBalancer, Service
from labelprop.usecases.ports import Cloud

FRESH_FOR = 5
"""No Node is taken out of a load balancer on an older read than this."""
STILL_FOR = 5
"""HCCM works through Services one by one. It is taken to be done when no target has moved for this long."""


@dataclass(frozen=True, slots=True)
class Shown:
    """The result of one read."""

    started: float
    balancers: Mapping[int, LoadBalancer | None]
    is_whole: bool


def read_balancers(cloud: Cloud, clock: Clock, ids: Collection[int] | None = None) -> Shown:
    """Touches no cache, so it can run on any thread."""
    started = clock.steady()
    return Shown(
        started, cloud.balancers() if ids is None else {i: cloud.balancer(i) for i in ids}, ids is None
    )


class BalancerCache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._known: dict[int, LoadBalancer] = {}
        self._list_started = self._listed_at = -float("inf")
        self.moved_at: float | None = None
        """When targets last moved, or were expected to. The first read counts too: it has nothing to compare with."""
        self.failure = ""

    @property
    def list_cost(self) -> int:
        return pages(len(self._known))

    @property
    def is_fresh(self) -> bool:
        return self._clock.steady() - self._listed_at <= FRESH_FOR

    @property
    def is_still(self) -> bool:
        return self.moved_at is not None and self._list_started >= self.moved_at + STILL_FOR

    def view(self, services: Sequence[Service]) -> Balancers | None:
        if self._listed_at < 0:
            return Balancers(failure=self.failure) if self.failure else None
        found = match_balancers(services, self._known.values())
        return replace(found, stale=not self.is_fresh, failure="" if self.is_fresh else self.failure)

    def expect_moves(self) -> None:
        self.moved_at = self._clock.steady()

    def take(self, shown: Shown) -> None:
        merged = {**({} if shown.is_whole else self._known), **shown.balancers}
        known = {i: balancer for i, balancer in merged.items() if balancer}
        if self._listed_at < 0 or any(_targets(known.get(i)) != _targets(self._known.get(i)) for i in merged):
            self.expect_moves()
        self._known, self.failure = known, ""
        if shown.is_whole:
            self._list_started, self._listed_at = shown.started, self._clock.steady()


def _targets(balancer: LoadBalancer | None) -> object:
    return balancer and (balancer.targets.keys(), balancer.ips.keys())
