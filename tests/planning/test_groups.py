"""Groups, wildcards, facts and names label any cluster from the config, with no write to Hetzner."""

import json
from pathlib import Path

import pytest
import yaml

from tests.testbed.hetzner_objects import server_json
from tests.testbed.kube import CHANGES, GATE, OWNED
from tests.testbed.waiting import until

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = yaml.safe_load((FIXTURES / "0.1.0" / "nodes.yaml").read_text())
AUTOSCALERS_GATE = "startup-taint.cluster-autoscaler.kubernetes.io/labelprop:NoSchedule"
CILIUM = "node.cilium.io/agent-not-ready=true:NoSchedule"
DB = {"hcloud/node-group": "db"}
BY_POOL = {"selector": "hcloud/node-group=db"}
BY_NAME = {"match": "name"}
TAGS = "node.longhorn.io/default-node-tags"


@pytest.fixture
def configure(bed):
    """Sets the config. Whatever a test does with it, labelprop may only read from Hetzner."""
    yield lambda **settings: bed.configure(json.dumps(settings))
    assert {request.method for request in bed.hetzner.requests} <= {"GET"}


def state(bed, name):
    return bed.kube.labels(name), bed.kube.taints(name)


def version(bed, name):
    return json.loads(bed.kube.annotations(name)[OWNED])["version"]


def assert_settled(bed):
    before = len(bed.writes("nodes"))
    assert (bed.sync().json["changes"], len(bed.writes("nodes"))) == ([], before)


def autoscaled(bed):
    bed.add("db-1", DB, taints=[AUTOSCALERS_GATE])
    bed.add("web-1", {"hcloud/node-group": "web"}, taints=[GATE])
    return BY_POOL, {}


def without_hccm(bed):
    for name, labels in (("db-1", DB), ("web-1", {})):
        server = bed.hetzner.add_server(name, labels)
        bed.kube.add_node(name, f"k3s://{name}", taints=[GATE], addresses={"InternalIP": server.private_ip})
    return BY_POOL, BY_NAME


def dedicated(bed):
    bed.add_robot("db-1", taints=[GATE])
    bed.add("web-1", taints=[GATE])
    return {"names": ["db-*"]}, {}


@pytest.mark.parametrize("cluster", [autoscaled, without_hccm, dedicated])
def test_a_group_labels_ungates_and_later_relabels_its_nodes(bed, configure, cluster):
    finds, hetzner = cluster(bed)
    group = finds | {"labels": {"disk": "nvme", "old": ""}, "taints": ["dedicated=db:NoSchedule"]}
    configure(groups={"db": group}, hetzner=hetzner)
    assert bed.sync().reasons == []
    assert state(bed, "db-1") == ({"disk": "nvme", "old": ""}, ["dedicated=db:NoSchedule"])
    assert (state(bed, "web-1"), sorted(bed.writes("nodes"))) == (({}, []), ["db-1", "web-1"])
    assert bed.kube.owned("db-1") == {key: ["group:db"] for key in ("disk", "old", "dedicated:NoSchedule")}
    assert_settled(bed)

    configure(groups={"db": finds | {"labels": {"disk": "ssd", "new": "1"}}}, hetzner=hetzner)
    bed.sync()
    assert state(bed, "db-1") == ({"disk": "ssd", "new": "1"}, [])


