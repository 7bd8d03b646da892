"""What joins and exclusions cost, and how long they wait, at the real limit and the default budget."""

from bisect import bisect
from dataclasses import replace
from itertools import count

import pytest

from labelprop.core.budget import Budget, Purpose
from labelprop.core.config import Config
from labelprop.core.labels.keys import GATE, Key
from labelprop.core.model import Node, Taint
from labelprop.edges.hetzner.api import Hetzner
from labelprop.edges.sample import SampleCluster
from tests.testbed import hetzner as simulator
from tests.testbed.timeless import FakeClock, SteppedController

BUDGET = 720


class HetznerInFakeTime(Hetzner):
    @property
    def quota(self):
        return super().quota and replace(super().quota, seen=self.seen())


class Fleet:
    """The project has `size` servers, and the first few are Nodes already."""

    def __init__(self, project, size, config):
        self.project, self.clock, self.cluster, self.config = project, FakeClock(), SampleCluster({}), config
        self._numbers = count()
        self.servers = [self.create() for _ in range(size)]
        self.cluster.held.update((server.name, self._node(server)) for server in self.servers[:20])
        self.times, self.joined, self.waits = [], {}, []
        project.fault = lambda _: self.times.append(self.clock.elapsed)
        self.restart()
        project.requests.clear()

    def restart(self):
        cloud = HetznerInFakeTime(lambda: self.project.readonly_token, self.project.endpoint)
        cloud.seen = lambda: self.clock.steady() - self.clock.elapsed + self.times[-1]
        self.controller = SteppedController(cloud, self.cluster, self.config, self.clock)
        self.controller.run()

    def create(self):
        return self.project.add_server(f"s{next(self._numbers)}", {"lp.team": "x"})

    def join(self, server):
        node = self.cluster.held[server.name] = self._node(server, Taint(Key(GATE, "NoSchedule")))
        self.controller.watch(node)
        self.joined[node.name] = self.clock.elapsed

    def run(self, seconds):
        self.controller.run(seconds, self._note_ungated)

    def seconds_until(self, server, condition, timeout=1000):
        return self.controller.run(timeout, lambda: condition(self.cluster.held[server.name]))

    @property
    def busiest_hour(self):
        return max(bisect(self.times, at + 3599.9) - number for number, at in enumerate(self.times))

    def _note_ungated(self):
        for name in [name for name in self.joined if not self.cluster.held[name].gated]:
            self.waits.append(self.clock.elapsed - self.joined.pop(name))

    def _node(self, server, *taints):
        provider_id = f"k3s://{server.name}" if self.config.match_names else f"hcloud://{server.id}"
        return Node(server.name, provider_id, taints=taints)


@pytest.fixture
def fleet():
    with simulator.Hetzner() as project:
        yield lambda size, **settings: Fleet(project, size, Config(**settings))


def look_ups(fleet):
    return [r for r in fleet.project.requests if r.path != "/servers" or "name" in r.query]


def passes(fleet):
    firsts = (r.query for r in fleet.project.requests if r.path == "/servers" and r.page == 1)
    return sum(
        query["sort"] == "id:asc" and not query.keys() & {"label_selector", "name"} for query in firsts
    )


@pytest.mark.parametrize("by_name", [False, True])
def test_slow_joins_cost_a_request_each_and_never_wait(fleet, by_name):
    fleet = fleet(50, match_names=by_name)
    for _ in range(20):
        fleet.join(fleet.create())
        fleet.run(31)
    assert (len(look_ups(fleet)), len(fleet.waits), max(fleet.waits)) == (20, 20, 0)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("created", ["just before", "all at once"])
def test_a_wave_costs_what_its_pages_do(fleet, created, by_name):
    fleet = fleet(20, match_names=by_name)
    ahead = [fleet.create() for _ in range(1000 if created == "all at once" else 0)]
    for number in range(1000):
        fleet.join(ahead[number] if ahead else fleet.create())
        if number % 3 == 0:
            fleet.run(3 / 15)
    fleet.run(10)
    assert (len(fleet.waits), max(fleet.waits) <= 5.5) == (1000, True)
    assert len(fleet.project.requests) < 100


@pytest.mark.parametrize("by_name", [False, True])
def test_a_wave_finds_servers_that_are_older_than_those_of_the_last_one(fleet, by_name):
    fleet = fleet(20, match_names=by_name)
    servers = [fleet.create() for _ in range(120)]
    for wave in (servers[-12:], servers[:20]):
        for server in wave:
            fleet.join(server)
        fleet.run(6)
    assert [fleet.cluster.held[server.name].labels for server in servers[:20]] == [{"team": "x"}] * 20


def test_steady_joins_and_passes_do_not_starve_each_other(fleet):
    fleet = fleet(20)
    for _ in range(300):
        fleet.join(fleet.create())
        fleet.run(2)
    fleet.run(5)
    assert (len(fleet.waits), max(fleet.waits) <= 5.5) == (300, True)
    assert (passes(fleet) >= 20, fleet.controller.engine.limiter.made["join"] < 160) == (True, True)


