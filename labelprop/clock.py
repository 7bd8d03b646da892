"""Measures how old something is, on a machine that may sleep."""

import time


class Stopwatch:
    """The monotonic clock stands still while a laptop sleeps, and the wall clock can step back.

    So we read both clocks.
    """

    def __init__(self) -> None:
        self._monotonic = time.monotonic()
        self._wall = time.time()

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._monotonic, time.time() - self._wall)
