"""Publishes Events. A failed Event never fails a pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loguru import logger

from labelprop.core.errors import ApiFailure
from labelprop.core.plan import Plan
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.reports.events import Event, change_events, problem_events
from labelprop.parallel import in_parallel

if TYPE_CHECKING:
    from labelprop.edges.kube.cluster import Cluster


def publish_outcome(cluster: "Cluster", plan: Plan, seen: Snapshot) -> None:
    """For a command, at its end."""
    if seen.is_preview:
        return
    events = {
        event.name: event
        for event in (*change_events(plan), *problem_events(plan, seen.nodes, seen.services))
    }
    if failure := publish(cluster, list(events.values())):
        logger.warning("some Events were not written: {}", failure)


def publish(cluster: "Cluster", events: Sequence[Event]) -> ApiFailure | None:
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
