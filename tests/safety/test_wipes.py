"""The brake tells a wipe from an edit, and a held Node stays as it is."""

import json

import pytest

from labelprop.model.memory import short_id
from tests.testbed.kube import EXCLUDE
from tests.testbed.workloads import Workloads

POOL = {"lp.pool": "db", "lp-noschedule.dedicated": "db"}


def test_retiring_one_label_of_several_goes_through_on_any_number_of_nodes(bed):
    servers = bed.fleet(8, {"lp.team": "a", "lp.old": "1"})
    bed.sync()
    for server in servers:
        del server.labels["lp.old"]
    assert bed.sync().json["summary"]["remove"] == 8
    assert "removals" not in bed.kube.memory()


@pytest.mark.parametrize(
    ("before", "after"),
    [({"lp.team": "a"}, {}), ({"lp.team": "a", "lp.b": "", "lp.c": ""}, {"lp.team": "a"})],
    ids=["the only key", "two keys"],
)
def test_a_larger_loss_is_counted(bed, before, after):
    servers = bed.fleet(6, before)
    bed.sync()
    for server in servers:
        server.labels = dict(after)
    assert bed.sync(code=1).reasons == ["Braked"]


def test_one_wiped_server_is_held_at_once_with_its_exclusion_and_an_export_restores_it(bed):
    labels = POOL | {"lp/exclude-lb": "true"}
    server = bed.add("db", labels)
    bed.sync()
    server.labels = {}
    assert bed.sync(code=1).json["summary"]["held"] == 3
    assert bed.kube.labels("db") == {"pool": "db", EXCLUDE: "true"}

    exported = bed.run("export", "--owned").out
    assert bed.run("push", "-f", "-", stdin=exported, HCLOUD_TOKEN=bed.hetzner.token).code == 0
    assert server.labels == labels
    assert bed.sync().json["changes"] == []


def test_approving_one_key_of_a_wipe_lets_no_other_go(bed):
    server = bed.add("db", POOL)
    bed.sync()
    server.labels = {}
    bed.sync("--approve", "pool-", code=1)
    assert bed.kube.taints("db") == ["dedicated=db:NoSchedule"]


def test_a_stripped_node_that_is_held_does_not_join_its_new_pool(bed):
    bed.configure(
        "groups: {a: {selector: pool=a, labels: {a: '1'}}, b: {selector: pool=b, labels: {b: '1'}}}"
    )
    server = bed.add("n", {"pool": "a"})
    bed.sync()
    Workloads(bed).daemon_set("agent", ["n"], selector={"a": "1"})
    server.labels = {"pool": "b"}
    bed.sync(code=1)
    assert bed.kube.labels("n") == {"a": "1"}


def test_the_last_target_keeps_its_taint_along_with_its_label(bed):
    server = bed.add("edge", POOL | {"lp.rack": "r1"})
    bed.sync()
    bed.hccm(web="pool=db")
    server.labels = {"lp.rack": "r1"}
    assert "LastTarget" in bed.sync(code=1).reasons
    assert bed.kube.taints("edge") == ["dedicated=db:NoSchedule"]


@pytest.mark.parametrize(
    ("entry", "after"), [("team", {"lp.rack": "r1"}), ("+team", {"lp.rack": "r1", "lp.team": "b"})]
)
def test_an_edit_that_an_earlier_release_latched_is_still_held(bed, entry, after):
    server = bed.add("a", {"lp.team": "a", "lp.rack": "r1"})
    bed.sync()
    held = [{"keys": [entry], "nodes": short_id(bed.kube.node("a")["metadata"]["uid"])}]
    bed.kube.set_memory(json.dumps({"version": 1, "latch": {"since": 1, "held": held}}))
    server.labels = after
    assert bed.sync(code=1).reasons == ["Braked"]
    assert bed.kube.labels("a")["team"] == "a"
