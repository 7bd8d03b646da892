"""Everything that has been read, each part with the time of its read.

Plans are made from a `snapshot` of this, and from nothing else. The reader and the watches put things in. When
someone else changes a Node, the state also notes what that casts doubt on.
"""

from collections import deque
from dataclasses import replace

from labelprop.clock import Clock
from labelprop.core.approvals import in_force
from labelprop.core.balancers.targets import hccm_notices
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.labels import kops
from labelprop.core.model import Balancers, Node, Observed, Service
from labelprop.core.planning.context import Recent
from labelprop.core.planning.history import History
from labelprop.core.planning.match import lookup_for
from labelprop.core.planning.pacing import JOINS_COUNT_FOR
from labelprop.core.stamps import Stamps
from labelprop.usecases.engine.balancers import BalancerCache, BalancersRead
from labelprop.usecases.engine.cache import Cache
from labelprop.usecases.engine.memory import SharedMemory
from labelprop.usecases.engine.servers import ServerCache
from labelprop.usecases.engine.workloads import WorkloadCache
from labelprop.usecases.ports import Cluster


class State:
    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        clock: Clock,
        history: History,
        *,
        writes: bool,
        has_cloud: bool,
    ) -> None:
        self._cluster = cluster
        self._clock = clock
        self._writes = writes
        self._has_cloud = has_cloud
        self.config = config
        self.history = history
        self.nodes: Cache[Node] = Cache()
        self.services: Cache[Service] = Cache()
        self.memory = SharedMemory(cluster, clock, writes=writes)
        self.workloads = WorkloadCache(clock)
        self.touched: set[str] = set()
        """The Nodes that someone else has just changed. They are written before the rest of a long pass."""
        self.nodes.listeners.append(self._node_changed)
        self.forget_hetzner()

    def forget_hetzner(self) -> None:
        self.servers = ServerCache(self._clock)
        self.balancers = BalancerCache(self._clock)
        self.joins: deque[float] = deque()
        """When Nodes joined, lately."""

    def now(self) -> float:
        """The API server's time, so that a laptop with a wrong clock reaches the same verdict."""
        return self._clock.wall() + self._cluster.clock_offset

    def revision(self, *, with_balancers: bool) -> tuple[int, ...]:
        """Changes whenever we learn something that could change a plan. Our own writes do not change it."""
        parts = (self.nodes, self.services, self.servers, self.memory, self.workloads)
        counts = tuple(part.revision for part in parts)
        return (*counts, self.balancers.revision) if with_balancers else counts

    def snapshot(self) -> Observed:
        services = None if self.services.failure else list(self.services.objects.values())
        balancers = self.balancers.view(services or ()) if self._has_cloud else Balancers()
        return Observed(
            self.nodes.objects,
            self.servers.fleet,
            services,
            balancers,
            self.memory.current,
            self.memory.installation,
            self.stamps() if self._writes else Stamps(),
            self.workloads.current,
            is_preview=not self._writes,
        )

    def stamps(self) -> Stamps:
        stamps = Stamps(
            self._clock.steady(),
            self.nodes.listed,
            latch_changed=self.memory.latch_changed,
            workloads=self.workloads.read,
            reading_workloads_since=self.workloads.reading_since,
        )
        if not self._has_cloud:
            return stamps
        return replace(
            stamps,
            balancer_list=self.balancers.listed,
            server_list=self.servers.listed,
            servers=self.servers.stamps,
        )

    def recent(self) -> Recent:
        return self.history.recent(self._clock.steady())

    def take_balancers(self, read: BalancersRead | ApiFailure) -> None:
        """Also notes which prompts this read shows to be over."""
        self.balancers.take(read)
        if not isinstance(read, ApiFailure):
            to_wall = self.now() - self._clock.steady()
            self.balancers.note_prompts(
                read, self.services.objects.values(), self.nodes.objects.values(), to_wall
            )

    def _node_changed(self, name: str, old: Node | None, new: Node | None, ours: bool) -> None:
        if hccm_notices(old, new):
            self.balancers.expect_moves()
        if ours:
            return
        self.history.saw(name, old, new, self._clock.steady())
        if old and new and old.uid == new.uid and old.owned != new.owned:
            self.history.count(old, new, self.now(), in_force(self.config.policy.approvals, self.now()))
        was = lookup_for(old, self.config) if old else None
        lookup = lookup_for(new, self.config) if new else None
        if was is not None and was != lookup:
            self.servers.drop_doubt(was)
        if new is None:
            self.touched.discard(name)
            return
        self.touched.add(name)
        if lookup is None:
            return
        if old is None or old.uid != new.uid or was != lookup:
            self.servers.doubt(lookup, joined=True)
            self._note_join()
        elif self._casts_doubt_on_server(old, new):
            self.servers.doubt(lookup)

    def _casts_doubt_on_server(self, old: Node, new: Node) -> bool:
        """Another labelprop, or kops-controller, may have acted on newer server labels than ours."""
        if old.owned != new.owned:
            return True
        server = self.servers.find(lookup_for(new, self.config))
        if server is None:  # Before the first list, any change to a Node of ours may be drift.
            return new.owned is not None and not self.servers.is_listed
        changed = new.labels.items() - old.labels.items()
        return any(kops.PREFIX + key in server.labels for key, _ in changed)

    def _note_join(self) -> None:
        now = self._clock.steady()
        self.joins.append(now)
        while now > self.joins[0] + JOINS_COUNT_FOR:
            self.joins.popleft()
