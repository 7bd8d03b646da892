"""Keeps load balancers' targets in step with their Services, through HCCM."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from labelprop.core.balancers.prompts import Verdict, judge, parse_record, postponed, sharers
from labelprop.core.balancers.targets import hccm_notices, match_balancers, server_ids
from labelprop.core.budget import PROMPT_COST, pages
from labelprop.core.errors import ApiFailure
from labelprop.core.model import LoadBalancer, Node, Server, Service
from labelprop.core.plan import Prompt
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.controller.backoff import Backoff
from labelprop.usecases.controller.cache import still_current
from labelprop.usecases.controller.ledger import Purpose
from labelprop.usecases.controller.membership import Membership
from labelprop.usecases.controller.parts import Parts
from labelprop.usecases.follow import send_prompt

QUIET = 0.3
LONGEST_GATHER = 1.2
"""Changes make one update once none has come for QUIET, or this long after the first."""
GRACE = 5
"""What HCCM gets for a change that it notices by itself."""
AUDIT_PASSES = 20
LONGEST_AUDIT = 5 * 60
"""Every target is compared after that many intervals or this long, whichever is sooner, for each page."""
RETRY = 30


class _Due(NamedTuple):
    at: float
    gathering_since: float | None = None
    """Set when HCCM would miss the change. Such a look comes before any other in the budget."""


class Follower:
    def __init__(self, parts: Parts, on_change: Callable[[], None]) -> None:
        self._cluster, self._ledger, self._nodes, self._services = (
            parts.cluster,
            parts.ledger,
            parts.nodes,
            parts.services,
        )
        self._inbox, self._monitor, self._dry_run, self._on_change = (
            parts.inbox,
            parts.monitor,
            parts.dry_run,
            on_change,
        )
        self._membership = Membership()
        self._balancers: dict[int, LoadBalancer] = {}
        self._matched: dict[str, LoadBalancer] = {}
        self._due: dict[str, _Due] = {}
        self._to_judge: dict[str, None] = {}
        self._confirmed: dict[str, str | None] = {}
        """The annotation under which each Service was last seen to be right."""
        self._next_audit, self._reading, self._backoff = 0.0, False, Backoff()
        self._trouble: Problem | None = None
        self.verdicts: dict[str, Verdict] = {}
        self.targets: dict[str, set[int]] = {}
        """The servers that were seen to be targets, and have been expected ever since."""
        for service in self._services.objects.values():
            self._membership.change_service(None, service, self._nodes.objects.values())

    @property
    def problems(self) -> list[Problem]:
        found = (problem for verdict in self.verdicts.values() for problem in verdict.problems)
        return [*filter(None, [self._trouble]), *(p for p in found if p.reason is not Reason.TARGETS_PENDING)]

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        now = time.monotonic()
        for service in self._membership.change_node(name, new):
            due = self._due.get(service)
            if old and old.server_id and service in self.targets:
                self.targets[service].discard(old.server_id)
            if hccm_notices(old, new):
                self._look(service, GRACE)
            else:
                since = (due and due.gathering_since) or now
                self._due[service] = _Due(min(now + QUIET, since + LONGEST_GATHER), since)
            self._to_judge.pop(service, None)

    def service_changed(self, name: str, old: Service | None, new: Service | None, ours: bool) -> None:
        self._membership.change_service(old, new, self._nodes.objects.values())
        if ours:
            return
        self._to_judge.pop(name, None)
        if new:
            self._look(name, GRACE)
        else:
            for known in (self._due, self._confirmed, self._matched, self.targets, self.verdicts):
                known.pop(name, None)

    def step(self, servers: Collection[Server]) -> list[Prompt]:
        """Returns the prompts that were sent."""
        if not self._services.objects:
            self._set_trouble(None)
        elif not self._reading:
            self._start_read()
        if not self._to_judge:
            return []
        shared, sent = sharers(list(self._services.objects.values()), self._matched), list[Prompt]()
        turn_ends = time.monotonic() + 0.05
        while self._to_judge and time.monotonic() < turn_ends:
            name, _ = self._to_judge.popitem()
            sent += self._settle(self._services.objects[name], shared.get(name, ()), servers)
        self._on_change()
        self._inbox.wake_at(0)
        return sent

    def _look(self, name: str, after: float) -> None:
        """Puts off any look that is due sooner, unless that one is for a change that HCCM would miss."""
        if not (name in self._due and self._due[name].gathering_since):
            self._due[name] = _Due(time.monotonic() + after)

    def _start_read(self) -> None:
        now = time.monotonic()
        names = [name for name, due in self._due.items() if due.at <= now]
        audit = now >= self._next_audit
        if not (names or audit) or not self._backoff.is_over:
            self._inbox.wake_at(
                max(self._backoff.until, min([self._next_audit, *(d.at for d in self._due.values())]))
            )
            return
        ids = {self._matched[name].id for name in names if name in self._matched}
        list_cost = pages(len(self._balancers))
        whole = audit or len(ids) < len(names) or len(ids) > list_cost
        urgent = any(self._due[name].gathering_since for name in names)
        cost = (list_cost if whole else len(ids)) + (PROMPT_COST if urgent else self._ledger.spare // 3)
        if refusal := self._ledger.refusal(Purpose.SPARE, cost):
            if urgent or audit:
                self._set_trouble(Problem(Reason.BUDGET_SPENT, refusal))
            return
        self._reading = True
        self._inbox.start(
            partial(self._read, None if whole else ids), partial(self._finish_read, now, whole, names)
        )

    def _read(self, ids: Collection[int] | None) -> Mapping[int, LoadBalancer | None]:
        cloud = self._ledger.cloud(Purpose.SPARE)
        return cloud.balancers() if ids is None else {i: cloud.balancer(i) for i in ids}

    def _finish_read(
        self,
        started: float,
        whole: bool,
        names: Sequence[str],
        result: Mapping[int, LoadBalancer | None] | ApiFailure,
    ) -> None:
        self._reading = False
        if isinstance(result, ApiFailure):
            self._monitor.count_failure("hetzner")
            self._backoff.fail(result.retry_after)
            self._set_trouble(Problem(Reason.HETZNER_FAILED, str(result), "load balancers"))
            return
        self._backoff.reset()
        self._set_trouble(None)
        known = {**({} if whole else self._balancers), **result}
        self._balancers = {i: balancer for i, balancer in known.items() if balancer}
        services = self._services.objects
        self._matched = match_balancers(list(services.values()), self._balancers.values())
        if whole:
            period = min(AUDIT_PASSES * self._ledger.interval, LONGEST_AUDIT) * pages(len(self._balancers))
            self._next_audit = started + period
            names = [*names, *(name for name in services if name not in self._due)]
        elif None in result.values():
            self._next_audit = 0  # It may have been replaced, which only a list can tell.
            return
        for name in names:
            due = self._due.get(name)
            if name in services and (due is None or due.at <= started or due.gathering_since):
                self._due.pop(name, None)
                self._to_judge[name] = None

    def _settle(
        self, service: Service, shared_with: Collection[str], servers: Collection[Server]
    ) -> list[Prompt]:
        name, now = service.name, time.time()
        expected = [self._nodes.objects[node] for node in self._membership.expected(service)]
        if balancer := self._matched.get(name):
            self.targets[name] = set(balancer.targets.keys() & server_ids(expected))
        verdict = judge(
            service,
            expected,
            balancer,
            now,
            shared_with=shared_with,
            servers=servers,
            was_confirmed=self._confirmed.get(name, "") == service.prompted,
        )
        self.verdicts[name] = verdict
        if verdict.confirmed:
            self._confirmed[name] = service.prompted
        if verdict.prompt:
            return [] if self._dry_run else self._send(name, verdict, expected[0])
        if verdict.look_again:
            waited = now - parse_record(service.prompted).time
            self._look(name, min(verdict.look_again - now, max(1, 3 * waited)))
        return []

    def _send(self, name: str, verdict: Verdict, witness: Node) -> list[Prompt]:
        if self._ledger.refusal(Purpose.SPARE, PROMPT_COST):
            self.verdicts[name] = postponed(verdict, name)
            self._look(name, RETRY)
            return []
        self._look(name, 1)
        # Behind a silent watch, every Node that we still expect might have left.
        if not still_current(self._cluster, self._nodes, [witness.name], self._monitor):
            return []
        verdict = self.verdicts[name] = send_prompt(self._cluster, verdict)
        if verdict.prompt:
            self._services.store(name, verdict.prompt.service, ours=True)
            self._ledger.charge(Purpose.SPARE, PROMPT_COST)
            return [verdict.prompt]
        if any(problem.reason is Reason.WRITE_FAILED for problem in verdict.problems):
            self._monitor.count_failure("kubernetes")
            self._look(name, RETRY)
        return []

    def _set_trouble(self, trouble: Problem | None) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._on_change()
