"""How a running controller is doing."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from labelprop.core.budget import Quota
from labelprop.core.model import Node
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
    overdue: float = 0
    quota: Quota | None = None
    services: int = 0
    services_in_step: int = 0
    harmed_workloads: int = 0


def gauges_of(standing: Plan, nodes: Collection[Node], services: int) -> Gauges:
    return Gauges(
        nodes=len(nodes),
        matched=standing.matched,
        gated=sum(node.gated for node in nodes),
        excluded=sum(node.excluded for node in nodes),
        problems=Counter(p.reason for p in {p.identity: p for p in standing.all_problems()}.values()),
        held=Counter(change.held for change in standing.all_changes() if change.held),
        services=services,
        services_in_step=standing.services_in_step or 0,
        harmed_workloads=sum(impact.harmed for impact in standing.impact),
    )
