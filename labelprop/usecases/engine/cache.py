"""Our copy of the cluster's Nodes, or of its Services."""

from collections.abc import Callable, Mapping
from typing import Generic

from labelprop.core.errors import ApiFailure
from labelprop.core.stamps import NEVER, Stamp
from labelprop.core.watching import Changed, Connected, Listed, Object, is_older

Listener = Callable[[str, Object | None, Object | None, bool], None]
"""Gets a name, its old and new object, and whether we wrote it. It never hears of a mere status update."""


class Cache(Generic[Object]):
    def __init__(self) -> None:
        self.objects: dict[str, Object] = {}
        self.whole = False
        self.failure: ApiFailure | None = None
        self.listeners: list[Listener[Object]] = []
        self.listed = NEVER
        """The last list that we asked for ourselves. A watch proves nothing, since it can go silent."""
        self.revision = 0
        """Counts what we have learned, other than by our own writes."""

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
            self.revision += not ours
            for listener in self.listeners:
                listener(name, old, new, ours)

    def stamp(self, listed: Stamp) -> None:
        self.listed = listed
        self.revision += 1

    def take(self, event: Listed[Object] | Changed[Object] | Connected | ApiFailure) -> None:
        if isinstance(event, ApiFailure | Connected):
            failure = event if isinstance(event, ApiFailure) else None
            self.revision += (failure is None) != (self.failure is None)
            self.failure = failure
        elif isinstance(event, Listed):
            self._take_list(event.objects)
        elif not ((known := self.objects.get(event.name)) and is_older(event.version, known.version)):
            self.store(event.name, event.current)  # The reply to a patch can be ahead of the watch.

    def _take_list(self, listed: Mapping[str, Object]) -> None:
        # The first list shows how things are, and not what has changed, unless we have gone on without one.
        is_first = not (self.whole or self.is_forbidden)
        self.whole = True
        if is_first:
            self.revision += 1
            self.objects = dict(listed)
            return
        for name in [*(self.objects.keys() - listed.keys()), *listed]:
            self.store(name, listed.get(name))
