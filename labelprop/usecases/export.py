"""Reads Nodes and their servers, and makes groups of what the Nodes have. It writes nothing."""

from collections.abc import Sequence

from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.editing.export import Export, export_groups, reachable
from labelprop.core.editing.export_checks import export_problems
from labelprop.core.errors import Failure
from labelprop.core.problems import Problem
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.engine.command import Command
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
    command = Command(cloud, cluster, config, dry_run=True, progress=progress)
    command.reader.observe()
    seen = command.state.snapshot()
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    machines, problems = reachable(choice.pick(seen.nodes), seen, config)
    if not machines:
        raise Failure(
            str(problems[0]) if problems else "the cluster has no Nodes. Check the kubeconfig and context."
        )
    result = export_groups(machines, config, patterns, owned=owned)
    return result, [*problems, *export_problems(result, machines, config, patterns, owned=owned)]
