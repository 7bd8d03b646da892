"""Threads for calls that wait on the network."""

import itertools
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# These are daemon threads. ThreadPoolExecutor joins its own at exit, so a hung call would outlast SIGTERM.


def in_background(call: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def in_parallel(
    call: Callable[[Item], Result], items: Sequence[Item], threads: int, gather: float = 0
) -> Generator[Result]:
    """Results as they come. Once a call raises, or the caller stops listening, no further call starts.

    With `gather`, results are left to collect for up to that long, which saves waking the caller for each.
    """
    if len(items) == 1:
        yield call(items[0])
        return
    todo = iter(items)
    stop = threading.Event()
    finished = itertools.count(1)
    done: queue.SimpleQueue[tuple[Result] | Exception] = queue.SimpleQueue()

    def work() -> None:
        try:
            for item in todo:
                if stop.is_set():
                    return
                done.put((call(item),))
                if next(finished) == len(items):
                    stop.set()
        except Exception as error:
            stop.set()
            done.put(error)

    for _ in range(min(threads, len(items))):
        threading.Thread(target=work, daemon=True).start()
    try:
        for _ in items:
            if gather and done.empty():
                stop.wait(gather)
            result = done.get()
            if isinstance(result, Exception):
                raise result
            yield result[0]
    finally:
        stop.set()


def wait_unless_stopped(call: Callable[[], Result], stop: threading.Event) -> Future[Result]:
    """Runs the call on a thread, and returns when it has ended. Raises KeyboardInterrupt once `stop` is set."""
    running = in_background(call)
    # Python runs a signal's handler only on the main thread, and a signal that reaches another does not wake it.
    while not stop.is_set():
        if wait([running], timeout=0.25).done:
            return running
    raise KeyboardInterrupt
