"""We never fight. A patch that keeps failing, or a key that keeps being undone, is tried ever less often."""

import threading
import time
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from labelprop.model.keys import Key
from labelprop.model.plan import NodePlan
from labelprop.model.problems import Problem, Reason
from labelprop.planning.snapshot import Snapshot
from labelprop.transport import Backoff

MOST_REPAIRS = 5
SAME_FIGHT = 60
"""If a key needs no repair for this many seconds after its pause ends, its count starts again."""
FIRST_PAUSE = 30
LONGEST_PAUSE = 10 * 60


class _Writes(NamedTuple):
    """Our writes of one value to one key, in a row."""

    value: str | None
    repairs: int
    last: float

    @property
    def resumes(self) -> float:
        beyond = min(self.repairs - MOST_REPAIRS, 10)
        return self.last + (min(LONGEST_PAUSE, FIRST_PAUSE << beyond) if beyond >= 0 else 0)


class Repeats:
    """Nodes go by UID, so one that registers anew has no history."""

    def __init__(self) -> None:
        self._writes: dict[tuple[str, Key], _Writes] = {}
        self._failures: dict[str, tuple[Problem, Backoff]] = {}
        self._mutex = threading.Lock()

    def note(self, node_plan: NodePlan) -> None:
        uid = node_plan.node.uid
        now = time.monotonic()
        failure = next((p for p in node_plan.problems if p.reason is Reason.WRITE_FAILED), None)
        with self._mutex:
            earlier = self._failures.pop(uid, None)
            if failure:
                backoff = earlier[1] if earlier else Backoff(longest=60)
                backoff.fail()
                self._failures[uid] = (failure, backoff)
            if not node_plan.applied:
                return
            for change in node_plan.writes:
                before = self._writes.get((uid, change.key))
                repairs = 0
                if before and before.value == change.new and now < before.resumes + SAME_FIGHT:
                    repairs = before.repairs + 1
                self._writes[uid, change.key] = _Writes(change.new, repairs, now)

    def added_to(self, seen: Snapshot) -> Snapshot:
        """The snapshot, with the Nodes and keys that the next plan has to leave alone."""
        now = time.monotonic()
        names = {node.uid: name for name, node in seen.nodes.items()}
        contested: dict[str, dict[Key, str | None]] = defaultdict(dict)
        with self._mutex:
            self._writes = {place: w for place, w in self._writes.items() if now < w.resumes + SAME_FIGHT}
            self._failures = {uid: failure for uid, failure in self._failures.items() if uid in names}
            for (uid, key), writes in self._writes.items():
                if now < writes.resumes and uid in names:
                    contested[names[uid]][key] = writes.value
            failed = {names[uid]: p for uid, (p, backoff) in self._failures.items() if now < backoff.until}
        return replace(seen, failed={**failed, **seen.failed}, contested=contested)
