"""A project and a cluster held in memory, for the demo."""

from dataclasses import dataclass, field, replace

from labelprop.core.labels.selector import Selector
from labelprop.core.model import Node, Server, Service
from labelprop.core.reports.events import Event
from labelprop.core.watching import Progress, no_progress


@dataclass
class MemoryProject:
    held: dict[int, Server]

    def servers(
        self, selector: Selector, progress: Progress = no_progress, *, whole: bool = False
    ) -> dict[int, Server]:
        return {server.id: server for server in self.held.values() if selector.matches(server.labels)}

    def server(self, server_id: int) -> Server | None:
        return self.held.get(server_id)

    def remove_label(self, server_id: int, key: str) -> None:
        server = self.held[server_id]
        self.held[server_id] = replace(server, labels={k: v for k, v in server.labels.items() if k != key})


@dataclass
class MemoryCluster:
    held: dict[str, Node]
    events: list[Event] = field(default_factory=list)

    def nodes(self, progress: Progress = no_progress) -> dict[str, Node]:
        return dict(self.held)

    def node(self, name: str) -> Node | None:
        return self.held.get(name)

    def services(self) -> dict[str, Service]:
        return {}

    def patch_node(self, before: Node, after: Node) -> Node:
        self.held[before.name] = after
        return after

    def publish(self, event: Event) -> None:
        self.events.append(event)
