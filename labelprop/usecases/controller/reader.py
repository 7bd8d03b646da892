"""The controller's reader. It reads Hetzner on threads, so drift is repaired even while Hetzner hangs.

It makes the list of all servers, the poll for the exclusion, look-ups of single servers, and reads of the
load balancers. One of each kind can be under way, so a join never queues behind a long list. Each must fit the
budget, and backs off after a failure. `core.planning.pacing` says when each is due.
"""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import TypeVar

from loguru import logger

from labelprop.clock import Backoff
from labelprop.core.budget import PROMPT_COST, Purpose, Quota, pages
from labelprop.core.errors import ApiFailure
from labelprop.core.labels.selector import Selector
from labelprop.core.model import Balancers, Lookup
from labelprop.core.plan import BalancerNeed, Needs
from labelprop.core.planning import pacing
from labelprop.core.planning.freshness import is_server_fresh
from labelprop.core.problems import Problem, Reason
from labelprop.core.reads import Read
from labelprop.core.schedule import format_duration
from labelprop.core.text import count
from labelprop.usecases.controller.follower import Follower
from labelprop.usecases.controller.pod_reader import PodReader
from labelprop.usecases.controller.work_queue import WorkQueue
from labelprop.usecases.engine.balancers import BalancersRead, read_balancers
from labelprop.usecases.engine.limiter import PROBE_AFTER
from labelprop.usecases.engine.parts import Engine
from labelprop.usecases.engine.reader import WHOLE_LIST, Reader
from labelprop.usecases.engine.servers import ReadKind, ServersRead, read_servers
from labelprop.usecases.ports import Cloud

Result = TypeVar("Result")


@dataclass
class _Slot:
    """The place for one read of one kind."""

    backoff: Backoff
    is_busy: bool = False
    refusal: str | None = None
    """Why the read that is due cannot be paid for."""
    requests: int = 0
    """What the last read cost, retries included."""


