"""Threads for calls that wait on the network, and a way to let them finish when we are told to stop."""

import itertools
import queue
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from typing import TypeVar

from labelprop.signals import SIGNALS, handling_signals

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
    todo, stop, finished = iter(items), threading.Event(), itertools.count(1)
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


class Interruptible:
    """Takes over SIGTERM and Ctrl-C for the rest of the process. Either makes `wait` raise KeyboardInterrupt.

    The handler itself never raises. It can run inside a finalizer, where Python would drop the exception.
    """

    def __init__(self) -> None:
        self._received: list[int] = []
        for number in SIGNALS:
            signal.signal(number, lambda number, _: self._received.append(number))

    def wait(self, call: Callable[[], Result]) -> Future[Result]:
        """Runs the call on a thread, and returns when it has ended."""
        running = in_background(call)
        # Python runs a handler only on the main thread, and a signal that reaches another does not wake it.
        while not self._received:
            if wait([running], timeout=0.25).done:
                return running
        raise KeyboardInterrupt


def deferring_signals(stop: threading.Event) -> AbstractContextManager[None]:
    """Inside, SIGTERM and Ctrl-C only set `stop`, so that writes under way can finish and be reported."""

    def on_signal(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.

    return handling_signals(on_signal)
