"""Reads servers, and keeps what was read. A server is never forgotten until Hetzner has shown that it is gone."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from labelprop.clock import Clock
from labelprop.core.labels.selector import Selector
from labelprop.core.model import Fleet, Lookup, Server
from labelprop.core.reads import Read
from labelprop.core.stamps import NEVER, Stamp
from labelprop.core.watching import Progress, no_progress
from labelprop.parallel import in_parallel
from labelprop.usecases.ports import Cloud

_MOST_STRAGGLERS = 5


class ReadKind(Enum):
    LIST = auto()
    LOOK_UP = auto()
    POLL = auto()


@dataclass(frozen=True, slots=True)
class ServersRead:
    """The result of one read."""

    began: float
    servers: Mapping[int, Server]
    asked: Collection[Lookup] | None = None
    """The servers that were asked for, found or not. None for the whole list."""


def read_servers(
    cloud: Cloud, read: Read, selector: Selector, clock: Clock, progress: Progress = no_progress
) -> ServersRead:
    """Touches no cache, so it can run on any thread."""

    def look_up(lookup: Lookup) -> Server | None:
        server = cloud.server(lookup) if isinstance(lookup, int) else cloud.server_named(lookup)
        return server if server and selector.matches(server.labels) else None

    began = clock.steady()
    if read.is_whole:
        return ServersRead(began, cloud.servers(selector, progress))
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
    if len(missing) <= _MOST_STRAGGLERS:
        lookups += missing
    found.update((server.id, server) for server in in_parallel(look_up, lookups, threads=4) if server)
    return ServersRead(began, found, {*read.lookups, *read.newest})


class ServerCache:
    """The servers, each with the stamp of its read, and those that may have changed since.

    When two reads overlap, either may show the older state. So the one that arrives second is ignored, unless it
    is the only one that began after the server came into doubt.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._absent: set[Lookup] = set()
        self._doubted_at: dict[Lookup, float] = {}
        self._joined: set[Lookup] = set()
        self.known: dict[int, Server] = {}
        self.listed = NEVER
        self.stamps: dict[int, Stamp] = {}
        """For the servers that have been read since the last list."""
        self.failures: dict[ReadKind, str] = {}
        self.revision = 0

    @property
    def fleet(self) -> Fleet:
        return Fleet(
            self.known,
            self.failure,
            awaited=frozenset(self._doubted_at),
            listed=self.is_listed,
            absent=frozenset(self._absent),
            joined=frozenset(self._joined),
        )

    @property
    def failure(self) -> str:
        return next(iter(self.failures.values()), "")

    @property
    def is_listed(self) -> bool:
        return self.listed != NEVER

    def find(self, lookup: Lookup | None) -> Server | None:
        if isinstance(lookup, str):
            return next((server for server in self.known.values() if server.name == lookup), None)
        return None if lookup is None else self.known.get(lookup)

    def find_all(self, lookups: Iterable[Lookup]) -> dict[Lookup, Server]:
        return _pick(self.known, lookups)

    def doubt(self, lookup: Lookup, *, joined: bool = False) -> None:
        """Something has happened that our read of this server may not show. A read that begins later ends that."""
        self._doubted_at[lookup] = self._clock.steady()
        if joined:
            self._joined.add(lookup)
        self.revision += 1

    def drop_doubt(self, lookup: Lookup) -> None:
        self._doubted_at.pop(lookup, None)
        self._joined.discard(lookup)
        self.revision += 1

    def set_failure(self, kind: ReadKind, failure: str) -> None:
        """An empty one clears it."""
        if self.failures.get(kind, "") == failure:
            return
        self.revision += 1
        if failure:
            self.failures[kind] = failure
        else:
            del self.failures[kind]

    def take(self, read: ServersRead) -> None:
        stamp = Stamp(read.began, self._clock.steady())
        self.revision += 1
        if read.asked is not None:
            self._take_some(read.servers, read.asked, stamp)
        elif read.began >= self.listed.ended:
            self._take_list(read.servers, stamp)
        else:
            self._take_some(read.servers, list(self._doubted_at), stamp)

    def _take_list(self, servers: Mapping[int, Server], stamp: Stamp) -> None:
        self.listed = stamp
        self.stamps = {i: newer for i, newer in self.stamps.items() if newer.ended > stamp.began}
        self._absent.clear()
        for lookup, doubted_at in list(self._doubted_at.items()):
            if doubted_at <= stamp.began:
                self.drop_doubt(lookup)
        from_list = {i: self._same_object(server) for i, server in servers.items() if i not in self.stamps}
        self.known = from_list | {i: self.known[i] for i in self.stamps if i in self.known}

    def _take_some(self, servers: Mapping[int, Server], asked: Collection[Lookup], stamp: Stamp) -> None:
        before = self.find_all(asked)
        found = _pick(servers, asked)
        for lookup in asked:
            old = before.get(lookup)
            last_read = self._stamp_of(old.id).ended if old else -inf
            if stamp.began < self._doubted_at.get(lookup, last_read):
                continue
            self.drop_doubt(lookup)
            server = found.get(lookup)
            if old and old != server:
                self.known.pop(old.id, None)
                self.stamps[old.id] = stamp
            if server:
                self._store(server, stamp)
                self._absent.discard(lookup)
            else:
                self._absent.add(lookup)
        for server in servers.values():  # Some were not asked for, and happened to be on the same pages.
            if stamp.began >= self._stamp_of(server.id).ended:
                self._store(server, stamp)

    def _stamp_of(self, server_id: int) -> Stamp:
        return self.stamps.get(server_id, self.listed if server_id in self.known else NEVER)

    def _store(self, server: Server, stamp: Stamp) -> None:
        self.known[server.id] = self._same_object(server)
        self.stamps[server.id] = stamp

    def _same_object(self, server: Server) -> Server:
        """An unchanged server keeps its object, so that its Node's remembered plan still fits."""
        known = self.known.get(server.id)
        return known if known is not None and known == server else server


def _pick(servers: Mapping[int, Server], lookups: Iterable[Lookup]) -> dict[Lookup, Server]:
    by_either: dict[Lookup, Server] = {server.name: server for server in servers.values()}
    by_either.update(servers.items())
    return {lookup: by_either[lookup] for lookup in lookups if lookup in by_either}
