"""The cluster under soak, and the people and controllers who keep changing it."""

import itertools
import time
from collections import defaultdict

from tests.testbed.kube import GATE, NODES

POOLS = ("a", "b")
EXCLUDE_ALIAS = "lp/exclude-lb"


class World:
    """Only labelprop may empty a load balancer here: nobody else deletes a pool's Node, or edits its pool."""

    def __init__(self, bed, rng):
        self.bed, self.rng, self._numbers = bed, rng, itertools.count()
        self.servers = {}
        """By Node name. A deleted Node's server is dropped from here first."""
        self.unlabelled_at = defaultdict(dict)
        """When each server was last without a label that it once had."""
        self.theirs, self.retired = defaultdict(set), set()
        """Labels and taints that others have set, by Node; and those that they have taken away again."""
        self._pooled, self._passing = [], []
        for number in range(30):
            labels = {"pool": POOLS[number % 2]} if number < 6 else {}
            self._add({f"lp.{key}": value for key, value in labels.items()}, labels=labels)
            # Other servers in between spread ours over several pages, and give shifts something to delete.
            for _ in range(7):
                bed.hetzner.add_server("bystander")

    def act(self):
        actions = {
            self.edit_server: 8,
            self.edit_pool: 3,
            self.exclude_some: 0.5,
            self.join: 1,
            self.delete: 1,
            self.write_theirs: 6,
            self.remove_ours: 2,
            self.heartbeat: 4,
        }
        self.rng.choices(list(actions), list(actions.values()))[0]()

    def calm(self):
        """Gives each pool a Node that can serve, so that nothing need stay held."""
        for pool, name in zip(POOLS, self._pooled, strict=False):
            self._set(name, {"lp.pool": pool, EXCLUDE_ALIAS: None})

    def edit_server(self, name=None):
        name = name or self._any()
        # A new key is never used again, so that "its server label is there" has no grey zone.
        ours = sorted(key for key in self.servers[name].labels if ".k" in key)
        key = self.rng.choice(ours) if len(ours) > self.rng.randrange(5) else None
        if key:
            self._set(name, {key: self.rng.choice([None, None, f"v{next(self._numbers)}"])})
        else:
            self._set(name, {f"{self.rng.choice(['lp', 'lp-noschedule'])}.k{next(self._numbers)}": "v"})

    def edit_pool(self):
        self._set(self.rng.choice(self._pooled), {"lp.pool": self.rng.choice([*POOLS, *POOLS, None])})

    def exclude_some(self):
        """Now and then all of them."""
        share = self.rng.choice([0, 0, 0.2, 0.5, 1])
        for name in self._pooled:
            self._set(name, {EXCLUDE_ALIAS: "true" if self.rng.random() < share else None})

    def join(self):
        self._add({f"lp.k{next(self._numbers)}": "v"}, taints=[GATE])

    def delete(self):
        if len(self._passing) > 15:
            name = self._passing.pop(self.rng.randrange(len(self._passing)))
            with self.bed.hetzner.lock:
                del self.bed.hetzner.servers[self.servers.pop(name).id]
            self.bed.kube.delete_node(name)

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
        if keys := sorted(key.partition(".")[2] for key in self.servers[name].labels if ".k" in key):
            self._remove(name, self.rng.choice(keys))

    def heartbeat(self):
        self.bed.kube.set_ready(self._any(), True, str(next(self._numbers)))

    def _any(self):
        return self.rng.choice(self._pooled + self._passing)

    def _add(self, server_labels, **node):
        name = f"node-{next(self._numbers):04}"
        self.servers[name] = server = self.bed.hetzner.add_server(name, server_labels)
        self.bed.kube.add_node(name, f"hcloud://{server.id}", **node)
        (self._pooled if "lp.pool" in server_labels else self._passing).append(name)

    def _set(self, name, edits):
        with self.bed.hetzner.lock:
            labels = self.servers[name].labels
            for key, value in edits.items():
                if (value is None and key in labels) or (
                    key not in labels and key in self.unlabelled_at[name]
                ):
                    self.unlabelled_at[name][key] = time.monotonic()
            self.servers[name].labels = {k: v for k, v in (labels | edits).items() if v is not None}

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
