"""What one process has just seen happen to Nodes, so that the safety rules can judge it with what comes next."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable
from math import inf
from typing import NamedTuple

from labelprop.core.approvals import Approval, approval_for
from labelprop.core.labels.keys import Key
from labelprop.core.labels.ownership import Claim, readable_claims
from labelprop.core.memory import REMOVAL_WINDOW, TakenOut
from labelprop.core.model import Node
from labelprop.core.plan import Change, NodePlan
from labelprop.core.planning.brake import counts_as_take_out
from labelprop.core.planning.context import Recent

SAME_PASS = 5
"""Changes this close together count as one pass, however the events that caused them were batched."""

FIGHT_REPAIRS = 5
FIGHT_WINDOW = 60
FIGHT_BACKOFF = (30, 10 * 60)


class _Fight(NamedTuple):
    """A key that someone else has changed, and how often we have changed it back."""

    was: tuple[str | None, Claim | None]
    """Its value and our record of it, before their change."""
    rewrites_record: bool
    last: float
    repairs: int = 0
    repaired: float = 0
    evidence: Hashable = None
    """The server labels that the repairs rested on. With other labels, a write is news and not a repair."""

    @property
    def resumes(self) -> float:
        first, longest = FIGHT_BACKOFF
        beyond = min(self.repairs - FIGHT_REPAIRS, 10)
        return self.repaired + (min(longest, first << beyond) if beyond >= 0 else 0)


class History:
    """`at` and `now` are in seconds on any one steady clock. `wall_time` is on the memory's."""

    def __init__(self, same_pass: float = SAME_PASS) -> None:
        self._same_pass = same_pass
        self.seen_removals: dict[str, int] = {}
        self.seen_take_outs: dict[str, TakenOut] = {}
        self._earlier: deque[tuple[float, str, Node | None]] = deque()
        self._fights: dict[tuple[str, Key], _Fight] = {}
        self._tidied = 0.0

    def wrote(self, node_plan: NodePlan, at: float) -> None:
        node = node_plan.node
        server = node_plan.server
        self._replaced(node.name, node, at)
        for change in node_plan.writes:
            fight = self._fights.pop((node.name, change.key), None) if self._fights else None
            # `saw` knows only the keys that we own. The gate, and what we add on kops's behalf, are not among them.
            if change.claim is None and change.key not in readable_claims(node.owned):
                fight = (fight or _Fight((None, None), False, at))._replace(was=(change.new, None))
            if fight and fight.was == (change.new, change.claim):
                evidence = server and hash(frozenset(server.labels.items()))
                goes_on = evidence == fight.evidence and at < fight.resumes + FIGHT_WINDOW
                self._fights[node.name, change.key] = fight._replace(
                    last=at, repairs=fight.repairs + 1 if goes_on else 1, repaired=at, evidence=evidence
                )

    def saw(self, name: str, old: Node | None, new: Node | None, at: float) -> None:
        """Someone else's change."""
        self._replaced(name, old, at)
        if not (old and new and old.uid == new.uid):
            self._forget(name)
            return
        if not (old.owned or new.owned):
            return
        before = readable_claims(old.owned)
        after = readable_claims(new.owned)
        for key in before.keys() | after.keys():
            was = (old.get(key), before.get(key))
            rewritten = before.get(key) != after.get(key)
            fight = self._fights.get((name, key))
            if not rewritten and old.get(key) == new.get(key):
                continue
            if fight and fight.last > fight.repaired:
                # They may undo the value and the record in two writes, so what came before both is kept.
                fight = fight._replace(rewrites_record=fight.rewrites_record or rewritten, last=at)
            else:
                fight = (fight or _Fight(was, rewritten, at))._replace(
                    was=was, rewrites_record=rewritten, last=at
                )
            self._fights[name, key] = fight

    def count(self, old: Node, new: Node, wall_time: float, approved: Collection[Approval]) -> None:
        """Notes the removals and take-outs in another labelprop's patch, which changes our record with the keys."""
        before = readable_claims(old.owned)
        after = readable_claims(new.owned)
        for key in before.keys() ^ after.keys():
            change = Change(key, old.get(key), new.get(key), after.get(key))
            if approval_for(key, change.new) in approved:
                continue
            if key in before and change.is_removal:
                self.seen_removals[new.short_id] = int(wall_time)
            elif key in after and counts_as_take_out(old, wall_time, change):
                self.seen_take_outs[new.short_id] = TakenOut(int(wall_time), str(key))

    def forget_counted(self, wall_time: float = inf) -> None:
        """Drops what the brake would no longer count at that time."""
        since = wall_time - REMOVAL_WINDOW
        self.seen_removals = {node: at for node, at in self.seen_removals.items() if at > since}
        self.seen_take_outs = {node: out for node, out in self.seen_take_outs.items() if out.at > since}

    def recent(self, now: float) -> Recent:
        self._tidy(now)
        earlier = defaultdict(list)
        contested: dict[str, dict[Key, bool]] = defaultdict(dict)
        for _, name, old in self._earlier:
            earlier[name].append(old)
        for (name, key), fight in self._fights.items():
            if fight.repairs >= FIGHT_REPAIRS and now < fight.resumes:
                contested[name][key] = fight.rewrites_record
        return Recent(
            earlier=dict(earlier),
            contested=dict(contested),
            seen_removals=self.seen_removals,
            seen_take_outs=self.seen_take_outs,
        )

    def _forget(self, name: str) -> None:
        """A Node that registers anew under an old name has no history."""
        for place in [place for place in self._fights if place[0] == name]:
            del self._fights[place]

    def _replaced(self, name: str, old: Node | None, at: float) -> None:
        self._earlier.append((at, name, old))
        if at > self._tidied + 1:  # A standby never asks what is recent.
            self._tidy(at)

    def _tidy(self, now: float) -> None:
        self._tidied = now
        self._fights = {
            place: fight
            for place, fight in self._fights.items()
            if now < max(fight.last, fight.resumes) + FIGHT_WINDOW
        }
        while self._earlier and now >= self._earlier[0][0] + self._same_pass:
            self._earlier.popleft()
