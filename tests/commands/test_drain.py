"""`drain` and `undrain`."""

import pytest

from tests.testbed.kube import CHANGES, EXCLUDE
from tests.testbed.waiting import until


@pytest.fixture
def hccm(bed):
    for name in "abc":
        bed.add(name, labels={"pool": "web"} if name != "c" else {})
    return bed.hccm(web="pool=web", everything="")


def test_drain_returns_once_hetzner_shows_it_and_undrain_once_it_is_back(bed, hccm):
    bed.hetzner.add_balancer("by-hand", selected=(bed.servers["a"].id,))
    for _ in range(2):
        result = bed.run("drain", "a")
        assert (result.code, hccm.targets("web"), hccm.targets("everything")) == (0, ["b"], ["b", "c"])
        assert "also a target of by-hand" in result.err
    assert result.out == "a is excluded, and in none of the cluster's load balancers.\n"
    assert (bed.sync("--force").json["changes"], bed.writes("nodes")) == ([], ["a"])

    for _ in range(2):
        assert (bed.run("undrain", "a").code, hccm.targets("web")) == (0, ["a", "b"])
    assert bed.kube.labels("a") == {"pool": "web"}
    assert bed.kube.annotations("a").keys() == {CHANGES}
    assert bed.hetzner.count(method="PUT") == 0


@pytest.mark.parametrize("choice", [["node/c"], ["nodes/c", "c"], ["-l", "!pool"]])
def test_nodes_are_chosen_as_in_kubectl_and_a_dry_run_writes_nothing(bed, hccm, choice):
    preview = bed.run("drain", *choice, "--dry-run")
    assert (preview.code, bed.writes()) == (0, [])
    assert preview.out.endswith("1 of 1 Node to change: 1 to add.\n")
    assert (bed.run("drain", *choice, "--no-wait").code, bed.kube.having(EXCLUDE)) == (0, ["c"])
    assert (bed.run("undrain", "--all", "--no-wait").code, bed.kube.having(EXCLUDE)) == (0, [])


def test_at_the_timeout_it_names_the_load_balancers(bed, hccm):
    hccm.deaf = True
    result = bed.run("drain", "c", "--timeout", "1s")
    assert result.code == 1
    assert (
        f"still a target of {hccm.balancers['everything'].name} (Service default/everything)." in result.err
    )
    assert bed.run("drain", "c", "--no-wait").code == 0
    hccm.balancers["everything"].targets.discard(bed.servers["c"].id)
    assert "not yet a target of" in bed.run("undrain", "c", "--timeout", "0s").err


def test_a_hetzner_hiccup_while_waiting_is_ridden_out(bed, hccm):
    faults = iter([None, 503, 503, 503])
    bed.hetzner.fault = lambda request: next(faults, None) if request.path == "/load_balancers" else None
    assert (bed.run("drain", "a").code, hccm.targets("web")) == (0, ["b"])


@pytest.mark.parametrize(
    ("arrange", "nodes", "code", "words"),
    [
        (lambda bed, hccm: None, ["a", "bb"], 2, 'there is no Node "bb". Did you mean "b"?'),
        (lambda bed, hccm: None, ["a", "--timeout", "5"], 2, "--timeout"),
        (lambda bed, hccm: None, ["a", "b", "c"], 1, "last target of Service default/"),
        (lambda bed, hccm: bed.kube.set_ready("b", False), ["a"], 1, "last target of Service default/web"),
        (lambda bed, hccm: hccm.balancers["web"].targets.discard(1002), ["a"], 1, "last target"),
        (
            lambda bed, hccm: hccm.balancers["web"].unhealthy.add(1002),
            ["c", "a"],
            1,
            "no healthy target on port 80",
        ),
        (
            lambda bed, hccm: (bed.hetzner.servers.clear(), bed.hetzner.balancers.clear()),
            ["a"],
            1,
            "not in this Hetzner project",
        ),
        (lambda bed, hccm: None, ["a", "--all"], 2, "choose Nodes in one way"),
        (lambda bed, hccm: None, ["-l", ""], 2, "the selector after -l is empty"),
        (lambda bed, hccm: None, ["-l", "pool=none"], 2, 'no Node matches "pool=none"'),
        (lambda bed, hccm: None, [], 2, "no Node is chosen"),
        (lambda bed, hccm: None, ["--all", "--dry-run"], 1, "last target"),
        (lambda bed, hccm: bed.kube.annotate("a", {"labelprop/paused": "true"}), ["c", "a"], 1, "paused"),
        (lambda bed, hccm: bed.kube.add_node("k3s", "k3s://x"), ["k3s"], 1, "no hcloud:// providerID"),
    ],
)
def test_it_refuses_before_writing_anything(bed, hccm, arrange, nodes, code, words):
    hccm.deaf = True
    arrange(bed, hccm)
    result = bed.run("drain", *nodes)
    assert (result.code, result.out, bed.writes()) == (code, "", [])
    assert words in result.err


@pytest.mark.parametrize("source", ["server", "server, with no pass since", "kops", "person"])
def test_undrain_lifts_only_a_drain(bed, hccm, source):
    if source == "person":
        bed.kube.label("a", {EXCLUDE: ""})
    assert bed.run("drain", "a").code == 0
    if source == "kops":
        bed.servers["a"].labels = {
            f"node-label.kops.k8s.io.{EXCLUDE}": "",
            "kops.k8s.io/instance-role": "Master",
        }
    elif source != "person":
        bed.servers["a"].labels = {"lp/exclude-lb": "true"}
    if source == "server":
        bed.sync()
    result = bed.run("undrain", "a", "-o", "json")
    assert (result.code, result.reasons, bed.kube.having(EXCLUDE)) == (0, ["StillExcluded"], ["a"])
    bed.servers["a"].labels = {}
    bed.sync()
    assert bed.kube.having(EXCLUDE) == ([] if source.startswith("server") else ["a"])


def test_a_drain_outlasts_the_servers_exclusion_under_a_running_controller(bed, hccm):
    bed.hetzner.set_limit(3_600_000)
    bed.configure("schedule: {interval: 200ms}")
    bed.servers["a"].labels = {"lp/exclude-lb": "true"}
    bed.controller().started()
    assert bed.run("drain", "a").code == 0
    bed.servers["a"].labels = {}
    until(lambda: bed.kube.owned("a") == {EXCLUDE: ["labelprop:drain"]})
    assert bed.kube.having(EXCLUDE) == ["a"]
