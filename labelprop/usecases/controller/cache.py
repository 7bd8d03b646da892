"""Keeps a slim copy of Nodes or Services up to date from a watch."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Generic

from loguru import logger

from labelprop.core.errors import ApiFailure
from labelprop.core.model import Node
from labelprop.core.watching import Changed, Connected, Listed, Object, is_older
from labelprop.parallel import in_parallel
from labelprop.usecases.apply import THREADS
from labelprop.usecases.controller.backoff import Backoff
from labelprop.usecases.controller.inbox import Inbox
from labelprop.usecases.ports import Monitor, NodeStore, Watch

_HEALTHY_WATCH = 5
"""One that lasted this long did not fail for the reason that the one before did."""


class Cache(Generic[Object]):
    def __init__(self, on_change: Callable[[str, Object | None, Object | None, bool], None]) -> None:
        """`on_change` gets a name, its old and new object, and whether we wrote it; never a status update."""
        self.objects: dict[str, Object] = {}
        self.whole = False
        self.failure: ApiFailure | None = None
        self._on_change: Callable[[str, Object | None, Object | None, bool], None] = on_change

    def follow(self, watch: Watch[Object], inbox: Inbox, monitor: Monitor, stop: threading.Event) -> None:
        """Runs on its own thread until `stop`."""
        backoff = Backoff(first=0.5, longest=10)
        while not stop.is_set():
            started, retry_after = time.monotonic(), 0.0
            try:
                for event in watch.events():
                    inbox.post(partial(self._receive, event))
            except ApiFailure as failure:
                retry_after = 30 if failure.status == 403 else failure.retry_after
                monitor.count_failure("kubernetes")
                inbox.post(partial(setattr, self, "failure", failure))
            if time.monotonic() - started > _HEALTHY_WATCH and not retry_after:
                backoff.reset()
            else:
                stop.wait(backoff.fail(retry_after))

    def store(self, name: str, new: Object | None, *, ours: bool = False) -> None:
        old = self.objects.get(name)
        if new is None:
            self.objects.pop(name, None)
        else:
            self.objects[name] = new
        if old != new:
            self._on_change(name, old, new, ours)

    def _receive(self, event: Listed[Object] | Changed[Object] | Connected) -> None:
        if isinstance(event, Connected):
            self.failure = None
        elif isinstance(event, Listed):
            listed: Mapping[str, Object] = event.objects
            for name in [*(self.objects.keys() - listed.keys()), *listed]:
                self.store(name, listed.get(name))
            self.whole = True
        elif not ((known := self.objects.get(event.name)) and is_older(event.version, known.version)):
            self.store(event.name, event.current)  # The reply to a patch can be ahead of the watch.


def still_current(cluster: NodeStore, nodes: Cache[Node], names: Sequence[str], monitor: Monitor) -> bool:
    """Reads these Nodes, since a watch can be silent for a while before we notice. Corrects the cache."""
    try:
        current = dict(in_parallel(lambda name: (name, cluster.node(name)), names, THREADS))
    except ApiFailure as failure:
        logger.warning("a write waits, since a load balancer's remaining Node cannot be read: {}", failure)
        monitor.count_failure("kubernetes")
        return False
    unchanged = all(nodes.objects.get(name) == node for name, node in current.items())
    for name, node in current.items():
        nodes.store(name, node)
    return unchanged
