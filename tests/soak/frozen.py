"""A holder of the lock that sleeps past its lease, and the promise that it then writes nothing by its old plan.

The holder is about to take one Node of the pair out, and is frozen as it reads the other Node again.
No write of that plan is on its way at that moment, so each one that arrives later could have been stopped.
The rival leaves both Nodes alone, so that only the lock can tell the holder to stop.
"""

import signal
import threading
import time
from contextlib import suppress

from tests.testbed.kube import NODES

FROZEN_FOR = 31
"""The contract keeps others waiting for 30 s at most."""
REPLY_LATE_BY = 1
"""After the thaw. A renewal can fail meanwhile."""


class Freeze:
    """One holder, from before it is frozen until the soak ends. The proxy shows it every request."""

    def __init__(self, faults, processes):
        self._faults = faults
        self._wanted = processes
        """The first of these that comes with the lock is frozen."""
        self._leaving, self._staying = (f"{NODES}/{name}" for name in faults.world.pair)
        self._mutex = threading.Lock()
        self._caught = threading.Event()
        self._may_reply = threading.Event()
        self._caller = None
        self._frozen_at = None
        self._thawed_at = None
        self.has_lost_the_lock = False
        self.stale_write = None

    def catch(self, seconds):
        """Whether a holder was frozen within that time. None is frozen later."""
        self._caught.wait(seconds)
        with self._mutex:
            self._wanted = []
            return self._caught.is_set()

    def thaw(self):
        """Once the lease has run out."""
        proxy = self._faults.proxy
        time.sleep(max(0, self._frozen_at + FROZEN_FOR - time.monotonic()))
        self._thawed_at = time.monotonic()
        with suppress(OSError):  # The API server may be down.
            # A restore can give the lock back.
            was_restored = self._faults.etcd_restored_at > self._frozen_at
            self.has_lost_the_lock = not (was_restored or proxy.is_holder(self._caller))
        proxy.processes[self._caller].send_signal(signal.SIGCONT)
        time.sleep(REPLY_LATE_BY)
        self._may_reply.set()

    def saw_request(self, caller, method, path):
        if method == "GET" and path == self._staying:
            with self._mutex, suppress(OSError):
                self._freeze_if_holder(caller)
            if caller == self._caller:
                self._may_reply.wait(300)
        needs_the_lock = method == "PATCH" and (path == self._leaving or "/services/" in path)
        if needs_the_lock and caller == self._caller and self.has_lost_the_lock:
            with suppress(OSError):
                self._judge(path)

    def _freeze_if_holder(self, caller):
        proxy = self._faults.proxy
        process = proxy.processes.get(caller)
        if process in self._wanted and proxy.is_holder(caller):
            process.send_signal(signal.SIGSTOP)
            self._wanted = []
            self._caller = caller
            self._frozen_at = time.monotonic()
            self._caught.set()

    def _judge(self, path):
        """The attempt counts, even if the API server would refuse it."""
        faults = self._faults
        what = f"a holder that had lost the lock in its sleep patched {path}"
        if faults.by_hand.asked_at[self._caller] < self._thawed_at:
            self.stale_write = f"{what} without reading Hetzner again"
        # A Lease that was deleted since the thaw may have been its own again.
        elif not faults.proxy.is_holder(self._caller) and faults.restored_at < self._thawed_at:
            self.stale_write = f"{what} without taking the lock again"
