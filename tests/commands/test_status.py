"""`status` explains labels and traffic."""

import pytest

from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.waiting import until


@pytest.fixture
def cluster(bed):
    bed.add("a", {"lp.pool": "web", "lp-noschedule.db": "", "backup": "nightly"}, labels={"mine": "1"})
    other = bed.add("b", {"lp.pool": "web"})
    bed.sync()
    bed.hetzner.add_balancer("lb")
    bed.kube.add_service("web", "pool=web", {"load-balancer.hetzner.cloud/name": "lb"})
    hccm = bed.hccm()
    until(lambda: hccm.targets("web"))
    hccm.balancers["web"].unhealthy.add(other.id)
    other.labels = {"lp.pool": "db"}
    bed.configure("loadBalancers: {enabled: false}")  # So that b stays a target.
    bed.sync()
    other.labels = {"lp.pool": "db", "lp.new": "1", "lp/typo": ""}
    bed.forget_requests()


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_overview(bed, cluster):
    result = bed.run("status")
    assert words(result.out)[:-1] == [
        "NODE SERVER STATE MANAGED FROM",
        "a 1001 Ready pool=web lp.pool",
        "db:NoSchedule lp-noschedule.db",
        "b 1002 Ready pool=db lp.pool",
        "",
        "NODE DRIFT WHY",
        "b + new=1 lp.new",
        "",
        "SERVICE LOAD BALANCER NODE EXPECTED TARGET",
        "default/web lb a yes healthy",
        "b no unhealthy",
        "",
    ]
    assert words(result.out)[-1].startswith('UnknownAlias: b (server 1002): server label "lp/typo"')
    assert (result.code, bed.writes()) == (0, [])


def test_one_node(bed, cluster):
    assert {"mine=1 someone else", "backup=nightly", "default/web lb yes healthy"} < set(
        words(bed.run("status", "a").out)
    )
    assert "default/web lb no: its label pool does not fit the node-selector unhealthy" in words(
        bed.run("status", "b").out
    )
    assert bed.run("status", "nobody").code == 2


def test_json(bed, cluster):
    found = bed.run("status", "b", "-o", "json").json
    [node], [balancer] = found["nodes"], found["loadBalancers"]
    assert node["managed"] == [
        {
            "kind": "label",
            "key": "pool",
            "effect": None,
            "value": "db",
            "sources": ["lp.pool"],
            "givenBy": ["lp.pool"],
        }
    ]
    assert ([c["key"] for c in node["drift"]], [p["reason"] for p in node["problems"]]) == (
        ["new"],
        ["UnknownAlias"],
    )
    assert balancer["expected"] == ["a"]
    assert balancer["targets"][1] == {"server": 1002, "node": "b", "health": "unhealthy"}


def test_with_hetzner_unread_it_claims_nothing_about_targets(bed, cluster):
    result = bed.run("status", HCLOUD_TOKEN="wrong")
    assert (result.code, "TARGET" in result.out, "HetznerFailed" in result.out) == (1, False, True)


def test_drift_shows_only_what_is_not_as_it_should_be(bed, cluster):
    found = bed.run("status", "--drift", "-o", "json").json
    assert ([node["name"] for node in found["nodes"]], len(found["loadBalancers"])) == (["b"], 1)
    bed.servers["b"].labels = {"lp.pool": "web"}
    bed.sync()
    assert bed.run("status", "--drift").out == "No drift.\n"
    assert [node["name"] for node in bed.run("status", "-l", "mine", "-o", "json").json["nodes"]] == ["a"]


def test_our_own_gate_and_a_server_of_another_project_are_called_what_they_are(bed):
    bed.add("a")
    bed.kube.add_node("elsewhere", "hcloud://7", taints=[GATE])
    shown = bed.run("status", "node/elsewhere").out
    assert f"{GATE} labelprop's start-up gate" in words(shown)
    assert "If it is in another project, this token cannot reach it" in shown
    assert "no pass will lift it" in bed.run("doctor").out


def test_with_default_settings_a_stale_target_is_shown_and_not_prompted_for(bed, cluster):
    bed.configure("{}")
    assert ("b no unhealthy" in words(bed.run("status").out), bed.writes()) == (True, [])


