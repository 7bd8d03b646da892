"""A process that has lost the lock writes nothing that it planned before. It reads and plans again."""

import signal
import threading
import time

import pytest

from tests.testbed.kube import EXCLUDE, GATE, LEASES, TARGETS
from tests.testbed.replica import start_labelprop
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

RENEW_EVERY = 0.1
SHORT_LEASE = {
    "labelprop.reconcile.lock.LEASE_SECONDS": 1,
    "labelprop.reconcile.lock.RENEW_EVERY": RENEW_EVERY,
    "labelprop.reconcile.lock.WRITE_WITHIN": 0.5,
    "labelprop.reconcile.lock.LOOK_EVERY": 0.05,
    "labelprop.reconcile.servers.SETTLE": 0,
    "labelprop.transport.FIRST_WAIT": 0.01,
}


def holder(bed):
    return bed.kube.send("GET", f"{LEASES}/labelprop-state").json().get("spec", {}).get("holderIdentity")


class Victim:
    """A command that is frozen at one of its requests, for as long as a rival needs to take the lock and write."""

    def __init__(self, bed):
        self.bed = bed
        self.direct = bed.environment["KUBECONFIG"]
        self.proxy = bed.proxy()
        self.frozen, self._thawed = threading.Event(), threading.Event()
        self._log = bed.folder / "victim.log"
        bed.callback(self._thawed.set)

    @property
    def output(self):
        return self._log.read_text()

    def freeze(self, *, late):
        """For a fault hook. A late reply comes after the command has tried to renew the lock."""
        self._process.send_signal(signal.SIGSTOP)
        self.frozen.set()
        if late:
            self._thawed.wait(60)
            time.sleep(4 * RENEW_EVERY)

    def run(self, *args, rival, then=None):
        """The command's exit code. The rival, and any command that follows it, must succeed."""
        bed = self.bed
        environment = bed.environment | {"HCLOUD_TOKEN": bed.hetzner.token}
        with self._log.open("w") as log:
            self._process = start_labelprop(
                args, environment, forker=bed.forker, constants=SHORT_LEASE, stdout=log, stderr=log
            )
        bed.enter_context(self._process)
        bed.callback(self._process.kill)
        until(lambda: self.frozen.is_set() or self._process.poll() is not None)
        assert self.frozen.is_set(), self.output
        for command in filter(None, [rival, then]):
            result = bed.run(*command, KUBECONFIG=self.direct, HCLOUD_TOKEN=bed.hetzner.token)
            assert result.code == 0, result.err
        self._process.send_signal(signal.SIGCONT)
        self._thawed.set()
        code = self._process.wait(60)
        assert "Traceback" not in self.output, self.output
        return code


@pytest.fixture
def victim(bed, monkeypatch):
    monkeypatch.setattr("labelprop.reconcile.lock.LOOK_EVERY", 0.05)
    return Victim(bed)


def test_a_drain_that_lost_the_lock_does_not_take_the_target_that_another_drain_left(bed, victim):
    for name, pool in {"n1": "a", "n2": "a", "n3": "b", "n4": "b"}.items():
        bed.add(name, labels={"pool": pool})
    hccm = bed.hccm(a="pool=a", b="pool=b")
    reread = []
    rival = ["drain", "--no-wait"]

    def freeze_at_the_second_node_that_stays(method, path):
        name = path.partition("?")[0].removeprefix("/api/v1/nodes/")
        if method == "GET" and name in ("n2", "n4") and not victim.frozen.is_set():
            reread.append(name)
            if len(reread) == 2:
                rival.append(reread[0])
                victim.freeze(late=True)

    victim.proxy.fault = freeze_at_the_second_node_that_stays
    code = victim.run("drain", "n1", "n3", "--no-wait", rival=rival)
    assert (code, bed.kube.having(EXCLUDE)) == (1, reread[:1]), victim.output
    assert "last target" in victim.output
    assert not any(map(hccm.was_emptied, "ab")), hccm.history


