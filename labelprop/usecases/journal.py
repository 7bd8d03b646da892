"""Remembers what just happened to Nodes, so that the safety rules can judge it with what comes next."""

from collections import defaultdict, deque
from typing import NamedTuple

from labelprop.core.labels.keys import Key
from labelprop.core.labels.ownership import readable_claims
from labelprop.core.model import Node
from labelprop.core.plan import Change, NodePlan
from labelprop.core.planning.brake import counts_as_take_out
from labelprop.core.planning.context import Recent

REMOVAL_WINDOW = 10 * 60
SAME_PASS = 5
"""Changes this close together count as one pass, however the events that caused them were batched."""

FIGHT_REPAIRS = 5
FIGHT_WINDOW = 60
FIGHT_BACKOFF = (30, 10 * 60)


class _Repairs(NamedTuple):
    times: int
    last: float

    @property
    def resumes(self) -> float:
        first, longest = FIGHT_BACKOFF
        beyond = min(self.times - FIGHT_REPAIRS, 10)
        return self.last + (min(longest, first << beyond) if beyond >= 0 else 0)


class Journal:
    """Times are in seconds on any one steady clock."""

    def __init__(self) -> None:
        self._removals: dict[str, float] = {}
        self._take_outs: dict[str, float] = {}
        self._earlier: deque[tuple[float, str, Node | None]] = deque()
        self._repairs: dict[tuple[str, Key], _Repairs] = {}

    def wrote(self, node_plan: NodePlan, at: float, wall_time: float) -> None:
        node = node_plan.node
        self._replaced(node.name, node, at)
        claims = readable_claims(node.owned)
        for change in node_plan.writes:
            if change.is_removal:
                self._removals[node.name] = at
            if counts_as_take_out(node, wall_time, change):
                self._take_outs[node.name] = at
            if change.claim == claims.get(change.key) and change.old != change.new:
                before = self._repairs.get((node.name, change.key))
                self._repairs[node.name, change.key] = _Repairs(before.times + 1 if before else 1, at)

    def saw(self, name: str, old: Node | None, new: Node | None, at: float) -> None:
        """Someone else's change. Another labelprop's removals count, so a hand-over does not reset the brake."""
        self._replaced(name, old, at)
        if old and new and old.owned != new.owned:
            released = readable_claims(old.owned).keys() - readable_claims(new.owned).keys()
            if any(Change(key, old.get(key), new.get(key)).is_removal for key in released):
                self._removals[name] = at

    def recent(self, now: float) -> Recent:
        self._removals = {name: at for name, at in self._removals.items() if now < at + REMOVAL_WINDOW}
        self._take_outs = {name: at for name, at in self._take_outs.items() if now < at + SAME_PASS}
        self._repairs = {place: r for place, r in self._repairs.items() if now < r.resumes + FIGHT_WINDOW}
        self._forget_earlier(now)
        earlier, contested = defaultdict(list), defaultdict(list)
        for _, name, old in self._earlier:
            earlier[name].append(old)
        for (name, key), repairs in self._repairs.items():
            if now < repairs.resumes:
                contested[name].append(key)
        return Recent(self._removals.keys(), self._take_outs.keys(), dict(earlier), contested=dict(contested))

    def _replaced(self, name: str, old: Node | None, at: float) -> None:
        self._earlier.append((at, name, old))
        self._forget_earlier(at)

    def _forget_earlier(self, now: float) -> None:
        while self._earlier and now >= self._earlier[0][0] + SAME_PASS:
            self._earlier.popleft()
