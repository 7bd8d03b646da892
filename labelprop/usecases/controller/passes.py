"""When all servers are listed: on the schedule, and no more often than the budget allows."""

from collections.abc import Callable
from functools import partial

from loguru import logger

from labelprop.core.budget import HOUR, Purpose, pages
from labelprop.core.errors import ApiFailure
from labelprop.core.reads import Read
from labelprop.core.schedule import format_duration
from labelprop.core.text import count
from labelprop.usecases.controller.lane import Lane
from labelprop.usecases.engine import Engine
from labelprop.usecases.servers import Found, read_servers


class Passes:
    def __init__(self, engine: Engine, lane: Lane, on_change: Callable[[], None]) -> None:
        self._engine, self._servers, self._on_change = engine, engine.servers, on_change
        self._next_list, self._told_interval = 0.0, engine.config.schedule.seconds
        self.lane = lane
        self.due = True
        self.started: float | None = None
        """Set from the start of a list until the loop has finished its pass."""

    @property
    def is_listed(self) -> bool:
        """Whether the pass that has started has its servers, and so is over once its plan has been applied."""
        return self.started is not None and not self.lane.busy

    def step(self) -> None:
        if self.started is not None or not (self.due and self.lane.is_due(self._next_list)):
            return
        engine, limiter = self._engine, self._engine.limiter
        if not limiter.refusal(Purpose.PASS, limiter.pass_cost):
            engine.memory.refresh()  # Before the servers, which must not be older than a latch in it.
            engine.recall_requests()
        started, self._servers.in_use = engine.clock.steady(), True
        read = partial(read_servers, read=Read(0), selector=engine.config.server_selector, clock=engine.clock)
        if self.lane.start(Purpose.PASS, limiter.pass_cost, read, partial(self._finish, started)):
            self.due, self.started = False, started

    def _finish(self, started: float, result: Found | ApiFailure) -> None:
        limiter = self._engine.limiter
        if isinstance(result, ApiFailure):
            self._servers.failures["list"], self.due = str(result), True
        else:
            self._servers.failures.update(list="", poll="")
            self._servers.take(result)
            limiter.pass_cost = pages(len(result.servers))
        pace = limiter.pace
        polls = HOUR / pace.poll_interval if pace.poll_interval else 0
        # Retries are paid for too: they put the next pass off.
        self._next_list = started + limiter.budget.shortest_interval(max(1, self.lane.requests), polls)
        if pace.interval > self._told_interval and self._servers.is_listed:
            self._told_interval = pace.interval
            polled = (
                f" Exclusions are read every {format_duration(pace.poll_interval)}."
                if pace.poll_interval
                else ""
            )
            logger.warning(
                f"a pass over {count(len(self._servers.known), 'server')} costs {count(pace.cost, 'request')}, so "
                f"passes are stretched to one every {format_duration(pace.interval)} to fit hetzner.budget.{polled}"
            )
        self._on_change()
