"""Whoever writes holds the Lease, so no verdict is overtaken by another labelprop."""

import threading
import time

import pytest

from labelprop.reconcile import world
from tests.testbed.kube import EXCLUDE, GATE, LEASES
from tests.testbed.waiting import until
from tests.testbed.webhook import hang
from tests.testbed.workloads import WORKLOAD_READS, Workloads

TEAM = {"lp.team": "x"}
LEASE = f"{LEASES}/labelprop-state"


@pytest.fixture
def held(bed):
    """Three Nodes whose removals the brake holds. Once two are restored, only its latch holds the third."""
    bed.configure("policy: {maxDisrupted: 2}")
    servers = bed.fleet(3, {"lp.team": "x"})
    bed.sync()
    for server in servers:
        server.labels = {}
    bed.sync(code=1)
    for server in servers[1:]:
        server.labels = dict(TEAM)
    return servers


def test_of_two_edits_at_once_on_a_workloads_last_two_nodes_one_is_held(bed):
    for name in ("n1", "n2"):
        bed.add(name, {"lp.team": "db"})
    bed.sync()
    Workloads(bed).deployment("db", ["n1"], selector={"team": "db"})
    bed.proxy().race()
    edits = [bed.process("label", name, "team=web", HCLOUD_TOKEN=bed.hetzner.token) for name in ("n1", "n2")]
    assert sorted(process.wait(120) for process in edits) == [0, 1]
    assert len(bed.kube.having("team=db")) == 1
    assert sorted(server.labels["lp.team"] for server in bed.servers.values()) == ["db", "web"]


@pytest.mark.parametrize(("rights", "lacks"), [("", "get"), ("get", "update")])
def test_without_the_right_to_the_lease_only_joins_and_repairs_are_written(bed, held, rights, lacks):
    bed.add("joins", TEAM, taints=[GATE])
    bed.kube.label(held[1].name, {"team": None})
    held[2].labels["lp.new"] = "1"
    reads = dict.fromkeys(["services", *WORKLOAD_READS], "list")
    result = bed.sync(code=1, KUBECONFIG=bed.kube.grant(nodes="*", events="*", leases=rights, **reads))
    assert f"may not {lacks} leases" in result.err
    assert list(bed.kube.all_labels().values()) == [{"team": "x"}] * 4


def test_the_brake_remembers_what_it_held_when_every_forced_patch_fails(bed, held):
    proxy = bed.proxy()
    proxy.fault = lambda method, _: 422 if method == "PATCH" else None
    assert "WriteFailed" in bed.sync("--force", code=1).reasons
    proxy.fault = None
    assert bed.sync(code=1).reasons == ["Braked"]


def test_a_drain_does_not_wait_behind_a_sync_whose_read_of_hetzner_hangs(bed):
    bed.fleet(2, TEAM)
    release = threading.Event()
    bed.callback(release.set)
    bed.hetzner.fault = lambda request: release.wait(60) and None if request.path == "/servers" else None
    syncing = bed.process("sync")
    until(lambda: bed.hetzner.count("/servers"))
    assert bed.run("drain", "node-0000").code == 0
    assert syncing.poll() is None
    release.set()
    assert syncing.wait(60) == 0
    assert bed.kube.labels("node-0000") == {"team": "x", EXCLUDE: "true"}


def test_a_long_pass_lets_go_of_the_lock_and_reads_again_when_its_reads_are_old(bed, monkeypatch):
    servers = bed.fleet(24, TEAM)
    bed.sync()
    for server in servers:
        server.labels = {"lp.team": "y"}
    monkeypatch.setattr(world, "ROUND", 0.5)
    version = bed.kube.call("GET", LEASES)["metadata"]["resourceVersion"]
    proxy = bed.proxy()
    proxy.fault = lambda method, path: time.sleep(0.6) if method == "PATCH" and "/nodes/" in path else None
    bed.forget_requests()
    assert bed.sync().json["summary"]["changed"] == 24
    holders = [
        bool(event["object"]["spec"].get("holderIdentity")) for event in bed.kube.watch(LEASES, version)
    ]
    assert holders.count(False) >= 2
    assert bed.hetzner.count("/servers") >= 2


