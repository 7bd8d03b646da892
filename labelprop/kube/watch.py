"""Lists the Nodes or the Services, and keeps a copy of them up to date through a watch."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from labelprop.kube.api import WATCH_SECONDS, Api, Resource, checked_shapes
from labelprop.kube.parsing import object_name, object_version
from labelprop.logs import Progress, no_progress
from labelprop.model.errors import ApiFailure
from labelprop.model.objects import Node, Service
from labelprop.shapes import field
from labelprop.transport import ATTEMPTS, Backoff

Object = TypeVar("Object", Node, Service)
Parse = Callable[[object], Object | None]
"""Gives None for an object that we do not follow."""
OnChange = Callable[[Object | None, Object | None], None]
"""Gets the old object and the new one. It is not called for a change to fields that we do not keep."""

_HEALTHY_WATCH = 5
"""After a watch that lasted this many seconds, the next one starts at once."""


@checked_shapes()
def list_all(
    api: Api, resource: Resource, parse: Parse[Object], progress: Progress = no_progress
) -> tuple[dict[str, Object], str]:
    """The objects by name, and the list's resource version. A list that expires half way is read again."""

    def attempt() -> tuple[dict[str, Object], str]:
        objects: dict[str, Object] = {}
        for page in api.pages(resource):
            objects.update((o.name, o) for o in map(parse, field(page, "items", list)) if o)
            version = object_version(page)
            left = page["metadata"].get("remainingItemCount", 0)
            progress(f"Reading {resource.plural.title()}", len(objects), len(objects) + left)
            page.clear()
        return objects, version

    for _ in range(ATTEMPTS - 1):
        try:
            return attempt()
        except ApiFailure as failure:
            if failure.status != 410:
                raise
    return attempt()


class Watched(Generic[Object]):
    """A watch can go silent, so no safety rule goes by this copy. It serves the fast lane, and wakes passes."""

    def __init__(
        self, api: Api, resource: Resource, parse: Parse[Object], on_change: OnChange[Object]
    ) -> None:
        self._api = api
        self._resource = resource
        self._parse: Parse[Object] = parse
        self._on_change: OnChange[Object] = on_change
        self._objects: dict[str, Object] = {}
        self._mutex = threading.Lock()
        """Never held while `on_change` runs, since that takes other locks."""
        self.is_listed = False

    def copy(self) -> dict[str, Object]:
        with self._mutex:
            return dict(self._objects)

    def get(self, name: str) -> Object | None:
        with self._mutex:
            return self._objects.get(name)

    def store(self, name: str, version: str, current: Object | None) -> None:
        """The reply to a patch can be ahead of the watch, so an older version is ignored."""
        with self._mutex:
            old = self._objects.get(name)
            if old and _is_older(version, old.version):
                return
            if current:
                self._objects[name] = current
            else:
                self._objects.pop(name, None)
        if old != current:
            self._on_change(old, current)

    def follow(self, stop: threading.Event, on_failure: Callable[[ApiFailure | None], None]) -> None:
        """Runs on its own thread until `stop`. `on_failure` gets None when the watch works again."""
        backoff = Backoff(first=0.5, longest=10)
        version = ""
        while not stop.is_set():
            started = time.monotonic()
            wait = 0.0
            try:
                version = self._watch_once(version, on_open=lambda: on_failure(None))
            except ApiFailure as failure:
                version = ""
                wait = 30 if failure.status == 403 else failure.retry_after
                on_failure(failure)
            if time.monotonic() - started > _HEALTHY_WATCH and not wait:
                backoff.reset()
            else:
                stop.wait(backoff.fail(wait))

    @checked_shapes()
    def _watch_once(self, version: str, on_open: Callable[[], None]) -> str:
        """Returns the version to go on from, or nothing if the next watch must start with a new list.

        After etcd is restored from a backup our version lies in the future, and a watch from there gives neither
        an event nor an error. So we go on only if this watch ran to its end, and etcd is not behind our version.
        """
        if not version or _is_older(self._newest_version(), version):
            version = self._list()
        started = time.monotonic()
        for event in self._api.watch(self._resource, version):
            if event is None:
                on_open()
                continue
            raw = field(event, "object", dict)
            version = object_version(raw)
            if event["type"] != "BOOKMARK":
                current = None if event["type"] == "DELETED" else self._parse(raw)
                self.store(object_name(raw), version, current)
        return version if time.monotonic() - started >= WATCH_SECONDS - 1 else ""

    def _newest_version(self) -> str:
        return object_version(self._api.request("list", self._resource, query={"limit": 1}))

    def _list(self) -> str:
        listed: dict[str, Object]
        listed, version = list_all(self._api, self._resource, self._parse)
        with self._mutex:
            # The first list shows how things are, and not what has changed.
            before = self._objects if self.is_listed else listed
            self._objects = dict(listed)
            self.is_listed = True
        for name in before.keys() | listed.keys():
            if before.get(name) != listed.get(name):
                self._on_change(before.get(name), listed.get(name))
        return version


def _is_older(version: str, than: str) -> bool:
    """Resource versions of one resource are comparable integers. Anything else counts as new."""
    return version.isdigit() and than.isdigit() and int(version) < int(than)
