"""`run` follows servers on its schedule and Nodes as they change."""

import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.testbed.kube import EXCLUDE, GATE, OWNED
from tests.testbed.waiting import until

LOOK_UP = r"/servers/\d+"


def test_server_changes_arrive_on_the_schedule_and_are_reported(bed, start):
    server = bed.add("a", {"lp.team": "x", "lp/typo": "1"})
    replica = start(fast=True)
    assert bed.kube.labels("a") == {"team": "x"}
    server.labels = {"lp/exclude-lb": "true", "lp/typo": "1"}
    until(lambda: bed.kube.labels("a") == {EXCLUDE: "true"})
    replica.passes(3)

    assert [replica.status(path) for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
    assert [replica.metric("changes_total", action=action) for action in ("add", "remove")] == [2, 1]
    assert (replica.metric("leader"), replica.metric("problems", reason="UnknownAlias")) == (1, 1)
    assert replica.metric("hetzner_remaining") > 3_000_000
    assert replica.metric("last_success_timestamp_seconds") > 0
    assert all(s.name.startswith("labelprop_") and "a" not in s.labels.values() for s in replica.samples())
    assert len(replica.logs('no alias "typo"')) == 1
    until(
        lambda: (
            sorted(e["reason"] for e in bed.kube.events()) == ["NodeChanged", "NodeChanged", "UnknownAlias"]
        )
    )
    assert (len(bed.writes("nodes")), len(bed.writes("events"))) == (2, 3)
    assert replica.terminate() == 0


def test_a_joining_node_is_labelled_with_one_look_up(bed, start):
    bed.add("first")
    replica = start("hetzner: {labelSelector: '!elsewhere'}")
    bed.forget_requests()
    bed.add("joins", {"lp.team": "x"}, taints=[GATE])
    until(lambda: bed.kube.labels("joins") == {"team": "x"})
    assert (bed.kube.taints("joins"), bed.writes("nodes")) == ([], ["joins"])

    server = bed.hetzner.add_server("later", {"lp.team": "y"})
    bed.kube.add_node("later", "", taints=[GATE])
    until(lambda: replica.metric("gated_nodes") == 1)
    bed.kube.patch("later", spec={"providerID": f"hcloud://{server.id}"})
    until(lambda: bed.kube.labels("later") == {"team": "y"})
    assert (bed.hetzner.count(LOOK_UP), bed.hetzner.count()) == (2, 2)

    bed.add("not-ours", {"elsewhere": "", "lp.team": "z"}, taints=[GATE])
    until(lambda: replica.metric("problems", reason="ServerMissing"))
    assert (bed.kube.labels("not-ours"), bed.kube.taints("not-ours")) == ({}, [GATE])


def test_a_burst_of_joins_is_read_as_a_list(bed, start):
    bed.add("first")
    start()
    bed.forget_requests()
    bed.hetzner.latency = 0.05
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(bed.add, server_labels={"lp.team": "x"}), [f"n{i}" for i in range(80)]))
    until(lambda: len(bed.kube.having("team")) == 80)
    assert bed.hetzner.count("/servers") >= 1
    assert bed.hetzner.count() <= 25


def test_drift_is_repaired_with_one_look_up_and_status_updates_cost_nothing(bed, start):
    bed.add("a", {"lp.team": "x", "lp-noschedule.db": ""})
    start()
    until(lambda: bed.writes("events"))
    bed.forget_requests()
    for beat in range(50):
        bed.kube.set_ready("a", True, str(beat))
    bed.kube.patch("a", metadata={"labels": {"team": None}}, spec={"taints": []})
    until(lambda: (bed.kube.labels("a"), bed.kube.taints("a")) == ({"team": "x"}, ["db:NoSchedule"]))
    assert bed.hetzner.count() == 1
    assert [r for r in bed.requests() if r[0] != "watch" and r[1] not in ("events", "configmaps")] == [
        ("patch", "nodes", "a")
    ]


