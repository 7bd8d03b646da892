"""Reads everything that `status` shows."""

from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.plan import Plan
from labelprop.core.reports.status import Status, make_status
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.engine.command import Command
from labelprop.usecases.engine.follow import target_problems
from labelprop.usecases.engine.parts import cluster_planner
from labelprop.usecases.ports import Cloud, Cluster


def read_status(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    name: str | NodeChoice | None,
    progress: Progress = no_progress,
) -> Status:
    command = Command(cloud, cluster, config, dry_run=True, progress=progress)
    command.reader.observe()
    choice = name if isinstance(name, NodeChoice) else NodeChoice((name,) if name else ())
    nodes = choice.pick(command.state.nodes.objects)
    plan = survey(command)
    return make_status(nodes, command.state.snapshot(), plan, config)


def survey(command: Command) -> Plan:
    """What a pass would do, with the problems of every load balancer, whether or not targets are followed."""
    problems = target_problems(command)
    plan = command.preview(cluster_planner())
    # With no server found, the token may be another project's, and its load balancers say nothing about ours.
    return plan.amend(problems=problems) if plan.matched or plan.named else plan
