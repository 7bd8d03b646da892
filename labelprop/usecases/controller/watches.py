"""Feeds a cache from a watch, for as long as the controller runs."""

import threading
from functools import partial

from labelprop.clock import Backoff, Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.watching import Object
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine.cache import Cache
from labelprop.usecases.ports import Metrics, Watch

_HEALTHY_WATCH = 5
"""After a watch that lasted this long, the next one starts at once."""


def keep_watching(
    watch: Watch[Object],
    cache: Cache[Object],
    work: WorkQueue,
    metrics: Metrics,
    clock: Clock,
    stop: threading.Event,
) -> None:
    """Runs on its own thread until `stop`."""
    backoff = Backoff(clock, first=0.5, longest=10)
    while not stop.is_set():
        started = clock.steady()
        retry_after = 0.0
        try:
            for event in watch.events():
                work.post(partial(cache.take, event))
        except ApiFailure as failure:
            retry_after = 30 if failure.status == 403 else failure.retry_after
            metrics.count_failure("kubernetes")
            work.post(partial(cache.take, failure))
        if clock.steady() - started > _HEALTHY_WATCH and not retry_after:
            backoff.reset()
        else:
            stop.wait(backoff.fail(retry_after))
