"""Everything that a plan is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from labelprop.model.config import Config
from labelprop.model.installation import Installation
from labelprop.model.keys import Key
from labelprop.model.memory import Memory
from labelprop.model.objects import Balancers, Fleet, Node, Provider, Server, Service
from labelprop.model.problems import Problem
from labelprop.model.rotation import expected_targets
from labelprop.model.selector import Selector
from labelprop.model.workloads import Workloads
from labelprop.planning.desired import Desired, desired_for
from labelprop.planning.match import Match, Why, match_nodes


class WorkloadsUnread(Exception):
    """The plan cannot be made until the workloads have been read. They are read only when a change calls for it."""


class BalancersUnread(Exception):
    """The plan cannot be made until the load balancers have been read."""


@dataclass(frozen=True)
class Snapshot:
    """The cluster and the Hetzner project, as one pass has read them."""

    config: Config
    now: float
    """On the API server's clock, so that a laptop with a wrong clock reaches the same verdict."""
    nodes: Mapping[str, Node]
    fleet: Fleet
    services: Sequence[Service] = ()
    balancers: Balancers | None = None
    """None until a plan has asked for them. The same goes for the workloads."""
    workloads: Workloads | None = None
    memory: Memory = field(default_factory=Memory)
    installation: Installation = field(default_factory=Installation)
    is_preview: bool = False
    """Nothing will be written."""
    no_lock: Problem | None = None
    """Why the lock cannot be taken, if it cannot."""
    failed: Mapping[str, Problem] = field(default_factory=dict)
    """The Nodes whose last write failed. They are not tried again just now."""
    contested: Mapping[str, Mapping[Key, str | None]] = field(default_factory=dict)
    """By Node, the keys that someone keeps undoing, each with the value that we last wrote."""
    command: tuple[str, ...] = ("sync",)
    """The command that a hold tells the user to run with approvals."""
    is_edit: bool = False
    """The plan is for `label`, `taint` or `push`, which write nothing if one of their changes is held."""

    @cached_property
    def matches(self) -> Mapping[str, Match]:
        """Each Node's server, or why it has none."""
        return match_nodes(self.nodes.values(), self.fleet, self.config)

    @cached_property
    def deleted_servers(self) -> frozenset[int]:
        """The servers that Nodes name, and that are known to be gone."""
        # A server outside our label selector is still there.
        if self.config.server_selector.requirements or self.may_be_another_project:
            return frozenset()
        named = {node.server_id for node in self.nodes.values() if node.server_id is not None}
        return frozenset(filter(self.fleet.lacks, named - self.fleet.servers.keys()))

    @cached_property
    def may_be_another_project(self) -> bool:
        """True when the project has neither the server of any Node, nor the load balancer of any Service."""
        if any(isinstance(match, Server) or match.why is Why.SHARED for match in self.matches.values()):
            return False
        balancers = self.balancers or Balancers()
        if any(balancer.service_uid == s.uid for s in self.services for balancer in balancers.of(s)):
            return False
        providers = {node.provider for node in self.nodes.values()}
        return Provider.CLOUD in providers or (Provider.ROBOT in providers and bool(balancers.foreign))

    @property
    def are_held(self) -> str:
        """Words for a message. The review of a config that is not installed yet only says what would happen."""
        return "would be held" if self.config.is_proposed and self.is_preview else "are held"

    def with_servers(self, servers: Mapping[int, Server]) -> "Snapshot":
        """The snapshot, with these servers in place of the versions that were read."""
        return replace(self, fleet=replace(self.fleet, servers={**self.fleet.servers, **servers}))

    def need_workloads(self) -> Workloads:
        if self.workloads is None:
            raise WorkloadsUnread
        return self.workloads

    def need_balancers(self) -> Balancers:
        if self.balancers is None:
            raise BalancersUnread
        return self.balancers

    def server_of(self, node: Node) -> Server | None:
        match = self.matches[node.name]
        return match if isinstance(match, Server) else None

    def desired(self, node: Node) -> Desired:
        return desired_for(node, self.server_of(node), self.config)

    def expected(self, service: Service) -> list[Node]:
        """The Nodes that HCCM should have in this Service's load balancer."""
        return expected_targets(service, self.matching(service.selector))

    def matching(self, selector: Selector) -> list[Node]:
        return self._matching[selector]

    @cached_property
    def _matching(self) -> Mapping[Selector, list[Node]]:
        """Many Services can share a selector."""
        selectors = {service.selector for service in self.services}
        return {s: [node for node in self.nodes.values() if s.matches(node.labels)] for s in selectors}
