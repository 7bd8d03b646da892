"""What Hetzner last showed of the load balancers, and whether HCCM is still at work on them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from labelprop.clock import Clock
from labelprop.core.balancers.record import is_over, parse_record
from labelprop.core.balancers.targets import match_balancers
from labelprop.core.budget import pages
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Balancers, LoadBalancer, Node, Service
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
        self._seen_moving_at = -inf
        self._over: dict[str, str | None] = {}
        """For each Service, the last prompt that HCCM can no longer be acting on."""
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
        unsettled = frozenset(service.name for service in services if self._is_unsettled(service))
        return replace(
            match_balancers(services, self._known.values()), failure=self.failure, unsettled=unsettled
        )

    def note_prompts(
        self, read: BalancersRead, services: Collection[Service], nodes: Collection[Node], to_wall: float
    ) -> None:
        """`to_wall` turns a time on our steady clock into one like those in the prompts."""
        self._over = {service.name: self._over.get(service.name) for service in services}
        if not (unsettled := [service for service in services if self._is_unsettled(service)]):
            return
        matched = match_balancers(unsettled, self._known.values())
        read_at = read.began + to_wall
        for service in unsettled:
            found = matched.of(service)
            was_read = read.is_whole or (found and all(balancer.id in read.balancers for balancer in found))
            record = parse_record(service.prompted, self._clock.steady() + to_wall)
            if was_read and is_over(record, found, nodes, read_at, self._seen_moving_at + to_wall):
                self._over[service.name] = service.prompted

    def _is_unsettled(self, service: Service) -> bool:
        return service.prompted is not None and service.prompted != self._over.get(service.name)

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
        if has_moved and self.listed != NEVER:
            self._seen_moving_at = self._clock.steady()
        if has_moved or self.listed == NEVER:
            self.expect_moves()
        self._known = known
        self.failure = ""
        self.revision += 1
        if read.is_whole:
            self.listed = Stamp(read.began, self._clock.steady())


def _targets(balancer: LoadBalancer | None) -> object:
    return balancer and (balancer.targets.keys(), balancer.ips.keys())
