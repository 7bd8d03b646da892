"""Our copy of the cluster's Nodes, or of its Services."""

from collections.abc import Callable, Mapping
from typing import Generic

from labelprop.core.errors import ApiFailure
from labelprop.core.watching import Changed, Connected, Listed, Object, is_older

Listener = Callable[[str, Object | None, Object | None, bool], None]
"""Gets a name, its old and new object, and whether we wrote it. It never hears of a mere status update."""


class Cache(Generic[Object]):
    def __init__(self) -> None:
        self.objects: dict[str, Object] = {}
        self.whole = False
        self.failure: ApiFailure | None = None
        self.listeners: list[Listener[Object]] = []

    @property
    def is_forbidden(self) -> bool:
        return self.failure is not None and self.failure.status == 403

    def store(self, name: str, new: Object | None, *, ours: bool = False) -> None:
        old = self.objects.get(name)
        if new is None:
            self.objects.pop(name, None)
        else:
            self.objects[name] = new
        if old != new:
            for listener in self.listeners:
                listener(name, old, new, ours)

    def take(self, event: Listed[Object] | Changed[Object] | Connected | ApiFailure) -> None:
        if isinstance(event, ApiFailure):
            self.failure = event
        elif isinstance(event, Connected):
            self.failure = None
        elif isinstance(event, Listed):
            self._take_list(event.objects)
        elif not ((known := self.objects.get(event.name)) and is_older(event.version, known.version)):
            self.store(event.name, event.current)  # The reply to a patch can be ahead of the watch.

    def _take_list(self, listed: Mapping[str, Object]) -> None:
        # The first list shows how things are, and not what has changed, unless we have gone on without one.
        is_first, self.whole = not (self.whole or self.is_forbidden), True
        if is_first:
            self.objects = dict(listed)
            return
        for name in [*(self.objects.keys() - listed.keys()), *listed]:
            self.store(name, listed.get(name))
