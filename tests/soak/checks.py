"""What must hold throughout a soak, and what must hold once it calms down."""

import bisect
import json
import signal
import threading
import time

from tests.soak.faults import LIMIT
from tests.soak.world import EXCLUDE_ALIAS, POOLS
from tests.testbed.kube import EXCLUDE, NODES, OWNED, taints_of

BUDGET = 0.2 * LIMIT
EVIDENCE_AGE = 60
"""A removal may rest on a server read this old. It matters only for the two keys that come back."""


def keys_of(node):
    return {*node["metadata"].get("labels", {}), *(taint["key"] for taint in node["spec"].get("taints", []))}


def claims_of(node):
    return json.loads(node["metadata"].get("annotations", {}).get(OWNED, '{"keys": {}}'))["keys"]


class Checks:
    def __init__(self, bed, world, faults, hccm):
        self.bed, self.world, self.faults, self.hccm = bed, world, faults, hccm
        self.broken = {}
        """The first breach of each rule."""
        self.stop, self.removals, self._started = threading.Event(), 0, time.monotonic()

    def breach(self, rule, detail):
        self.broken.setdefault(rule, detail)

    def watch_nodes(self):
        """Sees every version of every Node, but for those that an API server restart hides."""
        known, version = {}, None
        while not self.stop.is_set():
            try:
                if version is None:
                    listing = self.bed.kube.call("GET", NODES)
                    nodes, version = listing["items"], listing["metadata"]["resourceVersion"]
                    for node in nodes:
                        self._compare(known, node)
                for event in self.bed.kube.watch(NODES, version):
                    version = event["object"]["metadata"].get("resourceVersion")
                    if event["type"] != "ERROR":
                        self._compare(known, event["object"])
            except (OSError, ValueError):
                version = None
                self.stop.wait(0.2)

    def _compare(self, known, new):
        name = new["metadata"]["name"]
        old, known[name] = known.get(name, new), new
        lost = keys_of(old) - keys_of(new)
        if theirs := {key for key in lost if key.startswith("theirs-")} - self.world.retired:
            self.breach("others-keys", f"{name} lost {theirs}")
        for key, claim in claims_of(old).items():
            if (
                key.partition(":")[0] in lost
                and key not in claims_of(new)
                and (server := self.world.servers.get(name))
            ):
                self.removals += 1
                [source] = claim["from"]
                absent = self.world.unlabelled_at[name].get(source, -EVIDENCE_AGE)
                if source in server.labels and time.monotonic() > absent + EVIDENCE_AGE:
                    self.breach("removals", f"{name} lost {key} while its server has {source}")

    def look(self):
        for pool in POOLS:
            if self.hccm.was_emptied(pool):
                self.breach(
                    "last-target", f"pool {pool}: {[sorted(t) for t in self.hccm.history[pool][-8:]]}"
                )

        requests = list(self.bed.hetzner.requests)
        pages = sorted(request.time for request in requests if request.path == "/servers")
        busiest = max((bisect.bisect(pages, at + 10) - i for i, at in enumerate(pages)), default=0)
        # Ten seconds' share, and three lists: one that straddles the window, a new leader's first, and a burst's.
        if busiest > BUDGET * 10 / 3600 + 3 * 6:
            self.breach("budget", f"{busiest} pages were read in ten seconds")
        spent = len(requests) + 4 * len(self.bed.writes("services"))
        if spent > BUDGET * (1 + (time.monotonic() - self._started) // 3600):
            self.breach("budget", f"{spent} requests, with those that we caused HCCM")

        for replica in self.faults.ever_started:
            log = replica.log_file.read_text()
            if self.bed.hetzner.readonly_token in log or self.bed.plane.tokens["labelprop"] in log:
                self.breach("token", "a token is in a log")
            if "Traceback" in log:
                self.breach("no-crash", log[log.index("Traceback") :].partition("\n")[0])
            elif (code := replica.process.poll()) not in (None, 0, -signal.SIGKILL, -signal.SIGTERM):
                self.breach("no-crash", f"the replica of {replica.log_file.name} exited with {code}")

    def differences(self):
        """Worked out from the servers by the README's table, with none of the product's code."""
        found, members = [], {pool: [] for pool in POOLS}
        for node in self.bed.kube.items(NODES):
            name = node["metadata"]["name"]
            if not (server := self.world.servers.get(name)):
                continue
            labels = {k.removeprefix("lp."): v for k, v in server.labels.items() if k.startswith("lp.")}
            labels |= {EXCLUDE: "true"} if EXCLUDE_ALIAS in server.labels else {}
            taints = sorted(
                f"{k.partition('.')[2]}={v}:NoSchedule"
                for k, v in server.labels.items()
                if "-noschedule." in k
            )
            has = {k: v for k, v in node["metadata"].get("labels", {}).items() if not k.startswith("theirs-")}
            if (has, [t for t in taints_of(node) if not t.startswith("theirs-")]) != (labels, taints):
                found.append(f"{name} has {has} {taints_of(node)}, and its server {server.labels}")
            if lost := self.world.theirs[name] - keys_of(node):
                self.breach("others-keys", f"{name} lost {lost}")
            if "pool" in labels and EXCLUDE not in labels:
                members[labels["pool"]].append(name)
        targets = {pool: self.hccm.targets(pool) for pool in POOLS}
        return found + ([] if targets == members else [f"the targets are {targets}, not {members}"])