def test_a_hetzner_k3s_cluster_is_labelled_from_its_own_config_file(bed, configure):
    def apply(text):
        bed.configure(bed.run("encode", "-f", "-", "-o", "groups", stdin=text).out)
        assert bed.sync().reasons == ["GroupUnused"]  # One pool has no server here.

    for name in ("shop-master1", "shop-pool-db-worker1", "shop-pool-db-worker2-worker1"):
        bed.add(name, {"cluster": "shop"}, taints=[GATE])
    bed.add("shop-ci-5f3a", {"hcloud/node-group": "shop-ci"}, taints=[AUTOSCALERS_GATE])
    bed.add_robot("shop-pool-metal-worker2", taints=[GATE])
    apply(text := (FIXTURES / "other-tools" / "hetzner-k3s.yaml").read_text())
    assert {name: state(bed, name) for name in bed.kube.all_labels()} == {
        "shop-master1": ({"example.com/etcd": "true"}, []),
        "shop-pool-db-worker1": ({"example.com/disk": "nvme"}, ["dedicated=db:PreferNoSchedule"]),
        "shop-pool-db-worker2-worker1": ({}, []),
        "shop-ci-5f3a": ({}, ["dedicated=ci:NoSchedule"]),
        "shop-pool-metal-worker2": ({"example.com/disk": "hdd"}, []),
    }
    apply(text.replace("value: nvme", "value: ssd"))
    assert bed.kube.having("example.com/disk=ssd") == ["shop-pool-db-worker1"]


def test_names_and_a_selector_must_both_hold_and_a_robot_node_needs_names_alone(bed, configure):
    for name, labels in (("db-1", DB), ("db-2", {}), ("web-1", DB)):
        bed.add(name, labels)
    bed.add_robot("db-3")
    configure(
        groups={
            "both": BY_POOL | {"names": ["db-*"], "labels": {"both": ""}},
            "named": {"names": ["db-[23]"], "labels": {"named": ""}},
            "negative": {"selector": "!hcloud/node-group", "labels": {"negative": ""}},
        }
    )
    bed.sync()
    assert [bed.kube.having(key) for key in ("both", "named", "negative")] == [
        ["db-1"],
        ["db-2", "db-3"],
        ["db-2"],
    ]


def test_an_annotation_is_set_repaired_and_removed_like_a_label(bed, configure):
    def annotations():
        return {key: value for key, value in bed.kube.annotations("a").items() if key not in (OWNED, CHANGES)}

    bed.add("a", DB, taints=[GATE], annotations={"theirs": "1"})
    configure(groups={"db": BY_POOL | {"annotations": {TAGS: '["ssd"]'}}})
    assert f'{TAGS}=["ssd"]' in bed.run("plan").out
    [change] = [change for change in bed.sync().json["changes"] if change["key"] == TAGS]
    assert (change["kind"], change["new"]) == ("annotation", '["ssd"]')
    assert (annotations(), state(bed, "a")) == ({"theirs": "1", TAGS: '["ssd"]'}, ({}, []))
    assert bed.writes("nodes") == ["a"]
    assert_settled(bed)

    bed.kube.annotate("a", {TAGS: "[]"})
    bed.sync()
    assert annotations()[TAGS] == '["ssd"]'
    configure()
    bed.sync()
    assert annotations() == {"theirs": "1"}
    assert OWNED not in bed.kube.annotations("a")


def test_annotations_that_the_api_server_refuses_never_strand_a_gate(bed, configure):
    bed.add("a", DB, taints=[GATE], annotations={"theirs": "x" * 200_000})
    configure(groups={"db": BY_POOL | {"labels": {"disk": "nvme"}, "annotations": {TAGS: "x" * 100_000}}})
    result = bed.run("sync", "-o", "json")
    assert (state(bed, "a"), list(bed.kube.owned("a"))) == (({"disk": "nvme"}, []), ["disk"])
    assert TAGS not in bed.kube.annotations("a")
    assert result.reasons != []


