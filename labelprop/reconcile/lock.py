"""The Lease `labelprop-state`. Whoever writes holds it, and its annotation is labelprop's memory."""

import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from loguru import logger

from labelprop.clock import Stopwatch
from labelprop.kube.cluster import Cluster
from labelprop.model.errors import ApiFailure, NoRight, Overtaken
from labelprop.model.installation import MEMORY_LEASE
from labelprop.model.memory import CorruptMemory, Memory, NewerMemory, format_memory, parse_memory
from labelprop.model.objects import Lease
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import printable
from labelprop.parallel import in_background

LEASE_SECONDS = 27
"""A holder that has died keeps the others waiting for this long."""
RENEW_EVERY = 2
WRITE_WITHIN = 6
"""A write may start this soon after a renewal. The API server then makes or drops it before the Lease can expire."""
LOOK_EVERY = 0.25
MOST_WAIT = 120
_LOST = "labelprop's lock could not be renewed, so another labelprop may have written."


def new_identity() -> str:
    return f"{socket.gethostname()}_{secrets.token_hex(4)}"


class Lock:
    def __init__(self, cluster: Cluster, stop: threading.Event | None = None) -> None:
        self._cluster = cluster
        self._identity = new_identity()
        self._lease = Lease()
        self._restores = False
        """Whether we remember something that the stored memory has lost."""
        self._mutex = threading.RLock()
        self._released = threading.Event()
        self._renewed = Stopwatch()
        self._was_free = False
        """True if no other labelprop held the lock when this round read the Lease."""
        self.stop = stop or threading.Event()
        self.is_held = False
        self.memory = Memory()
        self.fault: Problem | None = None
        """Why the lock cannot be used in this round."""

    def read(self) -> None:
        """Reads the Lease at the start of a round. `take_and_store` later checks that it has not changed since."""
        with self._mutex:
            try:
                self._reread()
                self._was_free = not self._is_taken()
                self.fault = None
            except ApiFailure as failure:
                self._give_up(failure)

    def take_and_store(self, memory: Memory) -> bool:
        """True when we have the lock, the memory is stored, and no labelprop has written since `read`.

        Otherwise the reads are out of date and we have the lock for the next ones, or `fault` says why we do not.
        Raises `Overtaken` if the lock is lost before the memory is stored.
        """
        try:
            if self.fault or not self._take():
                return False
            if self.would_change(memory):
                self._store(memory=format_memory(memory))
                self.memory = memory
                self._restores = False
        except ApiFailure as failure:
            if self._is_conflict(failure):
                raise Overtaken(_LOST) from None
            self._give_up(failure)
            return False
        return True

    def _take(self) -> bool:
        """Takes the lock, and waits for it if need be. False if we had to read the Lease again to get it."""
        if self.is_held or (self._was_free and self._swap()):
            return True
        self._was_free = False
        waiting_since = unchanged_since = time.monotonic()
        told = ""
        while True:
            before = self._lease.version
            self._reread()
            if self._lease.version != before:
                unchanged_since = time.monotonic()
            is_abandoned = time.monotonic() > unchanged_since + LEASE_SECONDS  # Even if its times say no.
            if (is_abandoned or not self._is_taken()) and self._swap():
                return False
            holder = printable(self._lease.holder)
            if time.monotonic() > waiting_since + MOST_WAIT or self.stop.wait(LOOK_EVERY):
                message = f"changes wait, because another labelprop ({holder}) is still writing. Run again."
                self.fault = Problem(Reason.LOCK_BUSY, message)
                return False
            if holder and holder != told:
                logger.info("waiting for another labelprop ({}) to finish writing.", holder)
                told = holder

    def check(self) -> None:
        """Raises unless a write that starts now is made under the lock, with no other holder since `read`.

        A process that was frozen, asleep or cut off may have lost the lock without knowing. Only a renewal tells.
        """
        if not self._is_surely_held():
            with self._mutex, suppress(ApiFailure):
                if self.is_held and not self._is_surely_held():  # Another thread may just have renewed it.
                    self._store()
        if not self._is_surely_held():
            self.release()
            raise Overtaken(_LOST)

    def _is_surely_held(self) -> bool:
        return self.is_held and self._renewed.seconds <= WRITE_WITHIN

    def would_change(self, memory: Memory) -> bool:
        """Whether this memory differs from the stored one, and can be stored."""
        return not (self.fault or memory.fault) and (memory != self.memory or self._restores)

    def note(self, **fields: Any) -> None:
        """Stores something that no safety rule reads. If the Lease is busy, the next pass tries again."""
        memory = replace(self.memory, **fields)
        if self.would_change(memory) and not self._is_taken():
            with suppress(ApiFailure):
                self._lease = self._cluster.write_lease(
                    MEMORY_LEASE, replace(self._lease, memory=format_memory(memory))
                )
                self.memory = memory

    def release(self) -> None:
        with self._mutex:
            if self.is_held:
                self._let_go()
                with suppress(ApiFailure):  # It then expires by itself.
                    self._lease = self._cluster.write_lease(MEMORY_LEASE, replace(self._lease, holder=""))

    def let_others_in(self) -> None:
        if self.is_held:
            self.release()
            self.stop.wait(2 * LOOK_EVERY)

    @property
    def exists(self) -> bool:
        return bool(self._lease.version)

    def delete(self) -> None:
        """Deletes the Lease, and the memory with it. Raises `Overtaken` unless it is still ours."""
        with self._mutex:
            try:
                self._cluster.delete_lease(MEMORY_LEASE, self._lease.version)
            except ApiFailure as failure:
                if failure.status == 409:
                    self._let_go()
                    raise Overtaken(_LOST) from None
                raise
            self._let_go()

    @contextmanager
    def released_afterwards(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.release()

    def _give_up(self, failure: ApiFailure) -> None:
        self.release()
        installation = self._cluster.installation()
        message = (
            "only repairs and a joining Node's first keys are written, because labelprop's lock (the Lease "
            f"{installation.memory}) cannot be used: {failure}"
        )
        if not (isinstance(failure, NoRight) or failure.transient or failure.status == 0):
            message += f" If the Lease itself is at fault, run `{installation.delete_memory}`."
        self.fault = Problem(Reason.MEMORY_UNREADABLE, message)

    def _let_go(self) -> None:
        self._released.set()
        self.is_held = False

    def _is_taken(self) -> bool:
        lease = self._lease
        is_anothers = lease.holder not in ("", self._identity)
        return is_anothers and self._cluster.now() < lease.renewed + lease.seconds

    def _swap(self) -> bool:
        """False when the Lease is no longer as we last saw it."""
        try:
            self._store(acquired=self._cluster.now())
        except ApiFailure as failure:
            if self._is_conflict(failure):
                return False
            raise
        self.is_held = True
        self._released = released = threading.Event()
        in_background(lambda: self._keep_renewing(released))
        return True

    def _is_conflict(self, failure: ApiFailure) -> bool:
        """Whether a write failed because someone else has changed or deleted the Lease."""
        return failure.status == 409 or (failure.status == 404 and self.exists)

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(RENEW_EVERY):
            with self._mutex, suppress(ApiFailure):  # `check` stops the writes if this keeps failing.
                if not released.is_set():
                    self._store()

    def _store(self, **changes: Any) -> None:
        """Writes the Lease with us as its holder, unless it has changed since we last saw it."""
        with self._mutex:
            began = Stopwatch()
            now = self._cluster.now()
            lease = replace(self._lease, holder=self._identity, seconds=LEASE_SECONDS, renewed=now, **changes)
            try:
                self._lease = self._cluster.write_lease(MEMORY_LEASE, lease)
            except ApiFailure as failure:
                if failure.status in (404, 409):  # It is no longer ours, if it was.
                    self._let_go()
                raise
            self._renewed = began

    def _reread(self) -> None:
        earlier = self._lease
        self._lease = self._cluster.read_lease(MEMORY_LEASE)
        if self._lease.holder != self._identity:
            self._let_go()
        try:
            stored = parse_memory(self._lease.memory).at(self._cluster.now())
        except CorruptMemory:
            self._set_unusable("is corrupt. To start it afresh")
            return
        except NewerMemory as version:
            self._set_unusable(
                f"has format {version}, from a newer labelprop. Upgrade this one, or, after a downgrade"
            )
            return
        # If someone has deleted the Lease, a running controller writes back what it remembers.
        was_replaced = self._restores or (earlier.uid and earlier.uid != self._lease.uid)
        self.memory = stored.joined_with(self.memory.at(self._cluster.now())) if was_replaced else stored
        self._restores = self.memory != stored

    def _set_unusable(self, words: str) -> None:
        installation = self._cluster.installation()
        fault = (
            "no key is removed, and no Node taken out of service, while labelprop's memory (the Lease "
            f"{installation.memory}) {words}, run `{installation.delete_memory}`. That releases whatever the brake "
            "has been holding."
        )
        self.memory = replace(self.memory, fault=fault)