def test_a_repair_never_undoes_a_sync_run_by_hand(bed, start):
    server = bed.add("a", {"lp.team": "old", "lp.gone": "1"})
    start()
    for labels in ({"lp.team": "new", "lp.gone": "1"}, {"lp.team": "new"}):
        server.labels = labels
        bed.forget_requests()
        bed.sync("--force")
        # Its repair shows which read of the server the controller goes by.
        bed.kube.label("a", {"team": None})
        assert until(lambda: bed.kube.labels("a").get("team")) == "new"
        assert len(bed.writes("nodes")) == 2
    assert bed.kube.labels("a") == {"team": "new"}


def test_a_fight_over_one_key_is_reported_and_the_other_keys_go_on(bed, start):
    server = bed.add("a", {"lp.team": "ours"})
    replica = start(fast=True)
    for _ in range(5):
        bed.kube.label("a", {"team": "theirs"})
        until(lambda: bed.kube.labels("a") == {"team": "ours"})
    bed.kube.label("a", {"team": "theirs"})
    server.labels["lp.other"] = "1"
    until(lambda: bed.kube.labels("a") == {"team": "theirs", "other": "1"})
    until(lambda: bed.kube.events("Contested"))
    assert replica.metric("held_changes", reason="Contested") == 1


def test_a_slow_wipe_trips_the_brake(bed, start):
    servers = bed.fleet(4, {"lp.team": "x"})
    replica = start("policy: {maxDisrupted: 2}", fast=True)
    for left, server in zip((3, 2, 2, 2), servers, strict=True):
        server.labels = {}
        replica.passes(2)
        assert len(bed.kube.having("team")) == left
    assert replica.metric("held_changes", reason="Braked") == 2
    assert len(replica.logs("removals are held")) == 1
    until(lambda: len(bed.kube.events("Braked")) == 2)


def test_a_dry_run_reports_once_and_writes_nothing(bed, start):
    bed.add("a", {"lp.team": "x", "lp/typo": ""}, taints=[GATE])
    replica = start("", "--dry-run", "--leader-elect", fast=True)
    replica.passes(3)
    assert (bed.writes(), len(replica.logs("a: would make + team=x"))) == ([], 1)


def test_passes_never_overlap_and_the_missed_ones_run_once(bed, start):
    bed.add("a")
    replica = start(fast=True)
    bed.hetzner.latency = 1
    replica.passes(1)
    bed.forget_requests()
    replica.passes(2)
    bed.hetzner.latency = 0
    slow = len(bed.hetzner.requests)
    replica.passes(4)
    times = [request.time for request in bed.hetzner.requests]
    assert times[1] - times[0] >= 1
    assert slow <= 3
    assert times[-1] - times[-3] > 0.1