def test_a_wildcard_copies_what_it_may_and_only_status_mentions_the_rest(bed, configure):
    skipped = {"kubernetes.io/hostname": "x", "labelprop/paused": "true", "node-label.kops.k8s.io.k": "1"}
    server = bed.add("a", {"backup": "nightly", "pool": "db", "lp.team": "x"} | skipped)
    configure(copy={"*": "*", "pool": "example.com/pool"})
    assert bed.sync().reasons == []
    assert bed.kube.owned("a") == {
        "backup": ["wildcard:backup"],
        "example.com/pool": ["copy:pool"],
        "team": ["lp.team"],
        "k": ["node-label.kops.k8s.io.k"],
    }
    assert bed.kube.labels("a") == {"backup": "nightly", "example.com/pool": "db", "team": "x", "k": "1"}
    assert "kubernetes.io/hostname is protected" in bed.run("status", "a").out

    server.labels = {"team-a": "1", "team-b": "2", "other": "3"}
    configure(copy={"team-*": "example.com/*-team"})
    bed.sync()
    assert bed.kube.labels("a") == {"example.com/a-team": "1", "example.com/b-team": "2"}


def test_facts_follow_the_server_and_cost_no_request(bed, configure):
    facts = {
        "serverType": "cx23",
        "cpuType": "shared",
        "storageType": "local",
        "location": "fsn1",
        "networkZone": "eu-central",
        "placementGroup": "spread",
        "image": "ubuntu-24.04",
    }
    server = bed.add("a", facts={"placement_group": "spread"})
    configure(facts={fact: fact for fact in facts})
    bed.sync()
    assert (bed.kube.labels("a"), bed.hetzner.count()) == (facts, 1)
    assert bed.kube.owned("a") == {fact: [f"fact:{fact}"] for fact in facts}

    server.server_type, server.image, server.placement_group = "cx43", 4711, None
    bed.sync()
    del facts["placementGroup"]
    assert bed.kube.labels("a") == facts | {"serverType": "cx43", "image": "4711"}


def test_a_fact_that_is_no_label_value_is_a_warning_and_is_never_mangled(bed, configure):
    bed.add("a", facts={"placement_group": "db servers"}, taints=[GATE])
    configure(facts={"placementGroup": "placement", "location": "location"})
    result = bed.sync()
    assert (result.reasons, state(bed, "a")) == (["InvalidLabel"], ({"location": "fsn1"}, []))
    assert '"db servers"' in result.err


EVERY_SOURCE = {
    "groups": {"db": BY_POOL | {"labels": {"zone": "group"}}},
    "copy": {"exact": "zone", "wild-*": "*"},
    "facts": {"location": "zone"},
}
EVERY_LABEL = {"lp.zone": "own", **DB, "exact": "copy", "wild-zone": "wildcard"}


def test_the_strongest_source_wins(bed, configure):
    for weakest in range(5):
        bed.add(f"n{weakest}", dict(list(EVERY_LABEL.items())[weakest:]))
    configure(**EVERY_SOURCE)
    assert bed.sync().reasons == ["Overridden"]
    assert [(bed.kube.labels(f"n{n}")["zone"], *bed.kube.owned(f"n{n}")["zone"]) for n in range(5)] == [
        ("own", "lp.zone"),
        ("group", "group:db"),
        ("copy", "copy:exact"),
        ("wildcard", "wildcard:wild-zone"),
        ("fsn1", "fact:location"),
    ]
    assert [version(bed, f"n{n}") for n in range(5)] == [2] * 5


def test_falling_back_to_a_weaker_source_counts_as_a_removal(bed, configure):
    servers = bed.fleet(2, EVERY_LABEL)
    configure(**EVERY_SOURCE, policy={"maxDisrupted": 1, "workloads": "warn"})
    bed.sync()
    for server in servers:
        del server.labels["lp.zone"]
    assert (bed.sync(code=1).reasons, len(bed.kube.having("zone=own"))) == (["Braked"], 2)
    bed.sync("--force")
    assert len(bed.kube.having("zone=group")) == 2


def test_two_groups_that_disagree_clash_and_their_other_keys_go_through(bed, configure):
    bed.add("a", DB, labels={"disk": "old"})
    configure(
        groups={
            "one": BY_POOL | {"labels": {"disk": "nvme", "same": "1"}},
            "two": {"names": ["*"], "labels": {"disk": "hdd", "same": "1"}},
        }
    )
    result = bed.sync()
    assert (result.reasons, bed.kube.labels("a")) == (["Clash"], {"disk": "old", "same": "1"})
    assert ('"one"' in result.err, '"two"' in result.err) == (True, True)
    assert bed.kube.owned("a") == {"same": ["group:one", "group:two"]}