def test_a_holder_that_has_lost_the_lock_plans_again_before_it_writes_more(bed):
    bed.add("a", TEAM)
    bed.sync()
    bed.servers["a"].labels = {"lp.team": "y"}
    proxy = bed.proxy()

    def another_writer_comes_first(method, path):
        if method in ("POST", "PUT") and "/leases" in path:
            proxy.fault = None
            bed.servers["a"].labels = {"lp.team": "z"}
            bed.kube.set_memory('{"version": 1}')

    proxy.fault = another_writer_comes_first
    bed.forget_requests()
    bed.sync()
    assert (bed.kube.labels("a"), bed.writes("nodes")) == ({"team": "z"}, ["a"])
    assert not bed.kube.call("GET", LEASE)["spec"].get("holderIdentity")


def test_a_write_outlasts_a_webhook_that_hangs_and_may_be_ignored(bed):
    bed.add("a", TEAM, taints=[GATE])
    hang(bed)
    bed.sync()
    assert bed.kube.taints("a") == []


def test_the_event_of_a_problem_that_still_stands_is_renewed(bed):
    """The API server drops an Event an hour after its last write."""
    bed.add("a", {"lp/typo": "1"})
    bed.sync()
    [first] = bed.kube.events("UnknownAlias")
    path = f"/api/v1/namespaces/default/events/{first['metadata']['name']}"
    bed.kube.call("PATCH", path, {"lastTimestamp": "2020-01-01T00:00:00Z"})
    bed.sync()
    [renewed] = bed.kube.events("UnknownAlias")
    assert renewed["lastTimestamp"] >= first["lastTimestamp"]


def test_no_server_is_edited_without_the_lock(bed):
    server = bed.add("a")
    bed.proxy().fault = lambda method, path: 422 if method != "GET" and "/leases" in path else None
    result = bed.run("label", "a", "team=x", HCLOUD_TOKEN=bed.hetzner.token)
    assert result.code == 1
    assert "If the Lease itself is at fault" in result.err
    assert (server.labels, bed.kube.labels("a")) == ({}, {})


def test_a_process_that_has_lost_the_lock_takes_it_again_before_it_writes(bed, monkeypatch):
    monkeypatch.setattr("labelprop.reconcile.lock.WRITE_WITHIN", 0.5)
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    server.labels = {"lp.team": "y"}
    lease_writes = []

    def take_the_lock_away(method, path):
        if method != "GET" and "/leases" in path:
            lease_writes.append(path)
            if len(lease_writes) == 1:
                time.sleep(0.6)  # As if it had been frozen for a while.
            if len(lease_writes) == 2:
                bed.kube.call("PATCH", f"{LEASES}/labelprop-state", {"spec": {"holderIdentity": ""}})
                server.labels = {"lp.team": "z"}

    bed.proxy().fault = take_the_lock_away
    bed.forget_requests()
    bed.sync()
    assert bed.kube.labels("a") == {"team": "z"}
    assert bed.writes("nodes") == ["a"]


def test_what_was_written_is_reported_when_the_api_server_fails_later_in_the_pass(bed, monkeypatch):
    monkeypatch.setattr(world, "ROUND", 1)
    bed.add("a", {"lp.team": "x"})
    bed.add("conflicts", {"lp.team": "x"})

    def fail_the_second_round(method, path):
        if method == "PATCH" and "/nodes/conflicts" in path:
            time.sleep(0.4)  # Three of these outlast the reads.
            return 409
        return 403 if "/nodes?" in path and bed.kube.having("team") else None

    bed.proxy().fault = fail_the_second_round
    result = bed.sync(code=1)
    assert "KubernetesFailed" in result.reasons
    assert [change["node"] for change in result.json["changes"] if change["applied"]] == ["a"]
