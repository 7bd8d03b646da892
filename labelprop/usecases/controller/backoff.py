"""Waiting longer after each failure of a job that is never given up."""

import random
import time


class Backoff:
    def __init__(self, first: float = 1, longest: float = 30) -> None:
        self._first, self._longest, self._next = first, longest, first
        self.until = 0.0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.until

    def fail(self, at_least: float = 0) -> float:
        wait = max(min(at_least, 300), self._next * random.uniform(0.8, 1))
        self._next, self.until = min(self._next * 2, self._longest), time.monotonic() + wait
        return wait

    def reset(self) -> None:
        self._next, self.until = self._first, 0
