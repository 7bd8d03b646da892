"""Runs one kind of Hetzner read off the loop: one at a time, within the budget, and with backoff after a failure."""

from collections.abc import Callable
from itertools import count
from typing import TypeVar

from labelprop.clock import Backoff
from labelprop.core.budget import Purpose, Quota
from labelprop.core.errors import ApiFailure
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine import Engine
from labelprop.usecases.ports import Cloud

Result = TypeVar("Result")


class Lane:
    def __init__(self, engine: Engine, work: WorkQueue, fence: Callable[[], None]) -> None:
        self._engine, self._work, self._fence = engine, work, fence
        self._backoff = Backoff(engine.clock)
        self.busy = False
        self.refusal: str | None = None
        """Why the read that is due cannot be paid for."""
        self.requests = 0
        """What the last read cost, retries included."""

    def is_due(self, at: float) -> bool:
        """If it is not, the loop is woken when it will be."""
        at = max(at, self._backoff.until)
        if self._engine.clock.steady() < at:
            self._work.wake_at(at)
        return not self.busy and self._engine.clock.steady() >= at

    def start(
        self,
        purpose: Purpose,
        cost: int,
        read: Callable[[Cloud], Result],
        then: Callable[[Result | ApiFailure], None],
        *,
        urgent: bool = False,
    ) -> bool:
        """`read` runs on a thread, and `then` on the loop. False when the budget refuses."""

        attempts = count()  # Safe to advance from the read's threads.

        def before_request(_: Quota | None) -> None:
            self._fence()
            next(attempts)

        def finish(result: Result | ApiFailure) -> None:
            self.busy, self.requests = False, next(attempts)
            if isinstance(result, ApiFailure):
                self._engine.metrics.count_failure("hetzner")
                self._backoff.fail(result.retry_after)
            else:
                self._backoff.reset()
            then(result)

        self.refusal = self._engine.limiter.refusal(purpose, cost, urgent=urgent)
        if not self.refusal:
            self.busy = True
            cloud = self._engine.limiter.cloud(purpose, before_request)
            self._work.start(lambda: read(cloud), finish)
        return self.busy
