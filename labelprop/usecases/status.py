"""Reads everything that `status` shows."""

from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.plan import Plan
from labelprop.core.reports.status import Status, make_status
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.engine import Engine
from labelprop.usecases.follow import look
from labelprop.usecases.once import observe, settle
from labelprop.usecases.ports import Cloud, Cluster
from labelprop.usecases.prompts import Prompter


def read_status(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    name: str | NodeChoice | None,
    progress: Progress = no_progress,
) -> Status:
    engine = Engine(cloud, cluster, config, dry_run=True)
    observe(engine, progress)
    choice = name if isinstance(name, NodeChoice) else NodeChoice((name,) if name else ())
    nodes = choice.pick(engine.nodes.objects)
    plan = survey(engine)
    return make_status(nodes, engine.seen, plan, config)


def survey(engine: Engine) -> Plan:
    """What a pass would do, with the problems of every load balancer, whether or not targets are followed."""
    prompter, problems = Prompter(engine), []
    if engine.services.objects and not engine.servers.fleet.failure:
        problems = look(prompter, engine, engine.services.objects)
    problems += [problem for verdict in prompter.verdicts.values() for problem in verdict.problems]
    plan = settle(engine)
    # With no server found, the token may be another project's, and its load balancers say nothing about ours.
    return plan.amend(problems=problems) if plan.matched or plan.named else plan
