"""What SIGTERM and Ctrl-C do to the process. It is imported before anything slow, so it imports nothing slow.

As a rule they end it at once. Around work that must be reported, they stop the work instead.
"""

import atexit
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

SIGNALS = (signal.SIGTERM, signal.SIGINT)


def exit_on_signals(code: int | None = None) -> None:
    """From now on, either signal ends the process at once: with `code`, or else as a shell reports a signal.

    Process 1 of a container ignores a signal that it has no handler for. This handler raises nothing, because
    it can run in the middle of an import or a finalizer, where Python would print the exception and go on.
    """

    def on_signal(number: int, _: object) -> None:
        os._exit(128 + number if code is None else code)

    for number in SIGNALS:
        signal.signal(number, on_signal)


def exit_without_waiting(code: int) -> None:
    """Python's own exit waits for every ThreadPoolExecutor, so a request that hangs would outlast a signal."""
    atexit._run_exitfuncs()
    os._exit(code)


@contextmanager
def handling_signals(handler: Callable[..., object]) -> Iterator[None]:
    """Only the main thread gets signals, so on any other this does nothing."""
    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def signals_interrupt() -> AbstractContextManager[None]:
    """Inside, either signal raises KeyboardInterrupt, so that a command can tidy up or say how far it got."""
    return handling_signals(signal.default_int_handler)


def deferring_signals(stop: threading.Event) -> AbstractContextManager[None]:
    """Inside, either signal only sets `stop`, so that patches under way can finish and be reported."""

    def on_signal(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.

    return handling_signals(on_signal)


@contextmanager
def exit_within(seconds: float) -> Iterator[None]:
    """Ends the process if it is still inside this long after a signal, as when its log is a pipe that nobody reads.

    Python's own handlers cannot do that, since they never run while the main thread is stuck in a write.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    left = threading.Event()
    signalled, wake_up = os.pipe()
    os.set_blocking(wake_up, False)

    def watch() -> None:
        os.read(signalled, 1)
        if not left.wait(seconds):
            os._exit(0)
        os.close(signalled)

    threading.Thread(target=watch, daemon=True).start()
    before = signal.set_wakeup_fd(wake_up)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        left.set()
        os.close(wake_up)
