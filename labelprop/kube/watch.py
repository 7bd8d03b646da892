"""Lists a resource, and then follows it from where the list left off."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from labelprop.kube.api import WATCH_SECONDS, Api, Resource, checked_shapes
from labelprop.kube.parsing import object_name, object_version
from labelprop.logs import Progress, no_progress
from labelprop.model.objects import Node, Service
from labelprop.model.problems import ApiFailure
from labelprop.transport.retry import ATTEMPTS
from labelprop.transport.shapes import field

Object = TypeVar("Object", Node, Service)


@dataclass(frozen=True, slots=True)
class Listed(Generic[Object]):
    """Everything there is, by name."""

    objects: Mapping[str, Object]


@dataclass(frozen=True, slots=True)
class Changed(Generic[Object]):
    name: str
    version: str
    current: Object | None
    """None when it is gone, or no longer of a kind that we follow."""


@dataclass(frozen=True, slots=True)
class Connected:
    """The watch is open, so what it has reported is up to date."""


def is_older(version: str, than: str) -> bool:
    """Resource versions of one resource are comparable integers. Anything else counts as new."""
    return version.isdigit() and than.isdigit() and int(version) < int(than)


class Watch(Generic[Object]):
    def __init__(self, api: Api, resource: Resource, parse: Callable[[object], Object | None]) -> None:
        self._api = api
        self._resource = resource
        self._version = ""
        self._parse: Callable[[object], Object | None] = parse

    def read(self, progress: Progress = no_progress) -> dict[str, Object]:
        for _ in range(ATTEMPTS - 1):
            try:
                return self._read_once(progress)
            except ApiFailure as failure:
                if failure.status != 410:
                    raise
        return self._read_once(progress)

    def events(self) -> Iterator[Listed[Object] | Changed[Object] | Connected]:
        """One watch request's worth. Call it again to go on.

        After etcd is restored from a backup our version lies in the future, and a watch from there gives neither
        an event nor an error. So we go on from it only if the last watch ran to its end, and etcd is not behind.
        """
        version = self._version
        self._version = ""
        with checked_shapes():
            if not version or self._is_ahead(version):
                yield Listed(self.read())
                version = self._version
                self._version = ""
            started = time.monotonic()
            for event in self._api.watch(self._resource, version):
                if event is None:
                    yield Connected()
                    continue
                raw = field(event, "object", dict)
                version = object_version(raw)
                if event["type"] != "BOOKMARK":
                    yield Changed(
                        object_name(raw), version, None if event["type"] == "DELETED" else self._parse(raw)
                    )
        if time.monotonic() - started >= WATCH_SECONDS - 1:
            self._version = version

    def _is_ahead(self, version: str) -> bool:
        return is_older(
            object_version(self._api.request("list", self._resource, query={"limit": 1})), version
        )

    def _read_once(self, progress: Progress) -> dict[str, Object]:
        objects: dict[str, Object] = {}
        with checked_shapes():
            for page in self._api.pages(self._resource):
                objects.update((o.name, o) for o in map(self._parse, field(page, "items", list)) if o)
                version = object_version(page)
                left = page["metadata"].get("remainingItemCount", 0)
                progress(f"Reading {self._resource.plural.title()}", len(objects), len(objects) + left)
                page.clear()
        self._version = version
        return objects
