"""The server cache. It marks a server stale, and never forgets one until Hetzner has shown that it is gone."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from labelprop.clock import Clock
from labelprop.core.budget import Purpose, pages
from labelprop.core.labels.selector import Selector
from labelprop.core.model import Fleet, Lookup, Server
from labelprop.core.reads import Read, plan_read
from labelprop.core.watching import Progress, no_progress
from labelprop.parallel import in_parallel
from labelprop.usecases.ports import Cloud

FRESH_ENOUGH = 60
"""No key is removed, and no Node of a wave is ungated, on an older read than this."""
_MOST_STRAGGLERS = 5


@dataclass(frozen=True, slots=True)
class Found:
    """The result of one read."""

    started: float
    servers: Mapping[int, Server]
    answered: Collection[Lookup] | None = None
    """The servers that were asked for, found or not. None for the whole list."""


def read_servers(
    cloud: Cloud, read: Read, selector: Selector, clock: Clock, progress: Progress = no_progress
) -> Found:
    """Touches no cache, so it can run on any thread."""

    def look_up(lookup: Lookup) -> Server | None:
        server = cloud.server(lookup) if isinstance(lookup, int) else cloud.server_named(lookup)
        return server if server and selector.matches(server.labels) else None

    started = clock.steady()
    if read.is_whole:
        return Found(started, cloud.servers(selector, progress))
    found: dict[int, Server] = {}
    missing = set(read.newest)
    lookups = list(read.lookups)
    for number, page in enumerate(cloud.newest_servers(selector) if missing else (), 1):
        found.update((server.id, server) for server in page)
        missing.difference_update(*((server.id, server.name) for server in page))
        # A name says nothing about its page. Once paging has cost as much as look-ups would, they take over.
        names = [lookup for lookup in missing if isinstance(lookup, str)]
        if not (missing and page) or (page[-1].id <= read.down_to and len(names) <= number):
            lookups += names
            missing.difference_update(names)
            break
    # A deletion shifts the pages and can hide a few servers. When many are missing, they are really not there.
    lookups += missing if len(missing) <= _MOST_STRAGGLERS else ()
    found.update((server.id, server) for server in in_parallel(look_up, lookups, threads=4) if server)
    return Found(started, found, {*read.lookups, *read.newest})


class ServerCache:
    """When two reads overlap, either may show the older state. So the one that arrives second is ignored."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._servers: dict[int, Server] = {}
        self._listed_at: float | None = None
        self._read_at: dict[int, float] = {}
        """For the servers that have been read since the last list."""
        self._stale_since: dict[Lookup, float] = {}
        self._absent: set[Lookup] = set()
        self.in_use = False
        """Until the first read starts there is nothing that could go stale."""
        self.wanted: dict[Lookup, Purpose] = {}
        """The stale servers that something is waiting for."""
        self.failures: dict[str, str] = {}
        """Why the last read of each kind failed."""

    @property
    def fleet(self) -> Fleet:
        failure = next(filter(None, self.failures.values()), "")
        listed = self._listed_at is not None
        return Fleet(self._servers, failure, frozenset(self._stale_since), listed, frozenset(self._absent))

    @property
    def is_listed(self) -> bool:
        return self._listed_at is not None

    @property
    def known(self) -> Mapping[int, Server]:
        return self._servers

    def find(self, lookup: Lookup | None) -> Server | None:
        if isinstance(lookup, str):
            return next((server for server in self._servers.values() if server.name == lookup), None)
        return None if lookup is None else self._servers.get(lookup)

    def is_fresh(self, server: Server) -> bool:
        return self._clock.steady() - self._read_at.get(server.id, self._listed_at or 0) <= FRESH_ENOUGH

    def mark_stale(self, lookup: Lookup | None) -> None:
        if self.in_use and lookup is not None:
            self._stale_since[lookup] = self._clock.steady()

    def want(self, lookup: Lookup | None, purpose: Purpose) -> None:
        if lookup is None:
            return
        self._stale_since.setdefault(lookup, self._clock.steady())
        if self.wanted.get(lookup) is not Purpose.JOIN:
            self.wanted[lookup] = purpose

    def accept_fresh(self, lookups: Iterable[Lookup]) -> bool:
        """Lets a read from the last minute stand for these joining servers. True if there was one for any."""
        by_name = {server.name: server for server in self._servers.values()}
        known = ((i, self._servers.get(i) if isinstance(i, int) else by_name.get(i)) for i in lookups)
        fresh = [lookup for lookup, server in known if server and self.is_fresh(server)]
        for lookup in fresh:
            del self.wanted[lookup], self._stale_since[lookup]
        return bool(fresh)

    def next_read(self, list_cost: int) -> tuple[Purpose, Read]:
        """For what is wanted, and for joining Nodes first."""
        joins = [lookup for lookup, purpose in self.wanted.items() if purpose is Purpose.JOIN]
        list_cost = max(list_cost, pages(len(self._servers)))
        read = plan_read(joins or self.wanted, self._servers, list_cost, joining=bool(joins))
        return Purpose.JOIN if joins else Purpose.SPARE, read

    def take(self, found: Found) -> None:
        if found.answered is None and found.started >= (self._listed_at or found.started):
            self._take_list(found)
        else:
            self._take_some(found, self.wanted.keys() if found.answered is None else found.answered)

    def _take_list(self, found: Found) -> None:
        self._listed_at = self._clock.steady()
        self._read_at = {i: at for i, at in self._read_at.items() if at > found.started}
        self._stale_since = {i: at for i, at in self._stale_since.items() if at > found.started}
        self.wanted = {i: purpose for i, purpose in self.wanted.items() if i in self._stale_since}
        self._absent.clear()
        known = self._servers
        # An unchanged server keeps its object, so that its Node's remembered plan still fits.
        self._servers = {
            i: known[i] if known.get(i) == s else s
            for i, s in found.servers.items()
            if i not in self._read_at
        }
        self._servers.update((i, known[i]) for i in self._read_at if i in known)

    def _take_some(self, found: Found, answered: Collection[Lookup]) -> None:
        now = self._clock.steady()
        by_name = {server.name: server for server in found.servers.values()}
        for lookup in list(answered):
            if found.started < self._stale_since.get(lookup, now + 1):
                continue  # It went stale during this read, or a list has answered for it already.
            del self._stale_since[lookup]
            self.wanted.pop(lookup, None)
            server = found.servers.get(lookup) if isinstance(lookup, int) else by_name.get(lookup)
            if (old := self.find(lookup)) and old != server:
                del self._servers[old.id]
                self._read_at[old.id] = now
            if server:
                self._servers.setdefault(server.id, server)
                self._read_at[server.id] = now
                self._absent.discard(lookup)
            else:
                self._absent.add(lookup)
        for i, server in found.servers.items():  # The others that happened to be on the same pages.
            if found.started >= self._read_at.get(i, (self._listed_at or 0) if i in self._servers else 0):
                self._servers[i] = server if self._servers.get(i) != server else self._servers[i]
                self._read_at[i] = now
