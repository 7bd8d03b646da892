"""No change of ours takes the last ready node from a load balancer."""

import shlex

import pytest

from tests.testbed.kube import EXCLUDE, GATE

OUT = {"lp/exclude-lb": "true"}


def held(result):
    return [(change["node"], change["key"]) for change in result.json["changes"] if change["held"]]


def test_one_node_is_held_on_every_pass_until_another_can_serve(bed):
    for name in "abc":
        bed.add(name, OUT | {"lp.team": "x"}, taints=[GATE])
    bed.add("sick", ready=False)
    bed.kube.add_node("robot", "hrobot://1")
    bed.kube.add_service("web")
    for _ in range(2):
        assert held(bed.sync("--force", code=1)) == [("a", EXCLUDE)]
    assert (bed.kube.having(EXCLUDE), bed.kube.labels("a"), bed.kube.taints("a")) == (
        ["b", "c"],
        {"team": "x"},
        [],
    )
    assert len(bed.kube.events("LastTarget")) == 1
    bed.kube.set_ready("sick", True)
    bed.sync()
    assert bed.kube.having(EXCLUDE) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("selector", "after", "key"),
    [
        ("pool=web", {}, "pool"),
        ("pool in (web)", {"lp.pool": "db"}, "pool"),
        ("!down", {"lp.pool": "web", "lp.down": ""}, "down"),
    ],
)
def test_a_label_change_out_of_a_selector_is_held_and_its_command_works(bed, selector, after, key):
    server = bed.add("a", {"lp.pool": "web"})
    bed.add("elsewhere", labels={"down": ""})
    bed.sync()
    bed.kube.add_service("web", selector)
    server.labels = after | {"lp.other": "1"}
    result = bed.sync(code=1)
    assert (held(result), bed.kube.labels("a")) == ([("a", key)], {"pool": "web", "other": "1"})

    bed.kube.kubectl(*shlex.split(result.err.partition("If you really mean it: kubectl")[2]))
    assert bed.sync().reasons == ["NoTargets"]
    assert bed.kube.having(selector) == []


def test_a_swap_adds_in_one_pass_and_removes_in_the_next(bed):
    old, new = bed.add("old", {"lp.pool": "web"}), bed.add("new", {"lp.pool": "spare"})
    bed.sync()
    bed.kube.add_service("web", "pool=web")
    old.labels, new.labels = new.labels, old.labels
    bed.sync(code=1)
    assert bed.kube.having("pool=web") == ["new", "old"]
    bed.sync()
    assert bed.kube.having("pool=web") == ["new"]


def test_a_gate_that_was_put_back_on_a_serving_node_waits_for_its_held_label(bed):
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    bed.kube.add_service("web", "!batch")
    bed.kube.add_taint("a", GATE)
    server.labels["lp.batch"] = "true"
    bed.sync(code=1)
    assert bed.kube.taints("a") == [GATE]


def test_when_no_node_is_ready_one_still_stays(bed):
    bed.fleet(2, OUT, ready=False)
    bed.kube.add_service("web")
    assert len(held(bed.sync(code=1))) == 1


def test_services_that_hccm_does_not_serve_hold_nothing(bed):
    bed.add("a", OUT)
    bed.kube.add_service("other-class", loadBalancerClass="example.com/other")
    bed.kube.add_service("other-type", type="NodePort")
    bed.kube.add_service("bad-selector", "a b")
    assert bed.sync().reasons == ["BadSelector"]


@pytest.mark.parametrize(
    ("taint", "excluded"),
    [
        ("ToBeDeletedByClusterAutoscaler=1:NoSchedule", True),
        ("karpenter.sh/disrupted:NoSchedule", True),
        ("DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule", False),
    ],
)
def test_a_departing_node_is_excluded_unless_it_is_the_last(bed, taint, excluded):
    bed.configure("loadBalancers: {drainCordoned: true}\npolicy: {maxDisrupted: 0}")
    bed.add("a", taints=[taint])
    bed.kube.add_service("web")
    assert bed.sync(code=int(excluded)).reasons[:1] == ["LastTarget"] * excluded
    bed.add("b")
    bed.sync()
    assert bed.kube.having(EXCLUDE) == ["a"] * excluded


def test_a_cordoned_node_stays_out_while_any_reason_holds(bed):
    bed.configure("loadBalancers: {drainCordoned: true}")
    server = bed.add("a")
    for cordoned, labels, sources in [
        (True, {}, ["labelprop:cordon"]),
        (True, OUT, ["labelprop:cordon", "lp/exclude-lb"]),
        (False, OUT, ["lp/exclude-lb"]),
        (True, {}, ["labelprop:cordon"]),
        (False, {}, None),
    ]:
        bed.kube.patch("a", spec={"unschedulable": cordoned})
        server.labels = labels
        bed.sync()
        assert (bed.kube.owned("a").get(EXCLUDE), EXCLUDE in bed.kube.labels("a")) == (sources, bool(sources))
        assert bed.sync().json["changes"] == []


def test_cordons_pass_through_the_brake(bed):
    bed.configure("loadBalancers: {drainCordoned: true}\npolicy: {maxDisrupted: 1}")
    bed.fleet(3, {"lp.team": "x"})
    bed.sync()
    for name in list(bed.servers)[:2]:
        bed.kube.patch(name, spec={"unschedulable": True})
    assert (bed.sync(code=1).reasons, bed.kube.having(EXCLUDE)) == (["Braked"], [])


def test_without_the_right_to_read_services_nothing_is_written(bed):
    bed.fleet(2, OUT)
    result = bed.sync(code=1, KUBECONFIG=bed.kube.grant(nodes="get list patch", events="create"))
    assert "may not list services" in result.err
    assert bed.writes() == []


def test_no_node_is_drained_while_the_memory_is_unreadable(bed):
    """Only the memory says whether HCCM is about to remove the other target."""
    bed.add("a")
    bed.add("b")
    bed.hccm(web="")
    bed.kube.set_memory("{")
    assert bed.run("drain", "a", "-o", "json").reasons == ["MemoryUnreadable"]
    assert bed.kube.having(EXCLUDE) == []


def test_no_node_is_drained_while_the_one_that_is_to_serve_cannot_be_read(bed):
    bed.add("a")
    bed.add("b")
    bed.hccm(web="")
    bed.proxy().fault = lambda _, path: 403 if path.partition("?")[0].endswith("/nodes/b") else None
    result = bed.run("drain", "a")
    assert result.code == 1
    assert "the Node that is to serve in its place cannot be read" in result.err
    assert bed.kube.having(EXCLUDE) == []


@pytest.mark.parametrize(
    ("fault", "words"), [(None, "remove the last working target"), (403, "could empty the load balancer")]
)
def test_a_pass_lifts_no_exclusion_that_would_make_hccm_empty_another_service(bed, fault, words):
    server = bed.add("a", OUT | {"lp.team": "x"})
    bed.add("b", labels={"pool": "web"})
    bed.sync()
    bed.hccm(web="pool=web")
    bed.kube.label("b", {"pool": None})  # HCCM does not notice this, so b stays a target.
    bed.hetzner.fault = lambda request: fault if request.path == "/load_balancers" else None
    server.labels = {"lp.team": "x"}
    assert words in bed.sync(code=1).err
    assert bed.kube.having(EXCLUDE) == ["a"]