def test_the_budget_holds_through_endless_joins_and_restarts(fleet):
    fleet = fleet(100)
    for number in range(700):
        server = fleet.create()
        fleet.join(server)
        fleet.run(6)
        if not fleet.cluster.held[server.name].gated:  # So that the fleet keeps its size.
            del fleet.cluster.held[server.name], fleet.project.servers[server.id]
            fleet.controller.watch()
        if number % 250 == 249:
            fleet.controller.leader.save_requests()
            fleet.restart()
    assert BUDGET * 0.9 < fleet.busiest_hour <= BUDGET
    assert (passes(fleet) > 100, len(fleet.waits) > 600) == (True, True)


@pytest.mark.parametrize(("size", "released_interval"), [(500, 63), (5000, 720)])
def test_the_exclusion_does_not_wait_for_a_stretched_pass(fleet, size, released_interval):
    fleet = fleet(size)
    first, second = fleet.servers[:2]
    for server in fleet.servers[-49:]:
        server.labels["lp/exclude-lb"] = "true"
    first.labels["lp/exclude-lb"], second.labels["lp.team"] = "true", "y"
    excluded = fleet.seconds_until(first, lambda node: node.excluded)
    del first.labels["lp/exclude-lb"]
    lifted = fleet.seconds_until(first, lambda node: not node.excluded)
    relabelled = excluded + lifted + fleet.seconds_until(second, lambda node: node.labels["team"] == "y")
    assert (excluded < 31, lifted < 31, 60 < relabelled <= 1.3 * released_interval) == (True, True, True)


def test_polls_stay_within_their_share_and_obey_the_safety_rules(fleet):
    fleet = fleet(500)
    deleted, *others = fleet.servers[:10]
    deleted.labels["lp/exclude-lb"] = "true"
    assert fleet.seconds_until(deleted, lambda node: node.excluded) < 31
    del fleet.project.servers[deleted.id]
    for server in [*others, *fleet.servers[-60:]]:  # Two pages of them, and more Nodes than the brake allows.
        server.labels["lp/exclude-lb"] = "true"
    fleet.project.requests.clear()
    fleet.run(3600)
    assert [node.name for node in fleet.cluster.held.values() if node.excluded] == [deleted.name]
    assert 0 < sum("label_selector" in request.query for request in fleet.project.requests) <= 120
    assert fleet.busiest_hour <= BUDGET


def test_a_successor_that_must_wait_for_its_first_list_still_sets_and_lifts_exclusions(fleet):
    fleet = fleet(1000)
    first, second = fleet.servers[:2]
    first.labels["lp/exclude-lb"] = "true"
    fleet.seconds_until(first, lambda node: node.excluded)
    fleet.controller.engine.limiter.charge(Purpose.PASS, 540)
    fleet.clock.sleep(60)
    fleet.controller.leader.save_requests()
    first.labels, second.labels = second.labels, first.labels
    fleet.project.requests.clear()
    fleet.restart()
    assert ([node.name for node in fleet.cluster.held.values() if node.excluded], passes(fleet)) == (
        ["s1"],
        0,
    )


@pytest.mark.parametrize("share", [0.01, 0.02, 0.2])
def test_polls_always_leave_room_for_a_pass(share):
    budget = Budget(share, 3600)
    for pace in (budget.pace(cost, 15) for cost in range(1, 200)):
        assert not pace.poll_interval or pace.cost + 3600 / pace.poll_interval <= budget.hourly * 0.8


def test_a_successor_knows_that_the_projects_limit_has_been_raised(fleet):
    fleet = fleet(20)
    fleet.project.set_limit(36_000)
    fleet.controller.engine.limiter.charge(Purpose.PASS, 500)
    fleet.run(20)
    fleet.controller.engine.limiter.charge(Purpose.PASS, 500)
    fleet.controller.leader.save_requests()
    fleet.project.requests.clear()
    fleet.restart()
    assert passes(fleet) == 1


def test_a_small_fleet_is_never_polled(fleet):
    fleet = fleet(200)
    fleet.run(310)
    assert (passes(fleet), fleet.project.count()) == (12, 48)


def test_a_project_that_runs_low_is_probed_with_one_request_a_minute(fleet):
    fleet = fleet(200)
    note_time = fleet.project.fault
    fleet.project.fault = lambda request: note_time(request) or fleet.project.set_limit(3600, remaining=432)
    fleet.run(30)
    fleet.project.requests.clear()
    fleet.run(600)
    assert fleet.project.count() == 10

    fleet.project.fault = note_time
    fleet.project.set_limit(3600)
    fleet.servers[0].labels["lp.team"] = "y"
    assert fleet.seconds_until(fleet.servers[0], lambda node: node.labels["team"] == "y") <= 61
