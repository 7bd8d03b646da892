"""Waiting on conditions."""

import socket
import time


def until(condition, timeout=30, every=None):
    """The condition's first true value. Unless told how often, it looks ever less often, to leave the CPU free."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        if waited > timeout:
            code = condition.__code__
            raise AssertionError(f"still false after {timeout}s: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(every or min(0.02 + waited / 4, 0.4))
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
