"""`doctor`: runs every check that the ones before it leave possible, and writes nothing."""

import time
from collections.abc import Callable, Iterator

from labelprop.core.config import Config
from labelprop.core.errors import BadInput, Failure
from labelprop.core.model import Fleet, Observed
from labelprop.core.planning.planner import make_plan
from labelprop.core.reports.doctor import (
    Check,
    Result,
    check_budget,
    check_cluster,
    check_quota,
    check_right,
    needed_rights,
)
from labelprop.core.text import count
from labelprop.usecases.observe import read_services
from labelprop.usecases.ports import Cloud, Inspector, NodeStore


def examine(
    load_config: Callable[[], Config],
    connect_cloud: Callable[[], Cloud],
    connect_cluster: Callable[[], tuple[NodeStore, Inspector]],
) -> Iterator[Check]:
    config, configured = Config(), False
    try:
        config, configured = load_config(), True
        yield Check("config", Result.OK, "valid" if config != Config() else "the defaults")
    except BadInput as error:
        yield from (Check("config", Result.FAIL, message) for message in error.messages)

    cloud = None
    try:
        cloud = connect_cloud()
        fleet = Fleet(cloud.servers(config.server_selector))
        yield Check("token", Result.OK, f"Hetzner lists {count(len(fleet.servers), 'server')}")
        if configured:
            yield check_budget(len(fleet.servers), cloud.quota, config)
    except Failure as failure:
        fleet = Fleet(failure=str(failure))
        yield Check("token", Result.FAIL, str(failure))
    if cloud and cloud.quota:
        yield check_quota(cloud.quota)

    try:
        cluster, inspector = connect_cluster()
        for right in needed_rights(config):
            yield check_right(right, [verb for verb in right.verbs if not inspector.may(verb, right)])
        if configured:  # Under the wrong config, the rest would mislead.
            seen = Observed(cluster.nodes(), fleet, read_services(cluster))
            yield from check_cluster(seen, make_plan(seen, config, time.time()), config)
    except Failure as failure:
        yield Check("cluster", Result.FAIL, str(failure))
