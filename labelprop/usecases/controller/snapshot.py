"""The last known server labels: refreshed by full lists, and by look-ups for the Nodes that cannot wait."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from loguru import logger

from labelprop.core.budget import pages
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Fleet, Server
from labelprop.core.problems import Problem, Reason
from labelprop.core.schedule import format_duration
from labelprop.core.text import count
from labelprop.parallel import in_parallel
from labelprop.usecases.controller.backoff import Backoff
from labelprop.usecases.controller.ledger import Purpose
from labelprop.usecases.controller.parts import Parts
from labelprop.usecases.observe import read_server

BURST = 5
"""More wishes than this in a second are gathered before anything is read."""
GATHER = 0.5


class Snapshot:
    """A read replaces what we know only if it started after that arrived: of two that overlap, either may be older."""

    def __init__(self, parts: Parts, on_change: Callable[[], None]) -> None:
        self._ledger, self._config, self._inbox, self._monitor = (
            parts.ledger,
            parts.config,
            parts.inbox,
            parts.monitor,
        )
        self._on_change = on_change
        self._servers: dict[int, Server] = {}
        self._listed_at: float | None = None
        self._not_before: dict[int, float] = {}
        """When each of these servers was last wished for, or read by itself."""
        self._wanted: dict[int, Purpose] = {}
        self._wishes: deque[float] = deque(maxlen=BURST + 1)
        self._first_wish = 0.0
        self._failures = {"list": "", "look-up": ""}
        self._refusals: dict[str, str | None] = {}
        self._list_backoff, self._look_up_backoff = Backoff(), Backoff()
        self._looking_up = False
        self._next_list = 0.0
        self._told_interval = parts.config.schedule.seconds
        self.listing = False
        self.pass_due = True
        self.pass_started: float | None = None
        """Set from the start of a scheduled list until the loop has finished the pass."""

    @property
    def fleet(self) -> Fleet:
        failure = self._failures["list"] or self._failures["look-up"]
        return Fleet(self._servers, failure, frozenset(self._wanted), listed=self._listed_at is not None)

    @property
    def problems(self) -> list[Problem]:
        return [Problem(Reason.BUDGET_SPENT, refusal) for refusal in self._refusals.values() if refusal]

    def age(self, server_id: int) -> float:
        return time.monotonic() - self._not_before.get(server_id, self._listed_at or 0)

    def want(self, server_id: int, purpose: Purpose) -> None:
        """Forget this server until it has been read again."""
        now = self._not_before[server_id] = time.monotonic()
        self._servers.pop(server_id, None)
        if not self._wanted:
            self._first_wish = now
        if self._wanted.get(server_id) is not Purpose.JOIN:
            self._wanted[server_id] = purpose
        self._wishes.append(now)

    def step(self) -> None:
        if self.pass_due and self.pass_started is None:
            self._start_pass()
        if not self._wanted:
            self._refusals["look-up"] = None
            self._failures["look-up"] = ""
        elif not self._looking_up:
            self._start_look_ups()

    def _start_pass(self) -> None:
        now, due = time.monotonic(), max(self._next_list, self._list_backoff.until)
        if now < due:
            self._inbox.wake_at(due)
            return
        self._refusals["list"] = self._ledger.refusal(Purpose.PASS, self._ledger.pass_cost)
        if not self._refusals["list"]:
            self.pass_due, self.pass_started, self.listing = False, now, True
            done = partial(self._finish_pass, now, self._ledger.made[Purpose.PASS])
            self._inbox.start(partial(self._list, Purpose.PASS), done)

    def _finish_pass(self, started: float, made_before: int, result: dict[int, Server] | ApiFailure) -> None:
        self.listing = False
        cost = max(1, self._ledger.made[Purpose.PASS] - made_before)
        self._next_list = started + self._ledger.budget.shortest_interval(cost)
        self._note("list", self._list_backoff, result)
        if isinstance(result, ApiFailure):
            self.pass_due = True
            return
        self._take_list(started, result)
        if (interval := self._ledger.interval) > self._told_interval:
            self._told_interval = interval
            logger.warning(
                f"a pass over {count(len(result), 'server')} costs {count(self._ledger.pass_cost, 'request')}, so "
                f"passes are stretched to one every {format_duration(interval)} to fit hetzner.budget."
            )

    def _start_look_ups(self) -> None:
        joins = [server_id for server_id, purpose in self._wanted.items() if purpose is Purpose.JOIN]
        ids, purpose = (joins, Purpose.JOIN) if joins else (list(self._wanted), Purpose.SPARE)
        now, due = time.monotonic(), self._look_up_backoff.until
        if len(self._wishes) > BURST and self._wishes[-1] - self._wishes[0] < 1:
            # Joins wait a fixed time. Second looks can wait until the burst is over.
            due = max(due, (self._first_wish if joins else self._wishes[-1]) + GATHER)
        if now < due:
            self._inbox.wake_at(due)
            return
        list_cost = max(self._ledger.pass_cost, pages(len(self._servers) + len(ids)))
        self._refusals["look-up"] = self._ledger.refusal(purpose, min(len(ids), list_cost))
        if not self._refusals["look-up"]:
            self._looking_up, whole = True, list_cost < len(ids)
            job = partial(self._list, purpose) if whole else partial(self._look_up, ids, purpose)
            self._inbox.start(job, partial(self._finish_look_ups, now, None if whole else ids))

    def _finish_look_ups(
        self, started: float, ids: Sequence[int] | None, result: dict[int, Server] | ApiFailure
    ) -> None:
        self._looking_up, self._first_wish = False, started
        self._note("look-up", self._look_up_backoff, result)
        if isinstance(result, ApiFailure):
            return
        if ids is None:
            self._take_list(started, result)
        else:
            self._take_wanted(started, ids, result)

    def _note(self, kind: str, backoff: Backoff, result: object) -> None:
        self._on_change()
        if isinstance(result, ApiFailure):
            self._monitor.count_failure("hetzner")
            self._failures[kind] = str(result)
            backoff.fail(result.retry_after)
        else:
            self._failures[kind] = ""
            backoff.reset()

    def _take_wanted(self, started: float, ids: Sequence[int], found: Mapping[int, Server]) -> None:
        for server_id in ids:
            if server_id in self._wanted and started >= self._not_before[server_id]:
                del self._wanted[server_id]
                self._not_before[server_id] = time.monotonic()
                if server_id in found:
                    self._servers[server_id] = found[server_id]

    def _take_list(self, started: float, listed: Mapping[int, Server]) -> None:
        if started < (self._listed_at or 0):
            self._take_wanted(started, list(self._wanted), listed)
            return
        self._listed_at, self._ledger.pass_cost = time.monotonic(), pages(len(listed))
        newer = self._not_before = {i: at for i, at in self._not_before.items() if at > started}
        self._wanted = {i: purpose for i, purpose in self._wanted.items() if i in newer}
        known = self._servers
        # An unchanged server keeps its object, so that its Node's remembered plan still fits.
        self._servers = {i: known[i] if known.get(i) == s else s for i, s in listed.items() if i not in newer}
        self._servers.update((i, known[i]) for i in newer if i in known)

    def _list(self, purpose: Purpose) -> dict[int, Server]:
        def learn_cost(_: str, done: int, total: int) -> None:
            # Known early, a list that is larger than an hour's share is let through instead of cut off for ever.
            self._ledger.pass_cost = max(self._ledger.pass_cost, pages(total or done + 1))

        return self._ledger.cloud(purpose).servers(self._config.server_selector, learn_cost)

    def _look_up(self, ids: Sequence[int], purpose: Purpose) -> dict[int, Server]:
        read = partial(read_server, self._ledger.cloud(purpose), config=self._config)
        return {server.id: server for server in in_parallel(read, ids, threads=4) if server}
