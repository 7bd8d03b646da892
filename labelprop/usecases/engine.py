"""The engine that every command shares. It holds what has been read, plans from that, and applies the plan.

It never decides when. `once` drives it for a command, and `controller` for `run`.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.balancers.targets import hccm_notices
from labelprop.core.budget import Purpose
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.labels import kops
from labelprop.core.memory import Memory
from labelprop.core.model import Balancers, Node, Observed, Service
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import Recent
from labelprop.core.planning.history import SAME_PASS, History
from labelprop.core.planning.match import lookup_for
from labelprop.core.planning.memo import Memo
from labelprop.core.planning.planner import make_plan
from labelprop.core.problems import Reason
from labelprop.core.watching import Listed
from labelprop.usecases.apply import Applier
from labelprop.usecases.balancers import BalancerCache
from labelprop.usecases.cache import Cache
from labelprop.usecases.limiter import RateLimiter
from labelprop.usecases.memory import SharedMemory
from labelprop.usecases.patch import Outcome
from labelprop.usecases.ports import Cloud, Cluster, Metrics, NoMetrics
from labelprop.usecases.report import Reporter
from labelprop.usecases.servers import ServerCache

Planner = Callable[[Observed, Config, float, Recent], Plan]

_MOST_REPLANS = 10


class Engine:
    def __init__(
        self,
        cloud: Cloud | None,
        cluster: Cluster,
        config: Config,
        *,
        dry_run: bool = False,
        clock: Clock = SYSTEM_CLOCK,
        metrics: Metrics | None = None,
        fence: Callable[[], None] = lambda: None,
    ) -> None:
        """With `metrics` it is a controller's, which lasts. `fence` raises to forbid a patch."""
        lasting = metrics is not None
        cluster = cluster.keeping(config.annotation_keys)
        self.cluster, self.config, self.dry_run, self.clock = cluster.fenced(fence), config, dry_run, clock
        self.metrics, self.stop = metrics or NoMetrics(), threading.Event()
        self.nodes: Cache[Node] = Cache()
        self.services: Cache[Service] = Cache()
        self.memory = SharedMemory(cluster)
        self.limiter = RateLimiter(cloud, config, clock, self.metrics, paced=lasting)
        self.reporter = Reporter(cluster, clock, self.metrics, dry_run=dry_run, logs=lasting)
        # All that one command does is one pass, however long it takes.
        self._history = History(SAME_PASS if lasting else float("inf"))
        self.applier = Applier(
            self.cluster,
            self.nodes,
            self.memory,
            self._history,
            self.reporter,
            self.metrics,
            clock,
            self.stop,
        )
        self._latch_may_be_newer = False
        """Whether the latch is another process's, and may hold Nodes and keys that we have not seen yet."""
        self.nodes.listeners.append(self._node_changed)
        self.memory.listeners.append(self._memory_changed)
        self.forget_hetzner()

    def forget_hetzner(self) -> None:
        self.servers, self.balancers, self._memo = ServerCache(self.clock), BalancerCache(self.clock), Memo()
        self._last = Plan()

    def now(self) -> float:
        """The API server's time, so that a laptop with a wrong clock reaches the same verdict."""
        return self.clock.wall() + self.cluster.clock_offset

    @property
    def seen(self) -> Observed:
        services = None if self.services.failure else list(self.services.objects.values())
        balancers = self.balancers.view(services or ()) if self.limiter.has_cloud else Balancers()
        memory = self.memory
        return Observed(
            self.nodes.objects, self.servers.fleet, services, balancers, memory.current, memory.installation
        )

    @property
    def recent(self) -> Recent:
        recent = self._history.recent(self.clock.steady())
        return replace(recent, removals=()) if self.memory.is_shared else recent

    def recall_requests(self) -> None:
        """A dry run does not, since beside a real controller it would then show nothing for a long time."""
        if not self.dry_run:
            self.limiter.recall(self.memory.current, self.now())

    def plan(self, planner: Planner | None = None) -> Plan:
        """Also stores the brake's latch, and asks for the servers that the plan waits for."""
        planner = planner or partial(make_plan, node_planner=self._memo.plan_node)
        plan = self._plan_and_latch(planner)
        if not self.memory.is_shared and (plan.leaving or any(c.is_removal for c in plan.all_changes())):
            self.memory.mention_if_private()
        fleet = self.servers.fleet
        stale = (p for p in plan.nodes if p.server and fleet.is_stale(p.server))
        for node_plan in stale if fleet.awaited else ():
            if node_plan.writes or any(change.held is Reason.BRAKED for change in node_plan.changes):
                self.servers.want(lookup_for(node_plan.node, self.config), Purpose.SPARE)
        return plan

    def apply(
        self, plan: Plan, batch: Sequence[NodePlan], on_each: Callable[[], None] = lambda: None
    ) -> list[Outcome] | None:
        """None when nothing was written, because the plan has gone out of date."""
        takes_out = plan.needs_balancers and any(p.node.name in plan.leaving for p in batch)
        if self._distrusts(batch) or (takes_out and self.limiter.has_cloud and not self.balancers.is_fresh):
            return None
        return self.applier.apply(plan, batch, self.now(), on_each)

    def _plan_and_latch(self, planner: Planner) -> Plan:
        """Plans until the plan's latch is the one in the memory."""

        def plan_afresh() -> Plan:
            self._last = planner(self.seen, self.config, self.now(), self.recent)
            return self._last

        has_listed = False
        for _ in range(_MOST_REPLANS):
            plan = plan_afresh()
            if self.dry_run:
                return plan
            if self._needs_current_nodes(plan, has_listed):
                self._list_nodes()
                has_listed = True
            elif not (self._distrusts(plan.pending) or self._loses_latch(plan)):
                return plan
        self.memory.set_fault("keeps being changed by other labelprop processes. Try again in a moment.")
        return plan_afresh()

    def _distrusts(self, node_plans: Sequence[NodePlan]) -> bool:
        """A removal that was held, or that failed, is not made on an old read."""
        removing = (p for p in node_plans if p.disrupts and any(change.is_removal for change in p.writes))
        old = [p for p in removing if p.server and not self.servers.is_fresh(p.server)]
        for node_plan in old:
            self.servers.mark_stale(lookup_for(node_plan.node, self.config))
        return bool(old)

    def _needs_current_nodes(self, plan: Plan, has_listed: bool) -> bool:
        """Whether the Nodes must be listed again before this plan may change the latch.

        Our copy of them can be old, as when a watch has gone silent. We could then trip the brake on removals
        that are already done, or end the hold on a Node that we have not seen yet, thinking it deleted.
        """
        stored = self.memory.current.latch
        if plan.latch in (None, stored):
            return False
        return self._latch_may_be_newer if stored.held else not has_listed

    def _list_nodes(self) -> None:
        try:
            self.nodes.take(Listed(self.cluster.nodes()))
            self._latch_may_be_newer = False
        except ApiFailure as failure:
            # Tripping the brake on an old list is safe. Ending a hold on one is not.
            if self.memory.current.latch.held:
                self.memory.set_fault(f"cannot be compared with the Nodes: {failure}")

    def _loses_latch(self, plan: Plan) -> bool:
        """Stores the plan's latch. True when that failed, or someone else wrote the memory first."""
        if (latch := plan.latch) is None or latch == self.memory.current.latch:
            return False
        now = self.now()
        stored = self.memory.update(
            lambda memory: replace(memory, latch=latch, removals=memory.recent_removals(now))
        )
        self.memory.mention_if_private()
        return not stored

    def _node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if hccm_notices(old, new):
            self.balancers.expect_moves()
        if new is None:
            self._memo.forget(name)
        if ours:
            return
        self._history.saw(name, old, new, self.clock.steady())
        # Another labelprop, or kops-controller, may have acted on newer server labels than ours.
        if new and (not old or old.owned != new.owned or self._kops_may_have_written(old, new)):
            self.servers.mark_stale(lookup_for(new, self.config))

    def _kops_may_have_written(self, old: Node, new: Node) -> bool:
        changed = [key for key, _ in new.labels.items() - old.labels.items()]
        server = self.servers.find(lookup_for(new, self.config)) if changed else None
        return server is not None and any(kops.PREFIX + key in server.labels for key in changed)

    def _memory_changed(self, old: Memory) -> None:
        """Whoever tripped or ended the latch knew of server labels that we may not have read."""
        latch = self.memory.current.latch
        if latch == old.latch:
            return
        self._latch_may_be_newer = True
        removing = {p.node.name for p in self._last.nodes if any(change.is_removal for change in p.changes)}
        for name, node in self.nodes.objects.items():
            if name in removing or node.short_id in latch.held:
                self.servers.mark_stale(lookup_for(node, self.config))