@pytest.mark.parametrize("cause", ["Hetzner fails", "the server is missing", "there is no config"])
def test_without_evidence_nothing_that_the_config_gave_is_removed(bed, configure, cause):
    server = bed.add("a", DB | {"pool": "db", "wild-card": "1"})
    bed.add("other")
    group = BY_POOL | {"labels": {"disk": "nvme"}, "taints": ["db:NoSchedule"], "annotations": {TAGS: "[]"}}
    configure(groups={"db": group}, copy={"pool": "pool", "wild-*": "*"}, facts={"location": "zone"})
    bed.sync()
    before = bed.kube.node("a")
    assert len(bed.kube.owned("a")) == 6

    if cause == "Hetzner fails":
        bed.hetzner.fault = lambda request: 403
    elif cause == "the server is missing":
        bed.hetzner.delete_server(server)
    else:
        del bed.environment["LABELPROP_CONFIG"]
    bed.sync(code=int(cause == "Hetzner fails"))
    assert bed.kube.node("a") == before


def test_the_brake_holds_when_a_wipe_takes_the_selectors_label(bed, configure):
    servers = bed.fleet(6, DB)
    configure(groups={"db": BY_POOL | {"labels": {"disk": "nvme"}, "annotations": {TAGS: "[]"}}})
    bed.sync()
    for server in servers:
        server.labels = {}
    assert bed.sync(code=1).reasons == ["Braked", "GroupUnused"]
    assert (len(bed.kube.having("disk")), TAGS in bed.kube.annotations(servers[0].name)) == (6, True)
    for server in servers:
        server.labels = dict(DB)
    assert bed.sync().reasons == []


def test_a_name_matches_only_with_one_of_the_servers_addresses(bed, configure):
    names = ("private", "public", "six", "none", "unset", "impostor", "moved", "elsewhere")
    servers = {name: bed.hetzner.add_server(name, {"lp.server": name}) for name in names}
    for name, address in {
        "private": servers["private"].private_ip,
        "public": servers["public"].ipv4,
        "six": servers["six"].ipv6.replace("/64", "1"),
        "impostor": "192.0.2.7",
    }.items():
        bed.kube.add_node(name, f"k3s://{name}", addresses={"InternalIP": address, "Hostname": name})
    bed.kube.add_node("none", "k3s://none")
    bed.kube.add_node("unset", "")
    bed.kube.add_node("moved", f"hcloud://{servers['elsewhere'].id}")
    configure(hetzner=BY_NAME)

    [problem] = bed.sync().json["problems"]
    assert {name: labels.get("server") for name, labels in bed.kube.all_labels().items()} == {
        **{name: name for name in names[:5]},
        "impostor": None,
        "moved": "elsewhere",
    }
    assert problem["node"] == "impostor"
    assert ("192.0.2.7" in problem["message"], servers["impostor"].ipv4 in problem["message"]) == (True, True)


def test_with_no_providerid_of_hetzners_the_error_offers_both_ways_out(bed):
    without_hccm(bed)
    result = bed.sync(code=1)
    assert ("hetzner.match" in result.err, "HCCM" in result.err) == (True, True)


def test_a_foreign_node_is_matched_on_its_own_name_only_once_it_is_known_to_have_no_server(bed, configure):
    bed.add("cloud")
    bed.kube.add_node("metal-1", "k3s://metal-1", taints=[GATE])
    configure(hetzner=BY_NAME, groups={"metal": {"names": ["metal-*"], "labels": {"disk": "hdd"}}})
    bed.hetzner.fault = lambda request: 403
    bed.sync(code=1)
    assert state(bed, "metal-1") == ({}, [GATE])
    bed.hetzner.fault = None
    bed.sync()
    assert state(bed, "metal-1") == ({"disk": "hdd"}, [])


