"""When single servers are read: at once for one joining Node, and a page at a time for a wave of them."""

from collections import deque
from collections.abc import Callable
from functools import partial

from labelprop.core.budget import JOIN_SHARE, Purpose
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Lookup
from labelprop.usecases.controller.lane import Lane
from labelprop.usecases.engine import Engine
from labelprop.usecases.servers import Found, read_servers

BURST = 5
"""Above this many look-ups a second, wait briefly and batch them."""
GATHER = 0.5
LONGEST_GATHER = 5
"""While a wave of joins lasts, the time between its reads doubles, up to this."""
_RECENT = 10 * 60


class Lookups:
    def __init__(self, engine: Engine, lane: Lane, on_change: Callable[[], None]) -> None:
        self._engine, self._servers, self.lane, self._on_change = engine, engine.servers, lane, on_change
        self._joins: deque[float] = deque()
        """When Nodes joined, in the last ten minutes."""
        self._burst_until = self._last_read = 0.0
        self._gather, self._wanted, self._wanted_at = GATHER, 0, 0.0

    def joined(self, lookup: Lookup) -> None:
        now = self._engine.clock.steady()
        self._servers.mark_stale(lookup)
        self._servers.want(lookup, Purpose.JOIN)
        self._joins.append(now)
        while now > self._joins[0] + _RECENT:
            self._joins.popleft()
        if len(self._joins) > BURST and now - self._joins[-BURST - 1] < 1:
            self._burst_until = now + 2 * GATHER

    def step(self) -> None:
        servers, now = self._servers, self._engine.clock.steady()
        joins = [lookup for lookup, purpose in servers.wanted.items() if purpose is Purpose.JOIN]
        is_wave = bool(joins) and self._is_wave(now)
        if is_wave and servers.accept_fresh(joins):
            self._on_change()
        if len(servers.wanted) > self._wanted:
            self._wanted_at = now
        self._wanted = len(servers.wanted)
        if not servers.wanted:
            self.lane.refusal = None
            if servers.failures.pop("look-up", ""):
                self._on_change()
            return
        # Others' changes to many Nodes, such as a `sync` run by hand, are read when they have come to an end.
        others_due = self._wanted_at + GATHER if not joins and self._wanted > 1 else 0
        if not self.lane.is_due(self._last_read + self._gather if is_wave else others_due):
            return
        purpose, read = servers.next_read(self._engine.limiter.pass_cost)
        servers.in_use = True
        job = partial(
            read_servers, read=read, selector=self._engine.config.server_selector, clock=self._engine.clock
        )
        if self.lane.start(purpose, read.cost, job, self._finish, urgent=True) and purpose is Purpose.JOIN:
            goes_on = is_wave and now < self._last_read + 2 * LONGEST_GATHER
            self._last_read, self._gather = now, min(2 * self._gather, LONGEST_GATHER) if goes_on else GATHER

    def _is_wave(self, now: float) -> bool:
        """Many at once, or so many lately that a request each would soon spend what is kept for joins."""
        lately = sum(now < at + _RECENT for at in self._joins)
        return now < self._burst_until or lately > max(
            BURST, self._engine.limiter.budget.hourly * JOIN_SHARE / 2
        )

    def _finish(self, result: Found | ApiFailure) -> None:
        self._servers.failures["look-up"] = str(result) if isinstance(result, ApiFailure) else ""
        if not isinstance(result, ApiFailure):
            self._servers.take(result)
        self._on_change()
