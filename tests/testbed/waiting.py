"""Waiting on conditions."""

import secrets
import socket
import time
from contextlib import suppress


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
    """Below the ports that the system hands out, so that no new connection takes it before its server has started."""
    while True:
        port = 15_000 + secrets.randbelow(15_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
