"""The cluster under soak, and the people and controllers who keep changing it."""

import itertools
import math
import threading
import time
from collections import defaultdict

from tests.testbed.kube import EXCLUDE, GATE, NODES
from tests.testbed.workloads import Workloads

POOLS = ("a", "b")
PAIR = "pair"
"""A third pool, of two Nodes that only `drain` takes out."""
EDGE = "edge"
"""A fourth, of one Node that is always there and one that is labelled and then drained."""
SERVICES = (*POOLS, PAIR, EDGE)
EVICTING = "lp-noexecute.retired"
EXCLUDE_ALIAS = "lp/exclude-lb"
MAX_DISRUPTED = 12
"""Everyday removals keep to ten Nodes, so they go on for as long as no wipe has tripped the brake."""
AGENT = "agent"
"""A DaemonSet on Nodes that only `typos` edits."""
MOVER = "mover"
"""A DaemonSet with one pod, which `move_daemon_set` sends from one of two Nodes to the other."""
LASTING = {"lp.site": "fsn"}
"""No edit removes it, so that everyday removals never add up to a wipe."""


class World:
    """Only labelprop edits a Node's pool or its exclusion."""

    def __init__(self, bed, rng):
        self.bed, self.rng, self._numbers = bed, rng, itertools.count()
        self.servers = {}
        """By Node name. A server that is to be deleted is dropped from here first."""
        self.absences = defaultdict(list)
        """For each Node name and server key, the times from and until which the server had lost that label."""
        self.theirs, self.retired = defaultdict(set), set()
        """Labels and taints that others have set, by Node; and those that they have taken away again."""
        self.harmed_at = {}
        """When a target of each pool last went, failed or recovered, so that labelprop's reads were out of date."""
        self.not_ready = set()
        self.joined_excluded = set()
        """Nodes that registered with no gate, and whose servers ask for the exclusion. Nothing edits them."""
        self.cluster_lock = threading.RLock()
        """Held for each edit of the cluster, and from a backup until its restore."""
        self.pooled = [self._add_to(POOLS[number % 2]) for number in range(6)]
        self.pair = [self._add_to(PAIR) for _ in range(2)]
        self._add_to(EDGE)
        self.newcomer = self._add(dict(LASTING))
        self.drain_confirmed = None
        """While the newcomer is drained and `drain` has said so: how many states its load balancer had had."""
        self._busy = [self._add(LASTING | {self._new_key(): "v"}) for _ in range(4)]
        self.passing = [self._add({self._new_key(): "v"}) for _ in range(18)]
        self.agents = [self._add(LASTING | {f"lp.{AGENT}": "on"}, bystanders=0) for _ in range(3)]
        self.movers = [self._add(LASTING | first, bystanders=0) for first in ({f"lp.{MOVER}": "on"}, {})]
        workloads = Workloads(bed)
        workloads.daemon_set(AGENT, self.agents, selector={AGENT: "on"})
        workloads.daemon_set(MOVER, self.movers, selector={MOVER: "on"})

    def act(self):
        actions = {self.edit_server: 8, self.edit_pool: 1.5, self.exclude_some: 0.3}
        if not self.cluster_lock.acquire(blocking=False):
            return self._one_of(actions)
        try:
            return self._one_of(
                actions
                | {self.join: 1, self.delete: 1, self.write_theirs: 6, self.remove_ours: 2, self.heartbeat: 2}
            )
        finally:
            self.cluster_lock.release()

    def calm(self):
        """Gives each pool a Node that can serve, so that nothing need stay held, and leaves some last work."""
        self.staff_pools(self.rng.sample(self.pooled, len(POOLS)))
        for name in self._busy:
            self.set(name, dict.fromkeys(self._keys(name)) | {self._new_key(): "v"})

    def staff_pools(self, names):
        for pool, name in zip(POOLS, names, strict=False):
            self.set(name, {"lp.pool": pool, EXCLUDE_ALIAS: None})

    def was_absent(self, name, key, since, until=math.inf):
        """Whether the server was without this label at any moment between those times."""
        return any(start <= until and since <= end for start, end in self.absences[name, key])

    def edit_server(self, name=None):
        name = name or self._any()
        ours = self._keys(name)
        if len(ours) > self.rng.randrange(5):
            values = [f"v{next(self._numbers)}"] + ([] if name in self.passing else [None, None])
            self.set(name, {self.rng.choice(ours): self.rng.choice(values)}, only_present=True)
        else:
            self.add_key(name)

    def add_key(self, name):
        self.set(name, {self._new_key(): "v"})

    def wipe(self, name, keep=0):
        """Of all but that many of its oldest labels. Returns the labels that the server had."""
        with self.bed.hetzner.lock:
            labels = self.servers[name].labels if name in self.servers else {}
            self.set(name, dict.fromkeys(list(labels)[keep:]))
        return labels

    def delete_pooled_server(self, name):
        """Its Node stays, and stays Ready, until `replace_pooled_node`."""
        with self.bed.hetzner.lock:
            self.pooled.remove(name)
            self.bed.hetzner.delete_server(self.servers.pop(name))

    def replace_pooled_node(self, name):
        """It can be called again after a failure."""
        with self.cluster_lock:
            if (reply := self.bed.kube.send("DELETE", f"{NODES}/{name}")).status_code != 404:
                reply.raise_for_status()
            self.pooled.append(self._join(LASTING | {"lp.pool": self.rng.choice(POOLS)}))

    def edit_pool(self):
        self.set(self.rng.choice(self.pooled), {"lp.pool": self.rng.choice([*POOLS, *POOLS, None])})

    def exclude_some(self):
        """Now and then all of them."""
        share = self.rng.choice([0, 0, 0.2, 0.5, 1])
        for name in list(self.pooled):
            self.set(name, {EXCLUDE_ALIAS: "true" if self.rng.random() < share else None})

    def join(self):
        taints = self.rng.choice([[GATE], []])
        self.passing.append(self._add({self._new_key(): "v"}, bystanders=0, taints=taints))

    def join_excluded(self, count):
        """Earlier ones leave, if they have been excluded. The others stay, for the check of convergence."""
        with self.cluster_lock:
            for name in self.joined_excluded.intersection(self.servers, self.bed.kube.having(EXCLUDE)):
                self._delete(name)
            for number in range(count):
                labels = LASTING | {EXCLUDE_ALIAS: "true"}
                if number % 4 == 3:
                    labels[EVICTING] = "true"
                self.joined_excluded.add(self._add(labels, bystanders=0))

    def delete(self):
        if len(self.passing) > 18:
            self._delete(self.passing.pop(self.rng.randrange(len(self.passing))))

    def write_theirs(self):
        name, kube = self._any(), self.bed.kube
        self.edit_server(name)  # So that our write and theirs meet on one Node.
        if len(self.theirs[name]) > 3:
            key = min(self.theirs[name])
            self.theirs[name].remove(key)
            self.retired.add(key)
            self._remove(name, key)
        else:
            key = f"theirs-{next(self._numbers)}"
            kube.add_taint(name, f"{key}:NoSchedule") if self.rng.random() < 0.6 else kube.label(
                name, {key: "1"}
            )
            self.theirs[name].add(key)

    def remove_ours(self):
        name = self._any()
        if keys := [key.partition(".")[2] for key in self._keys(name)]:
            self._remove(name, self.rng.choice(keys))

    def heartbeat(self):
        name = self._any()
        self.bed.kube.set_ready(name, name not in self.not_ready, str(next(self._numbers)))

    def set(self, name, edits, only_present=False):
        """None removes a label."""
        with self.bed.hetzner.lock:
            if not (server := self.servers.get(name)):
                return
            edits = {key: value for key, value in edits.items() if key in server.labels or not only_present}
            for key, value in edits.items():
                absences = self.absences[name, key]
                if value is None and key in server.labels:
                    absences.append([time.monotonic(), math.inf])
                elif value is not None and key not in server.labels and absences:
                    absences[-1][1] = time.monotonic()
            server.labels = {k: v for k, v in (server.labels | edits).items() if v is not None}

    def _one_of(self, actions):
        self.rng.choices(list(actions), list(actions.values()))[0]()

    def _any(self):
        return self.rng.choice(self.rng.choice([self.pooled + self._busy] * 2 + [self.passing]))

    def _new_key(self):
        """A new key is never used again, so that "its server label is there" has no grey zone."""
        return f"{self.rng.choice(['lp', 'lp-noschedule'])}.k{next(self._numbers)}"

    def _keys(self, name):
        server = self.servers.get(name)
        return sorted(key for key in server.labels if ".k" in key) if server else []

    def _add_to(self, pool):
        return self._add(LASTING | {"lp.pool": pool}, labels={"pool": pool})

    def _join(self, server_labels):
        return self._add(server_labels, bystanders=0, taints=[GATE])

    def _add(self, server_labels, bystanders=7, **node):
        name = f"node-{next(self._numbers):04}"
        server = self.bed.hetzner.add_server(name, server_labels)
        # Other servers in between spread ours over several pages, and give shifts something to delete.
        for _ in range(bystanders):
            self.bed.hetzner.add_server("bystander")
        self.bed.kube.add_node(name, f"hcloud://{server.id}", **node)
        self.servers[name] = server
        return name

    def _delete(self, name):
        self.bed.hetzner.delete_server(self.servers.pop(name))
        self.bed.kube.delete_node(name)

    def _remove(self, name, key):
        while True:
            node = self.bed.kube.node(name)
            patch = {
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "labels": {key: None}},
                "spec": {
                    "taints": [taint for taint in node["spec"].get("taints", []) if taint["key"] != key]
                },
            }
            if self.bed.kube.send("PATCH", f"{NODES}/{name}", patch).status_code != 409:
                return
