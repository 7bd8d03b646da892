"""How a running controller is doing."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from labelprop.core.budget import Quota
from labelprop.core.model import Observed
from labelprop.core.plan import Plan
from labelprop.core.problems import Reason


@dataclass(frozen=True, slots=True)
class Gauges:
    leader: bool = False
    nodes: int = 0
    matched: int = 0
    gated: int = 0
    excluded: int = 0
    problems: Mapping[Reason, int] = field(default_factory=dict)
    held: Mapping[Reason, int] = field(default_factory=dict)
    interval: float = 0
    """Between full passes, once stretched to fit the budget."""
    quota: Quota | None = None
    services: int = 0
    services_in_step: int = 0
    harmed_workloads: int = 0


def leader_gauges(plan: Plan, seen: Observed, interval: float, quota: Quota | None, in_step: int) -> Gauges:
    return Gauges(
        leader=True,
        nodes=plan.total,
        matched=plan.matched,
        gated=sum(node.gated for node in seen.nodes.values()),
        excluded=sum(node.excluded for node in seen.nodes.values()),
        problems=Counter(p.reason for p in {p.identity: p for p in plan.all_problems()}.values()),
        held=Counter(change.held for change in plan.all_changes() if change.held),
        interval=interval,
        quota=quota,
        services=len(seen.services or ()),
        services_in_step=in_step,
        harmed_workloads=sum(impact.harmed for impact in plan.impact),
    )
