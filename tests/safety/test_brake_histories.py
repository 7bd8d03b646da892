"""The brake under random histories. Each pass is the real planner, and starts from nothing but the stored memory."""

import random
from dataclasses import replace

import pytest

from labelprop.model.config import NO_CONFIG, Config
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import Key
from labelprop.model.memory import Latch, format_memory, parse_memory
from labelprop.model.objects import Fleet, Node, Server
from labelprop.model.policy import MaxDisrupted, Policy
from labelprop.model.selector import parse_selector
from labelprop.model.workloads import Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.brake import remembered
from labelprop.safety.planner import make_plan

LIMIT, SIZE, SEEDS = 2, 7, 60
LABELS = {"lp.team": "x", "pool": "db"}
READS = {"team": "lp.team", "disk": "pool"}
"""Each Node label, and the server label that it depends on."""
POLICY = Policy(max_disrupted=MaxDisrupted(LIMIT, percent=False))
CONFIG = Config(
    policy=POLICY,
    groups=(
        Group("db", (Entry(Key("disk"), "ssd"),), selector=parse_selector("pool")),
        Group("all", (Entry(Key("rack"), "1"),), names=("*",)),
    ),
)


class History:
    def __init__(self, seed, forgotten=None):
        self.rng = random.Random(seed)
        self.forgotten = forgotten or {}
        self.now = 1_800_000_000
        self.labels = {number: dict(LABELS) for number in range(SIZE)}
        self.nodes = {f"n{number}": Node(f"n{number}", f"hcloud://{number}") for number in range(SIZE)}
        self.memory = None
        self.losses = []
        self.held = set()
        """The removals that the brake has held, and that nobody has taken back."""
        self.broken = set()
        self.trips = 0
        self.sync()

    def play(self, steps):
        weights = {self.wipe: 5, self.restore: 3, self.any_pass: 10, self.wait: 3, self.pause: 1}
        for step in self.rng.choices(list(weights), list(weights.values()), k=steps):
            step()
        return self

    def wipe(self):
        for number in self.rng.sample(range(SIZE), self.rng.choice([1, 1, 2, 4])):
            kept = self.rng.choice([[], [], ["pool"], ["lp.team"]])
            self.labels[number] = {key: value for key, value in self.labels[number].items() if key in kept}

    def restore(self):
        for number in self.rng.sample(range(SIZE), self.rng.choice([1, 3, SIZE])):
            self.labels[number] = dict(LABELS)
            self.held -= {(f"n{number}", key) for key in READS}

    def wait(self):
        self.now += self.rng.choice([2, 20, 20, 300, 700])

    def pause(self):
        chosen = self.rng.choice([None, None, *self.nodes])
        self.nodes = {name: replace(node, paused=name == chosen) for name, node in self.nodes.items()}

    def any_pass(self):
        """From a laptop with no config, with servers missing from the list, or with patches that fail."""
        self.sync(
            config=self.rng.choice([CONFIG, CONFIG, replace(NO_CONFIG, policy=POLICY)]),
            unread=self.rng.sample(range(SIZE), self.rng.choice([0, 0, 1, SIZE])),
            failing=self.rng.sample(list(self.nodes), self.rng.choice([0, 0, 1, SIZE])),
        )

    def sync(self, config=CONFIG, unread=(), failing=()):
        servers = {i: Server(i, f"n{i}", labels) for i, labels in self.labels.items() if i not in unread}
        memory = replace(parse_memory(self.memory).at(self.now), **self.forgotten)
        seen = Snapshot(config, self.now, self.nodes, Fleet(servers), workloads=Workloads(), memory=memory)
        plan = make_plan(seen)
        self.memory = format_memory(remembered(plan, seen))
        for node_plan in plan.writes:
            if node_plan.node.name not in failing:
                self.nodes = self.nodes | {node_plan.node.name: node_plan.after()}
                self._check(
                    [change for change in node_plan.writes if change.new is None], node_plan.node.name
                )
        held = {(p.node.name, c.key.name) for p in plan.nodes for c in p.changes if c.held}
        self.trips += bool(held and not self.held)
        self.held |= held

    def _check(self, removals, name):
        if not removals:
            return
        self.losses.append((self.now, name))
        if len({name for at, name in self.losses if at > self.now - 600}) > LIMIT:
            self.broken.add("limit")
        if self.held:
            self.broken.add("latch")


@pytest.mark.parametrize("seeds", [15, pytest.param(200, marks=pytest.mark.long)])
def test_the_limit_and_the_latch_hold_in_every_history(seeds):
    histories = {seed: History(seed).play(80) for seed in range(seeds)}
    assert {seed: history.broken for seed, history in histories.items() if history.broken} == {}
    assert sum(history.trips for history in histories.values()) > seeds
    assert sum(len(history.losses) for history in histories.values()) > seeds


@pytest.mark.parametrize(("rule", "forgotten"), [("limit", {"removals": {}}), ("latch", {"latch": Latch()})])
def test_the_histories_catch_a_brake_that_forgets(rule, forgotten):
    assert any(rule in History(seed, forgotten).play(80).broken for seed in range(SEEDS))


@pytest.mark.parametrize(("seconds", "is_held"), [(599, True), (601, False), (-3600, True)])
def test_a_removal_counts_for_ten_minutes_even_if_the_clock_steps_back(seconds, is_held):
    history = History(0)
    for numbers in ([0, 1], [2]):
        for number in numbers:
            del history.labels[number]["lp.team"]
        history.sync()
        history.now += seconds
    assert ("team" in history.nodes["n2"].labels) == is_held
