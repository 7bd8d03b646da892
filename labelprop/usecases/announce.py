"""Tells people what a pass found, in logs and Events. A failed Event never fails a pass."""

from collections.abc import Sequence

from loguru import logger

from labelprop.core.errors import ApiFailure
from labelprop.core.model import Observed
from labelprop.core.plan import Plan
from labelprop.core.problems import Problem, Severity
from labelprop.core.reports.events import Event, change_events, problem_events
from labelprop.parallel import in_parallel
from labelprop.usecases.ports import NodeStore

_LEVELS = {Severity.NOTICE: "INFO", Severity.WARNING: "WARNING", Severity.ERROR: "ERROR"}


def log_problem(problem: Problem) -> None:
    fields = {
        "reason": problem.reason,
        "node": problem.node,
        "server": problem.server_id,
        "service": problem.service,
    }
    logger.bind(**{k: v for k, v in fields.items() if v}).log(_LEVELS[problem.reason.severity], str(problem))


def announce(cluster: NodeStore, plan: Plan, seen: Observed) -> None:
    if failure := publish(cluster, [*change_events(plan), *problem_events(plan, seen)]):
        logger.warning("some Events were not written: {}", failure)


def publish(cluster: NodeStore, events: Sequence[Event]) -> ApiFailure | None:
    """Returns the last failure. Only an API server that is down stops the rest."""

    def attempt(event: Event) -> ApiFailure | None:
        try:
            cluster.publish(event)
        except ApiFailure as failure:
            if failure.transient:
                raise
            return failure
        return None

    try:
        failures = [failure for failure in in_parallel(attempt, events, threads=4) if failure]
    except ApiFailure as failure:
        return failure
    return failures[-1] if failures else None
