"""A command that is cut short says what it did, and running it again finishes the job."""

import time
from datetime import UTC, datetime

import pytest

from tests.testbed.kube import EXCLUDE, LEASES
from tests.testbed.replica import start_labelprop

LEASE = f"{LEASES}/labelprop-state"
GROUPS = "groups: {db: {selector: pool=db, labels: {disk: nvme}}}"
QUICK = {
    "labelprop.reconcile.servers.SETTLE": 0,
    "labelprop.reconcile.lock.LOOK_EVERY": 0.02,
    "labelprop.transport.FIRST_WAIT": 0.01,
}


@pytest.fixture(autouse=True)
def _quick_and_able_to_write(bed, monkeypatch):
    bed.environment["HCLOUD_TOKEN"] = bed.hetzner.token
    for name, value in QUICK.items():
        monkeypatch.setattr(name, value)


@pytest.mark.parametrize(
    ("fate", "at"),
    [("is killed", "the last server"), ("is killed", "a Node"), ("keeps failing", "a Node")],
)
def test_a_push_that_prunes_is_finished_by_running_it_again(bed, fate, at):
    servers = bed.fleet(3, {"pool": "db", "lp.team": "data"})
    bed.sync()
    push = ["push", "-f", bed.file("groups.yaml", GROUPS), "--prune", "--approve", "team-"]
    proxy = bed.proxy()

    def interrupt():
        if fate == "is killed":
            first.kill()
        return 503

    if at == "a Node":
        proxy.fault = lambda method, path: interrupt() if method == "PATCH" and "/node-0001" in path else None
    else:
        bed.hetzner.fault = lambda _: interrupt() if bed.hetzner.count(method="PUT") == 3 else None
    first = bed.enter_context(start_labelprop(push, bed.environment, forker=bed.forker, constants=QUICK))
    bed.callback(first.kill)
    assert first.wait(60) == (-9 if fate == "is killed" else 1)
    proxy.fault = bed.hetzner.fault = None
    bed.kube.call("PATCH", LEASE, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})

    again = bed.run(*push)
    assert (again.code, list(bed.kube.all_labels().values())) == (0, [{"disk": "nvme"}] * 3), again.err
    assert [server.labels for server in servers] == [{"pool": "db", "lp.disk": "nvme"}] * 3


@pytest.mark.parametrize(
    ("command", "codes", "labels", "taints"),
    [
        ("label --all disk=nvme", (0, 1), {"disk": "nvme"}, []),
        ("label first doomed last disk=nvme", (1,), {"disk": "nvme"}, []),
        ("taint first doomed last slow:PreferNoSchedule", (1,), {}, ["slow:PreferNoSchedule"]),
        ("push -f -", (0, 1), {"disk": "nvme"}, []),
        ("drain first doomed last --no-wait", (1,), {EXCLUDE: "true"}, []),
    ],
    ids=["label --all", "label", "taint", "push", "drain"],
)
def test_a_node_that_is_deleted_during_the_wait_for_the_lock_is_named_and_the_others_are_done(
    bed, command, codes, labels, taints
):
    for name in ("first", "doomed", "last"):
        bed.add(name, {"pool": "db"})
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    spec = {"holderIdentity": "laptop_1", "leaseDurationSeconds": 600, "renewTime": now}
    bed.kube.call("POST", LEASES, {"metadata": {"name": "labelprop-state"}, "spec": spec})
    looks = []

    def delete_the_node_and_free_the_lock(method, path):
        if method == "GET" and "/leases/labelprop-state" in path:
            looks.append(path)
            if len(looks) == 5:  # Only a command that waits looks so often.
                bed.kube.delete_node("doomed")
                bed.kube.call("PATCH", LEASE, {"spec": {"holderIdentity": ""}})

    bed.proxy().fault = delete_the_node_and_free_the_lock
    result = bed.run(*command.split(), stdin=GROUPS)
    said = result.out + result.err
    assert any("doomed" in line and "gone" in line for line in said.splitlines()), said
    assert result.code in codes, said
    assert bed.kube.all_labels() == {"first": labels, "last": labels}
    assert [bed.kube.taints(name) for name in ("first", "last")] == [taints, taints]


def test_an_edit_that_is_refused_in_its_second_round_says_what_it_wrote_in_the_first(bed, monkeypatch):
    servers = bed.fleet(3)
    monkeypatch.setattr("labelprop.reconcile.world.ROUND", 0.4)

    def outlast_the_round_and_pause_the_others(request):
        if request.method == "PUT":
            bed.hetzner.fault = None
            for server in servers:
                if request.path != f"/servers/{server.id}":
                    bed.kube.annotate(server.name, {"labelprop/paused": "true"})
            time.sleep(0.45)

    bed.hetzner.fault = outlast_the_round_and_pause_the_others
    result = bed.run("label", "--all", "disk=nvme", "-o", "json")
    written = [server.name for server in servers if server.labels]
    assert (result.code, len(written), "EditRefused" in result.reasons) == (1, 1, True), result.err
    assert "nothing was written" not in (result.err + result.out).lower(), result.err
    changes = result.json["changes"]
    assert [c["name"] for c in changes if c["kind"] == "server-label" and c["applied"]] == written
