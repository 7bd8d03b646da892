"""What must hold throughout a soak, and what must hold once it calms down."""

import math
import signal
import threading
import time
from collections import Counter

from tests.soak.brake import BrakeChecks
from tests.soak.budget import BudgetChecks
from tests.soak.nodes import claims_of, follow, keys_of, pool_of
from tests.soak.pods import PodChecks
from tests.soak.world import EDGE, EVICTING, EXCLUDE_ALIAS, SERVICES
from tests.testbed.kube import EXCLUDE, LEASES, NODES, Kube, taints_of

EVIDENCE_AGE = 60
"""A removal may rest on a server read this old. It matters only for the keys that come back."""
TARGETS_AGE = 25
"""A take-out may rest on targets that were read this long before its patch lands."""


class Checks:
    def __init__(self, bed, world, faults, hccm):
        self.bed, self.world, self.faults, self.hccm = bed, world, faults, hccm
        self.broken = {}
        """The first breach of each rule."""
        self.stop = threading.Event()
        self.budget = BudgetChecks(bed, faults, self.breach)
        self.brake, self.seen = BrakeChecks(world, faults, self.breach), Counter()
        self.pods = PodChecks(faults.commands, self.breach)
        self._nodes, self._left_at, self._judged, self._read = {}, {}, Counter(), Counter()

    def breach(self, rule, detail):
        self.broken.setdefault(rule, f"at {time.strftime('%H:%M:%S', time.gmtime())}, {detail}")

    def watch_nodes(self):
        follow(Kube(self.bed.plane), NODES, self.stop, self._nodes_listed, self._node_changed)

    def watch_memory(self):
        handlers = (self.brake.memory_listed, self.brake.memory_changed)
        follow(
            Kube(self.bed.plane), LEASES, self.stop, *handlers, fieldSelector="metadata.name=labelprop-state"
        )

    def watch_events(self):
        handlers = (self.brake.events_listed, self.brake.event_changed)
        follow(Kube(self.bed.plane), "/api/v1/events", self.stop, *handlers, fieldSelector="reason=Braked")

    def watch_joins(self):
        self.budget.watch_joins(self.stop)

    def look(self):
        self.brake.look()
        self._look_at_balancers()
        self._look_at_additions()
        self._look_at_drain()
        self.budget.look()
        for freeze in self.faults.proxy.freezes:
            if freeze.stale_write:
                self.breach("fence", freeze.stale_write)
        for replica in self.faults.ever_started:
            self._look_at_process(replica, (0, -signal.SIGKILL, -signal.SIGTERM))
        for command in self.faults.commands.ever_started:
            deleted = any(
                arg.startswith("node-") and arg not in self.world.servers for arg in command.process.args
            )
            self._look_at_process(command, (0, 1, 2) if deleted else (0, 1))

    def _nodes_listed(self, nodes, _):
        self.brake.saw_restart()
        for name in self._nodes.keys() - {node["metadata"]["name"] for node in nodes}:
            self._node_changed("DELETED", self._nodes[name], 0)
        for node in nodes:
            self._node_changed("LISTED", node, 0)

    def _node_changed(self, kind, new, revision):
        name = new["metadata"]["name"]
        old, self._nodes[name] = self._nodes.get(name, new), new
        if kind == "DELETED":
            del self._nodes[name]
            self.brake.saw_deletion(name)
            return
        lost = keys_of(old) - keys_of(new)
        self.brake.saw_node(new, lost, revision)
        if claims_of(old):  # A new Node's first keys are not counted.
            self.brake.saw_taints(name, "retired" in keys_of(old), "retired" in keys_of(new))
        if theirs := {key for key in lost if key.startswith("theirs-")} - self.world.retired:
            self.breach("others-keys", f"{name} lost {theirs}")
        if not (server := self.world.servers.get(name)):
            return
        if pool_of(old) not in (None, pool_of(new)):
            self._left_at[pool_of(old), server.id] = time.monotonic()
            self.seen["take-outs"] += 1
        # A list may show a restore's doing, or two writers' as one.
        if kind != "LISTED":
            self.pods.saw_patch(old, new, self._nodes.values())
            self._look_at_removals(server, old, new)

    def _look_at_removals(self, server, old, new):
        name = server.name
        lost = keys_of(old) - keys_of(new)
        removed = []
        for key, claim in claims_of(old).items():
            if key.partition(":")[0] in lost and key not in claims_of(new):
                for source in claim["from"]:
                    since = time.monotonic() - EVIDENCE_AGE
                    if source in server.labels and not self.world.was_absent(name, source, since):
                        self.breach("removals", f"{name} lost {key} while its server has {source}")
                if key != EXCLUDE:
                    removed.append(claim["from"][0])
        if removed:
            self.seen["removals"] += len(removed)
            self.brake.saw_removals(name, removed, keeps_some=bool(claims_of(new).keys() - {EXCLUDE}))

    def _look_at_balancers(self):
        """A loss of the last healthy target is ours, unless others had just changed what we went by."""
        for pool in SERVICES:
            losses = list(self.hccm.losses[pool])
            for last_healthy in losses[self._judged[pool] :]:
                left = max(self._left_at.get((pool, target), -math.inf) for target in last_healthy)
                if (
                    left
                    < max(self.world.harmed_at.get(pool, -math.inf), self.faults.restored_at) + TARGETS_AGE
                ):
                    self.seen["gaps by others"] += 1
                else:
                    steps = [sorted(targets) for targets in self.hccm.history[pool][-8:]]
                    self.breach(
                        "last-target", f"{pool} lost {last_healthy}, its last healthy target, in {steps}"
                    )
            self._judged[pool] = len(losses)

    def _look_at_additions(self):
        for service, kind, value in self.faults.by_hand.deleted_by_prompts():
            self.breach(
                "by-hand", f"{service} lost the {kind} {value} to a prompt by a process that had seen it"
            )

    def _look_at_drain(self):
        """Only a restore of etcd can take a drain back."""
        since = self.world.drain_confirmed
        if since is None or time.monotonic() < self.faults.etcd_restored_at + 60:
            return
        server = self.world.servers[self.world.newcomer]
        later = self.hccm.history[EDGE][since - 1 :]
        if any(server.id in targets for targets in later) and self.world.drain_confirmed == since:
            self.breach("drain", f"{server.name} was a target after its drain was confirmed")

    def _look_at_process(self, started, good_codes):
        code, path = started.process.poll(), started.log_file
        with path.open("rb") as file:
            file.seek(max(0, self._read[path] - 100))  # A token may straddle two reads.
            log, self._read[path] = file.read().decode(errors="replace"), file.tell()
        hetzner = self.bed.hetzner
        if any(
            token in log for token in (hetzner.token, hetzner.readonly_token, *self.bed.plane.tokens.values())
        ):
            self.breach("token", f"a token is in {path.name}")
        if "Traceback" in log:
            self.breach("no-crash", f"{path.name} has a traceback")
        elif code not in (None, *good_codes) and started.process not in self.faults.proxy.killed:
            self.breach("no-crash", f"the process of {path.name} exited with {code}")

    def differences(self):
        """Worked out from the servers by the README's table, with none of the product's code."""
        found, members = [], {pool: [] for pool in SERVICES}
        for node in self.bed.kube.items(NODES):
            name = node["metadata"]["name"]
            if not (server := self.world.servers.get(name)):
                continue
            labels = {k.removeprefix("lp."): v for k, v in server.labels.items() if k.startswith("lp.")}
            labels |= {EXCLUDE: "true"} if EXCLUDE_ALIAS in server.labels else {}
            taints = [
                f"{k.partition('.')[2]}={v}:{'NoExecute' if k == EVICTING else 'NoSchedule'}"
                for k, v in server.labels.items()
                if "-noschedule." in k or k == EVICTING
            ]
            taints.sort()
            has = {k: v for k, v in node["metadata"].get("labels", {}).items() if not k.startswith("theirs-")}
            if (has, [t for t in taints_of(node) if not t.startswith("theirs-")]) != (labels, taints):
                found.append(f"{name} has {has} {taints_of(node)}, and its server {server.labels}")
            if lost := self.world.theirs[name] - keys_of(node):
                self.breach("others-keys", f"{name} lost {lost}")
            if "pool" in labels and EXCLUDE not in labels:
                members[labels["pool"]].append(name)
        targets = {pool: self.faults.by_hand.node_targets(pool) for pool in SERVICES}
        return found + ([] if targets == members else [f"the targets are {targets}, not {members}"])
