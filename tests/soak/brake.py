"""The brake's promises: no wipe, the limit on removals and on take-outs, the latch, and that joins are not counted.

Nodes and the memory are watched apart, so what happened first is told by etcd's revisions.
"""

import json
import math
import re
import threading
import time
from collections import deque

from tests.soak.lock import memory_in
from tests.soak.nodes import short_id
from tests.soak.world import MAX_DISRUPTED

WINDOW = 10 * 60
IN_FLIGHT = 25
"""When the Lease is deleted or taken back, its holder's writes can still land this much later."""
WATCH_LAG = 3
"""A patch by `sync --force` can reach our watch this long after that command has ended."""


class BrakeChecks:
    def __init__(self, world, faults, breach):
        self.world, self.faults, self.breach = world, faults, breach
        self.holds, self._lock = 0, threading.Lock()
        self._counted = {}
        """When each Node last had removals that the brake counts."""
        self._names, self._lost_in, self._revision = {}, {}, 0
        self._held, self._ended = set(), deque()
        self._evicting = {}
        """When each Node that has the NoExecute taint got it."""
        self._taken_out = set()
        """The short IDs that the memory has ever counted as take-outs."""
        self._braked = set()
        """The names of all that have had a Braked Event."""

    def saw_node(self, node, lost, revision):
        """Whoever took those keys away. The revision is 0 when it is unknown."""
        name = self._names[short_id(node)] = node["metadata"]["name"]
        with self._lock:
            for key in lost:
                self._lost_in.setdefault((name, key), revision)
            self._revision = max(self._revision, revision)

    def saw_taints(self, name, was_evicting, is_evicting):
        if not is_evicting:
            self._evicting.pop(name, None)
        elif not was_evicting and name not in self.world.joined_excluded:
            self._evicting[name] = time.monotonic()
            counted = [node for node, at in self._evicting.items() if at > self._counts_from()]
            if len(counted) > MAX_DISRUPTED:
                self.breach(
                    "take-outs", f"{sorted(counted)} got a NoExecute taint, where {MAX_DISRUPTED} Nodes may"
                )

    def saw_deletion(self, name):
        self._evicting.pop(name, None)
        self._counted.pop(name, None)

    def saw_restart(self):
        """After a restore, revisions are used again."""
        with self._lock:
            self._lost_in, self._revision = dict.fromkeys(self._lost_in, 0), 0

    def saw_removals(self, name, sources, keeps_some):
        """`sources` has a server label for each key that one patch removed. The exclusion is left out."""
        if len(sources) == 1 and keeps_some:  # An edit.
            return
        now = time.monotonic()
        forced_until = self.faults.commands.forced_until
        if now < forced_until + WATCH_LAG:
            return
        if len(sources) > 1 and not keeps_some:
            self.breach("wipe", f"{name} lost {sources}, and was left with nothing")
        if any(self._may_be_forgotten(name, source) for source in sources):
            return
        since = max(forced_until, self.faults.restored_at, now - WINDOW)
        self._counted = {other: at for other, at in self._counted.items() if at > since} | {name: now}
        if len(self._counted) > MAX_DISRUPTED:
            self.breach(
                "brake",
                f"{sorted(self._counted)} lost several keys or their last, where {MAX_DISRUPTED} Nodes may",
            )

    def events_listed(self, events, _):
        for event in events:
            self.event_changed("LISTED", event, 0)

    def event_changed(self, _kind, event, _revision):
        with self._lock:
            self._braked.add(event["involvedObject"].get("name"))

    def memory_listed(self, leases, _):
        self._held = self._held_by(leases[0]) if leases else set()

    def memory_changed(self, kind, lease, revision):
        if kind == "DELETED":
            self._held = set()
            return
        taken_out = json.dumps(memory_in(lease).get("takenOut"))
        with self._lock:
            self._taken_out.update(re.findall(r"[\w-]+", taken_out))
        before, self._held = self._held, self._held_by(lease)
        self.holds += bool(self._held and not before)
        for node, key in before - self._held:
            name, (plain, _, effect) = self._names.get(node), key.partition(":")
            source = f"lp-noschedule.{plain}" if effect else f"lp.{plain}"
            # Only a label that went once, and has not come back, is pending whenever the server was read.
            ends = [end for _, end in self.world.absences[name, source]]
            if ends == [math.inf] and not self._may_be_forgotten(name, source):
                self._ended.append((revision, name, plain))

    def look(self):
        joiners = self.world.joined_excluded
        with self._lock:
            if braked := joiners & self._braked:
                self.breach("joins", f"the brake held the first keys of {sorted(braked)}")
            if counted := joiners & {self._names.get(node) for node in self._taken_out}:
                self.breach("joins", f"the brake counted the first keys of {sorted(counted)}")
            while self._ended and self._ended[0][0] < self._revision:
                revision, name, key = self._ended.popleft()
                if name in self.world.servers and self._lost_in.get((name, key), math.inf) > revision:
                    self.breach(
                        "latch", f"revision {revision} ended the hold on {key} of {name}, still pending"
                    )

    def _counts_from(self):
        return max(self.faults.commands.forced_until + WATCH_LAG, self.faults.restored_at + IN_FLIGHT)

    def _may_be_forgotten(self, name, source):
        """A restore takes the memory back, and its Lease may be deleted while no leader runs."""
        cleared = self.faults.restored_at
        return cleared == math.inf or (
            time.monotonic() < cleared + IN_FLIGHT
            and self.world.was_absent(name, source, cleared - IN_FLIGHT, cleared)
        )

    @staticmethod
    def _held_by(lease):
        held = memory_in(lease).get("latch", {}).get("held", ())
        return {(node, key) for entry in held for node in entry["nodes"].split() for key in entry["keys"]}
