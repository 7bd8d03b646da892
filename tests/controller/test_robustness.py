"""`run` among other writers, across restarts, and when it is cut short."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.testbed.kube import GATE, LEASES, NODES, OWNED
from tests.testbed.replica import LABELPROP, Replica, process_environment
from tests.testbed.waiting import free_port, until
from tests.testbed.webhook import drop_label

TEAM = {"lp.team": "x"}


def caught_up(bed):
    """A Node that joins now is labelled only once the controller has seen everything before it."""
    bed.add("marker", {"lp.marker": "1"})
    until(lambda: bed.kube.having("marker"))


def test_draining_one_held_node_does_not_release_the_others(bed, start):
    servers = bed.fleet(6, TEAM)
    bed.sync()
    for server in servers:
        server.labels = {}
    replica = start()
    until(lambda: replica.metric("held_changes", reason="Braked") == 6)
    assert bed.run("drain", servers[0].name, "--no-wait").code == 0
    caught_up(bed)
    assert len(bed.kube.having("team")) == 6


def test_a_wipe_spread_over_restarts_is_held_from_the_second(bed, start):
    servers = bed.fleet(20, TEAM)
    bed.sync()
    for wiped in (5, 10):
        for server in servers[:wiped]:
            server.labels = {}
        start().process.kill()  # With no chance to save anything on the way out.
        assert len(bed.kube.having("team")) == 15


@pytest.fixture
def proxied(bed, start):
    """A controller, and the proxy that can silence its watches. Commands reach the API server directly."""
    direct, proxy = bed.environment["KUBECONFIG"], bed.proxy()
    bed.add("known", TEAM)
    replica = start(fast=True)
    bed.environment["KUBECONFIG"] = direct
    until(lambda: proxy.open_watches == 2)
    return replica, proxy


def test_a_controller_behind_a_silent_watch_keeps_the_latch_on_nodes_that_it_has_not_seen(bed, proxied):
    replica, proxy = proxied
    proxy.silence_watches()
    servers = bed.fleet(6, TEAM)
    bed.sync()
    for server in servers:
        server.labels = {}
    bed.sync(code=1)
    replica.passes(3)
    [held] = bed.kube.memory()["latch"]["held"]
    assert (held["keys"], len(held["nodes"].split())) == (["team"], 6)


def test_a_controller_behind_a_silent_watch_does_not_trip_again_on_what_was_forced(bed, proxied):
    replica, proxy = proxied
    servers = bed.fleet(6, TEAM)
    until(lambda: len(bed.kube.having("team")) == 7)
    replica.passes(2)  # A pass that began before the last join would see only five removals, which may go.
    with bed.hetzner.lock:
        for server in servers:
            server.labels = {}
    until(lambda: replica.metric("held_changes", reason="Braked") == 6)
    proxy.silence_watches()
    bed.sync("--force")
    replica.passes(3)
    assert "latch" not in bed.kube.memory()


def test_the_budget_holds_across_restarts_and_leaders(bed):
    """A list of 1,000 servers costs 20 requests, so a fourth would overspend the budget of 72."""
    for number in range(999):
        bed.hetzner.add_server(f"other-{number}")
    bed.add("a", TEAM)
    bed.configure("hetzner: {budget: 2%}")
    for _ in range(4):
        replica = bed.controller("--leader-elect")
        until(lambda: replica.metric("passes_total") or replica.metric("problems", reason="BudgetSpent"))
        assert replica.terminate() == 0
    assert bed.kube.having("team") == ["a"]
    assert bed.hetzner.count() <= 72


def test_two_controllers_that_disagree_back_off_and_say_why(bed, start):
    bed.add("a", TEAM)
    replicas = [
        start(f"loadBalancers: {{drainCordoned: {on}}}", fast=True, file=f"{on}.yaml")
        for on in ("true", "false")
    ]
    bed.forget_requests()
    bed.kube.patch("a", spec={"unschedulable": True})
    most = 20  # Five repairs each, and as many that lose to a conflict.

    def contested():
        return [event["message"].lower() for event in bed.kube.events("Contested")]

    until(lambda: contested() or len(bed.writes("nodes")) > most)
    replicas[0].passes(3)
    assert len(bed.writes("nodes")) <= most
    assert any("another labelprop" in message for message in contested())


def test_it_backs_off_after_five_repairs_when_its_annotation_is_dropped_too(bed, start):
    bed.add("a", TEAM)
    replica = start()
    bed.forget_requests()
    for _ in range(8):
        bed.kube.patch("a", metadata={"labels": {"team": None}, "annotations": {OWNED: None}})
        until(lambda: bed.kube.having("team") or replica.metric("held_changes", reason="Contested"))
    caught_up(bed)
    assert (bed.writes("nodes").count("a"), bed.kube.having("team")) == (5, [])
    assert bed.hetzner.count() <= 7  # A look-up for each of six drops, and the marker's.


def test_a_value_that_kops_applied_first_is_not_reverted(bed, start):
    key = "node-label.kops.k8s.io.team"
    server = bed.add("a", {key: "old"})
    start()
    server.labels = {key: "new"}
    bed.forget_requests()
    version = bed.kube.label("a", {"team": "new"})["metadata"]["resourceVersion"]
    until(lambda: bed.hetzner.count() or bed.writes("nodes"))
    caught_up(bed)
    later = bed.kube.watch(NODES, version, fieldSelector="metadata.name=a")
    assert {event["object"]["metadata"]["labels"]["team"] for event in later} <= {"new"}
    assert bed.hetzner.count(f"/servers/{server.id}") > 0


def test_it_lists_again_after_etcd_is_restored_from_a_backup(bed, start):
    bed.add("a", TEAM)
    backup = bed.plane.backup()
    bed.plane.advance(500)
    bed.add("not-in-the-backup", TEAM)
    replica = start(fast=True)
    bed.plane.restore(backup)
    bed.add("joins", TEAM)
    until(lambda: bed.kube.having("team") == ["a", "joins"], timeout=60)  # Twice what is promised.
    until(lambda: replica.metric("nodes") == 2)


class LargePass:
    """A first pass over 60 Nodes, which calls `interrupt` part of the way through and is slow from then on."""

    def __init__(self, bed, interrupt):
        self.bed, self._interrupt, self._patches = bed, interrupt, itertools.count()
        bed.fleet(60, TEAM)
        bed.proxy().fault = self._slow_down

    def _slow_down(self, method, path):
        if method == "PATCH" and "/nodes/" in path and (number := next(self._patches)) >= 20:
            if number == 20:
                self._interrupt()
            time.sleep(1)

    def assert_reported(self, output):
        patched = self.bed.kube.having("team")
        assert 0 < len(patched) < 60
        assert [name for name in patched if name not in output] == []
        assert self.bed.kube.events("NodeChanged") or self.bed.kube.events("NodesChanged")


@pytest.mark.parametrize("command", [["run", "--listen=127.0.0.1:0"], ["sync", "-v"]], ids=["run", "sync"])
def test_a_pass_that_is_stopped_reports_what_it_applied(bed, command):
    large = LargePass(bed, lambda: process.send_signal(signal.SIGTERM))
    process = bed.process(*command)
    try:
        output = process.communicate(timeout=60)
    except subprocess.TimeoutExpired as hung:
        pytest.fail(f"it did not stop: {hung.stderr}")
    large.assert_reported("".join(output))


SIGNALLED_IN_A_FINALIZER = """
import signal, sys
from labelprop.cli import main

