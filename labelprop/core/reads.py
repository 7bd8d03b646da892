"""The cheapest way to read some servers. Hetzner cannot filter by ID, and a page holds fifty."""

from bisect import bisect
from collections.abc import Collection
from typing import NamedTuple

from labelprop.core.budget import pages
from labelprop.core.model import Lookup


class Read(NamedTuple):
    """With neither look-ups nor newest servers, it is the whole list."""

    cost: int
    lookups: tuple[Lookup, ...] = ()
    newest: frozenset[Lookup] = frozenset()
    """Servers to find by paging from the newest one on."""
    down_to: int = 0
    """None of those that are asked for by ID is below this one."""

    @property
    def is_whole(self) -> bool:
        return not (self.lookups or self.newest)


def plan_read(wanted: Collection[Lookup], known: Collection[int], list_cost: int, *, joining: bool) -> Read:
    """`known` are the IDs of the servers that have been seen. IDs grow, so joining servers are near the top."""
    one_by_one = Read(len(wanted), tuple(wanted))
    if not joining or len(wanted) == 1:
        return Read(list_cost) if list_cost < len(wanted) else one_by_one
    ids = sorted(known)
    unseen = ids[-1] + 1 if ids else 0

    def id_of(lookup: Lookup) -> int:
        return lookup if isinstance(lookup, int) else unseen

    by_age = sorted(wanted, key=id_of, reverse=True)
    # Page for the newest few, and look the older ones up.
    costs = [
        pages(len(ids) - bisect(ids, id_of(lookup)) + number) + len(by_age) - number
        for number, lookup in enumerate(by_age, 1)
    ]
    cost = min(costs)
    if cost >= len(wanted):
        return one_by_one
    paged = len(costs) - costs[::-1].index(cost)
    return Read(cost, tuple(by_age[paged:]), frozenset(by_age[:paged]), id_of(by_age[paged - 1]))
