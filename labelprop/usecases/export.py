"""Reads Nodes and their servers, and makes groups of what the Nodes have. It writes nothing."""

from collections.abc import Sequence

from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.editing.export import Export, Machine, export_groups
from labelprop.core.editing.export_checks import export_problems
from labelprop.core.errors import Failure
from labelprop.core.model import Server
from labelprop.core.plan import problem_on
from labelprop.core.planning.match import Why, match_nodes
from labelprop.core.problems import Problem, Reason
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.engine import Engine
from labelprop.usecases.once import observe
from labelprop.usecases.ports import Cloud, Cluster


def export(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    choice: NodeChoice,
    patterns: Sequence[str] = (),
    *,
    owned: bool = False,
    progress: Progress = no_progress,
) -> tuple[Export, list[Problem]]:
    engine = Engine(cloud, cluster, config, dry_run=True)
    observe(engine, progress)
    seen = engine.seen
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    matches = match_nodes(seen.nodes.values(), seen.fleet, config)
    machines, problems = [], []
    for node in choice.pick(seen.nodes):
        if isinstance(match := matches[node.name], Server):
            machines.append(Machine(node, match))
        elif match.why is Why.NOT_CLOUD:
            machines.append(Machine(node, None))
        else:
            problems.append(problem_on(node, Reason.NODE_SKIPPED, f"left out: {match.message}"))
    result = export_groups(machines, config, patterns, owned=owned)
    return result, [*problems, *export_problems(result, machines, config, patterns, owned=owned)]
