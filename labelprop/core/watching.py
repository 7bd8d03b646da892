"""What a read reports while it lasts: its progress, and the events of a watch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from labelprop.core.model import Node, Service

Progress = Callable[[str, int, int], None]
"""Takes the task, how much is done, and the total (0 when unknown)."""


def no_progress(task: str, done: int, total: int) -> None:
    pass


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