class Signals:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

# Not on port 0, which urllib3 binds while it is imported, before there is any log.
sys.addaudithook(lambda event, args: event == "socket.bind" and args[1][1] and Signals())
main()
"""


@pytest.mark.parametrize("reachable", [True, False], ids=["leading", "waiting for Kubernetes"])
def test_a_signal_that_lands_in_a_finalizer_stops_it_all_the_same(bed, reachable):
    """Python drops an exception that is raised in a finalizer, and every import runs one."""
    if not reachable:
        bed.proxy().fault = lambda method, path: 503
    program = (sys.executable, "-c", SIGNALLED_IN_A_FINALIZER)
    with Replica(bed.folder, bed.environment, "run", program=program) as replica:
        assert replica.process.wait(30) == 0
        assert replica.logs()[-1]["message"] == "stopped."


def test_a_leader_that_loses_the_lease_in_a_pass_reports_and_counts_what_it_applied(bed):
    taken = {"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}}
    large = LargePass(bed, lambda: bed.kube.call("PATCH", f"{LEASES}/labelprop", taken))
    replica = bed.controller("--leader-elect")
    until(lambda: replica.logs("no longer leading"), timeout=60)
    until(lambda: replica.metric("changes_total") == len(bed.kube.having("team")), timeout=15)
    replica.terminate()
    large.assert_reported(replica.log_file.read_text())


def test_it_backs_off_from_a_gate_that_someone_keeps_putting_back(bed, start):
    bed.add("a", TEAM)
    replica = start()
    for _ in range(6):  # The first lift is no repair.
        bed.kube.add_taint("a", GATE)
        until(lambda: not bed.kube.taints("a"))
    bed.kube.add_taint("a", GATE)
    until(lambda: replica.metric("held_changes", reason="Contested"))


def test_it_backs_off_from_a_webhook_that_drops_its_annotation(bed, start):
    bed.add("a", TEAM)
    drop_label(bed, OWNED)
    replica = start(fast=True)
    replica.passes(20)
    assert 2 <= len(bed.writes("nodes")) <= 6  # Without a backoff, every pass would write.
    assert (replica.metric("changes_total"), replica.metric("problems", reason="WriteFailed")) == (1, 1)


def test_a_signal_ends_it_even_when_nobody_reads_its_log(bed):
    reader, writer = os.pipe()
    bed.callback(os.close, reader)
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n")
    os.set_blocking(writer, True)
    port = free_port()
    command = [*LABELPROP, "run", f"--listen=127.0.0.1:{port}"]
    process = bed.enter_context(
        subprocess.Popen(command, env=process_environment(bed.environment), stderr=writer)
    )
    bed.callback(process.kill)
    os.close(writer)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(is_listening)
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