def test_one_node_in_full_says_why_it_gets_no_traffic(bed):
    bed.add("serves")
    bed.add("excluded", labels={EXCLUDE: "true"})
    bed.add("departing", taints=["ToBeDeletedByClusterAutoscaler:NoSchedule"])
    bed.hccm(web="")
    assert words(bed.run("status", "excluded").out)[-1].endswith("no: it has the exclude label no")
    assert words(bed.run("status", "departing").out)[-1].endswith("no: it is departing no")


def test_one_node_leaves_out_the_holds_problems_and_services_of_others(bed):
    bed.add("a", {"lp.pool": "db"})
    wiped = bed.fleet(8, {"lp.pool": "web"})
    bed.sync()
    bed.kube.add_service("web", "pool=web")
    bed.kube.add_service("db", "pool=db")
    bed.configure("groups: {unused: {names: [nobody], labels: {team: x}}}")
    for server in wiped:
        server.labels = {}
    of_a = bed.run("status", "a").out
    assert [word for word in ("Braked", "GroupUnused", "Service default/web:") if word in of_a] == []
    assert [line.split()[0] for line in of_a.splitlines() if line.startswith("default/")] == ["default/db"]
    assert "Not selected by the node-selector of 1 Service: default/web." in of_a
    assert len(bed.run("status", "a", "-o", "json").json["loadBalancers"]) == 2

    [hold] = [p["message"] for p in bed.run("plan", "-o", "json").json["problems"] if p["reason"] == "Braked"]
    assert "\n  - " in hold
    assert f"\nBraked: {hold}\n" in bed.run("status", wiped[0].name).out
    assert f"\nBraked: {hold}\n" in bed.run("status").out


KOPS_POOL = "node-label.kops.k8s.io.pool"


@pytest.mark.parametrize(
    ("server_labels", "on_node", "shown", "given_by"),
    [
        ({"lp.pool": "web", KOPS_POOL: "db"}, "db", f"pool=db {KOPS_POOL}", [KOPS_POOL]),
        ({"lp.pool": "web"}, "db", "pool=db formerly lp.pool (now web)", []),
        ({}, "db", "pool=db formerly lp.pool", []),
        ({"lp.pool": "db"}, "web", "pool=web someone else, who changed it on the Node", []),
        ({"lp.pool": "db"}, None, "pool (absent) someone else, who took it off the Node", []),
    ],
)
def test_a_value_is_credited_only_to_a_source_that_gives_it(bed, server_labels, on_node, shown, given_by):
    server = bed.add("a", {"lp.pool": "db"})
    bed.sync()
    server.labels = server_labels
    bed.kube.label("a", {"pool": on_node})
    assert f"a 1001 Ready {shown}" in words(bed.run("status", "--drift").out)
    [key] = bed.run("status", "-o", "json").json["nodes"][0]["managed"]
    assert key["givenBy"] == given_by
    assert key["sources"] == ["lp.pool"]


def test_a_source_that_cannot_be_read_is_taken_from_the_nodes_record(bed):
    bed.add("a", {"lp.pool": "db"})
    bed.sync()
    assert "pool=db lp.pool" in words(bed.run("status", "a", HCLOUD_TOKEN="wrong").out)


def test_drift_shows_what_keeps_a_node_from_being_as_its_server_asks(bed):
    paused = {"labelprop/paused": "true"}
    bed.add("clash", {"lp.pool": "db", KOPS_POOL: "web"})
    bed.add("typo", {"lp/typo": ""})
    bed.add("kept", {"lp.pool": "db"}, labels={"pool": "web"})
    bed.add("paused-behind", {"lp.pool": "db"}, annotations=paused)
    bed.add("paused-in-step", annotations=paused)
    bed.add("fine")
    bed.configure("policy: {existing: keep}")
    shown = [line.split()[:2] for line in bed.run("status", "--drift").out.split("\n\n")[-1].splitlines()]
    assert shown == [
        ["Clash:", "clash"],
        ["Kept:", "kept"],
        ["Paused:", "paused-behind"],
        ["UnknownAlias:", "typo"],
    ]
    # The labels that clash do ask for something.
    assert "ASK FOR NOTHING" not in bed.run("status", "clash").out
    assert "asks for nothing" not in bed.run("decode", "lp.pool=db", f"{KOPS_POOL}=web").err
