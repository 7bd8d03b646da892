"""Puts groups' labels on the servers that they select."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from labelprop.core.config import Config
from labelprop.core.editing.push import Pusher
from labelprop.core.editing.push_checks import push_problems
from labelprop.core.groups import Group
from labelprop.core.plan import ServerPlan, Written
from labelprop.core.problems import Problem
from labelprop.core.watching import Progress, no_progress
from labelprop.reconcile.servers import ServerWriter, patient_meter

if TYPE_CHECKING:
    from labelprop.edges.hetzner.api import Hetzner


@dataclass(frozen=True, slots=True)
class Push:
    selected: int
    """How many servers the groups select."""
    pending: Sequence[ServerPlan]
    """Those of them that needed a change."""
    problems: Sequence[Problem]
    written: Written


def push(
    cloud: "Hetzner",
    config: Config,
    declared: Sequence[Group],
    encoded: Mapping[str, Mapping[str, str]],
    *,
    prune: bool = False,
    force: bool = False,
    dry_run: bool = False,
    warn: Callable[[Iterable[Problem]], None] = lambda _: None,
    progress: Progress = no_progress,
) -> Push:
    """`encoded` has the server labels of the groups to push. `warn` hears of problems before the first write."""
    groups = [group for group in declared if group.name in encoded]
    others = [group for group in declared if group.name not in encoded]
    pusher = Pusher(groups, others, config.codec, prune=prune, force=force)

    cloud = cloud.metered(patient_meter())
    servers = cloud.servers(config.server_selector, progress, whole=True).values()
    plans = pusher.plan_all(servers)
    problems = list(push_problems(groups, encoded, plans, servers, config))
    warn(problems)

    pending = [plan for plan in plans if plan.changes]
    writer = ServerWriter(
        cloud, pusher.plan, progress, selector=config.server_selector, fleet_size=len(servers)
    )
    return Push(
        len(plans), pending, problems, Written() if dry_run else writer.write([p.server for p in pending])
    )
