"""The Nodes or the Services, as a watch reports them.

A watch can go silent, so no safety rule goes by this copy. It serves the fast lane, and says when a pass is due.
"""

import threading
import time
from collections.abc import Callable
from typing import Generic

from labelprop.controller.waiting import Backoff
from labelprop.kube.watch import Changed, Listed, Object, Watch, is_older
from labelprop.model.problems import ApiFailure

_HEALTHY_WATCH = 5
"""After a watch that lasted this long, the next one starts at once."""


class Watched(Generic[Object]):
    def __init__(
        self, watch: Watch[Object], on_change: Callable[[Object | None, Object | None], None]
    ) -> None:
        """`on_change` gets the old object and the new one. It never hears of a mere status update."""
        self._watch: Watch[Object] = watch
        self._on_change: Callable[[Object | None, Object | None], None] = on_change
        self._objects: dict[str, Object] = {}
        self._mutex = threading.RLock()
        self.is_listed = False

    def copy(self) -> dict[str, Object]:
        with self._mutex:
            return dict(self._objects)

    def store(self, change: Changed[Object]) -> None:
        """The reply to a patch can be ahead of the watch, so an older version is ignored."""
        with self._mutex:
            known = self._objects.get(change.name)
            if not (known and is_older(change.version, known.version)):
                self._replace(change.name, change.current)

    def follow(self, stop: threading.Event, on_failure: Callable[[ApiFailure | None], None]) -> None:
        """Runs on its own thread until `stop`. `on_failure` gets None when the watch works again."""
        backoff = Backoff(first=0.5, longest=10)
        while not stop.is_set():
            started = time.monotonic()
            retry_after = 0.0
            try:
                for event in self._watch.events():
                    if isinstance(event, Changed):
                        self.store(event)
                    elif isinstance(event, Listed):
                        self._take_list(event)
                    else:
                        on_failure(None)
            except ApiFailure as failure:
                retry_after = 30 if failure.status == 403 else failure.retry_after
                on_failure(failure)
            if time.monotonic() - started > _HEALTHY_WATCH and not retry_after:
                backoff.reset()
            else:
                stop.wait(backoff.fail(retry_after))

    def _take_list(self, listed: Listed[Object]) -> None:
        with self._mutex:
            if not self.is_listed:  # The first list shows how things are, and not what has changed.
                self._objects = dict(listed.objects)
                self.is_listed = True
            for name in [*(self._objects.keys() - listed.objects.keys()), *listed.objects]:
                self._replace(name, listed.objects.get(name))

    def _replace(self, name: str, new: Object | None) -> None:
        old = self._objects.pop(name, None)
        if new is not None:
            self._objects[name] = new
        if old != new:
            self._on_change(old, new)
