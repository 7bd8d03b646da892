"""One pass: observe, plan, apply, report."""

import time
from dataclasses import replace

from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Observed
from labelprop.core.plan import Plan
from labelprop.core.planning.context import Recent
from labelprop.core.planning.diff import plan_node
from labelprop.core.planning.planner import make_plan
from labelprop.core.problems import Problem, Reason
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.announce import announce
from labelprop.usecases.apply import Planner, converge, preview
from labelprop.usecases.follow import follow_targets
from labelprop.usecases.observe import observe, read_server
from labelprop.usecases.ports import Cloud, Cluster, NodeStore, ServerSource


def sync(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    *,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
) -> Plan:
    try:
        plan, seen = sync_nodes(cloud, cluster, config, dry_run=dry_run, force=force, progress=progress)
    except ApiFailure as failure:
        return Plan(problems=(Problem(Reason.KUBERNETES_FAILED, str(failure)),))
    if config.follow_targets:
        plan = follow_targets(cloud, cluster, config, plan, seen, dry_run=dry_run)
    if not dry_run:
        announce(cluster, plan, seen)
    return plan


def sync_nodes(
    cloud: ServerSource,
    cluster: NodeStore,
    config: Config,
    *,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
) -> tuple[Plan, Observed]:
    """What was planned or done, and how the Nodes look after it."""
    seen = observe(cloud, cluster, config, progress)
    planner = _planner(cloud, seen, config, force)
    return preview(seen, planner) if dry_run else converge(cluster, seen, planner, progress)


def _planner(cloud: ServerSource, first: Observed, config: Config, force: bool) -> Planner:
    """Plans from the pass's one list, unless another labelprop has since acted on newer labels."""
    servers, failures = dict(first.fleet.servers), []
    owned = {name: node.owned for name, node in first.nodes.items()}

    def plan(seen: Observed, recent: Recent) -> Plan:
        for name, node in seen.nodes.items():
            if node.owned == owned[name] or name in recent.earlier or node.server_id not in servers:
                continue
            owned[name] = node.owned
            if plan_node(node, servers[node.server_id], config).changes:
                del servers[node.server_id]
                try:
                    if server := read_server(cloud, node.server_id, config):
                        servers[server.id] = server
                except ApiFailure as failure:
                    failures.append(str(failure))
        fleet = replace(seen.fleet, servers=servers, failure=failures[0] if failures else seen.fleet.failure)
        return make_plan(replace(seen, fleet=fleet), config, time.time(), recent, force=force)

    return plan
