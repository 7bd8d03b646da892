"""Reads both sides, at the same time."""

from collections.abc import Iterable, Mapping

from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure, BadInput
from labelprop.core.model import Fleet, Node, Observed, Server, Service
from labelprop.core.text import did_you_mean, quote
from labelprop.core.watching import Progress, no_progress
from labelprop.parallel import in_background
from labelprop.usecases.ports import NodeStore, ServerSource


def observe(
    cloud: ServerSource, cluster: NodeStore, config: Config, progress: Progress = no_progress
) -> Observed:
    """Raises when Kubernetes fails. When Hetzner does, there is still something to plan and to say."""
    fleet = in_background(lambda: read_fleet(cloud, config, progress))
    services = in_background(lambda: read_services(cluster))
    return Observed(cluster.nodes(progress), fleet.result(), services.result())


def read_fleet(cloud: ServerSource, config: Config, progress: Progress = no_progress) -> Fleet:
    try:
        return Fleet(cloud.servers(config.server_selector, progress))
    except ApiFailure as failure:
        return Fleet(failure=str(failure))


def read_server(cloud: ServerSource, server_id: int, config: Config) -> Server | None:
    """One server, if a list would have shown it."""
    server = cloud.server(server_id)
    return server if server and config.server_selector.matches(server.labels) else None


def read_services(cluster: NodeStore) -> list[Service] | None:
    try:
        return list(cluster.services().values())
    except ApiFailure as failure:
        if failure.status == 403:
            return None
        raise


def pick_nodes(nodes: Mapping[str, Node], names: Iterable[str]) -> list[Node]:
    names = dict.fromkeys(names)
    if unknown := [name for name in names if name not in nodes]:
        hints = (did_you_mean(name, nodes) or " See `kubectl get nodes`." for name in unknown)
        raise BadInput(
            *(f"there is no Node {quote(n)}.{hint}" for n, hint in zip(unknown, hints, strict=True))
        )
    return [nodes[name] for name in names]
