"""Waiting for work, and after failures. Times are on the monotonic clock."""

import math
import random
import threading
import time
from collections.abc import Iterable


class Backoff:
    """Waits longer after each failure of a job that is never given up."""

    def __init__(self, first: float = 1, longest: float = 30) -> None:
        self._first = first
        self._longest = longest
        self._next = first
        self.until = 0.0

    def fail(self, at_least: float = 0) -> float:
        wait = max(min(at_least, 300), self._next * random.uniform(0.8, 1))
        self._next = min(self._next * 2, self._longest)
        self.until = time.monotonic() + wait
        return wait

    def reset(self) -> None:
        self._next = self._first
        self.until = 0


class NodeQueue:
    """Names of Nodes that one thread hands to another. A name that is added twice is taken once."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._changed = threading.Condition()

    def add(self, names: Iterable[str], after: float = 0) -> None:
        due = time.monotonic() + after
        with self._changed:
            for name in names:
                self._due[name] = min(due, self._due.get(name, math.inf))
            self._changed.notify()

    def take(self, timeout: float = 0) -> set[str]:
        """All that are due. If none is, it waits for one, up to `timeout`."""
        with self._changed:
            soonest = min(self._due.values(), default=math.inf)
            self._changed.wait(max(0, min(timeout, soonest - time.monotonic())))
            now = time.monotonic()
            names = {name for name, due in self._due.items() if due <= now}
            for name in names:
                del self._due[name]
            return names
