"""Gives a joining Node its first keys, and repairs drift, without waiting for a pass.

Those changes need only the Node's own server: not the lock, the pods or the memory. The lane caches no server. For each
batch it notes the Nodes as they are, then reads their servers, and then patches. A Node that has changed meanwhile
refuses the patch, and goes into the next batch. Changes that need the lock are handed to a pass.

Joins and repairs have a queue and a thread each, so that neither waits for the other.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

from labelprop.clock import Stopwatch
from labelprop.controller.lookups import Allowance, find_servers
from labelprop.controller.shared import NodeQueue, Shared
from labelprop.model.budget import Purpose
from labelprop.model.errors import ApiFailure, Overtaken
from labelprop.model.history import Author
from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.objects import Fleet, Node
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.problems import Problem, Reason
from labelprop.parallel import in_background, in_parallel
from labelprop.planning.match import lookups_for
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.patch import Outcome, patch
from labelprop.reconcile.world import check_age
from labelprop.reconcile.write import THREADS
from labelprop.safety.joins import (
    drifted_keys,
    lost_values,
    plan_backed_off,
    plan_put_backs,
    plan_without_lock,
)
from labelprop.transport import Backoff

PATIENCE = 5
"""For a repair, a read of Hetzner that takes more seconds than this counts as failing."""
_RETRY = 1
_STANDBY_PAUSE = 0.2
_BACKED_OFF = (Reason.WRITE_FAILED, Reason.CONTESTED)


@dataclass(frozen=True)
class Line:
    """One kind of work, and its pace."""

    name: str
    purpose: Purpose
    queue: NodeQueue = field(default_factory=NodeQueue)
    allowance: Allowance = field(default_factory=Allowance)
    backoff: Backoff = field(default_factory=partial(Backoff, longest=10))


class FastLane:
    def __init__(self, shared: Shared, stop: threading.Event) -> None:
        self._shared = shared
        self._stop = stop
        self.joins = Line("joins", Purpose.JOIN)
        self.repairs = Line("repairs", Purpose.URGENT)
        self._lost: dict[str, Mapping[Key, str]] = {}
        """By Node, the values that it had before its keys drifted."""
        self._mutex = threading.Lock()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        """Called by the watch, on a standby too. A replica that takes over then knows which Nodes are waiting."""
        is_same = old is not None and new is not None and old.uid == new.uid
        with self._mutex:
            earlier = self._lost.pop(old.name, {}) if old else {}
            if old and new and is_same and (lost := lost_values(old, new, earlier)):
                self._lost[new.name] = lost
        if new is None:
            return
        if old is None or not is_same or old.provider_id != new.provider_id:
            self.joins.queue.add([new.name])
        elif _calls_for_a_look(old, new):
            line = self.joins if new.is_joining(self._shared.cluster.now()) else self.repairs
            line.queue.add([new.name])

    def serve(self, line: Line) -> None:
        """Runs on its own thread until the controller stops."""
        while not self._stop.is_set():
            if not (names := line.queue.take(timeout=1)):
                continue
            if not self._shared.is_leading():
                line.queue.add(self._still_waiting(names), after=_STANDBY_PAUSE)
            elif pause := line.allowance.wait:
                line.queue.add(names)
                self._stop.wait(pause)
            else:
                self._batch(line, names)

    def _still_waiting(self, names: Collection[str]) -> list[str]:
        now = self._shared.cluster.now()
        nodes = filter(None, map(self._shared.nodes.get, names))
        return [node.name for node in nodes if node.is_joining(now) or drifted_keys(node)]

    def _batch(self, line: Line, names: Collection[str]) -> None:
        shared = self._shared
        seen = self._snapshot(shared.nodes.copy(), Fleet(listed=False))
        nodes = [seen.nodes[name] for name in names if name in seen.nodes]
        backed_off = {node.name: plan for node in nodes if (plan := plan_backed_off(node, seen))}
        self._finish(line, backed_off.values())
        if not (nodes := [node for node in nodes if node.name not in backed_off]):
            return

        names = [node.name for node in nodes]
        read = self._read(line, nodes)
        shared.report.set_problems(line.name, [read] if isinstance(read, Problem) else [])
        if isinstance(read, Problem):
            self._put_back(line)
            line.queue.add(names, after=line.backoff.fail())
            return
        line.backoff.reset()
        self._finish(line, self._write(line, plan_without_lock(self._snapshot(seen.nodes, read), names)))

    def _read(self, line: Line, nodes: Collection[Node]) -> Fleet | Problem:
        spending = self._shared.spending
        config = self._shared.config.current
        wanted = lookups_for((node for node in nodes if not node.paused), config)
        if not wanted:
            return Fleet(listed=False)
        if refusal := spending.refusal(line.purpose, 1, config):
            return Problem(Reason.BUDGET_SPENT, refusal)
        cloud = spending.cloud(line.purpose, line.allowance.spend)
        reading = in_background(partial(find_servers, cloud, wanted, config))
        while not wait([reading], PATIENCE).done:
            self._put_back(line)
        try:
            found = reading.result()
        except ApiFailure as failure:
            self._shared.metrics.count_failure("hetzner")
            return Problem(Reason.HETZNER_FAILED, str(failure))
        servers = {server.id: server for server in found.values()}
        return Fleet(servers, listed=False, absent=frozenset(wanted - found.keys()))

    def _put_back(self, line: Line) -> None:
        """Restores drifted values while Hetzner cannot be read.

        The Nodes stay in the queue, so each is checked against its server once Hetzner answers.
        """
        if line is self.repairs:
            with self._mutex:
                lost = dict(self._lost)
            plan = plan_put_backs(self._snapshot(self._shared.nodes.copy(), Fleet(listed=False)), lost)
            written = self._write(line, replace(plan, nodes=tuple(plan.writes)))
            self._shared.report.took_lane(Plan(tuple(written)), finished=())
            line.queue.add((node_plan.node.name for node_plan in written), after=_RETRY)

    def _snapshot(self, nodes: Mapping[str, Node], fleet: Fleet) -> Snapshot:
        shared = self._shared
        seen = Snapshot(
            shared.config.current,
            shared.cluster.now(),
            nodes,
            replace(fleet, is_ours=shared.report.has_matched),
            list(shared.services.copy().values()),
            installation=shared.cluster.installation(),
        )
        return shared.repeats.added_to(seen)

    def _write(self, line: Line, plan: Plan) -> list[NodePlan]:
        """Patches the plan's Nodes, and returns what became of each.

        A Node whose patch met a conflict is left out, and goes back into the queue.
        """
        shared = self._shared
        plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
        attempt = partial(self._patch, fence=partial(self._fence, Stopwatch()))
        for outcome in in_parallel(attempt, [] if shared.dry_run else plan.writes, THREADS):
            name = outcome.plan.node.name
            if outcome.node:
                shared.nodes.store(name, outcome.node.version, outcome.node)
            if outcome.is_conflict:
                line.queue.add([name])
                del plans[name]
            else:
                shared.wrote(outcome.plan)
                plans[name] = outcome.plan
        return list(plans.values())

    def _patch(self, node_plan: NodePlan, fence: Callable[[], None]) -> Outcome:
        try:
            return patch(self._shared.cluster, node_plan, fence, Author())
        except Overtaken:
            return Outcome(node_plan, node_plan.node)

    def _fence(self, since_verdict: Stopwatch) -> None:
        if not self._shared.is_leading():
            raise Overtaken("this replica no longer leads.")
        check_age(since_verdict.seconds)

    def _finish(self, line: Line, plans: Collection[NodePlan]) -> None:
        """Reports on these Nodes, queues failed writes again, and hands deferred changes to a pass."""
        report = self._shared.report
        again = (p for p in plans if any(problem.reason in _BACKED_OFF for problem in p.problems))
        line.queue.add((node_plan.node.name for node_plan in again), after=_RETRY)
        left = {p.node.name: {change.key for change in p.deferred} for p in plans}
        self._shared.wake_pass(name for name, keys in left.items() if not keys <= report.held_keys(name))
        report.took_lane(Plan(tuple(plans)), finished=[name for name, keys in left.items() if not keys])


def _calls_for_a_look(old: Node, new: Node) -> bool:
    """Whether the lane has work on this Node. A lost exclusion does not count, since only a pass may set it."""
    if drifted_keys(new).keys() - {EXCLUDE}:
        return True
    if old.owned != new.owned:  # A labelprop wrote this, unless our record is gone altogether.
        return new.owned is None
    if new.gated and not old.gated:
        return True
    # Under `hetzner.match: name`, a Node's addresses decide whether it has a server.
    states = attrgetter("paused", "addresses") if new.awaits_first_keys else attrgetter("paused")
    return bool(states(old) != states(new))
