"""When passes are far apart, asks Hetzner in between which servers carry the exclusion, since it steers traffic."""

from collections.abc import Callable
from functools import partial

from labelprop.core.budget import Purpose, pages
from labelprop.core.errors import ApiFailure
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.labels.ownership import readable_claims
from labelprop.core.labels.selector import Requirement, Selector
from labelprop.core.planning.match import lookup_for
from labelprop.core.reads import Read
from labelprop.usecases.controller.lane import Lane
from labelprop.usecases.engine import Engine
from labelprop.usecases.servers import Found, read_servers


class Polls:
    def __init__(self, engine: Engine, lane: Lane, on_change: Callable[[], None]) -> None:
        self._engine, self._servers, self._lane, self._on_change = engine, engine.servers, lane, on_change
        self._key = engine.config.codec.encode(EXCLUDE)
        narrowed = engine.config.server_selector.requirements
        self._selector = Selector(requirements=(*narrowed, Requirement(self._key, "exists")))
        self._last, self._cost = -float("inf"), 1

    def step(self, pass_started: float | None) -> None:
        clock, interval = self._engine.clock, self._engine.limiter.pace.poll_interval
        if not interval or (pass_started and not self._servers.is_listed):
            self._last = pass_started or self._last  # So far the passes do this job.
            return
        # A poll of several pages comes less often, so that polls keep to their share.
        if self._lane.is_due(self._last + interval * self._cost):
            read = partial(read_servers, read=Read(0), selector=self._selector, clock=clock)
            self._servers.in_use = True
            if self._lane.start(Purpose.PASS, self._cost, read, self._finish):
                self._last = clock.steady()

    def _finish(self, result: Found | ApiFailure) -> None:
        self._servers.failures["poll"] = str(result) if isinstance(result, ApiFailure) else ""
        if not isinstance(result, ApiFailure):
            self._cost = pages(len(result.servers))
            self._servers.take(Found(result.started, result.servers, answered=()))
            self._read_lifted(result)
        self._on_change()

    def _read_lifted(self, result: Found) -> None:
        """A server that the poll lacks may have lost the label, or may be gone. Only a look-up tells."""
        fleet = self._servers.fleet
        believed = {
            lookup for s in fleet.servers.values() if self._key in s.labels for lookup in (s.id, s.name)
        }
        carriers = {lookup for server in result.servers.values() for lookup in (server.id, server.name)}
        for node in self._engine.nodes.objects.values():
            lookup = lookup_for(node, self._engine.config)
            if lookup is None or lookup in carriers or not (node.excluded or lookup in believed):
                continue
            claim = readable_claims(node.owned).get(EXCLUDE)
            is_unread = not (self._servers.find(lookup) or fleet.lacks(lookup))  # As after a restart.
            if lookup in believed or (is_unread and claim and self._key in claim.sources):
                self._servers.want(lookup, Purpose.SPARE)
