"""Reads Nodes and their servers, and makes groups of what the Nodes have. It writes nothing."""

from collections import Counter
from collections.abc import Sequence

from labelprop.core.config import Config
from labelprop.core.editing.export import Export, Machine, export_groups
from labelprop.core.editing.export_checks import export_problems
from labelprop.core.errors import Failure
from labelprop.core.plan import problem_on
from labelprop.core.problems import Problem, Reason
from labelprop.core.provider_id import Provider
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.observe import observe, pick_nodes
from labelprop.usecases.ports import NodeStore, ServerSource


def export(
    cloud: ServerSource,
    cluster: NodeStore,
    config: Config,
    names: Sequence[str],
    patterns: Sequence[str] = (),
    *,
    owned: bool = False,
    progress: Progress = no_progress,
) -> tuple[Export, list[Problem]]:
    seen = observe(cloud, cluster, config, progress)
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    claims = Counter(node.server_id for node in seen.nodes.values())
    machines, problems = [], []
    for node in pick_nodes(seen.nodes, names or seen.nodes):
        server = seen.fleet.servers.get(node.server_id or 0)
        if (server and claims[server.id] == 1) or node.provider in (Provider.ROBOT, Provider.OTHER):
            machines.append(Machine(node, server))
        else:
            problems.append(
                problem_on(node, Reason.NODE_SKIPPED, "left out, since no server of its own matches it.")
            )
    result = export_groups(machines, config, patterns, owned=owned)
    return result, [*problems, *export_problems(result, machines, config, patterns, owned=owned)]
