"""A read gets one round of writing, counted from its first verdict. Rounds that write nothing come to an end."""

import itertools
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from labelprop.reconcile.write import THREADS
from labelprop.safety import planner
from tests.testbed.kube import LEASES
from tests.testbed.replica import start_labelprop
from tests.testbed.waiting import until

LEASE = f"{LEASES}/labelprop-state"
ROUND = "labelprop.reconcile.world.ROUND"
LOOK_EVERY = "labelprop.reconcile.lock.LOOK_EVERY"


@pytest.fixture(autouse=True)
def _quick_lock(monkeypatch):
    monkeypatch.setattr(LOOK_EVERY, 0.02)


def due_a_change(bed, size):
    """Servers that have gone from team=old to team=new since the last pass."""
    servers = bed.fleet(size, {"lp.team": "old"})
    bed.sync()
    for server in servers:
        server.labels = {"lp.team": "new"}
    return servers


def is_locked(bed):
    return bool(bed.kube.send("GET", LEASE).json().get("spec", {}).get("holderIdentity"))


def test_three_edits_all_finish_when_listing_the_workloads_takes_longer_than_a_round(bed):
    names = [server.name for server in bed.fleet(3, {"lp.team": "old"})]
    bed.sync()
    together = threading.Barrier(3)
    pod_lists = []

    def list_slowly(_, path):
        kind = path.partition("?")[0].rpartition("/")[2]
        if kind == "pods":
            pod_lists.append(path)
            with suppress(threading.BrokenBarrierError):
                together.wait(5)
                together.abort()
        if kind in ("pods", "deployments"):
            time.sleep(0.4)

    bed.proxy().fault = list_slowly
    constants = {ROUND: 0.75, LOOK_EVERY: 0.05, "labelprop.reconcile.servers.SETTLE": 0}
    environment = bed.environment | {"HCLOUD_TOKEN": bed.hetzner.token}
    edits = []
    for name in names:
        edit = start_labelprop(
            ["label", name, "team=new"], environment, forker=bed.forker, constants=constants
        )
        edits.append(bed.enter_context(edit))
        bed.callback(edit.kill)
    until(lambda: all(edit.poll() is not None for edit in edits) or len(pod_lists) > 15, timeout=60)
    assert [edit.poll() for edit in edits] == [0, 0, 0], f"after {len(pod_lists)} lists of the pods"
    assert bed.kube.having("team=new") == names


def test_a_verdict_that_takes_longer_than_a_round_is_still_written(bed, monkeypatch):
    [server] = due_a_change(bed, 1)
    guard, verdicts = planner.guard, itertools.count(1)

    def judge_slowly(*args, **options):
        plan = guard(*args, **options)
        if plan.writes:
            if next(verdicts) > 4:
                pytest.fail("it plans again and again, and writes nothing")
            time.sleep(0.9)
        return plan

    monkeypatch.setattr(ROUND, 0.4)
    monkeypatch.setattr(planner, "guard", judge_slowly)
    bed.sync()
    assert bed.kube.labels(server.name) == {"team": "new"}
    assert next(verdicts) > 1, "no verdict was slow"


def test_a_conflict_does_not_give_the_other_servers_old_labels_another_round(bed, monkeypatch):
    """Each patch outlasts the round, so the first read is good for one patch on each thread."""
    servers = due_a_change(bed, 3 * THREADS)
    monkeypatch.setattr(ROUND, 0.5)
    patches = itertools.count()
    by_the_first_read = []

    def patch_slowly_and_meet_a_conflict(method, path):
        if method == "PATCH" and "/nodes/" in path and not by_the_first_read:
            for server in servers:
                server.labels = {"lp.team": "corrected"}
            if (number := next(patches)) % THREADS == 0:
                bed.kube.label(path.partition("?")[0].rpartition("/")[2], {"theirs": str(number)})
            time.sleep(0.55)

    def note_what_was_written(request):
        if request.path == "/servers" and servers[0].labels["lp.team"] == "corrected":
            by_the_first_read.append(bed.kube.having("team=new"))

    bed.proxy().fault = patch_slowly_and_meet_a_conflict
    bed.hetzner.fault = note_what_was_written
    bed.sync()
    outdated = by_the_first_read[0] if by_the_first_read else bed.kube.having("team=new")
    assert len(outdated) <= THREADS, outdated
    assert bed.kube.having("team=corrected") == [server.name for server in servers]


@pytest.mark.parametrize("each_round", ["runs out", "loses the lock"])
def test_after_three_rounds_without_a_write_a_command_gives_up_and_says_why(bed, monkeypatch, each_round):
    due_a_change(bed, 1)
    if each_round == "runs out":
        monkeypatch.setattr(ROUND, 0.1)
    else:
        monkeypatch.setattr("labelprop.reconcile.lock.WRITE_WITHIN", 0)  # So it renews before each write.

    def spoil_the_round(method, path):
        if method == "GET" or "/leases" not in path:
            return None
        if bed.hetzner.count("/servers") > 8:
            return 403  # This ends a command that would go on for ever.
        if each_round == "runs out" and not is_locked(bed):
            time.sleep(0.25)
        elif each_round == "loses the lock" and is_locked(bed):
            bed.kube.call("PATCH", LEASE, {"spec": {"holderIdentity": ""}})
        return None

    bed.proxy().fault = spoil_the_round
    bed.forget_requests()
    result = bed.sync(code=1)
    assert "OutOfTime" in result.reasons, f"after {bed.hetzner.count('/servers')} reads: {result.err}"
    assert (bed.writes("nodes"), bed.hetzner.count("/servers") >= 3) == ([], True), bed.hetzner.requests


def test_a_command_gives_up_on_a_lock_that_stays_busy_and_says_whose_it_is(bed, monkeypatch):
    due_a_change(bed, 1)
    monkeypatch.setattr("labelprop.reconcile.lock.MOST_WAIT", 0.1)
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    spec = {"holderIdentity": "laptop_1", "leaseDurationSeconds": 600, "renewTime": now}
    bed.kube.send("POST", LEASES, {"metadata": {"name": "labelprop-state"}})
    bed.kube.call("PATCH", LEASE, {"spec": spec})
    bed.forget_requests()
    result = bed.sync(code=1)
    assert (result.reasons, bed.writes("nodes")) == (["LockBusy"], [])
    assert "laptop_1" in result.err
