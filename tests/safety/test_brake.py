"""The brake gives one verdict to every process, and holds until the labels are back or someone forces it."""

import json
import re
import shlex
import time

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until

TEAM = {"lp.team": "x"}
COPY_AND_CORDON = "copy: {pool: example.com/pool}\nloadBalancers: {drainCordoned: true}\n"
EVERY_REMOVAL_COUNTS = "policy: {workloads: warn}\n"


def wipe(servers):
    for server in servers:
        server.labels = {}


def restore(servers):
    for server in servers:
        server.labels = dict(TEAM)


def labelled(bed):
    return len(bed.kube.having("team"))


def minutes_pass(bed, minutes):
    """The memory's times are the API server's, whose clock cannot be set. So the record is made that much older."""
    if memory := bed.kube.memory():
        for times in (
            memory.get("removals", {}),
            *memory.get("takenOut", {}).values(),
        ):
            earlier = {int(at) - 60 * minutes: nodes for at, nodes in times.items()}
            times.clear()
            times.update(earlier)
        bed.kube.set_memory(json.dumps(memory))


@pytest.fixture
def servers(bed):
    """Six labelled Nodes, of which two may lose a label."""
    bed.configure("policy: {maxDisrupted: 2}")
    servers = bed.fleet(6, TEAM)
    bed.sync()
    return servers


@pytest.fixture
def held(bed, servers):
    """The one server whose removal is still latched. By itself it is within the limit."""
    wipe(servers[:3])
    bed.sync(code=1)
    restore(servers[1:3])
    return servers[0]


def test_a_slow_wipe_under_run_is_held_for_a_laptop_after_ten_minutes_and_after_a_restart(bed):
    servers = bed.fleet(14, TEAM)
    bed.hetzner.set_limit(3_600_000)
    bed.install(config := "schedule: {interval: 200ms}")
    mounted = bed.file("mounted.yaml", config)
    replica = bed.controller("--config", mounted).started()
    for number in range(1, 6):
        wipe(servers[:number])
        until(lambda: labelled(bed) == 14 - number)
    wipe(servers[:8])
    until(lambda: replica.metric("held_changes", reason="Braked") == 3)

    plan = bed.run("plan", "-o", "json")
    assert (plan.code, plan.reasons) == (1, ["Braked"])
    assert "Braked" in bed.run("status").out
    assert bed.run("doctor").code == 1
    assert (bed.sync(code=1).reasons, labelled(bed)) == (["Braked"], 9)

    replica.terminate()
    minutes_pass(bed, 11)
    replica = bed.controller("--config", mounted).started()
    replica.passes(2)
    assert (replica.metric("held_changes", reason="Braked"), labelled(bed)) == (3, 9)

    restore(servers)
    until(lambda: labelled(bed) == 14 and not replica.metric("problems", reason="Braked"))


def test_a_wipe_spread_over_several_syncs_is_held_from_the_second(bed):
    servers = bed.fleet(20, TEAM)
    bed.sync()
    outcomes = []
    for wiped in (5, 10, 15, 20):
        wipe(servers[:wiped])
        outcomes.append((bed.run("sync").code, labelled(bed)))
    assert outcomes == [(0, 15), (1, 15), (1, 15), (1, 15)]


def test_removals_stop_counting_after_ten_minutes(bed, servers):
    wipe(servers[:2])
    bed.sync()
    memory = bed.kube.memory()
    assert memory
    assert (memory["version"], len(" ".join(memory["removals"].values()).split())) == (2, 2)
    wipe(servers[:4])
    minutes_pass(bed, 9)
    assert bed.sync("--dry-run", code=1).reasons == ["Braked"]
    minutes_pass(bed, 2)
    assert (bed.sync().reasons, labelled(bed)) == ([], 2)


def test_nothing_that_only_hides_a_held_removal_releases_the_latch(bed, servers, held):
    def sync_and_check(**environment):
        bed.run("sync", **environment)
        assert labelled(bed) == 6

    servers[5].labels = {}  # It would go as soon as the latch ended.
    minutes_pass(bed, 11)
    sync_and_check()

    assert bed.run("drain", held.name, "--no-wait").code == 0
    sync_and_check()

    bed.kube.annotate(held.name, {"labelprop/paused": "true"})
    sync_and_check()
    bed.kube.annotate(held.name, {"labelprop/paused": None})

    del bed.hetzner.servers[held.id]
    sync_and_check()
    bed.hetzner.servers[held.id] = held

    sync_and_check(HCLOUD_TOKEN="wrong")
    assert (bed.sync(code=1).reasons, labelled(bed)) == (["Braked"], 6)


