"""What the safety rules know, beyond the plan that they judge."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from labelprop.core.config import Config
from labelprop.core.labels.keys import Key
from labelprop.core.labels.selector import Selector
from labelprop.core.memory import TakenOut, TakeOut
from labelprop.core.model import Node, Observed
from labelprop.core.planning.match import Match, deleted_servers
from labelprop.core.planning.workloads.impact import Layout
from labelprop.core.watching import is_older


@dataclass(frozen=True, slots=True)
class Recent:
    """What this process saw too recently to be judged apart from this plan. Nodes go by name."""

    removals: Collection[str] = ()
    take_outs: Collection[str] = ()
    """More Nodes for the brake to count, from a caller that keeps its own record."""
    earlier: Mapping[str, Sequence[Node | None]] = field(default_factory=dict)
    """How Nodes looked a moment ago (None: not there). HCCM may not have caught up with them."""
    contested: Mapping[str, Mapping[Key, bool]] = field(default_factory=dict)
    """Keys that someone keeps undoing, each with whether they rewrite our annotation too."""
    resting: Collection[str] = ()
    """Nodes whose last patch failed, and that get no other until their backoff ends."""
    seen_removals: Mapping[str, int] = field(default_factory=dict)
    seen_take_outs: Mapping[str, TakenOut] = field(default_factory=dict)
    """What other labelprop processes were seen to do, and the memory may lack. These go by `short_id`."""


@dataclass(frozen=True)
class GuardContext:
    seen: Observed
    config: Config
    now: float
    recent: Recent = field(default_factory=Recent)
    matches: Mapping[str, Match] = field(default_factory=dict)
    is_edit: bool = False
    """Whether the plan is that of `label` or `taint`."""
    command: tuple[str, ...] = ("sync",)
    """What a hold tells the user to run again, with its approvals."""
    _matching: dict[Selector, list[Node]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def deleted_servers(self) -> frozenset[int]:
        return deleted_servers(self.seen, self.config)

    @property
    def are_held(self) -> str:
        """Under a config that is not the installed one, nothing is held yet."""
        return "would be held" if self.config.is_proposed and self.seen.is_preview else "are held"

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.seen.nodes)

    @cached_property
    def _take_outs(self) -> Mapping[str, TakeOut]:
        return self.seen.memory.recent_take_outs(self.now)

    def matching(self, selector: Selector) -> list[Node]:
        """Worked out once, since many Services can share a selector."""
        if selector not in self._matching:
            self._matching[selector] = [n for n in self.seen.nodes.values() if selector.matches(n.labels)]
        return self._matching[selector]

    def was_just_taken_out(self, node: Node) -> bool:
        """Even if it is back already, a slow HCCM may still remove its target."""
        return bool(self._take_outs) and node.short_id in self._take_outs

    def is_being_taken_out(self, node: Node) -> bool:
        """Whether a patch that takes it out, from any labelprop process, can still land."""
        take_out = self._take_outs.get(node.short_id) if self._take_outs else None
        return take_out is not None and not is_older(take_out.version, node.version)
