"""The installation's memory, read from its Lease and written by compare-and-swap."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

from loguru import logger

from labelprop.clock import Clock
from labelprop.core.errors import ApiFailure, NoRight
from labelprop.core.installation import Installation
from labelprop.core.memory import CorruptMemory, Memory, NewerMemory, format_memory, parse_memory
from labelprop.usecases.ports import Cluster

_MOST_ATTEMPTS = 5


class SharedMemory:
    def __init__(self, cluster: Cluster, clock: Clock, *, writes: bool = True) -> None:
        self._writes = writes
        self._is_damaged = False
        self._cluster = cluster
        self._clock = clock
        self._version = ""
        self._told = False
        self.current = Memory()
        self.installation = Installation()
        self.is_shared = True
        """False without the right to use the Lease. The memory is then this process's own."""
        self.revision = 0
        """Counts the changes that were not our own."""
        self.latch_changed = -inf
        """When we last found that another process had changed the latch."""

    def refresh(self) -> None:
        try:
            self.installation = self._cluster.installation()
            text, version = self._cluster.read_memory()
            stored = parse_memory(text)
            is_new_lease = _lease_of(self._version) not in ("", _lease_of(version))
            if is_new_lease or self._is_damaged or not self.is_shared:
                self._share(stored, version)
            else:
                self._version = version
                self._replace(stored)
        except ApiFailure as failure:
            self._fail(failure, "read")
        except CorruptMemory:
            self._is_damaged = True
            self.set_fault(f"is corrupt. To start it afresh, run `{self.installation.delete_memory}`.")
        except NewerMemory as version:
            self._is_damaged = True
            self.set_fault(
                f"has format {version}, from a newer labelprop. Upgrade this one. After a downgrade, "
                f"run `{self.installation.delete_memory}`."
            )

    def update(self, change: Callable[[Memory], Memory]) -> bool:
        """False when it failed, or when someone else changed what the safety rules read. Then plan again."""
        before = self.current
        for _ in range(_MOST_ATTEMPTS):
            if self.current != before or before.fault:
                return False
            changed = change(self.current)
            try:
                if self.is_shared:
                    self._version = self._cluster.write_memory(format_memory(changed), self._version)
            except ApiFailure as failure:
                if failure.status == 409 or (failure.status == 404 and self._version):
                    self.refresh()
                else:
                    self._fail(failure, "written")
            else:
                self.current = changed
                return True
        return False

    def mention_if_private(self) -> None:
        if not (self.is_shared or self._told):
            self._told = True
            logger.info(
                f"we may not use the Lease {self.installation.memory}, so the brake and the request budget know "
                "only what this process has seen. `labelprop doctor` names the right to grant."
            )

    def set_fault(self, words: str) -> None:
        """Holds removals and take-outs until the next `refresh`."""
        fault = (
            "no key is removed, and no Node taken out of service, while labelprop's memory (the Lease "
            f"{self.installation.memory}) {words}"
        )
        self._replace(replace(self.current, fault=fault))

    def _share(self, stored: Memory, version: str) -> None:
        """The Lease is gone, made anew, or newly ours to use. What we know must not be lost by that."""
        own = self.current
        merged = own if version == self._version and not own.fault else stored.joined_with(own)
        self._replace(merged)
        if merged != stored and self._writes:
            version = self._cluster.write_memory(format_memory(merged), version)
        self._version = version
        self._is_damaged = False
        self.is_shared = True

    def _fail(self, failure: ApiFailure, verb: str) -> None:
        if isinstance(failure, NoRight):
            self.is_shared = False
            self._replace(replace(self.current, fault=""))
        else:
            self.set_fault(
                f"cannot be {verb}: {str(failure).rstrip('.')}. If the Lease itself is at fault, "
                f"run `{self.installation.delete_memory}`."
            )

    def _replace(self, memory: Memory) -> None:
        if memory.latch != self.current.latch:
            self.latch_changed = self._clock.steady()
        self.revision += memory != self.current
        self.current = memory


def _lease_of(version: str) -> str:
    """A version starts with its Lease's UID. Empty when there is no Lease."""
    return version and (version.rpartition("/")[0] or "unnamed")