def test_a_large_fleet_stretches_the_interval_and_joins_do_not_wait(bed, start):
    for number in range(110):
        bed.hetzner.add_server(f"other-{number}")
    bed.add("a")
    replica = start(fast=True, limit=3600)
    assert replica.metric("pass_interval_seconds") == 3600 / (720 * 0.8 // 3)
    for name in ("b", "c", "d"):
        bed.add(name, {"lp.team": "x"})
        until(lambda: name in bed.kube.having("team"))
    assert (bed.hetzner.count("/servers"), len(replica.logs("stretched to one every 18.8s"))) == (3, 1)


def test_repairs_stop_reading_at_the_budget_and_put_back_what_the_node_had(bed, start):
    servers = bed.fleet(6, {"lp.team": "x"})
    replica = start("hetzner: {budget: 5%}", limit=100)
    for server in servers:
        bed.kube.label(server.name, {"team": None})
        until(lambda: server.name in bed.kube.having("team=x"))
    assert replica.metric("problems", reason="BudgetSpent") == 1
    assert bed.hetzner.count() == replica.metric("hetzner_requests_total") == 4


def test_joins_spend_beyond_the_budget_but_leave_the_projects_last_tenth(bed, start):
    bed.add("a")
    replica = start("hetzner: {budget: 5%}", limit=100)
    for number in range(7):
        bed.add(f"n{number}", {"lp.team": "x"})
        until(lambda: len(bed.kube.having("team")) > number)
    bed.hetzner.set_limit(100, remaining=8)
    bed.add("learns-the-quota", {"lp.team": "x"})
    until(lambda: len(bed.kube.having("team")) == 8)
    bed.add("one-too-many", {"lp.team": "x"})
    until(lambda: replica.metric("problems", reason="BudgetSpent"))
    assert bed.hetzner.count() == 9


def test_a_pass_larger_than_an_hours_budget_still_finishes(bed, start):
    for number in range(300):
        bed.hetzner.add_server(f"other-{number}")
    bed.add("a", {"lp.team": "x"})
    replica = start("hetzner: {budget: 5%}", limit=100)
    assert (bed.kube.having("team"), replica.metric("pass_interval_seconds")) == (["a"], 6300)


def test_passes_slow_down_when_others_drain_the_project(bed, start):
    bed.add("a")
    replica = start(fast=True)
    bed.hetzner.set_limit(3_600_000, remaining=897_000)  # Three seconds' refill short of a quarter.
    until(lambda: replica.metric("problems", reason="BudgetSpent"))
    sent = bed.hetzner.count()
    replica.passes(1)
    assert bed.hetzner.requests[sent].time - bed.hetzner.requests[sent - 1].time > 1.5
    assert replica.metric("problems", reason="BudgetSpent") == 0


def test_an_edited_annotation_makes_no_label(bed, start):
    bed.add("a", {"lp.team": "x"})
    start()
    forged = {"version": 1, "keys": {"trusted": {"value": "yes", "from": ["lp.team"]}}}
    bed.kube.annotate("a", {OWNED: json.dumps(forged)})
    until(lambda: bed.kube.owned("a") == {"team": ["lp.team"]})
    assert bed.kube.labels("a") == {"team": "x"}


def test_removals_from_nodes_that_are_gone_no_longer_count(bed, start):
    first, second = bed.fleet(2, {"lp.team": "x"})
    replica = start("policy: {maxDisrupted: 1}", fast=True)
    first.labels = {}
    until(lambda: bed.kube.having("team") == [second.name])
    bed.kube.delete_node(first.name)
    replica.passes(2)  # A removal that it sees before the deletion would trip the brake, which then stays.
    second.labels = {}
    assert until(lambda: bed.kube.having("team") == [], timeout=10)


def test_a_cron_schedule_still_starts_with_a_pass(bed):
    bed.add("a", {"lp.team": "x"})
    bed.configure("schedule: {cron: '@daily'}")
    replica = bed.controller().started()
    assert (bed.kube.labels("a"), replica.metric("pass_interval_seconds")) == ({"team": "x"}, 86400)
    assert until(lambda: replica.logs("first pass done: 1 of 1 Node"))


def test_a_list_that_overlaps_a_slow_look_up_does_not_undo_it(bed, start):
    server = bed.hetzner.add_server("joins")
    for number in range(60):
        bed.hetzner.add_server(f"other-{number}")
    bed.add("first")
    replica = start(fast=True)
    lists, look_ups = queue.SimpleQueue(), queue.SimpleQueue()

    def hold(request):
        """Look-ups, and the last page of each list, wait until the test lets them go."""
        if request.path != "/servers" or request.page == 2:
            (lists if request.path == "/servers" else look_ups).put(go := threading.Event())
            go.wait(120)

    bed.hetzner.fault = hold
    earlier_list = lists.get(timeout=60)  # While this one is held, no other can start ahead of the look-up.
    bed.kube.add_node("joins", f"hcloud://{server.id}")
    look_up = look_ups.get(timeout=60)
    earlier_list.set()
    # This one started after the look-up, has read the server, and ends last.
    overlapping_list = lists.get(timeout=60)
    bed.hetzner.fault, server.labels = None, {"lp.team": "x"}
    look_up.set()
    until(lambda: bed.kube.labels("joins"), timeout=60)
    overlapping_list.set()
    replica.passes(3)
    assert (bed.kube.labels("joins"), bed.writes("nodes")) == ({"team": "x"}, ["joins"])
