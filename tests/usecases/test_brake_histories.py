"""The brake under random histories, across several processes, with time passed in."""

import random
from contextlib import nullcontext
from dataclasses import replace

import pytest

from labelprop.core.config import NO_CONFIG, Config
from labelprop.core.errors import ApiFailure, Failure
from labelprop.core.groups import Entry, Group
from labelprop.core.labels.keys import Key
from labelprop.core.labels.selector import parse_selector
from labelprop.core.memory import parse_memory
from labelprop.core.model import Node, Server
from labelprop.core.planning import guards
from labelprop.core.planning.brake import brake_removals
from labelprop.core.policy import MaxDisrupted, Policy
from labelprop.edges.sample import SampleCluster, SampleProject
from labelprop.usecases.drain import drain
from labelprop.usecases.sync import sync
from tests.testbed.timeless import FakeClock, SteppedController

LIMIT, SIZE, SEEDS = 2, 7, 60
LABELS = {"lp.team": "x", "pool": "db"}
READS = {"team": "lp.team", "disk": "pool"}
"""Each Node label, and the server label that it depends on."""
POLICY = Policy(max_disrupted=MaxDisrupted(LIMIT, percent=False))
CONFIG = Config(
    policy=POLICY, groups=(Group("db", (Entry(Key("disk"), "ssd"),), selector=parse_selector("pool")),)
)


class Project(SampleProject):
    is_down = False

    def servers(self, *args, **options):
        self._answer()
        return super().servers(*args, **options)

    def server(self, server_id):
        self._answer()
        return super().server(server_id)

    def _answer(self):
        if self.is_down:
            raise ApiFailure("Hetzner is down.")


class Cluster(SampleCluster):
    """Lets other things happen in the middle of a process's work, and notes every loss of a label."""

    world = None

    def patch_node(self, before, after):
        patched = super().patch_node(before, after)
        if keys := before.labels.keys() & READS.keys() - after.labels.keys():
            self.world.lost(before, keys)
        return patched

    def read_memory(self):
        if self.world.memory_is_down:
            raise ApiFailure("etcd is down.", 503)
        return super().read_memory()

    def write_memory(self, text, version):
        self.world.interleave()
        if self.world.memory_is_down:
            raise ApiFailure("etcd is down.", 503)
        version = super().write_memory(text, version)
        self.world.remembered(parse_memory(text))
        self.world.interleave()
        return version


