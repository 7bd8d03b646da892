"""The controller's one queue. Other threads only post to it, so all state belongs to the loop."""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from labelprop.clock import Clock
from labelprop.core.errors import ApiFailure
from labelprop.parallel import in_background

Result = TypeVar("Result")

_LONGEST_SLEEP = 1
_LONGEST_TURN = 0.1


class WorkQueue:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queue: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._alarm = 0.0

    def post(self, action: Callable[[], object] = lambda: None) -> None:
        self._queue.put(action)

    def start(
        self, job: Callable[[], Result], then: Callable[[Result | ApiFailure], object] = lambda _: None
    ) -> None:
        """Run `job` on a thread, and `then` on the loop. Any other exception is a bug, and ends the loop."""

        def finish(future: Future[Result]) -> None:
            failure = future.exception()
            then(failure if isinstance(failure, ApiFailure) else future.result())

        in_background(job).add_done_callback(lambda future: self.post(lambda: finish(future)))

    def wake_at(self, moment: float) -> None:
        """Ends the next sleep by then. The sleep after that needs its own call."""
        self._alarm = min(self._alarm, moment)

    def work(self) -> None:
        """Sleep until something is posted or the alarm rings, and then act on what has come."""
        wait = max(0, self._alarm - self._clock.steady())
        try:
            self._queue.get(timeout=wait)()
            turn_ends = self._clock.steady() + _LONGEST_TURN
            while self._clock.steady() < turn_ends:
                self._queue.get_nowait()()
        except queue.Empty:
            pass
        self._alarm = self._clock.steady() + _LONGEST_SLEEP
