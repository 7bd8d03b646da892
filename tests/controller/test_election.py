"""Two replicas, one writer."""

import signal
from datetime import datetime

import pytest

from tests.testbed.kube import LEASES
from tests.testbed.waiting import until

QUICK = {"labelprop.controller.election.LEASE_SECONDS": 8, "labelprop.controller.election.WRITE_FOR": 6}


@pytest.fixture
def pair(bed, start):
    """The leader uses the read-only token, and the standby the other, so that Hetzner can tell them apart."""
    bed.fleet(2, {"lp.team": "x"})
    leader = start("policy: {maxDisrupted: 1, workloads: warn}", "--leader-elect", fast=True, constants=QUICK)
    standby = bed.controller("--leader-elect", constants=QUICK, HCLOUD_TOKEN=bed.hetzner.token)
    until(lambda: standby.status("/readyz") == 200)
    return leader, standby


def lease(bed):
    return bed.kube.call("GET", f"{LEASES}/labelprop")["spec"]


def test_only_the_leader_works_and_sigterm_hands_the_lease_and_the_brake_over(bed, pair):
    leader, standby = pair
    first, second = bed.servers.values()
    first.labels = {}
    leader.passes(3)
    assert {request.token for request in bed.hetzner.requests} == {bed.hetzner.readonly_token}
    assert (leader.metric("leader"), standby.metric("leader"), len(bed.writes("nodes"))) == (1, 0, 3)

    holder = lease(bed)["holderIdentity"]
    assert leader.terminate() == 0
    assert lease(bed).get("holderIdentity") != holder
    second.labels = {"lp.new": "1"}
    until(lambda: standby.metric("held_changes", reason="Braked"))
    until(lambda: bed.kube.labels(second.name) == {"team": "x", "new": "1"})


def test_a_killed_leader_is_replaced_when_its_lease_expires(bed, pair):
    leader, standby = pair
    leader.process.kill()
    bed.add("joins", {"lp.team": "x"})
    until(lambda: bed.kube.labels("joins") == {"team": "x"}, timeout=40)
    assert (standby.metric("leader"), lease(bed)["leaseTransitions"]) == (1, 1)


def test_a_frozen_leader_wakes_up_and_writes_nothing_from_its_old_snapshot(bed, pair):
    leader, standby = pair
    leader.process.send_signal(signal.SIGSTOP)
    for server in bed.servers.values():
        server.labels = {"lp.team": "y"}
    until(lambda: len(bed.kube.having("team=y")) == 2, timeout=40)
    bed.forget_requests()
    leader.process.send_signal(signal.SIGCONT)
    until(lambda: leader.logs("no longer leading"))
    standby.passes(3)
    assert bed.writes("nodes") == []
    assert {request.token for request in bed.hetzner.requests} == {bed.hetzner.token}


def test_a_leader_that_cannot_renew_stops_writing_before_its_lease_expires(bed, start):
    bed.add("a", {"lp.team": "x"})
    proxy = bed.proxy()
    leader = start("", "--leader-elect")
    proxy.fault = lambda _, path: 503 if "leases" in path else None
    until(lambda: leader.metric("problems", reason="KubernetesFailed") and not leader.metric("leader"))
    [stopped] = leader.logs("no longer leading")
    assert seconds(stopped["time"]) - seconds(lease(bed)["renewTime"]) < lease(bed)["leaseDurationSeconds"]

    bed.kube.label("a", {"team": None})
    tries = len(proxy.requests)
    until(lambda: len(proxy.requests) > tries + 1)
    assert bed.kube.labels("a") == {}
    proxy.fault = None
    until(lambda: bed.kube.labels("a") == {"team": "x"})


def seconds(text):
    return datetime.fromisoformat(text).timestamp()
