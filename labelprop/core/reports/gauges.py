"""How a running controller is doing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from labelprop.core.budget import Quota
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
