"""Goes through the objects of one kind after another, and notes what had to be left out."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from labelprop.kube.parsing import object_name
from labelprop.model.errors import ApiFailure
from labelprop.model.text import printable
from labelprop.shapes import Json, WrongShape

Parsed = TypeVar("Parsed")


class Listing:
    def __init__(self, list_kind: Callable[[str], Iterable[Json]], optional: Collection[str]) -> None:
        self._list = list_kind
        self._optional = optional
        self._seen: set[str] = set()
        self._needed: set[str] = set()
        self.unreadable: dict[str, str] = {}

    def each(self, kind: str, add: Callable[[Json], None]) -> None:
        """An object that cannot be parsed is reported, and the others are still judged."""
        try:
            for raw in self._list(kind):
                self._seen.add(kind)
                name = object_name(raw)
                try:
                    add(raw)
                except WrongShape as error:
                    self.unreadable[printable(f"{kind} {name}")] = str(error)
        except ApiFailure as failure:
            if kind not in self._optional:
                raise
            self.unreadable[f"any {kind}"] = str(failure)

    def by_name(self, kind: str, parse: Callable[[Json], Parsed]) -> dict[str, Parsed]:
        """The name is `namespace/name`, for a kind that has namespaces."""
        found = {}

        def add(raw: Json) -> None:
            found[object_name(raw)] = parse(raw)

        self.each(kind, add)
        return found

    def need(self, kind: str) -> None:
        """Notes that something refers to an object of this kind."""
        self._needed.add(kind)

    @property
    def lacking(self) -> frozenset[str]:
        return frozenset(self._needed - self._seen)
