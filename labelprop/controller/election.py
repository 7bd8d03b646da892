"""Leader election. Only our own steady clock is trusted, never the times written in the Lease."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from loguru import logger

from labelprop.kube.cluster import Cluster
from labelprop.model.errors import ApiFailure
from labelprop.model.installation import LEADER_LEASE
from labelprop.model.objects import Lease

LEASE_SECONDS = 15
WRITE_FOR = 8
"""We act as the leader for this long after a renewal, and so stop well before another replica can begin."""
RETRY = 2


class Election:
    def __init__(self, cluster: Cluster, identity: str) -> None:
        self._cluster = cluster
        self._identity = identity
        self._lease = Lease()
        self._seen = 0.0
        self._term = 0
        self._deadline = 0.0
        self._lock = threading.Lock()

    def term(self) -> int | None:
        """A number while we lead, and None otherwise. After any gap it is a new one, since another may have led."""
        return self._term if time.monotonic() < self._deadline else None

    def campaign(self, stop: threading.Event, after_each_try: Callable[[ApiFailure | None], None]) -> None:
        """Runs on its own thread until `stop`."""
        while True:
            trouble = None
            with self._lock:
                if stop.is_set():
                    return
                try:
                    self._try()
                except ApiFailure as failure:
                    trouble = None if failure.status == 409 else failure
            after_each_try(trouble)
            stop.wait(RETRY)

    def resign(self) -> None:
        with self._lock:
            self._deadline = 0
            try:
                if self._lease.holder == self._identity:
                    lease = self._cluster.read_lease(LEADER_LEASE)
                    if lease.holder == self._identity:
                        self._cluster.write_lease(LEADER_LEASE, replace(lease, holder=""))
            except ApiFailure as failure:
                logger.warning("the Lease was not handed over, and will expire by itself: {}", failure)

    def _try(self) -> None:
        started = time.monotonic()
        lease = self._cluster.read_lease(LEADER_LEASE)
        if lease.version != self._lease.version:
            self._lease = lease
            self._seen = time.monotonic()
        if lease.holder != self._identity:
            self._deadline = 0
            if lease.holder and started < self._seen + (lease.seconds or LEASE_SECONDS):
                return
            transitions = lease.transitions + bool(lease.version)
            lease = replace(lease, holder=self._identity, acquired=time.time(), transitions=transitions)
        lease = replace(lease, seconds=LEASE_SECONDS, renewed=time.time())
        self._lease = self._cluster.write_lease(LEADER_LEASE, lease)
        if self.term() is None:
            self._term += 1
        self._deadline = started + WRITE_FOR
