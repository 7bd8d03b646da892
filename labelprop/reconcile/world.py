"""What a pass reads from Kubernetes and Hetzner, and how old a read may get."""

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from labelprop.balancers.targets import match_balancers
from labelprop.hetzner.api import Hetzner
from labelprop.kube.cluster import Cluster
from labelprop.logs import Progress, no_progress
from labelprop.model.budget import Purpose, pages
from labelprop.model.config import Config
from labelprop.model.errors import ApiFailure, Overtaken
from labelprop.model.history import Author
from labelprop.model.objects import Balancers, Fleet, Lookup, Node, Server
from labelprop.model.plan import NodePlan, Prompt
from labelprop.model.workloads import Workloads
from labelprop.parallel import in_background, in_parallel
from labelprop.planning.match import lookups_for
from labelprop.planning.snapshot import BalancersUnread, Snapshot, WorkloadsUnread
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.spending import Spending

Verdict = TypeVar("Verdict")

ROUND = 30
"""A read is good for this many seconds of writing."""


def check_age(seconds: float) -> None:
    """Raises once writes have been based on one read for longer than a round."""
    if seconds > ROUND:
        raise Overtaken(f"what was read was more than {ROUND} s old before it could be written.")


@dataclass(frozen=True)
class World:
    """The cluster and the Hetzner project, as one pass reaches them."""

    cluster: Cluster
    spending: Spending
    """Gives the Hetzner client, and counts its requests."""
    read_config: Callable[[], Config]
    lock: Lock
    dry_run: bool = False
    progress: Progress = no_progress
    on_write: Callable[[NodePlan | Prompt], None] = lambda _: None
    """Hears of each write as soon as it is made, or has failed."""
    with_backoffs: Callable[[Snapshot], Snapshot] = lambda seen: seen
    """Adds the Nodes and keys that earlier passes of this process have backed off from."""
    author: Callable[[], Author] = Author
    """Who the Nodes' records name for this pass's changes."""
    purpose: Purpose = Purpose.PASS

    @property
    def stop(self) -> threading.Event:
        return self.lock.stop

    def read(self, scope: Callable[[Mapping[str, Node]], Collection[Node]] | None = None) -> Snapshot:
        """`scope` picks the Nodes whose servers are read. Without it, all servers are listed.

        Raises when Kubernetes fails. When Hetzner does, there is still a plan to make.
        The order matters. The servers come last, so they are never older than what a Node's labels were made from.
        """
        seen = self.read_cluster(Fleet(listed=False))
        return self.list_servers(seen) if scope is None else self.read_servers(seen, scope(seen.nodes))

    def read_cluster(self, fleet: Fleet) -> Snapshot:
        installation = self.cluster.installation()
        self.lock.read()
        config = self.read_config()
        self.cluster.keep_annotations(config.annotation_keys)
        services = in_background(self.cluster.services)
        nodes = self.cluster.nodes(self.progress)
        return Snapshot(
            config,
            self.cluster.now(),
            nodes,
            fleet,
            list(services.result().values()),
            balancers=None if self.spending.has_token else Balancers(),
            memory=self.lock.memory,
            installation=installation,
            is_preview=self.dry_run,
            no_lock=None if self.dry_run else self.lock.fault,
        )

    def list_servers(self, seen: Snapshot) -> Snapshot:
        try:
            fleet = Fleet(self._cloud.servers(seen.config.server_selector, self.progress))
        except ApiFailure as failure:
            # A gated Node needs only its own server, so it does not wait for a list that keeps failing.
            gated = lookups_for([node for node in seen.nodes.values() if node.gated], seen.config)
            fleet = replace(self._look_up(gated, Fleet(listed=False), seen.config), failure=str(failure))
        return self._with(seen, fleet=fleet)

    def read_servers(self, seen: Snapshot, nodes: Collection[Node]) -> Snapshot:
        """Reads these Nodes' servers one by one, or lists all servers if that takes fewer requests."""
        lookups = lookups_for(nodes, seen.config)
        if len(lookups) > pages(max(len(seen.nodes), len(seen.fleet.servers))):
            return self.list_servers(seen)
        return self._with(seen, fleet=self._look_up(lookups, seen.fleet, seen.config))

    def read_balancers(self, seen: Snapshot, purpose: Purpose | None = None) -> Snapshot:
        try:
            found = self.spending.cloud(purpose or self.purpose).balancers()
        except ApiFailure as failure:
            return replace(seen, balancers=Balancers(failure=str(failure)))
        return self._with(seen, balancers=match_balancers(seen.services, found.values()))

    def plan(self, planner: Callable[[Snapshot], Verdict], seen: Snapshot) -> tuple[Verdict, Snapshot]:
        """Reads the workloads and the load balancers only if the changes call for them."""
        while True:
            try:
                return planner(seen), seen
            except WorkloadsUnread:
                seen = self._with(seen, workloads=self.read_workloads())
            except BalancersUnread:
                seen = self.read_balancers(seen)

    @property
    def _cloud(self) -> Hetzner:
        return self.spending.cloud(self.purpose)

    def _with(self, seen: Snapshot, **parts: Any) -> Snapshot:
        return replace(seen, now=self.cluster.now(), **parts)

    def _look_up(self, lookups: Collection[Lookup], fleet: Fleet, config: Config) -> Fleet:
        """The fleet with these servers read afresh. One that cannot be read is no longer known."""
        servers = {i: s for i, s in fleet.servers.items() if i not in lookups and s.name not in lookups}
        try:
            found = look_up(self._cloud, lookups, config) if lookups else {}
        except ApiFailure as failure:
            return replace(fleet, servers=servers, failure=str(failure))
        servers.update((server.id, server) for server in found.values())
        return replace(fleet, servers=servers, absent=fleet.absent.union(lookups) - found.keys())

    def read_workloads(self) -> Workloads:
        try:
            return self.cluster.workloads()
        except ApiFailure as failure:
            return Workloads(failure=str(failure))


def look_up(cloud: Hetzner, lookups: Collection[Lookup], config: Config) -> dict[Lookup, Server]:
    """Reads servers one by one. It leaves out those that do not exist, or are outside `hetzner.labelSelector`."""

    def read(lookup: Lookup) -> tuple[Lookup, Server | None]:
        return lookup, cloud.server(lookup) if isinstance(lookup, int) else cloud.server_named(lookup)

    found = in_parallel(read, list(lookups), threads=4)
    return {lookup: s for lookup, s in found if s and config.server_selector.matches(s.labels)}
