"""Reads everything that `status` shows."""

import time

from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import LoadBalancer
from labelprop.core.planning.planner import make_plan
from labelprop.core.problems import Problem, Reason
from labelprop.core.reports.status import Status, make_status
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.follow import judge_all, read_balancers
from labelprop.usecases.observe import observe, pick_nodes
from labelprop.usecases.ports import Cloud, Cluster


def read_status(
    cloud: Cloud, cluster: Cluster, config: Config, name: str | None, progress: Progress = no_progress
) -> Status:
    seen = observe(cloud, cluster, config, progress)
    nodes = pick_nodes(seen.nodes, [name] if name else sorted(seen.nodes))
    plan = make_plan(seen, config, time.time())
    balancers: dict[str, LoadBalancer] = {}
    if seen.services and not seen.fleet.failure:
        try:
            balancers = read_balancers(cloud, seen)
            plan = plan.amend(
                problems=[p for verdict in judge_all(seen, balancers).values() for p in verdict.problems]
            )
        except ApiFailure as failure:
            plan = plan.amend(problems=[Problem(Reason.HETZNER_FAILED, str(failure))])
    return make_status(nodes, seen, plan, balancers, config)
