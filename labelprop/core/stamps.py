"""When each thing was read. `planning.freshness` decides from this whether a plan may rest on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple


class Stamp(NamedTuple):
    """The times of one read. It shows everything that happened before it began, and its age counts from its end."""

    began: float
    ended: float


NEVER = Stamp(-inf, -inf)
TIMELESS = Stamp(inf, inf)
"""For what is taken as given, such as a saved file. It is newer than any event, and never gets old."""


@dataclass(frozen=True, slots=True)
class Stamps:
    """All times are on one steady clock. The defaults suit a plan that is only shown: no read is too old for it."""

    now: float = 0
    node_list: Stamp = TIMELESS
    balancer_list: Stamp = TIMELESS
    server_list: Stamp = TIMELESS
    servers: Mapping[int, Stamp] = field(default_factory=dict)
    """By ID, for the servers that have been read since the last list."""
    latch_changed: float = -inf
    """When we last learned that another process had tripped the brake, or changed what it holds."""
    workloads: Stamp = TIMELESS
    reading_workloads_since: float = inf

    def of_server(self, server_id: int) -> Stamp:
        return self.servers.get(server_id, self.server_list)
