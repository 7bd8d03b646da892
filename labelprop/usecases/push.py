"""Writes groups' labels onto servers, one server at a time."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from loguru import logger

from labelprop.core.budget import RESERVE, Meter, Quota
from labelprop.core.editing.push import Pusher, ServerPlan
from labelprop.core.errors import ApiFailure, Failure
from labelprop.core.model import Server
from labelprop.core.problems import Problem, Reason
from labelprop.core.watching import Progress
from labelprop.usecases.ports import Cloud

_THIS_SERVER_ONLY = (409, 422, 423)


@dataclass(slots=True)
class Pushed:
    done: dict[int, ServerPlan | None] = field(default_factory=dict)
    """What was written, by server ID. None for a server that had gone, or needed nothing any more."""
    failures: list[Problem] = field(default_factory=list)


def patient_meter() -> Meter:
    """Waits for the project's limit to refill instead of draining it."""
    told = False

    def meter(quota: Quota | None) -> None:
        nonlocal told
        # Room for a read and its write.
        if quota and (wait := quota.refilled_at(RESERVE + 2 / quota.limit) - time.monotonic()) > 0:
            if not told:
                logger.info(
                    f"only {quota.remaining} Hetzner requests are left, so we go at the pace that they refill."
                )
            told = True
            time.sleep(wait)

    return meter


def write_servers(cloud: Cloud, pusher: Pusher, plans: Sequence[ServerPlan], progress: Progress) -> Pushed:
    """Stops at an interrupt, and after a failure that the next server would meet too."""
    pushed = Pushed()
    try:
        for number, server in enumerate((plan.server for plan in plans), 1):
            try:
                pushed.done[server.id] = _write(cloud, pusher, server.id)
            except Failure as failure:
                pushed.failures.append(Problem(Reason.WRITE_FAILED, str(failure), "", server.name, server.id))
                if isinstance(failure, ApiFailure) and failure.status not in _THIS_SERVER_ONLY:
                    break
            progress("Writing servers", number, len(plans))
    except KeyboardInterrupt:
        pushed.failures.append(Problem(Reason.WRITE_FAILED, "interrupted."))
    return pushed


def _write(cloud: Cloud, pusher: Pusher, server_id: int) -> ServerPlan | None:
    written = None

    def relabel(server: Server) -> Mapping[str, str] | None:
        nonlocal written
        if (plan := pusher.plan(server)) is None or not plan.changes:
            return None
        written = plan
        return plan.labels

    exists = cloud.update_labels(server_id, relabel)
    return written if exists else None