@pytest.mark.parametrize("first", ["joins", "is gained by a workload"])
def test_a_sync_that_lost_the_lock_at_its_first_patch_leaves_a_workload_its_last_node(bed, victim, first):
    for name in ("n1", "n2"):
        bed.add(name, {"lp.team": "db"})
    cache = bed.add("cache", {"lp.role": "cache"})
    other = bed.add("other")
    bed.sync()
    workloads = Workloads(bed)
    workloads.deployment("db", ["n1"], selector={"team": "db"})
    bed.servers["n1"].labels = {"lp.team": "web"}
    if first == "joins":
        bed.add("new", {"lp.team": "web"}, taints=[GATE])
    else:
        workloads.deployment("cache", ["cache"], selector={"role": "cache"})
        cache.labels, other.labels = {"lp.role": "none"}, cache.labels

    def freeze_at_the_first_patch(method, path):
        if method == "PATCH" and "/nodes/" in path and not victim.frozen.is_set():
            victim.freeze(late=True)

    victim.proxy.fault = freeze_at_the_first_patch
    code = victim.run("sync", rival=["label", "n2", "team=web"])
    assert (code, bed.kube.having("team=db")) == (1, ["n1"]), victim.output
    assert "shop/db" in victim.output


def test_a_label_that_lost_the_lock_after_reading_its_server_does_not_erase_a_taint(bed, victim):
    server = bed.add("n1")

    def freeze_with_the_reply_waiting(request):
        if request.path == f"/servers/{server.id}" and not victim.frozen.is_set() and holder(bed):
            victim.freeze(late=False)

    bed.hetzner.fault = freeze_with_the_reply_waiting
    code = victim.run("label", "n1", "a=1", rival=["taint", "n1", "b=2:PreferNoSchedule"])
    assert (code, server.labels) == (0, {"lp.a": "1", "lp-prefernoschedule.b": "2"}), victim.output
    assert (bed.kube.labels("n1"), bed.kube.taints("n1")) == ({"a": "1"}, ["b=2:PreferNoSchedule"])


@pytest.mark.parametrize("command", ["sync", "release"])
def test_a_write_to_a_service_is_not_tried_again_without_the_lock(bed, victim, command):
    """`sync` prompts HCCM with our annotation, and `release` prompts it by removing that."""
    for name in ("n1", "n2"):
        bed.add(name)
    hccm = bed.hccm(web="")
    if command == "sync":
        hccm.balancers["web"].targets.discard(bed.servers["n1"].id)
    else:
        bed.kube.annotate_service("web", {TARGETS: "{}"})
    holders = []

    def fail_the_first_attempt(method, path):
        if method == "PATCH" and "/services/" in path:
            if not victim.frozen.is_set():
                victim.freeze(late=True)
                return 503
            holders.append(holder(bed))
        return None

    victim.proxy.fault = fail_the_first_attempt
    code = victim.run(command, rival=["label", "n2", "a=1"])
    assert all(holders), f"the holder at each later attempt: {holders}"
    if command == "release":
        assert (code == 0) == (bed.kube.prompt("web") is None), victim.output


def test_a_drain_that_lost_the_lock_before_it_stored_the_memory_reads_again_and_finishes(bed, victim):
    for name in ("n1", "n2"):
        bed.add(name)
    bed.hccm(web="")

    def freeze_at_the_first_update(method, path):
        if method == "PUT" and "/leases" in path and not victim.frozen.is_set():
            victim.freeze(late=True)

    victim.proxy.fault = freeze_at_the_first_update
    code = victim.run("drain", "n1", "--no-wait", rival=["label", "n2", "a=1"])
    assert (code, bed.kube.having(EXCLUDE)) == (0, ["n1"]), victim.output


def test_a_label_that_found_no_lease_sees_what_was_written_before_a_release_deleted_it_again(bed, victim):
    for name in ("n1", "n2"):
        bed.add(name, {"lp.team": "db"})
    bed.sync()
    Workloads(bed).deployment("db", ["n1"], selector={"team": "db"})

    def freeze_as_it_creates_the_lease(method, path):
        if method == "POST" and "/leases" in path and not victim.frozen.is_set():
            victim.freeze(late=True)

    victim.proxy.fault = freeze_as_it_creates_the_lease
    code = victim.run("label", "n1", "team=web", rival=["label", "n2", "team=web"], then=["release"])
    assert (code, bed.kube.having("team=db")) == (1, ["n1"]), victim.output
