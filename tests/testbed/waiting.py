"""Waiting on conditions."""

import socket
import time


def until(condition, timeout=30, every=0.02):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise AssertionError(f"still false after {timeout}s: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(every)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
