"""Reads workloads for the controller, on a thread: once for a change, and now and then while one is held."""

from collections.abc import Callable
from functools import partial
from math import inf

from labelprop.core.errors import ApiFailure
from labelprop.core.plan import WorkloadNeed
from labelprop.core.pods import Workloads
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine.parts import Engine
from labelprop.usecases.engine.workloads import read_workloads

RECHECK_EVERY = 20
"""A hold ends within 30 s of its workload being moved, and that includes this read and the one before the write."""


class PodReader:
    def __init__(self, engine: Engine, work: WorkQueue) -> None:
        self._engine = engine
        self._cache = engine.state.workloads
        self._work = work
        self._recheck_at = 0.0

    def request(self, need: WorkloadNeed | None) -> None:
        earlier = self._cache.current
        now = self._engine.clock.steady()
        if self._cache.reading_since < inf:
            return
        if need is None:
            self._cache.drop()
        elif need.is_awaited or earlier is None or earlier.scope is None:
            self._start(partial(read_workloads, self._engine.cluster, need.scope), began=now)
        elif need.is_held and now < self._recheck_at:
            self._work.wake_at(self._recheck_at)
        elif need.is_held:
            read = partial(read_workloads, self._engine.cluster, earlier.scope, earlier, need.namespaces)
            self._start(read, began=now if need.namespaces is None else None)

    def _start(self, read: Callable[[], Workloads], began: float | None) -> None:
        def finish(workloads: Workloads | ApiFailure) -> None:
            assert isinstance(workloads, Workloads)
            self._cache.reading_since = inf
            self._recheck_at = self._engine.clock.steady() + RECHECK_EVERY
            self._cache.take(workloads, began)
            if workloads.failure and not workloads.is_forbidden:
                self._engine.metrics.count_failure("kubernetes")

        self._cache.reading_since = self._engine.clock.steady()
        self._work.start(read, finish)
