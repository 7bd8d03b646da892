"""Threads for calls that wait on the network."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """On a daemon thread, since some of these calls are loops that last as long as the process."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def in_parallel(call: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Generator[Result]:
    """Results as they come. An exception, or a caller that stops listening, cancels the calls that still wait."""
    if len(items) == 1:
        yield call(items[0])
        return
    pool = ThreadPoolExecutor(threads)
    try:
        for future in as_completed(pool.submit(call, item) for item in items):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def wait_unless_stopped(call: Callable[[], Result], stop: threading.Event) -> Future[Result]:
    """Runs the call on a thread, and returns when it has ended. Raises KeyboardInterrupt once `stop` is set."""
    running = in_background(call)
    # Python runs a signal's handler only on the main thread, and a signal that reaches another does not wake it.
    while not stop.is_set():
        if wait([running], timeout=0.25).done:
            return running
    raise KeyboardInterrupt
