"""One seeded history: what people, kops and the kubelets do to two pools."""

import random
import re
import shlex
from copy import deepcopy

from tests.pools.manifest import KEYS, LABELS, TAINTS, Manifest, identity, ours, parse, spell
from tests.pools.oracle import Broken, Oracle, Push, is_refused, require
from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import GROUP, KOPS

POOLS = ("db", "web")
MOST_ROUNDS = 3
"""Of following what `push` prints. An approval can uncover a stray, and that in turn a hold."""


class History:
    """With `is_steady`, no command is cut short and no time passes, so that the real commands can play it."""

    def __init__(self, seed, cluster, is_steady=False):
        self.seed, self.cluster, self.is_steady = seed, cluster, is_steady
        self.rng = random.Random(seed)
        self.oracle = Oracle(cluster)
        self.log = []
        self.files = {pool: Manifest(pool) for pool in POOLS}
        self.in_kops = {}
        """The manifests as of the last `kops replace`."""
        self.kubelet_taints = {}
        """By server, what its kubelet registers with."""
        self.serial = 0

    def play(self, steps):
        weights = {
            self.edit_manifest: 6,
            self.kops_replace: 3,
            self.add_server: 2,
            self.replace_server: 1,
            self.remove_server: 1,
            self.register: 2,
            self.label: 7,
            self.kubectl_taint: 2,
            self.hcloud_label: 2,
            self.reset_server: 1.5,
            self.sync: 4,
            self.pause: 1,
            self.wait: 1,
            self.push: 5,
        }
        try:
            self.begin()
            for step in self.rng.choices(list(weights), list(weights.values()), k=steps):
                step()
            self.push()
        except Broken as broken:
            broken.add_note("\n".join([f"seed {self.seed}:", *(" ".join(map(str, s)) for s in self.log)]))
            raise
        return self

    def note(self, *words):
        self.log.append(words)

    def value_for(self, key):
        return self.rng.choice(["true", None] if key == EXCLUDE else ["a", "a", "b", "c", None, None])

    def any_node(self):
        return self.rng.choice(sorted(self.cluster.nodes()))

    def begin(self):
        if self.rng.random() < 0.3:
            self.cluster.limit(1)
            self.note("maxDisrupted: 1")
        # A Node outside the file, so that a cluster whose pools are empty still has one.
        self.cluster.add_server("other", identity("other") | {"lp.team": "a"})
        self.kubelet_taints["other"] = {}
        self.register("other")
        for pool in POOLS:
            for _ in range(self.rng.randrange(6)):
                self.edit_manifest(pool)
            self.kops_replace(pool)
            for _ in range(self.rng.choice([0, 1, 1, 2, 3])):
                self.add_server(pool)
        if self.rng.random() < 0.25:
            self.push_as_0_4()

    def push_as_0_4(self):
        """That release copied every key to our spelling, and kept no record."""
        self.note("0.4.0 pushes")
        for name, labels in self.cluster.servers().items():
            if manifest := self.files.get(labels[GROUP]):
                self.cluster.relabel_server(name, labels | {ours(k): v for k, v in manifest.keys.items()})
        self.sync()
        for name in self.cluster.nodes():
            self.cluster.erase_record(name)

    def edit_manifest(self, pool=None):
        manifest, key = self.files[pool or self.rng.choice(POOLS)], self.rng.choice(KEYS)
        value = self.value_for(key)
        manifest.keys = {k: v for k, v in (manifest.keys | {key: value}).items() if v is not None}
        self.note("edit", manifest.name, spell(key, value))

    def kops_replace(self, pool=None):
        manifest = self.files[pool or self.rng.choice(POOLS)]
        if encodes := self.rng.random() < 0.5:
            manifest.encode()
        self.in_kops[manifest.name] = deepcopy(manifest)
        self.note("encode, and kops replace" if encodes else "kops replace", manifest.name)

    def add_server(self, pool=None):
        manifest = self.in_kops[pool or self.rng.choice(POOLS)]
        self.serial += 1
        name = f"{manifest.name}-{self.serial:02}"
        self.cluster.add_server(name, manifest.server_labels)
        self.kubelet_taints[name] = manifest.taints
        self.note("kops creates", name)
        if self.rng.random() < 0.85:
            self.register(name)

    def remove_server(self):
        if names := sorted(self.cluster.servers().keys() - {"other"}):
            name = self.rng.choice(names)
            self.delete_node(name)
            self.cluster.delete_server(name)
            self.note("kops deletes", name)
            return name.partition("-")[0]
        return None

    def replace_server(self):
        self.add_server(self.remove_server())

    def delete_node(self, name):
        if name in self.cluster.nodes():
            self.cluster.delete_node(name)
            self.oracle.node_deleted(name)

    def register(self, name=None):
        """A server that was booting joins, or a Node registers again. kops-controller sets what kops spells."""
        servers = self.cluster.servers()
        name = name or self.rng.choice(sorted(servers.keys() - self.cluster.nodes().keys() or servers))
        self.delete_node(name)
        labels = {
            key.removeprefix(KOPS): value for key, value in servers[name].items() if key.startswith(KOPS)
        }
        self.cluster.register(name, labels, self.kubelet_taints[name])
        self.note(name, "registers with", labels, self.kubelet_taints[name])

    def kubectl_taint(self):
        name, key = self.any_node(), self.rng.choice(TAINTS)
        value = self.value_for(key)
        self.cluster.kubectl_taint(name, key, value)
        self.note("kubectl taint", name, spell(key, value))

    def hcloud_label(self):
        name, key = self.any_node(), self.rng.choice(KEYS)
        server_key = KOPS + key if key in LABELS and self.rng.random() < 0.2 else ours(key)
        value = self.value_for(key)
        labels = self.cluster.servers()[name] | {server_key: value}
        self.cluster.relabel_server(name, {k: v for k, v in labels.items() if v is not None})
        self.note("hcloud server add-label", name, spell(server_key, value))

    def reset_server(self):
        name = self.any_node()
        pool = self.cluster.servers()[name][GROUP]
        to_manifest = pool in POOLS and self.rng.random() < 0.5
        labels = self.in_kops[pool].server_labels if to_manifest else identity(pool)
        self.cluster.relabel_server(name, labels)
        self.note("reset", name, "to", labels)

    def pause(self):
        nodes = self.cluster.nodes()
        name = next((name for name in sorted(nodes) if nodes[name].paused), None) or self.any_node()
        self.cluster.pause(name, not nodes[name].paused)
        self.note("resume" if nodes[name].paused else "pause", name)

    def wait(self):
        if not self.is_steady:
            seconds = self.rng.choice([60, 700, 40 * 24 * 3600])
            self.cluster.now += seconds
            self.note("wait", seconds)

    def sync(self):
        before = self.oracle.look()
        self.note("sync ->", self.cluster.sync().code)
        self.oracle.nodes_written(before)

    def cut(self, chance):
        return self.rng.randrange(5) if not self.is_steady and self.rng.random() < chance else None

    def label(self):
        names = sorted({self.any_node() for _ in range(self.rng.choice([1, 1, 2]))})
        asked = {key: self.value_for(key) for key in self.rng.sample(KEYS, self.rng.choice([1, 1, 2]))}
        if self.oracle.edits and self.rng.random() < 0.4:  # People come back to what they have edited.
            (name, key), edit = self.rng.choice(list(self.oracle.edits.items()))
            was = min(edit.before, key=str)
            names, asked = [name], {key: self.rng.choice([was, was, edit.value, self.value_for(key)])}
        start, edits = self.oracle.look(), dict(self.oracle.edits)
        if self.run_label(names, asked, self.cut(0.3)).code is None and self.rng.random() < 0.7:
            if self.rng.random() < 0.3:
                self.sync()
            if self.run_label(names, asked).code == 0:
                self.oracle.counts["labels run again"] += 1
                self.oracle.count_lost_origins(names, asked, start, edits)

    def run_label(self, names, asked, cut=None):
        before = self.oracle.look()
        outcome = self.cluster.label(names, asked, cut)
        self.note("label", *names, *(spell(*edit) for edit in asked.items()), _ending(outcome, cut))
        if outcome.code == 0:
            self.oracle.labelled(names, asked, before)
        elif outcome.code is None:
            self.oracle.counts["labels cut short"] += 1
            self.oracle.labelled(names, asked, before, is_cut_short=True)
        else:
            require(self.oracle.look() == before, "a refused label writes nothing", outcome)
        return outcome

    def push(self):
        pools = self.rng.choice([POOLS, POOLS, POOLS[:1], POOLS[1:]])
        push = Push([self.files[pool] for pool in pools], prune=self.rng.random() < 0.8)
        for _ in range(MOST_ROUNDS + 1):
            outcome = self.push_to_the_end(push)
            ways_out = [said for said in outcome.said if "--approve" in said.message]
            if outcome.code == 0:
                # A hand edit that merely stays has its approval printed too.
                ways_out = ways_out if self.rng.random() < 0.15 else []
            if (outcome.code == 0 and not ways_out) or self.rng.random() < 0.15:
                return
            push = self.follow(push, [s for s in ways_out if outcome.code == 0 or s.reason != "HandEdit"])
        require(outcome.code == 0, "the printed commands lead to exit 0", outcome)

    def follow(self, push, ways_out):
        approvals = set(push.approvals)
        for said in ways_out:
            keep = re.search(r"`labelprop taint ([^`]+)`", said.message)
            if keep and self.rng.random() < 0.4:
                *names, change = shlex.split(keep[1])
                outcome = self.run_label(names, dict([parse(change)]))
                require(outcome.code == 0, "the printed taint keeps a stray", outcome)
            else:
                approvals.update(re.findall(r"--approve '?([^\s`']+)", said.message))
        return push._replace(approvals=tuple(sorted(approvals)))

    def push_to_the_end(self, push):
        start = self.oracle.look()
        standing = self.oracle.standing(start)
        outcome, after = self.run_push(push, self.cut(0.4))
        if outcome.code is None:
            self.oracle.count_lost_holds(push, start, standing)
        while outcome.code is None:
            self.oracle.counts["pushes cut short"] += 1
            if self.rng.random() < 0.4:
                self.sync()
            outcome, after = self.run_push(push, self.cut(0.2))
        self.oracle.counts[f"pushes with exit {outcome.code}"] += 1
        if outcome.code == 0:
            self.oracle.finished(push, start, outcome)
        again = self.cluster.push(*push)
        require(self.oracle.look() == after, "a second push changes nothing", again)
        require(again.code == outcome.code, "a second push ends the same way", outcome, again)
        if outcome.code == 0 and push.prune and self.rng.random() < 0.5:
            self.sync()
            self.oracle.passed_after(push, after)
        return outcome

    def run_push(self, push, cut):
        before = self.oracle.look()
        standing = self.oracle.standing(before)
        outcome = self.cluster.push(*push, cut)
        options = [*(["--prune"] if push.prune else []), *(f"--approve {a}" for a in push.approvals)]
        self.note("push", *(m.name for m in push.manifests), *options, _ending(outcome, cut))
        after = self.oracle.pushed(push, before, standing, outcome)
        require(not is_refused(outcome) or after == before, "a refused push writes nothing", outcome)
        return outcome, after


def _ending(outcome, cut):
    if outcome.code is None:
        return f"-> cut short after {cut} writes"
    return f"-> {outcome.code} {sorted({said.reason for said in outcome.said})}"