class World:
    def __init__(self, seed):
        self.rng, self.clock = random.Random(seed), FakeClock()
        self.project = Project({i: Server(i, f"n{i}", dict(LABELS)) for i in range(SIZE)})
        self.cluster = Cluster({f"n{i}": Node(f"n{i}", f"hcloud://{i}") for i in range(SIZE)})
        self.cluster.world, self.memory_is_down, self._nested = self, False, False
        self.losses, self.pending, self.broken = [], set(), set()
        self.trips = self.ends = 0
        self._under_way, self._just_wiped = set(), set()
        self._is_latched, self.controller = False, None
        self.sync()
        self.restart()

    def play(self, steps):
        for _ in range(steps):
            self._under_way, self._just_wiped = set(), set()
            self._do(wipe=5, restore=3, sync=4, turns=8, wait=3, restart=1, outage=1, drain=1, pause=1)
        return self

    def interleave(self):
        if not self._nested and self.controller and self.rng.random() < 0.3:
            self._nested = True
            self._do(wipe=1, restore=1, sync=2)
            self._nested = False

    def wipe(self):
        for number in self.rng.sample(range(SIZE), self.rng.choice([1, 1, 2, 4])):
            self._just_wiped.add(number)
            kept = self.rng.choice([[], [], ["pool"], ["lp.team"]])
            self.project.update_labels(number, lambda s: {k: v for k, v in s.labels.items() if k in kept})

    def restore(self):
        for number in self.rng.sample(range(SIZE), self.rng.choice([1, 3, SIZE])):
            self.project.update_labels(number, lambda _: dict(LABELS))
            self.pending -= {(f"n{number}", key) for key in READS}

    def sync(self):
        config = (
            self.rng.choice([CONFIG, CONFIG, replace(NO_CONFIG, policy=POLICY)])
            if self.controller
            else CONFIG
        )
        sync(self.project, self.cluster, config, clock=self.clock)

    def turns(self):
        """Few enough that the controller is often left between a read and its writes, and behind its watch."""
        for _ in range(self.rng.randrange(1, 5)):
            if self.rng.random() < 0.7:
                self.controller.watch()
            self.controller.turn()

    def wait(self):
        self.clock.sleep(self.rng.choice([2, 20, 20, 300, 700]))

    def restart(self):
        self.controller = SteppedController(self.project, self.cluster, CONFIG, self.clock)

    def outage(self):
        self.project.is_down, self.memory_is_down = (self.rng.random() < 0.25 for _ in range(2))

    def drain(self):
        name, draining = f"n{self.rng.randrange(SIZE)}", self.rng.random() < 0.5
        with pytest.raises(Failure) if self.project.is_down else nullcontext():
            drain(
                self.project, self.cluster, CONFIG, [name], draining=draining, timeout=None, clock=self.clock
            )

    def pause(self):
        chosen = self.rng.choice([None, None, *self.cluster.held])
        for node in list(self.cluster.held.values()):
            self.cluster.patch_node(node, replace(node, paused=node.name == chosen))

    def lost(self, node, keys):
        self.losses.append((self.clock.elapsed, node.name))
        if len({name for at, name in self.losses if at > self.clock.elapsed - 600}) > LIMIT:
            self.broken.add("limit")
        # A patch that was within the limit, and on its way when another process tripped the brake, still lands.
        if self.pending and node.short_id not in self._under_way:
            self.broken.add("latch")
        self.pending -= {(node.name, key) for key in keys}

    def remembered(self, memory):
        latch = memory.latch
        if not latch.held:
            self._under_way |= {node for node, at in memory.removals.items() if at >= self.clock.wall()}
        if latch.held and not self._is_latched:
            self.trips += 1
            self.pending = {
                (node.name, key)
                for node in self.cluster.held.values()
                for key in latch.held.get(node.short_id, ())
                if key in node.labels
                and READS[key] not in self.project.held[node.server_id].labels
                # Wiped after the read that tripped the brake, so it is a later removal and not the held one.
                and node.server_id not in self._just_wiped
            }
        elif self._is_latched and not latch.held:
            self.ends += 1
            self.broken |= {"latch"} if self.pending else set()
        self._is_latched = bool(latch.held)

    def _do(self, **weights):
        getattr(self, self.rng.choices(list(weights), list(weights.values()))[0])()


def test_the_limit_and_the_latch_hold_in_every_history():
    worlds = {seed: World(seed).play(80) for seed in range(SEEDS)}
    assert {seed: world.broken for seed, world in worlds.items() if world.broken} == {}
    for what in ("trips", "ends"):
        assert sum(getattr(world, what) for world in worlds.values()) > SEEDS / 3
    assert sum(len(world.losses) for world in worlds.values()) > SEEDS


@pytest.mark.parametrize(
    ("rule", "forgotten"), [("limit", {"removals": {}}), ("latch", {"latch": parse_memory(None).latch})]
)
def test_the_histories_catch_a_brake_that_forgets(monkeypatch, rule, forgotten):
    def forgetful(plan, context):
        seen = replace(context.seen, memory=replace(context.seen.memory, **forgotten))
        return brake_removals(plan, replace(context, seen=seen))

    monkeypatch.setattr(guards, "RULES", [forgetful if r is brake_removals else r for r in guards.RULES])
    assert any(rule in World(seed).play(80).broken for seed in range(SEEDS))


@pytest.mark.parametrize(("seconds", "stepped", "held"), [(599, 0, True), (630, 0, False), (1, -3600, True)])
def test_a_removal_counts_for_ten_minutes(seconds, stepped, held):
    world = World(0)
    world.controller = None
    for numbers in ([0, 1], [2]):
        for number in numbers:
            world.project.remove_label(number, "lp.team")
        world.sync()
        world.clock.sleep(seconds)
        world.clock.stepped = stepped
    assert ("team" in world.cluster.held["n2"].labels) == held
