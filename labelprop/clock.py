"""Time, as something that is passed in, so that a test can make ten minutes pass at once."""

import random
import time


class Clock:
    def steady(self) -> float:
        """For every interval and deadline. It never steps, and means nothing to another process."""
        return time.monotonic()

    def wall(self) -> float:
        """For times that are stored in the cluster, or shown."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


SYSTEM_CLOCK = Clock()


class Backoff:
    """Waits longer after each failure of a job that is never given up."""

    def __init__(self, clock: Clock, first: float = 1, longest: float = 30) -> None:
        self._clock = clock
        self._first = first
        self._longest = longest
        self._next = first
        self.until = 0.0

    @property
    def is_over(self) -> bool:
        return self._clock.steady() >= self.until

    def fail(self, at_least: float = 0) -> float:
        wait = max(min(at_least, 300), self._next * random.uniform(0.8, 1))
        self._next = min(self._next * 2, self._longest)
        self.until = self._clock.steady() + wait
        return wait

    def reset(self) -> None:
        self._next = self._first
        self.until = 0
