"""Puts groups' labels on the servers that they select."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.config import Config
from labelprop.core.editing.push import Pusher
from labelprop.core.editing.push_checks import push_problems
from labelprop.core.editing.relabel import ServerPlan
from labelprop.core.groups import Group
from labelprop.core.problems import Problem
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.ports import Cloud
from labelprop.usecases.relabel import ServerWriter, Written, patient_meter


@dataclass(frozen=True, slots=True)
class Push:
    selected: int
    """How many servers the groups select."""
    pending: Sequence[ServerPlan]
    """Those of them that needed a change."""
    problems: Sequence[Problem]
    written: Written


def push(
    cloud: Cloud,
    config: Config,
    declared: Sequence[Group],
    encoded: Mapping[str, Mapping[str, str]],
    *,
    prune: bool = False,
    force: bool = False,
    dry_run: bool = False,
    warn: Callable[[Iterable[Problem]], None] = lambda _: None,
    progress: Progress = no_progress,
    clock: Clock = SYSTEM_CLOCK,
) -> Push:
    """`encoded` has the server labels of the groups to push. `warn` hears of problems before the first write."""
    groups = [group for group in declared if group.name in encoded]
    others = [group for group in declared if group.name not in encoded]
    pusher = Pusher(groups, others, config.codec, prune=prune, force=force)

    cloud = cloud.metered(patient_meter(clock))
    servers = cloud.servers(config.server_selector, progress, whole=True).values()
    plans = pusher.plan_all(servers)
    problems = list(push_problems(groups, encoded, plans, servers, config))
    warn(problems)

    pending = [plan for plan in plans if plan.changes]
    writer = ServerWriter(
        cloud, pusher.plan, progress, clock, selector=config.server_selector, fleet_size=len(servers)
    )
    return Push(
        len(plans), pending, problems, Written() if dry_run else writer.write([p.server for p in pending])
    )


def write_servers(cloud: Cloud, pusher: Pusher, plans: Sequence[ServerPlan], progress: Progress) -> Written:
    """The writing half of `push`, for a caller that has made its own plans."""
    return ServerWriter(cloud, pusher.plan, progress).write([plan.server for plan in plans])
