"""Which of the controller's reads are due, and when. Times are in seconds on one steady clock."""

from collections.abc import Collection, Iterator, Sequence
from math import inf
from typing import NamedTuple

from labelprop.core.budget import HOUR, JOIN_SHARE, Budget, Pace
from labelprop.core.config import Config
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.labels.ownership import readable_claims
from labelprop.core.labels.selector import Requirement, Selector
from labelprop.core.model import Fleet, Lookup, Node, Server
from labelprop.core.planning.match import lookup_for

BURST = 5
"""Above this many joins a second, their servers are read in batches."""
GATHER = 0.5
"""How long look-ups are left to collect before a batch is read."""
LONGEST_GATHER = 5
"""While a wave of joins lasts, the time between its batches doubles, up to this."""
JOINS_COUNT_FOR = 10 * 60

AUDIT_PASSES = 20
LONGEST_AUDIT = 5 * 60


def next_list_at(began: float, requests: int, budget: Budget, pace: Pace) -> float:
    """The earliest time for the list after this one. Its retries are paid for too: they put the next one off."""
    polls = HOUR / pace.poll_interval if pace.poll_interval else 0
    return began + budget.shortest_interval(max(1, requests), polls)


def next_poll_at(last: float, pages: int, pace: Pace) -> float:
    """A poll of several pages comes less often, so that polls keep to their share."""
    return last + pace.poll_interval * pages if pace.poll_interval else inf


def next_audit_at(last: float, pages: int, pace: Pace) -> float:
    """When all load balancers are next compared with their Services, whether or not anything has changed."""
    return last + min(AUDIT_PASSES * pace.interval, LONGEST_AUDIT) * pages


def poll_selector(config: Config) -> Selector:
    """The servers that carry the exclusion. It steers traffic, so they are polled when lists are far apart."""
    carries = Requirement(config.codec.encode(EXCLUDE), "exists")
    return Selector(requirements=(*config.server_selector.requirements, carries))


def missing_from_poll(
    polled: Collection[Server], nodes: Collection[Node], fleet: Fleet, config: Config
) -> Iterator[Lookup]:
    """The servers that should have been in a poll. Each has lost the label, or is gone: only a look-up tells."""
    key = config.codec.encode(EXCLUDE)
    carriers = _lookups(polled)
    known = _lookups(fleet.servers.values())
    expected = _lookups([server for server in fleet.servers.values() if key in server.labels])
    for node in nodes:
        lookup = lookup_for(node, config)
        if lookup is None or lookup in carriers:
            continue
        if lookup in expected:
            yield lookup
        elif node.excluded and not (lookup in known or fleet.lacks(lookup)):  # As after a restart.
            claim = readable_claims(node.owned).get(EXCLUDE)
            if claim and key in claim.sources:
                yield lookup


def is_wave(joins: Sequence[float], now: float, budget: Budget) -> bool:
    """Whether Nodes join in a burst, or so often that a request each would soon spend the joins' share.

    `joins` has the time of each, oldest first.
    """
    for newest in range(len(joins) - 1, BURST - 1, -1):
        if now >= joins[newest] + 2 * GATHER:
            break
        if joins[newest] - joins[newest - BURST] < 1:
            return True
    lately = sum(now < at + JOINS_COUNT_FOR for at in joins)
    return lately > max(BURST, budget.hourly * JOIN_SHARE / 2)


class JoinRead(NamedTuple):
    """The last read of joining Nodes' servers, and how long the next batch of a wave waits after it."""

    at: float = 0
    gather: float = GATHER

    @property
    def next_batch_at(self) -> float:
        return self.at + self.gather

    def followed_by(self, now: float, *, in_wave: bool) -> "JoinRead":
        goes_on = in_wave and now < self.at + 2 * LONGEST_GATHER
        return JoinRead(now, min(2 * self.gather, LONGEST_GATHER) if goes_on else GATHER)


def _lookups(servers: Collection[Server]) -> set[Lookup]:
    return {lookup for server in servers for lookup in (server.id, server.name)}
