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


THREE = {"labels": {"team": "a", "cost": "1", "trial": "2"}, "taints": ["db=x:NoSchedule"]}


@pytest.mark.parametrize("way", ["config", "push"])
@pytest.mark.parametrize(
    ("left", "is_braked"),
    [
        (THREE | {"labels": {"team": "a"}}, False),
        ({"labels": {"team": "a", "cost": "1"}}, True),
        ({"labels": {}}, True),
    ],
    ids=["two labels", "a label and a taint", "all"],
)
def test_labels_deleted_from_a_file_count_only_beside_a_taint_or_a_strip(bed, way, left, is_braked):
    def declare(group):
        text = json.dumps({"groups": {"all": {"names": ["*"], **group}}})
        if way == "push":
            return bed.run(
                "push", "--prune", "-o", "json", "-f", "-", stdin=text, HCLOUD_TOKEN=bed.hetzner.token
            )
        bed.configure(text)
        return bed.run("sync", "-o", "json")

    bed.fleet(6)
    assert declare(THREE).code == 0
    result = declare(left)
    assert ("Braked" in result.reasons) == is_braked, result.out
    assert bed.kube.labels("node-0005") == (THREE if is_braked else left)["labels"]


def test_a_push_finishes_the_removals_that_a_pass_held_after_it_was_cut_short(bed):
    servers = bed.fleet(6, {"lp.team": "a", "lp.cost": "1", "lp.trial": "2"})
    bed.sync()
    for server in servers:
        server.labels = {"lp.team": "a"}
    assert bed.sync(code=1).reasons == ["Braked"]

    text = "groups: {all: {names: ['*'], labels: {team: a}}}"
    result = bed.run("push", "--prune", "-f", "-", stdin=text, HCLOUD_TOKEN=bed.hetzner.token)
    assert result.code == 0, result.err
    assert bed.kube.labels("node-0005") == {"team": "a"}
    assert bed.sync().json["problems"] == []
