"""Writes groups' labels onto servers, one server at a time."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from loguru import logger

from labelprop.core.errors import ApiFailure, BadInput, Failure
from labelprop.core.model import Server
from labelprop.core.push import Pusher, ServerPlan
from labelprop.core.quota import RESERVE, Meter, Quota
from labelprop.usecases.ports import Cloud

_THIS_SERVER_ONLY = (409, 422, 423)


@dataclass(frozen=True, slots=True)
class Pushed:
    server_id: int
    plan: ServerPlan | None = None
    """What was written. None when it failed, or when the server is gone or needs nothing any more."""
    failure: Failure | None = None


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


def write_servers(cloud: Cloud, pusher: Pusher, plans: Sequence[ServerPlan]) -> Iterator[Pushed]:
    """Stops after a failure that the next server would meet too."""
    for plan in plans:
        try:
            yield Pushed(plan.server.id, _write(cloud, pusher, plan.server.id))
        except (ApiFailure, BadInput) as failure:
            yield Pushed(plan.server.id, failure=failure)
            if isinstance(failure, ApiFailure) and failure.status not in _THIS_SERVER_ONLY:
                return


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