def test_the_controller_labels_and_repairs_a_node_by_name_with_one_request_each(bed, configure):
    bed.add("first", provider_id="k3s://first")
    group = BY_POOL | {"labels": {"disk": "nvme"}, "annotations": {TAGS: "[]"}}
    configure(hetzner=BY_NAME, groups={"db": group}, schedule={"interval": "1h"})
    bed.controller().started()
    before = bed.hetzner.count()
    bed.add("joins", DB, provider_id="k3s://joins", taints=[AUTOSCALERS_GATE])
    until(lambda: state(bed, "joins") == ({"disk": "nvme"}, []))
    assert (bed.kube.annotations("joins")[TAGS], bed.writes("nodes")) == ("[]", ["joins"])

    bed.kube.annotate("joins", {TAGS: None})
    until(lambda: TAGS in bed.kube.annotations("joins"))
    assert [request.query.get("name") for request in bed.hetzner.requests[before:]] == ["joins", "joins"]


def test_no_source_sets_a_start_up_taint_and_only_our_own_are_lifted(bed, configure):
    bed.add("joins", DB, taints=[GATE, AUTOSCALERS_GATE, CILIUM])
    bed.add("running", DB | {"lp-noschedule.cni.istio.io/not-ready": ""})
    role = "node.kubernetes.io/role=db:NoSchedule"
    configure(groups={"db": BY_POOL | {"taints": [CILIUM, GATE, AUTOSCALERS_GATE, role]}})
    assert bed.sync().reasons == ["Refused", "Refused"]
    assert (bed.kube.taints("joins"), bed.kube.taints("running")) == ([CILIUM, role], [role])
    assert list(bed.kube.owned("joins")) == ["node.kubernetes.io/role:NoSchedule"]


def test_nodes_that_the_first_release_labelled_see_no_write(bed, configure):
    for name, node in RELEASED["nodes"].items():
        bed.add(name, node["server"], **{part: node[part] for part in ("labels", "taints", "annotations")})
    configure(**RELEASED["config"], groups={"unused": BY_POOL | {"labels": {"disk": "nvme"}}})
    assert (bed.sync().json["changes"], bed.writes()) == ([], [])


def test_ownership_is_the_first_releases_byte_for_byte_but_for_its_version(bed, configure):
    nodes = {name: node for name, node in RELEASED["nodes"].items() if name != "drained"}
    expected = {
        name: {key: text.replace('"version":1', '"version":2') for key, text in node["annotations"].items()}
        for name, node in nodes.items()
    }

    def annotations(name):
        return {key: value for key, value in bed.kube.annotations(name).items() if key != CHANGES}

    for name, node in nodes.items():
        bed.add(name, node["server"])
    configure(**RELEASED["config"], groups={"g": {"names": ["plain"], "labels": {"disk": "nvme"}}})
    bed.sync()
    assert [name for name in nodes if annotations(name) != expected[name]] == ["plain"]
    assert version(bed, "plain") == 2

    configure(**RELEASED["config"])
    bed.sync()
    assert {name: annotations(name) for name in nodes} == expected


def test_an_offline_plan_from_kubectls_yaml_is_the_live_one(bed, configure):
    without_hccm(bed)
    bed.kube.annotate("db-1", {TAGS: "[]"})
    bed.add("impostor", DB, provider_id="k3s://impostor", addresses={"ExternalIP": "192.0.2.7"})
    group = BY_POOL | {"labels": {"version": "1.10"}, "annotations": {TAGS: '["ssd"]'}}
    configure(hetzner=BY_NAME, groups={"db": group}, facts={"serverType": "type", "image": "image"})
    servers = bed.file("servers.json", json.dumps([server_json(s) for s in bed.hetzner.servers.values()]))
    nodes = bed.file("nodes.yaml", bed.kube.kubectl("get", "nodes", "-o", "yaml"))

    offline = bed.run("plan", "--servers", servers, "--nodes", nodes)
    assert offline.out == bed.run("plan").out
    assert all(part in offline.out for part in ("type=cx23", "version=1.10", '=["ssd"] (was [])'))
    assert "impostor" not in offline.out


