"""What Hetzner last showed of the load balancers, and whether HCCM is still at work on them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from labelprop.clock import Clock
from labelprop.core.balancers.targets import match_balancers
from labelprop.core.budget import pages
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Balancers, LoadBalancer, Service
from labelprop.core.stamps import NEVER, Stamp
from labelprop.usecases.ports import Cloud

STILL_FOR = 5
"""HCCM works through Services one by one. It is taken to be done when no target has moved for this long."""


@dataclass(frozen=True, slots=True)
class BalancersRead:
    """The result of one read. A load balancer that was asked for, and is gone, is None."""

    began: float
    balancers: Mapping[int, LoadBalancer | None]
    is_whole: bool


def read_balancers(cloud: Cloud, clock: Clock, ids: Collection[int] | None = None) -> BalancersRead:
    """Touches no cache, so it can run on any thread."""
    began = clock.steady()
    if ids is None:
        return BalancersRead(began, cloud.balancers(), is_whole=True)
    return BalancersRead(began, {i: cloud.balancer(i) for i in ids}, is_whole=False)


class BalancerCache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._known: dict[int, LoadBalancer] = {}
        self.listed = NEVER
        self.moved_at: float | None = None
        """When targets last moved, or were expected to. The first read counts too: it has nothing to compare with."""
        self.failure = ""
        self.revision = 0

    @property
    def list_cost(self) -> int:
        return pages(len(self._known))

    @property
    def is_still(self) -> bool:
        return self.moved_at is not None and self.listed.began >= self.moved_at + STILL_FOR

    def view(self, services: Sequence[Service]) -> Balancers | None:
        """None until a read has been tried."""
        if self.listed == NEVER:
            return Balancers(failure=self.failure) if self.failure else None
        return replace(match_balancers(services, self._known.values()), failure=self.failure)

    def expect_moves(self) -> None:
        self.moved_at = self._clock.steady()

    def set_failure(self, failure: str) -> None:
        """An empty one clears it."""
        if failure != self.failure:
            self.failure = failure
            self.revision += 1

    def take(self, read: BalancersRead | ApiFailure) -> None:
        if isinstance(read, ApiFailure):
            self.set_failure(str(read))
            return
        merged = read.balancers if read.is_whole else {**self._known, **read.balancers}
        known = {i: balancer for i, balancer in merged.items() if balancer}
        has_moved = any(_targets(known.get(i)) != _targets(self._known.get(i)) for i in merged)
        if has_moved or self.listed == NEVER:
            self.expect_moves()
        self._known = known
        self.failure = ""
        self.revision += 1
        if read.is_whole:
            self.listed = Stamp(read.began, self._clock.steady())


def _targets(balancer: LoadBalancer | None) -> object:
    return balancer and (balancer.targets.keys(), balancer.ips.keys())
