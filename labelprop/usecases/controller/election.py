"""Leader election. Only our own steady clock is trusted, never the times written in the Lease."""

import threading
from collections.abc import Callable
from dataclasses import replace

from loguru import logger

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Lease
from labelprop.usecases.ports import LeaseStore

LEASE_SECONDS = 15
WRITE_FOR = 8
"""A write may start for this long after a renewal. It then lands or fails before the Lease can expire."""
RETRY = 2


class Election:
    def __init__(self, store: LeaseStore, identity: str, clock: Clock = SYSTEM_CLOCK) -> None:
        self._store = store
        self._identity = identity
        self._clock = clock
        self._lease = Lease()
        self._seen = 0.0
        self._term = 0
        self._deadline = 0.0
        self._lock = threading.Lock()
        self.failure: ApiFailure | None = None

    def term(self) -> int | None:
        """Ours while we lead. It changes after any lapse, since someone else may have led meanwhile."""
        return self._term if self._clock.steady() < self._deadline else None

    def campaign(self, stop: threading.Event, on_change: Callable[[], None]) -> None:
        """Runs on its own thread until `stop`."""
        while True:
            with self._lock:
                if stop.is_set():
                    return
                try:
                    self._try()
                    self.failure = None
                except ApiFailure as failure:
                    self.failure = None if failure.status == 409 else failure
            on_change()
            stop.wait(RETRY)

    def resign(self) -> None:
        with self._lock:
            self._deadline = 0
            try:
                if (
                    self._lease.holder == self._identity
                    and (lease := self._store.read()).holder == self._identity
                ):
                    self._store.write(replace(lease, holder=""))
            except ApiFailure as failure:
                logger.warning("the Lease was not handed over, and will expire by itself: {}", failure)

    def _try(self) -> None:
        started = self._clock.steady()
        lease = self._store.read()
        if lease.version != self._lease.version:
            self._lease = lease
            self._seen = self._clock.steady()
        if lease.holder != self._identity:
            self._deadline = 0
            if lease.holder and started < self._seen + (lease.seconds or LEASE_SECONDS):
                return
            lease = replace(
                lease,
                holder=self._identity,
                acquired=self._clock.wall(),
                transitions=lease.transitions + bool(lease.version),
            )
        self._lease = self._store.write(replace(lease, seconds=LEASE_SECONDS, renewed=self._clock.wall()))
        if self.term() is None:
            self._term += 1
        self._deadline = started + WRITE_FOR
