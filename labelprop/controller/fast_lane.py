"""Gives a joining Node its first keys, and repairs drift, without waiting for a pass.

No rule ever holds those changes, so they need neither the lock, the pods nor the memory. The lane makes the same plan
as a pass that has no lock, writes what that allows, and leaves the rest to a real pass. One thread patches and another
reads Hetzner, so repairs go on while Hetzner hangs.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from labelprop.controller.shared import NodeQueue, Shared
from labelprop.model import kops
from labelprop.model.budget import Purpose
from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.objects import Balancers, Fleet, Lookup, Node, Server
from labelprop.model.ownership import Claim, claim_on, readable_claims
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.problems import ApiFailure, Problem, Reason
from labelprop.model.workloads import Workloads
from labelprop.parallel import in_parallel
from labelprop.planning.match import lookup_for, lookups_for
from labelprop.planning.planner import make_plan
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.world import FRESH_FOR, look_up
from labelprop.reconcile.write import THREADS, patch
from labelprop.transport import Backoff

BURST = 5
GATHER = 1
"""After BURST reads in as many seconds, joins gather for this long before each further read."""
_RETRY = 5


@dataclass
class FastLane:
    shared: Shared
    stop: threading.Event
    wake_pass: Callable[[Collection[str]], None]
    servers: Mapping[int, Server] = field(default_factory=dict)
    """The servers as they were last read, by the lane or by a pass."""

    def __post_init__(self) -> None:
        self._to_patch = NodeQueue()
        self._to_read = NodeQueue()
        self._read_for: dict[str, tuple[Node, float]] = {}
        """Each Node as it was when we began to look its server up, and when that was."""
        self._absent: frozenset[Lookup] = frozenset()
        self._read_ahead: dict[Lookup, tuple[Server, float]] = {}
        """Servers that were on the same pages as those of a wave of joins, and will probably join next."""

    def node_changed(self, old: Node | None, new: Node) -> None:
        has_joined = old is None or (old.uid, old.provider_id) != (new.uid, new.provider_id)
        if has_joined and lookup_for(new, self.shared.config.current) is not None:
            self._to_read.add([new.name])
        elif old is None or has_joined or _calls_for_a_look(old, new):
            self._to_patch.add([new.name])

    def keep_patching(self) -> None:
        while not self.stop.is_set():
            if (names := self._to_patch.take(timeout=1)) and self.shared.is_leading():
                self._patch(names)

    def keep_reading(self) -> None:
        reads: deque[float] = deque(maxlen=BURST)
        backoff = Backoff(longest=10)
        while not self.stop.is_set():
            if not (names := self._to_read.take(timeout=1)):
                continue
            if len(reads) == BURST and time.monotonic() < reads[0] + BURST + GATHER:
                self.stop.wait(reads[-1] + GATHER - time.monotonic())
                names |= self._to_read.take()
            problem = self._read(names)
            reads.append(time.monotonic())
            self.shared.report.set_problems("joins", [problem] if problem else [])
            if problem:
                self._to_read.add(names, after=backoff.fail())
            else:
                backoff.reset()
                self._to_patch.add(names)

    def _patch(self, names: Collection[str]) -> None:
        shared = self.shared
        seen = self._snapshot()
        drafts = {name: NodePlan(seen.nodes[name]) for name in names if name in seen.nodes}
        own = {name: {EXCLUDE, *readable_claims(draft.node.owned)} for name, draft in drafts.items()}
        drafts |= {node_plan.node.name: node_plan for node_plan in make_plan(seen, only=own).nodes}
        unsure = {name for name, draft in drafts.items() if self._needs_a_newer_read(draft, seen)}
        self._to_read.add(unsure)
        plans = {name: draft for name, draft in drafts.items() if name not in unsure}

        writing = [] if shared.dry_run else [node_plan for node_plan in plans.values() if node_plan.writes]
        for outcome in in_parallel(partial(patch, shared.cluster, fence=shared.fence), writing, THREADS):
            name = outcome.plan.node.name
            if outcome.node:
                shared.nodes.store(name, outcome.node.version, outcome.node)
            if outcome.is_conflict:
                self._to_patch.add([name])
                del plans[name]
            else:
                shared.wrote(outcome.plan)
                plans[name] = outcome.plan

        retries = (Reason.WRITE_FAILED, Reason.CONTESTED)
        failing = [
            name for name, p in plans.items() if any(problem.reason in retries for problem in p.problems)
        ]
        self._to_patch.add(failing, after=_RETRY)
        left = {name: keys for name, node_plan in plans.items() if (keys := _keys_left(node_plan))}
        self.wake_pass([name for name, keys in left.items() if not keys <= shared.report.held_keys(name)])
        shared.report.took_lane(Plan(tuple(plans.values())), plans.keys() - left.keys())

    def _snapshot(self) -> Snapshot:
        shared = self.shared
        seen = Snapshot(
            shared.config.current,
            shared.cluster.now(),
            shared.nodes.copy(),
            Fleet(self.servers, listed=False, absent=self._absent),
            list(shared.services.copy().values()),
            Balancers(),
            Workloads(),
            installation=shared.cluster.installation(),
            no_lock="the fast lane takes none.",
        )
        return shared.repeats.added_to(seen)

    def _needs_a_newer_read(self, draft: NodePlan, seen: Snapshot) -> bool:
        """Only a repair may go by an earlier read, and not of a key that kops-controller may have just updated."""
        node = draft.node
        if node.paused or lookup_for(node, seen.config) is None:
            return False
        earlier, read_at = self._read_for.get(node.name, (None, 0))
        is_read = earlier and (earlier == node or (earlier.uid == node.uid and node.gated_from_start))
        if is_read and time.monotonic() < read_at + FRESH_FOR:
            return False
        if not (server := seen.server_of(node)):
            return node.gated or _has_drifted(node)
        claims = readable_claims(node.owned)
        return any(
            change.claim is None
            or change.claim != claims.get(change.key)
            or kops.PREFIX + change.key.name in server.labels
            for change in draft.writes
        )

    def _read(self, names: Collection[str]) -> Problem | None:
        shared = self.shared
        config = shared.config.current
        began = time.monotonic()
        nodes = [node for name, node in shared.nodes.copy().items() if name in names]
        wanted = lookups_for(nodes, config)
        is_join = any(node.is_joining(shared.cluster.now()) for node in nodes)
        purpose = Purpose.JOIN if is_join else Purpose.URGENT
        if wanted and (refusal := shared.spending.refusal(purpose, 1, config)):
            return Problem(Reason.BUDGET_SPENT, refusal)
        try:
            found = self._find(wanted, purpose)
        except ApiFailure as failure:
            shared.metrics.count_failure("hetzner")
            return Problem(Reason.HETZNER_FAILED, str(failure))
        others = {i: s for i, s in self.servers.items() if i not in wanted and s.name not in wanted}
        self.servers = others | {server.id: server for server in found.values()}
        self._absent = self._absent.union(wanted) - found.keys()
        recent = {name: read for name, read in self._read_for.items() if began < read[1] + FRESH_FOR}
        self._read_for = recent | {node.name: (node, began) for node in nodes}
        return None

    def _find(self, wanted: set[Lookup], purpose: Purpose) -> dict[Lookup, Server]:
        """Servers that join together were made together, so a few pages from the newest on hold them all."""
        config = self.shared.config.current
        cloud = self.shared.spending.cloud(purpose)
        now = time.monotonic()
        ahead = {lookup: read for lookup, read in self._read_ahead.items() if now < read[1] + FRESH_FOR}
        if len(wanted) == 1:
            ahead = {lookup: read for lookup, read in ahead.items() if lookup not in wanted}
        elif len(wanted - ahead.keys()) > 1:
            for pages_read, page in enumerate(cloud.newest_servers(config.server_selector), 1):
                for server in page:
                    ahead[server.id] = ahead[server.name] = (server, now)
                if pages_read >= 2 * len(wanted - ahead.keys()):
                    break
        found = {lookup: ahead.pop(lookup)[0] for lookup in wanted & ahead.keys()}
        self._read_ahead = ahead
        return found | look_up(cloud, wanted - found.keys(), config)


def _calls_for_a_look(old: Node, new: Node) -> bool:
    if new.gated or _has_drifted(new):
        return True
    if old.owned != new.owned:  # A labelprop wrote this, unless our record is gone altogether.
        return new.owned is None
    states = attrgetter("cordoned", "departing", "paused", "excluded")
    return states(old) != states(new)


def _has_drifted(node: Node) -> bool:
    """Whether the Node lacks a value that our record says it has."""

    def has(key: Key, claim: Claim) -> bool:
        if key == EXCLUDE:
            return node.excluded
        value = node.get(key)
        return value is not None and claim_on(key, value, claim.sources) == claim

    return not all(has(key, claim) for key, claim in readable_claims(node.owned).items())


def _keys_left(node_plan: NodePlan) -> set[str]:
    """The keys that are left to a pass, because their change needs the lock."""
    return {str(change.key) for change in node_plan.changes if change.held is Reason.MEMORY_UNREADABLE}
