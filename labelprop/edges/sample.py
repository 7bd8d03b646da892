"""A project and a cluster held in memory, for the demo. They have no load balancer, and nothing to watch."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self

from labelprop.core.budget import Meter
from labelprop.core.editing.exportable import Evidence
from labelprop.core.errors import ApiFailure
from labelprop.core.installation import Installation
from labelprop.core.labels.selector import Selector
from labelprop.core.model import LoadBalancer, Node, Server, Service
from labelprop.core.pods import Placement, Workloads
from labelprop.core.reports.events import Event
from labelprop.core.watching import Progress, no_progress


@dataclass
class SampleProject:
    held: dict[int, Server]
    quota = None

    def metered(self, meter: Meter) -> Self:
        return self

    def servers(
        self, selector: Selector, progress: Progress = no_progress, *, whole: bool = False
    ) -> dict[int, Server]:
        return {server.id: server for server in self.held.values() if selector.matches(server.labels)}

    def newest_servers(self, selector: Selector) -> Iterator[list[Server]]:
        yield [server for _, server in sorted(self.servers(selector).items(), reverse=True)]

    def server(self, server_id: int) -> Server | None:
        return self.held.get(server_id)

    def server_named(self, name: str) -> Server | None:
        return next((server for server in self.held.values() if server.name == name), None)

    def update_labels(self, server_id: int, relabel: Callable[[Server], Mapping[str, str] | None]) -> bool:
        if (server := self.held.get(server_id)) and (labels := relabel(server)) is not None:
            self.held[server_id] = replace(server, labels=labels)
        return server is not None

    def remove_label(self, server_id: int, key: str) -> None:
        self.update_labels(server_id, lambda server: {k: v for k, v in server.labels.items() if k != key})

    def balancers(self) -> dict[int, LoadBalancer]:
        return {}

    def balancer(self, balancer_id: int) -> None:
        return None


@dataclass
class SampleCluster:
    held: dict[str, Node]
    events: list[Event] = field(default_factory=list)
    memory: tuple[str | None, str] = (None, "")
    running: Workloads = field(default_factory=Workloads)
    clock_offset = 0.0

    def installation(self) -> Installation:
        return Installation()

    def installed_config(self) -> None:
        return None

    def fenced(self, fence: Callable[[], None]) -> Self:
        return self

    def evidence(self) -> tuple[dict[str, Evidence], str]:
        return {}, ""

    def keep(self, annotation_keys: frozenset[str]) -> None:
        """Its Nodes always show all their annotations."""

    def keeping(self, annotation_keys: frozenset[str]) -> Self:
        return self

    def nodes(self, progress: Progress = no_progress) -> dict[str, Node]:
        nodes = dict(self.held)
        progress("Reading Nodes", len(nodes), len(nodes))
        return nodes

    def node(self, name: str) -> Node | None:
        return self.held.get(name)

    def patch_node(self, before: Node, after: Node) -> Node:
        if self.held[before.name].version != before.version:
            raise ApiFailure("the Node has changed.", 409)
        self.held[before.name] = replace(after, version=_next(before.version))
        return self.held[before.name]

    def services(self) -> dict[str, Service]:
        return {}

    def annotated_services(self) -> list[Service]:
        return []

    def annotate_service(self, service: Service, annotation: str | None) -> NoReturn:
        raise ApiFailure("there is no such Service.", 404)

    def watch_nodes(self) -> NoReturn:
        raise ApiFailure("the sample cluster cannot be watched.")

    watch_services = watch_nodes

    def workloads(
        self,
        matters: Callable[[Placement], bool],
        nodes: Collection[str] | None,
        namespaces: Collection[str] | None,
    ) -> Workloads:
        return self.running

    def publish(self, event: Event) -> None:
        self.events.append(event)

    def read_memory(self) -> tuple[str | None, str]:
        return self.memory

    def write_memory(self, text: str, version: str) -> str:
        if version != self.memory[1]:
            raise ApiFailure("the memory has changed.", 409)
        self.memory = (text, _next(version))
        return self.memory[1]

    def delete_memory(self) -> None:
        self.memory = (None, "")


def _next(version: str) -> str:
    return str(int(version or 0) + 1)