def test_status_names_the_source_of_each_key_and_says_why_a_node_has_no_server(bed, configure):
    bed.add("a", DB | {"pool": "db", "wild-card": "1"})
    bed.add_robot("metal")
    bed.kube.add_node("foreign", "k3s://foreign")
    group = BY_POOL | {"labels": {"disk": "nvme"}}
    configure(groups={"db": group}, copy={"pool": "pool", "wild-*": "*"}, facts={"location": "zone"})
    bed.sync()
    sources = {"disk": "group:db", "pool": "copy:pool", "card": "wildcard:wild-card", "zone": "fact:location"}
    [node] = bed.run("status", "a", "-o", "json").json["nodes"]
    assert {key["key"]: key["sources"] for key in node["managed"]} == {k: [v] for k, v in sources.items()}
    lines = bed.run("status", "a").out.splitlines()
    assert any("disk=nvme" in line and "group" in line and "db" in line for line in lines)
    assert "Robot" in bed.run("status", "metal").out
    assert "providerID" in bed.run("status", "foreign").out


def test_status_does_not_call_a_server_label_unused_when_it_puts_the_node_in_a_group(bed, configure):
    bed.add("a", {"pool": "db", "backup": "nightly"})
    configure(groups={"db": {"selector": "pool=db"}, "other": {"selector": "backup=weekly"}})
    [node] = bed.run("status", "a", "-o", "json").json["nodes"]
    assert node["unusedServerLabels"] == ["backup=nightly"]


def test_doctor_names_foreign_nodes_and_groups_that_match_nothing(bed, configure):
    bed.add("a", DB)
    bed.add_robot("metal-1")
    bed.kube.add_node("stranger", "k3s://stranger")
    groups = {"databases": BY_POOL, "by-name": {"names": ["metal-*"]}, "mistyped": {"selector": "pool=bd"}}
    configure(groups=groups)
    checks = bed.run("doctor", "-o", "json").json["checks"]
    findings = json.dumps([check for check in checks if check["result"] != "ok"])
    assert [name for name in ("stranger", "mistyped", "databases") if name in findings] == [
        "stranger",
        "mistyped",
    ]
    assert "by-name" not in findings


def test_by_name_a_token_of_another_project_lifts_no_gate(bed):
    bed.configure("hetzner: {match: name}")
    bed.kube.add_node("a", "k3s://a", taints=[GATE])
    bed.hetzner.add_server("another")
    assert (bed.sync(code=1).reasons, bed.kube.taints("a")) == (["NothingMatched"], [GATE])


def test_a_long_value_is_shortened_in_text_and_whole_in_json(bed):
    old, new = "o" * 100_000, "n" * 100_000
    bed.configure(f"groups: {{all: {{names: [a], annotations: {{example.com/note: {new}}}}}}}")
    bed.add("a", annotations={"example.com/note": old})
    assert bed.run("plan", "-o", "json").json["changes"][0]["new"] == new
    for command in (["plan"], ["status", "a"], ["sync"], ["status"]):
        result = bed.run(*command)
        assert "nnn... (100,000 characters)" in result.out
        assert len(result.out + result.err) < 2000


def test_by_name_a_node_gets_no_server_that_another_node_claims_and_none_that_is_missing(bed):
    bed.configure("hetzner: {match: name}")
    server = bed.hetzner.add_server("stale", {"lp.team": "x"})
    bed.kube.add_node("owner", f"hcloud://{server.id}")
    bed.kube.add_node("stale", "")
    bed.kube.add_node("unknown", "")
    assert bed.sync().reasons == ["ServerMissing", "ServerShared"]
    assert bed.kube.having("team") == ["owner"]