class BackgroundReader(Reader):
    def __init__(
        self, engine: Engine, work: WorkQueue, fence: Callable[[], None], follower: Follower | None
    ) -> None:
        super().__init__(engine)
        self._engine = engine
        self._work = work
        self._fence = fence
        self._follower = follower

        self._list = _Slot(Backoff(self._clock))
        self._next_list = 0.0
        self._told_interval = engine.config.schedule.seconds
        self.is_pass_due = True
        self.pass_began: float | None = None
        """Set from the start of a list until the leader has finished its pass."""

        self._poll = _Slot(Backoff(self._clock))
        self._last_poll = -inf
        self._poll_pages = 1

        self._look_up = _Slot(Backoff(self._clock))
        self._join_read = pacing.JoinRead()
        self._doubted = 0
        self._doubts_grew_at = 0.0

        self._balancers = _Slot(Backoff(self._clock))
        self._while_held = Backoff(self._clock, first=1, longest=120)
        self._next_audit = 0.0
        self._balancer_failure = ""

        self._pods = PodReader(engine, work)
        self._probe = _Slot(Backoff(self._clock, first=PROBE_AFTER, longest=PROBE_AFTER))

    @property
    def is_listing(self) -> bool:
        return self._list.is_busy

    @property
    def problems(self) -> list[Problem]:
        refusals = (slot.refusal for slot in (self._list, self._look_up, self._balancers))
        problems = [Problem(Reason.BUDGET_SPENT, refusal) for refusal in refusals if refusal]
        if self._balancer_failure and not self._balancers.refusal:
            problems.append(Problem(Reason.HETZNER_FAILED, self._balancer_failure, "load balancers"))
        return problems

    def request(self, needs: Needs, *, has_backlog: bool = False) -> None:
        """Starts what the plan needs and what the clock calls for. Only the list of Nodes is waited for."""
        self._look_up_if_due(needs)
        self._list_if_due()
        self._poll_if_due()
        self._read_balancers_if_due(needs.balancers)
        self._probe_if_due()
        self._pods.request(needs.workloads)
        if needs.node_list:
            self._list_nodes_again()

    def hurry_balancers(self) -> None:
        """Something has happened that may give a held Node a successor."""
        self._while_held.reset()

    # All servers: on the schedule, and no more often than the budget allows.

    def _list_if_due(self) -> None:
        if self.pass_began is not None or not (
            self.is_pass_due and self._is_due(self._list, self._next_list)
        ):
            return
        cost = self._limiter.pass_cost
        if not self._limiter.refusal(Purpose.PASS, cost):
            self._state.memory.refresh()  # Before the servers, which must not be older than a latch in it.
            self._engine.recall_requests()
        began = self._clock.steady()
        job = self._servers_job(WHOLE_LIST, self._state.config.server_selector)
        if self._start(self._list, Purpose.PASS, cost, job, partial(self._listed, began)):
            self.is_pass_due = False
            self.pass_began = began

    def _listed(self, began: float, result: ServersRead | ApiFailure) -> None:
        self._take_servers(ReadKind.LIST, result)
        if isinstance(result, ApiFailure):
            self.is_pass_due = True
        pace = self._limiter.pace
        self._next_list = pacing.next_list_at(began, self._list.requests, self._limiter.budget, pace)
        if pace.interval > self._told_interval and self._state.servers.is_listed:
            self._told_interval = pace.interval
            message = (
                f"a pass over {count(len(self._state.servers.known), 'server')} costs "
                f"{count(pace.cost, 'request')}, so passes are stretched to one every "
                f"{format_duration(pace.interval)} to fit hetzner.budget."
            )
            if pace.poll_interval:
                message += f" Exclusions are read every {format_duration(pace.poll_interval)}."
            logger.warning(message)

    # The servers that carry the exclusion: between lists that are far apart.

    def _poll_if_due(self) -> None:
        pace = self._limiter.pace
        if not pace.poll_interval or (self.pass_began and not self._state.servers.is_listed):
            self._last_poll = self.pass_began or self._last_poll  # So far the lists do this job.
        elif self._is_due(self._poll, pacing.next_poll_at(self._last_poll, self._poll_pages, pace)):
            job = self._servers_job(WHOLE_LIST, pacing.poll_selector(self._state.config))
            if self._start(self._poll, Purpose.PASS, self._poll_pages, job, self._polled):
                self._last_poll = self._clock.steady()

    def _polled(self, result: ServersRead | ApiFailure) -> None:
        if isinstance(result, ApiFailure):
            self._take_servers(ReadKind.POLL, result)
            return
        state = self._state
        self._poll_pages = pages(len(result.servers))
        self._take_servers(ReadKind.POLL, ServersRead(result.began, result.servers, asked=()))
        nodes = state.nodes.objects.values()
        for lookup in pacing.missing_from_poll(
            result.servers.values(), nodes, state.servers.fleet, state.config
        ):
            state.servers.doubt(lookup)

    # Single servers: at once for one joining Node, and a page at a time for a wave of them.

    def _look_up_if_due(self, needs: Needs) -> None:
        if len(needs.servers) > self._doubted:
            self._doubts_grew_at = self._clock.steady()
        self._doubted = len(needs.servers)
        if needs.joining:
            self._look_up_joining(needs.joining)
        elif not needs.servers:
            self._look_up.refusal = None
            self._state.servers.set_failure(ReadKind.LOOK_UP, "")
        elif self._state.servers.is_listed or not self.is_listing:
            # Others' changes to many Nodes, such as a `sync` run by hand, are read when they have come to an end.
            due = self._doubts_grew_at + pacing.GATHER if len(needs.servers) > 1 else 0
            if self._is_due(self._look_up, due):
                self._start_look_up(Purpose.SPARE, self._cheapest(needs.servers, joining=False))

    def _look_up_joining(self, lookups: Collection[Lookup]) -> None:
        now = self._clock.steady()
        in_wave = pacing.is_wave(self._state.joins, now, self._limiter.budget)
        if in_wave and self._accept_recent_reads(lookups):
            return
        if not self._is_due(self._look_up, self._join_read.next_batch_at if in_wave else 0):
            return
        if self._start_look_up(Purpose.JOIN, self._cheapest(lookups, joining=True)):
            self._join_read = self._join_read.followed_by(now, in_wave=in_wave)

    def _accept_recent_reads(self, lookups: Collection[Lookup]) -> bool:
        """In a wave, a read from the last minute will do for a joining Node. True if there was one for any."""
        servers = self._state.servers
        stamps = self._state.stamps()
        recent = [lookup for lookup, s in servers.find_all(lookups).items() if is_server_fresh(s.id, stamps)]
        for lookup in recent:
            servers.drop_doubt(lookup)
        return bool(recent)

    def _start_look_up(self, purpose: Purpose, read: Read) -> bool:
        job = self._servers_job(read, self._state.config.server_selector)
        then = partial(self._take_servers, ReadKind.LOOK_UP)
        return self._start(self._look_up, purpose, read.cost, job, then, urgent=True)

    # Load balancers: before a take-out, while one is held, and for the Services that are due.

    def _read_balancers_if_due(self, need: BalancerNeed) -> None:
        if self._balancers.is_busy:
            return
        self._balancers.refusal = None
        services = self._state.services
        if need is BalancerNeed.NONE:  # Or the next take-out, hours later, would start with an old failure.
            self._state.balancers.set_failure("")
            self._while_held.reset()
        elif self._read_for_take_outs(is_awaited=need is BalancerNeed.AWAITED):
            return
        if self._follower and services.objects and not services.failure:
            self._read_for_services(self._follower)
        elif need is BalancerNeed.NONE:
            self._balancer_failure = ""

    def _read_for_take_outs(self, *, is_awaited: bool) -> bool:
        """False when no such read is due."""
        if not self._is_due(self._balancers, 0 if is_awaited else self._while_held.until):
            return False
        if self._start_balancers(None, self._state.balancers.list_cost, (), urgent=is_awaited):
            self._while_held.fail()
        elif is_awaited:
            # Treat the budget's refusal as a failed read, so that the take-out is held and other changes go on.
            self._state.balancers.set_failure(self._balancers.refusal or "")
        else:
            self._balancers.refusal = None  # The hold is reported already.
        return True

    def _read_for_services(self, follower: Follower) -> None:
        if not self._is_due(self._balancers, min(self._next_audit, follower.next_due)):
            return
        now = self._clock.steady()
        names = follower.due(now)
        is_audit = now >= self._next_audit
        list_cost = self._state.balancers.list_cost
        found = self._state.snapshot().balancers or Balancers()
        ids = {balancer.id for name in names for balancer in found.by_service.get(name, ())}
        # Only a whole list shows whether HCCM is still at work on other Services.
        is_whole = is_audit or follower.needs_list(names) or not len(names) <= len(ids) <= list_cost
        is_missed = follower.is_missed(names)
        # Routine looks leave a third of the spare share to the changes that HCCM would miss.
        margin = PROMPT_COST if is_missed else self._limiter.budget.spare(*self._limiter.pace) // 3
        if is_whole:
            self._start_balancers(None, list_cost + margin, names)
        else:
            self._start_balancers(ids, len(ids) + margin, names)
        if not (is_missed or is_audit):
            self._balancers.refusal = None

    def _start_balancers(
        self, ids: Collection[int] | None, cost: int, services: Collection[str], *, urgent: bool = False
    ) -> bool:
        job = partial(read_balancers, clock=self._clock, ids=ids)
        then = partial(self._balancers_read, services)
        return self._start(self._balancers, Purpose.SPARE, cost, job, then, urgent=urgent)

    def _balancers_read(self, services: Collection[str], result: BalancersRead | ApiFailure) -> None:
        cache = self._state.balancers
        moved_at = cache.moved_at
        self._state.take_balancers(result)
        self._balancer_failure = cache.failure
        if isinstance(result, ApiFailure):
            return
        if cache.moved_at != moved_at:
            self.hurry_balancers()
        if result.is_whole:
            self._next_audit = pacing.next_audit_at(result.began, cache.list_cost, self._limiter.pace)
        elif None in result.balancers.values():
            self._next_audit = 0  # It may have been replaced, which only a list can tell.
            return
        if self._follower:
            self._follower.was_read(services, result)

    # One request a minute, while the project runs low and work waits for it to recover.

    def _probe_if_due(self) -> None:
        slots = (self._list, self._poll, self._look_up, self._balancers)
        if any(slot.is_busy for slot in slots) or not any(slot.refusal for slot in slots):
            return
        if self._is_due(self._probe, self._limiter.probe_at):
            selector = self._state.config.server_selector
            self._start(
                self._probe,
                Purpose.PASS,
                1,
                lambda cloud: next(cloud.newest_servers(selector)),
                lambda _: None,
            )

    # What all kinds share.

    def _servers_job(self, read: Read, selector: Selector) -> Callable[[Cloud], ServersRead]:
        return partial(read_servers, read=read, selector=selector, clock=self._clock)

    def _is_due(self, slot: _Slot, at: float) -> bool:
        """If it is not due yet, the loop is woken when it will be."""
        at = max(at, slot.backoff.until)
        if self._clock.steady() < at:
            self._work.wake_at(at)
            return False
        return not slot.is_busy

    def _start(
        self,
        slot: _Slot,
        purpose: Purpose,
        cost: int,
        job: Callable[[Cloud], Result],
        then: Callable[[Result | ApiFailure], None],
        *,
        urgent: bool = False,
    ) -> bool:
        """`job` runs on a thread, and `then` on the loop. False when the budget refuses."""
        attempts = itertools.count()  # Safe to advance from the job's threads.

        def before_request(_: Quota | None) -> None:
            self._fence()
            next(attempts)

        def finish(result: Result | ApiFailure) -> None:
            slot.is_busy = False
            slot.requests = next(attempts)
            if isinstance(result, ApiFailure):
                self._engine.metrics.count_failure("hetzner")
                slot.backoff.fail(result.retry_after)
            else:
                slot.backoff.reset()
            then(result)

        slot.refusal = self._limiter.refusal(purpose, cost, urgent=urgent)
        if slot.refusal:
            return False
        slot.is_busy = True
        self._work.start(partial(job, self._limiter.cloud(purpose, before_request)), finish)
        return True
