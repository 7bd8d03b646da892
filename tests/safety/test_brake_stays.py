"""What the brake holds stays held: whatever the source, however slowly it comes, and whoever looks next."""

import pytest

from labelprop.model.memory import Latch, Memory, format_memory, short_id
from tests.safety.test_brake import TEAM, labelled, minutes_pass, restore, wipe
from tests.testbed.kube import EXCLUDE, LEASES
from tests.testbed.waiting import until

TWO = "policy: {maxDisrupted: 2, noExecute: true}\n"
FAST = "schedule: {interval: 200ms}\n"
EVICTING = {"lp-noexecute.retired": "true"}
BY_POOL = """
groups:
  db: {selector: pool=db, labels: {team: data}}
  others: {selector: pool!=db, labels: {team: shared}}
"""


@pytest.fixture
def servers(bed):
    bed.hetzner.set_limit(3_600_000)
    bed.configure(TWO + FAST)
    servers = bed.fleet(8, TEAM)
    bed.sync()
    return servers


def tainted(bed):
    return sum(bool(bed.kube.taints(name)) for name in bed.servers)


def test_a_wipe_that_moves_nodes_to_another_group_is_held(bed):
    bed.configure(TWO + BY_POOL)
    servers = bed.fleet(4, {"pool": "db"})
    bed.sync()
    wipe(servers)
    assert bed.sync(code=1).reasons == ["Braked", "GroupUnused"]
    assert len(bed.kube.having("team=data")) == 4


def test_a_new_value_in_the_same_group_is_no_removal(bed):
    bed.configure(TWO + BY_POOL)
    bed.fleet(4, {"pool": "db"})
    bed.sync()
    bed.configure(TWO + BY_POOL.replace("data", "storage"))
    assert bed.sync().reasons == ["GroupUnused"]
    assert len(bed.kube.having("team=storage")) == 4


def test_no_execute_taints_that_come_slowly_are_counted_together_and_stay_held(bed, servers):
    for server in servers[:5]:
        server.labels |= EVICTING
        bed.run("sync")
    assert tainted(bed) == 2

    restore(servers[3:5])
    minutes_pass(bed, 11)
    assert (bed.sync(code=1).reasons, tainted(bed)) == (["Braked"], 2)
    restore(servers)
    assert (bed.sync().reasons, tainted(bed)) == ([], 0)


def test_exclusions_count_only_while_they_stand_so_that_a_rolling_reboot_goes_on(bed, servers):
    for server in servers[:3]:
        server.labels |= {"lp/exclude-lb": "true"}
        bed.run("sync")
    assert bed.kube.having(EXCLUDE) == [server.name for server in servers[:2]]
    restore(servers[:1])
    bed.run("sync")
    assert (bed.sync().reasons, bed.kube.having(EXCLUDE)) == ([], [server.name for server in servers[1:3]])


def test_push_refuses_take_outs_that_the_brake_would_hold(bed, servers):
    groups = "groups: {all: {selector: lp.team=x, taints: ['retired=true:NoExecute']}}"
    result = bed.run("push", "-f", "-", "-o", "json", stdin=groups, HCLOUD_TOKEN=bed.hetzner.token)
    assert (result.code, "Braked" in result.reasons) == (1, True), result.err
    assert not any("lp-noexecute.retired" in server.labels for server in servers)


@pytest.mark.parametrize(
    "end",
    [
        pytest.param(lambda bed, server: restore([server]), id="the label is asked for again"),
        pytest.param(lambda bed, server: bed.kube.label(server.name, {"team": None}), id="the key is gone"),
        pytest.param(lambda bed, server: bed.kube.delete_node(server.name), id="the Node is gone"),
    ],
)
def test_a_removal_that_waited_behind_the_latch_is_held_by_itself(bed, servers, end):
    wipe(servers[:3])
    bed.sync(code=1)
    later = servers[5]
    later.labels = {}
    bed.sync(code=1)
    for server in servers[:3]:
        end(bed, server)
    assert (bed.sync(code=1).reasons, bed.kube.labels(later.name)) == (["Braked"], {"team": "x"})
    restore([later])
    assert bed.sync().reasons == []


def test_a_controller_writes_back_what_it_holds_when_the_lease_is_deleted(bed, servers):
    replica = bed.controller().started()
    wipe(servers[:3])
    until(lambda: replica.metric("held_changes", reason="Braked") == 3)
    restore(servers[1:3])
    until(lambda: replica.metric("held_changes", reason="Braked") == 1)

    bed.kube.call("DELETE", f"{LEASES}/labelprop-state")
    until(lambda: "latch" in (bed.kube.memory() or {}))
    replica.passes(2)
    replica.terminate()
    assert (bed.sync(code=1).reasons, labelled(bed)) == (["Braked"], 8)


@pytest.mark.parametrize("way", [["--force"], ["--approve", "team-"]], ids=["force", "approve"])
def test_what_a_person_let_through_is_not_counted_by_a_controller_that_watched(bed, servers, way):
    replica = bed.controller().started()
    wipe(servers[:4])
    until(lambda: replica.metric("held_changes", reason="Braked") == 4)
    bed.sync(*way)
    until(lambda: not replica.metric("held_changes", reason="Braked"))
    replica.passes(2)
    wipe(servers[:6])
    until(lambda: labelled(bed) == 2)


def test_a_latch_that_was_too_large_to_name_its_keys_still_holds_them(bed):
    server = bed.add("a", {"lp.team": "x", "lp.rack": "1"})
    bed.sync()
    del server.labels["lp.team"]
    node = short_id(bed.kube.node("a")["metadata"]["uid"])
    bed.kube.set_memory(format_memory(Memory(latch=Latch(1, {node: frozenset("*")}))))
    assert bed.sync(code=1).reasons == ["Braked"]
    assert bed.kube.labels("a") == {"team": "x", "rack": "1"}
