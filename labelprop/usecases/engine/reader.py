"""Makes the reads that plans need, and puts their results, or their failures, into the state.

This reader waits for each read, which suits a command. The controller's one, `controller.reader`, starts the same
reads on threads, and adds those that are due by the clock.
"""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import TypeVar

from labelprop.core.budget import Purpose, pages
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Lookup, Node
from labelprop.core.plan import BalancerNeed, Needs
from labelprop.core.planning.match import lookup_for
from labelprop.core.reads import Read, plan_read
from labelprop.core.stamps import Stamp
from labelprop.core.watching import Listed, Progress, no_progress
from labelprop.parallel import in_background
from labelprop.usecases.engine.balancers import read_balancers
from labelprop.usecases.engine.parts import Engine
from labelprop.usecases.engine.servers import ReadKind, ServersRead, read_servers
from labelprop.usecases.engine.workloads import read_workloads

Result = TypeVar("Result")

WHOLE_LIST = Read(0)


class Reader:
    def __init__(self, engine: Engine, progress: Progress = no_progress) -> None:
        self._cluster = engine.cluster
        self._state = engine.state
        self._limiter = engine.limiter
        self._clock = engine.clock
        self._progress = progress

    def request(self, needs: Needs, *, has_backlog: bool = False) -> None:
        """Makes one of these reads, since the next plan may need fewer. One that has failed is not made again.

        Reading the pods can take long, so the writes that need none, such as a joining Node's, come first.
        """
        failures = self._state.servers.failures
        wants_balancers = needs.balancers in (BalancerNeed.OUTDATED, BalancerNeed.AWAITED)
        if needs.node_list:
            self._list_nodes_again()
        elif needs.joining and ReadKind.LOOK_UP not in failures and self._limiter.has_cloud:
            self.read_servers(self._cheapest(needs.joining, joining=True))
        elif needs.servers and not failures and self._limiter.has_cloud:
            self.read_servers(self._cheapest(needs.servers, joining=False))
        elif wants_balancers and not self._state.balancers.failure:
            self.read_balancers()
        elif needs.workloads and needs.workloads.is_awaited and not has_backlog:
            began = self._clock.steady()
            self._state.workloads.take(read_workloads(self._cluster, needs.workloads.scope), began)

    def observe(self, *, servers: bool = True) -> None:
        """A command's first reads. Raises when Kubernetes fails. When Hetzner does, there is still a plan to make.

        The servers are read after the memory and the Nodes, so they are never older than what another labelprop
        did to those. A list of Nodes shows one moment, which its first page fixes, so the two overlap after that.
        """
        state = self._state
        memory = in_background(state.memory.refresh)
        services = in_background(self._cluster.services)
        listing: list[Future[ServersRead | ApiFailure]] = []

        def on_page(task: str, done: int, total: int) -> None:
            self._progress(task, done, total)
            if servers and not listing:
                memory.result()
                listing.append(in_background(lambda: self._fetch_servers(WHOLE_LIST)))

        self._list_nodes(on_page)
        memory.result()
        try:
            state.services.take(Listed(services.result()))
        except ApiFailure as failure:
            if failure.status != 403:
                raise
            state.services.take(failure)
        if listing:
            self._take_servers(ReadKind.LIST, listing[0].result())

    def read_servers_of(self, nodes: Collection[Node], *, prefer_list: bool = False) -> None:
        """For a command about a few Nodes. With `prefer_list`, it reads the whole list if that costs no more."""
        wanted = (lookup_for(node, self._state.config) for node in nodes)
        lookups = {lookup for lookup in wanted if lookup is not None}
        if prefer_list and pages(len(self._state.nodes.objects)) <= len(lookups):
            self.read_servers(WHOLE_LIST)
        elif lookups:
            self.read_servers(self._cheapest(lookups, joining=False))

    def read_servers(self, read: Read) -> None:
        kind = ReadKind.LIST if read.is_whole else ReadKind.LOOK_UP
        self._take_servers(kind, self._fetch_servers(read))

    def read_balancers(self) -> ApiFailure | None:
        result = _attempt(lambda: read_balancers(self._limiter.cloud(Purpose.SPARE), self._clock))
        self._state.take_balancers(result)
        return result if isinstance(result, ApiFailure) else None

    def read_services(self) -> None:
        self._state.services.take(Listed(self._cluster.services()))

    def _cheapest(self, lookups: Collection[Lookup], *, joining: bool) -> Read:
        known = self._state.servers.known
        list_cost = max(self._limiter.pass_cost, pages(len(known)), pages(len(self._state.nodes.objects)))
        return plan_read(lookups, known, list_cost, joining=joining)

    def _fetch_servers(self, read: Read) -> ServersRead | ApiFailure:
        cloud = self._limiter.cloud(Purpose.PASS)
        selector = self._state.config.server_selector
        return _attempt(lambda: read_servers(cloud, read, selector, self._clock, self._progress))

    def _take_servers(self, kind: ReadKind, result: ServersRead | ApiFailure) -> None:
        servers = self._state.servers
        if isinstance(result, ApiFailure):
            servers.set_failure(kind, str(result))
            return
        servers.set_failure(kind, "")
        servers.take(result)
        if kind is ReadKind.LIST:
            servers.set_failure(ReadKind.POLL, "")
            self._limiter.pass_cost = pages(len(result.servers))

    def _list_nodes(self, progress: Progress = no_progress) -> None:
        began = self._clock.steady()
        self._state.nodes.take(Listed(self._cluster.nodes(progress)))
        self._state.nodes.stamp(Stamp(began, self._clock.steady()))

    def _list_nodes_again(self) -> None:
        memory = self._state.memory
        try:
            self._list_nodes()
        except ApiFailure as failure:
            if memory.current.latch.held:  # Ending a hold on an old list is not safe.
                memory.set_fault(f"cannot be compared with the Nodes: {failure}")
            else:  # Tripping the brake on one is, so the old list has to do.
                now = self._clock.steady()
                self._state.nodes.stamp(Stamp(now, now))


def _attempt(read: Callable[[], Result]) -> Result | ApiFailure:
    try:
        return read()
    except ApiFailure as failure:
        return failure
