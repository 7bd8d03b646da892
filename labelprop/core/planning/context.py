"""What the safety rules know, beyond the plan that they judge."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from labelprop.core.labels.keys import Key
from labelprop.core.model import Node, Observed
from labelprop.core.policy import Policy


@dataclass(frozen=True, slots=True)
class Recent:
    """What happened too recently to be judged apart from this plan."""

    removals: Collection[str] = ()
    """Nodes that count toward the brake, because we removed something from them."""
    take_outs: Collection[str] = ()
    earlier: Mapping[str, Sequence[Node | None]] = field(default_factory=dict)
    """How Nodes looked a moment ago (None: not there). HCCM may not have caught up with them."""
    targets: Mapping[str, Collection[int]] = field(default_factory=dict)
    """The real targets of Services, where they are known."""
    contested: Mapping[str, Collection[Key]] = field(default_factory=dict)
    """Keys that another controller keeps rewriting, by Node."""


@dataclass(frozen=True, slots=True)
class GuardContext:
    seen: Observed
    policy: Policy
    now: float
    recent: Recent = field(default_factory=Recent)
    force: bool = False
