"""When all servers are listed, and when Hetzner is asked in between which of them carry the exclusion."""

from collections.abc import Callable
from functools import partial

from loguru import logger

from labelprop.core.budget import HOUR, Purpose, pages
from labelprop.core.errors import ApiFailure
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.labels.ownership import readable_claims
from labelprop.core.labels.selector import Requirement, Selector
from labelprop.core.planning.match import lookup_for
from labelprop.core.reads import Read
from labelprop.core.schedule import format_duration
from labelprop.core.text import count
from labelprop.usecases.controller.reads import Lane
from labelprop.usecases.engine import Engine
from labelprop.usecases.servers import Found, read_servers


class Passes:
    def __init__(self, engine: Engine, lane: Lane, on_change: Callable[[], None]) -> None:
        self._engine, self._servers, self._lane, self._on_change = engine, engine.servers, lane, on_change
        self._exclusion_key = engine.config.codec.encode(EXCLUDE)
        self._next_list = self._last_read = 0.0
        self._poll_cost = 1
        self._told_interval = engine.config.schedule.seconds
        self.due = True
        self.started: float | None = None
        """Set from the start of a list until the loop has finished its pass."""

    @property
    def is_listed(self) -> bool:
        """Whether the pass that has started has its servers, and so is over once its plan has been applied."""
        return self.started is not None and not self._lane.busy

    def step(self) -> None:
        if self.started is not None:
            return
        limiter = self._engine.limiter
        if self.due and self._lane.is_due(self._next_list) and self._list():
            return
        # A poll of several pages comes less often, so that polls keep to their share.
        between_polls = (limiter.pace.poll_interval or 0) * self._poll_cost
        if between_polls and self._lane.is_due(self._last_read + between_polls):
            self._poll()

    def _list(self) -> bool:
        engine, limiter = self._engine, self._engine.limiter
        if not limiter.refusal(Purpose.PASS, limiter.pass_cost):
            engine.memory.refresh()  # Before the servers, which must not be older than a latch in it.
            engine.recall_requests()
        started = engine.clock.steady()
        done = partial(self._listed, started, limiter.made[Purpose.PASS])
        if not self._start(engine.config.server_selector, limiter.pass_cost, done):
            return False
        self.due, self.started = False, started
        return True

    def _listed(self, started: float, made_before: int, result: Found | ApiFailure) -> None:
        limiter = self._engine.limiter
        cost = max(1, limiter.made[Purpose.PASS] - made_before)
        if isinstance(result, ApiFailure):
            self._servers.failures["list"], self.due = str(result), True
        else:
            self._servers.failures.update(list="", poll="")
            self._servers.take(result)
            limiter.pass_cost = pages(len(result.servers))
            self._poll_cost = pages(sum(self._exclusion_key in s.labels for s in result.servers.values()))
        pace = limiter.pace
        # Retries are paid for too: they put the next pass off.
        polls = HOUR / pace.poll_interval if pace.poll_interval else 0
        self._next_list = started + limiter.budget.shortest_interval(cost, polls)
        if pace.interval > self._told_interval and self._servers.is_listed:
            self._told_interval = pace.interval
            polled = (
                f" Exclusions are read every {format_duration(pace.poll_interval)}."
                if pace.poll_interval
                else ""
            )
            logger.warning(
                f"a pass over {count(len(self._servers.known), 'server')} costs {count(pace.cost, 'request')}, so "
                f"passes are stretched to one every {format_duration(pace.interval)} to fit hetzner.budget.{polled}"
            )
        self._on_change()

    def _poll(self) -> None:
        narrowed = self._engine.config.server_selector
        selector = Selector(requirements=(*narrowed.requirements, Requirement(self._exclusion_key, "exists")))
        self._start(selector, self._poll_cost, self._polled)

    def _polled(self, result: Found | ApiFailure) -> None:
        self._servers.failures["poll"] = str(result) if isinstance(result, ApiFailure) else ""
        if not isinstance(result, ApiFailure):
            self._poll_cost = pages(len(result.servers))
            self._servers.take(Found(result.started, result.servers, answered=()))
            self._read_lifted(result)
        self._on_change()

    def _read_lifted(self, result: Found) -> None:
        """A server that the poll lacks may have lost the label, or may be gone. Only a look-up tells."""
        key, fleet = self._exclusion_key, self._servers.fleet
        believed = {lookup for s in fleet.servers.values() if key in s.labels for lookup in (s.id, s.name)}
        carriers = {lookup for server in result.servers.values() for lookup in (server.id, server.name)}
        for node in self._engine.nodes.objects.values():
            lookup = lookup_for(node, self._engine.config)
            if lookup is None or lookup in carriers or not (node.excluded or lookup in believed):
                continue
            claim = readable_claims(node.owned).get(EXCLUDE)
            is_unread = not (self._servers.find(lookup) or fleet.lacks(lookup))  # As after a restart.
            if lookup in believed or (is_unread and claim and key in claim.sources):
                self._servers.want(lookup, Purpose.SPARE)

    def _start(self, selector: Selector, cost: int, then: Callable[[Found | ApiFailure], None]) -> bool:
        self._servers.in_use = True
        read = partial(read_servers, read=Read(cost), selector=selector, clock=self._engine.clock)
        if has_started := self._lane.start(Purpose.PASS, cost, read, then):
            self._last_read = self._engine.clock.steady()
        return has_started
