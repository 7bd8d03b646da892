"""Reads Nodes and their servers, and makes groups of what the Nodes have. It writes nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from labelprop.core.choice import NodeChoice
from labelprop.core.editing.export import Export, export_groups, reachable
from labelprop.core.editing.export_checks import export_problems
from labelprop.core.errors import BadInput, Failure
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import did_you_mean, quote, some

if TYPE_CHECKING:
    from labelprop.edges.kube.cluster import Cluster


def export(
    seen: Snapshot,
    cluster: "Cluster",
    choice: NodeChoice,
    patterns: Sequence[str] = (),
    *,
    owned: bool = False,
    by: str | None = None,
) -> tuple[Export, list[Problem]]:
    config = seen.config
    if seen.fleet.failure:
        raise Failure(seen.fleet.failure)
    machines, problems = reachable(choice.pick(seen.nodes), seen, config)
    if not machines:
        raise Failure(
            str(problems[0]) if problems else "the cluster has no Nodes. Check the kubeconfig and context."
        )
    known = {key for machine in machines if machine.server for key in machine.server.labels}
    if by is not None and by not in known:
        hint = did_you_mean(by, known) or f" They have: {some([quote(key) for key in known], 10) or 'none'}."
        raise BadInput(f"--by: no server of these Nodes has the label {quote(by)}.{hint}")
    evidence, failure = ({}, "") if owned else cluster.evidence()
    if failure:
        message = f"check the file for storage drivers' labels, which we could not look up: {failure}"
        problems.append(Problem(Reason.EXPORT_INCOMPLETE, message))
    chosen = {machine.node.name for machine in machines}
    rest, _ = reachable([node for node in seen.nodes.values() if node.name not in chosen], seen, config)
    others = [machine.server for machine in rest if machine.server]
    result = export_groups(machines, config, patterns, owned=owned, by=by, others=others, evidence=evidence)
    return result, [*problems, *export_problems(result, machines, config, patterns, owned=owned)]