def test_force_releases_the_latch_but_a_preview_of_it_does_not(bed, servers):
    wipe(servers[:2])
    bed.sync()
    wipe(servers[:3])
    bed.sync(code=1)
    bed.sync("--force", "--dry-run")
    assert (bed.sync(code=1).reasons, labelled(bed)) == (["Braked"], 4)
    bed.sync("--force")
    minutes_pass(bed, 11)
    wipe(servers[:4])
    assert (bed.sync().reasons, labelled(bed)) == ([], 2)


@pytest.mark.parametrize(
    "installed", [True, False], ids=["the config is installed", "no config is to be found"]
)
def test_force_with_no_config_removes_only_what_was_held(bed, installed):
    servers = bed.fleet(7, TEAM | {"pool": "web"})
    bed.kube.patch(servers[6].name, spec={"unschedulable": True})
    config = bed.file("config.yaml", COPY_AND_CORDON + EVERY_REMOVAL_COUNTS)
    if installed:
        bed.install(COPY_AND_CORDON + EVERY_REMOVAL_COUNTS)
    bed.sync("--config", config)
    for server in servers[:6]:
        del server.labels["lp.team"]
    bed.sync("--config", config, code=1)

    bed.sync("--force")
    assert (labelled(bed), len(bed.kube.having("example.com/pool"))) == (1, 7)
    assert bed.kube.having(EXCLUDE) == [servers[6].name]

    if installed:
        bed.install("{}")
    bed.sync("--force", "--config", bed.file("no-settings.yaml", "{}"))
    assert (bed.kube.having("example.com/pool"), bed.kube.having(EXCLUDE)) == ([], [])


def test_the_hold_and_its_event_say_when_it_tripped_and_give_both_ways_out(bed, servers):
    wipe(servers[:3])
    [problem] = bed.sync(code=1).json["problems"]
    for message in (problem["message"], bed.kube.events("Braked")[0]["message"]):
        assert re.search(r"\d\d:\d\d", message), message
        assert re.search(r"labelprop sync --approve team-", message), message
        assert re.search(r"labelprop export .*--owned.*\| labelprop push .*-f -", message), message


@pytest.mark.parametrize("memory", ["{", '{"version": 1, "removals": 7}', '{"version": 3}'])
def test_an_unreadable_memory_holds_removals_and_take_outs_until_it_is_deleted(bed, servers, memory):
    servers[0].labels = {"lp.new": "1"}
    servers[1].labels = TEAM | {"lp/exclude-lb": "true"}
    bed.kube.set_memory(memory)
    result = bed.sync(code=1)
    assert "MemoryUnreadable" in result.reasons
    assert (bed.kube.labels(servers[0].name), bed.kube.having(EXCLUDE)) == ({"team": "x", "new": "1"}, [])

    way_out = re.search(r"kubectl ([^`]*delete lease labelprop-state)", result.err)
    bed.kube.kubectl(*shlex.split(way_out[1]))
    bed.sync()
    assert (bed.kube.labels(servers[0].name), bed.kube.having(EXCLUDE)) == ({"new": "1"}, [servers[1].name])


def test_a_memory_that_the_api_server_fails_to_give_holds_every_change(bed, servers):
    servers[0].labels = {"lp.new": "1"}
    bed.proxy().fault = lambda _, path: 500 if "/leases" in path else None
    assert "MemoryUnreadable" in bed.sync(code=1).reasons
    assert bed.kube.labels(servers[0].name) == {"team": "x"}


def test_two_syncs_at_one_moment_share_the_limit(bed, servers):
    """Each sees two wiped servers, which is within the limit, and they are not the same two."""
    for server, half in zip(servers, "aabb", strict=False):
        server.labels = {"half": half}
    bed.proxy().race()
    configs = [
        bed.file(f"{half}.yaml", f"policy: {{maxDisrupted: 2}}\nhetzner: {{labelSelector: half={half}}}")
        for half in "ab"
    ]
    processes = [bed.process("sync", "--config", config) for config in configs]
    assert (sorted(process.wait(120) for process in processes), labelled(bed)) == ([0, 1], 4)


def test_a_key_that_comes_back_in_a_clash_no_longer_holds_the_latch(bed):
    bed.configure("policy: {maxDisrupted: 0}")
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    server.labels = {}
    bed.sync(code=1)
    server.labels = {"lp.team": "x", "node-label.kops.k8s.io.team": "y"}
    assert bed.sync().reasons == ["Clash"]


def test_a_laptop_whose_clock_is_an_hour_fast_still_counts_recent_removals(bed, monkeypatch):
    bed.configure("policy: {maxDisrupted: 1}")
    first, second = bed.fleet(2, {"lp.team": "x"})
    bed.sync()
    first.labels = {}
    bed.sync()
    second.labels, real = {}, time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3600)
    assert bed.sync(code=1).reasons == ["Braked"]
