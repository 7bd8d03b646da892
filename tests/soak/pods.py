"""The workload rule's promise: no pod is stopped without an approval.

No controller runs in a soak, so the pods stay where they were put. A pod counts as stopped when a patch leaves its
Node one that Kubernetes would delete or evict it from. It counts as started again when the Node suits it again.
"""

import time

from tests.soak.brake import WATCH_LAG
from tests.soak.nodes import claims_of
from tests.soak.world import AGENT, MOVER


def runs(daemon_set, node):
    """Each DaemonSet selects the label of its own name, and tolerates no taint."""
    is_evicting = any(taint["effect"] == "NoExecute" for taint in node["spec"].get("taints", []))
    return node["metadata"].get("labels", {}).get(daemon_set) == "on" and not is_evicting


class PodChecks:
    def __init__(self, commands, breach):
        self.commands = commands
        self.breach = breach
        self.moves = 0
        self.approved_stops = 0

    def saw_patch(self, old, new, nodes):
        """`nodes` are all the Nodes just after that patch."""
        name = new["metadata"]["name"]
        if not claims_of(old) or claims_of(old) == claims_of(new):  # A join, or a repair.
            return
        for daemon_set in (AGENT, MOVER):
            if not runs(daemon_set, old) or runs(daemon_set, new):
                continue
            if daemon_set == MOVER and any(runs(MOVER, node) for node in nodes):
                self.moves += 1
            elif time.monotonic() < self.commands.forced_until + WATCH_LAG:
                self.approved_stops += 1
            else:
                self.breach("pods", f"the pod of {daemon_set} on {name} was stopped without an approval")
