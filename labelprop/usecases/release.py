"""`release`: leaves no annotation, gate or drain of ours behind."""

import time
from dataclasses import replace

from labelprop.core.balancers.prompts import forget_command
from labelprop.core.balancers.targets import expected_targets
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import TARGETS_ANNOTATION, Fleet, Observed
from labelprop.core.plan import Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.release import plan_release
from labelprop.core.problems import Problem, Reason
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.apply import converge, preview
from labelprop.usecases.ports import Cluster, Inspector


def release(
    cluster: Cluster,
    inspector: Inspector,
    config: Config,
    *,
    remove: bool,
    dry_run: bool,
    progress: Progress = no_progress,
) -> tuple[Plan, list[str]]:
    """The plan, and the Services whose annotation goes."""
    problems = [
        Problem(
            Reason.STILL_RUNNING,
            f"{sign}, and it will take the Nodes back. Uninstall it first, then release.",
        )
        for sign in inspector.signs_of_life()
    ]

    def planner(seen: Observed, recent: Recent) -> Plan:
        return plan_release(GuardContext(seen, config.policy, time.time(), recent), remove=remove)

    services = cluster.services()
    seen = Observed(cluster.nodes(progress), Fleet(), list(services.values()))
    plan, after = preview(seen, planner) if dry_run else converge(cluster, seen, planner, progress)

    cleared = []
    for service in cluster.annotated_services():
        served = services.get(service.name)
        if served and not served.selector_fault and not expected_targets(served, after.nodes.values()):
            message = (
                f"removing {TARGETS_ANNOTATION} would make HCCM empty its load balancer, since no Node fits it. "
                f"If you really mean it: {forget_command(service)}"
            )
            problems.append(Problem(Reason.LAST_TARGET, message, service=service.name))
            continue
        try:
            if not dry_run:
                cluster.annotate_service(replace(service, version=""), None)
            cleared.append(service.name)
        except ApiFailure as failure:
            if failure.status != 404:
                problems.append(Problem(Reason.WRITE_FAILED, str(failure), service=service.name))
    return plan.amend(problems=problems), cleared
