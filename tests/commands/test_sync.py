"""Server labels reach Nodes, and only what may be written is."""

import json

import pytest

from tests.testbed.kube import CHANGES, EXCLUDE, GATE, OWNED

KOPS = "node-label.kops.k8s.io."
LONG = "workloads.platform.example.com/latency-sensitive-scheduling-tier"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def test_every_spelling_arrives_and_leaves_again(bed):
    bed.configure(
        f"mappings: {{tier: {LONG}}}\ncopy: {{hcloud/node-group: example.com/group}}\npolicy: {{noExecute: true}}"
    )
    spellings = {
        "lp.team": "payments",
        "lp.example.com/pool": "",
        "lp/exclude-lb": "yes",
        "lp/tier": "gold",
        "lp-noschedule.dedicated": "db",
        "lp-prefernoschedule/tier": "x",
        "lp-noexecute.dedicated": "",
        KOPS + "zone": "a",
        "hcloud/node-group": "db",
        "backup": "nightly",
    }
    server = bed.add("a", spellings, labels={"mine": "1"}, taints=["theirs:NoSchedule"])

    assert bed.sync().reasons == []
    assert bed.kube.labels("a") == {
        "mine": "1",
        "team": "payments",
        "example.com/pool": "",
        EXCLUDE: "true",
        LONG: "gold",
        "zone": "a",
        "example.com/group": "db",
    }
    taints = [
        "dedicated:NoExecute",
        "dedicated=db:NoSchedule",
        "theirs:NoSchedule",
        f"{LONG}=x:PreferNoSchedule",
    ]
    assert bed.kube.taints("a") == taints

    server.labels = {}
    assert bed.sync(code=1).reasons == ["Braked"]
    bed.sync("--force")
    assert (bed.kube.labels("a"), bed.kube.taints("a")) == ({"mine": "1"}, ["theirs:NoSchedule"])
    assert bed.kube.annotations("a").keys() == {CHANGES}


def test_the_ownership_annotation_has_its_documented_format(bed):
    bed.add("a", {"lp.team": "x", "lp-noschedule.db": ""})
    bed.sync()
    assert bed.kube.annotations("a")[OWNED] == (
        '{"version":2,"keys":{"db:NoSchedule":{"value":"","from":["lp-noschedule.db"]},'
        '"team":{"value":"x","from":["lp.team"]}}}'
    )


def test_a_pass_costs_one_request_a_page_and_one_patch_a_changed_node(bed):
    servers = bed.fleet(101, {"lp.team": "a", "lp-noschedule.x": "y"})
    bed.sync()
    assert len(bed.hetzner.requests) == 3
    assert sorted(bed.writes("nodes")) == [server.name for server in servers]
    assert [event["reason"] for event in bed.kube.events()] == ["NodesChanged"]

    bed.forget_requests()
    assert bed.sync().json["changes"] == []
    assert (len(bed.hetzner.requests), bed.writes()) == (3, [])

    servers[7].labels["lp.team"] = "b"
    bed.sync()
    assert bed.writes("nodes") == [servers[7].name]


def test_plan_and_dry_run_show_the_diff_and_write_nothing(bed):
    server = bed.add("worker-1", {"lp.team": "search", "lp.example.com/pool": "gpu"})
    bed.sync()
    server.labels = {"lp/exclude-lb": "true", "lp.team": "payments"}
    bed.forget_requests()

    planned = bed.run("plan")
    assert planned.out == (
        "worker-1  (server 1001)\n"
        "  - example.com/pool=gpu                                            no longer on the server\n"
        "  + node.kubernetes.io/exclude-from-external-load-balancers=true    lp/exclude-lb\n"
        "  ~ team=payments (was search)                                      lp.team\n"
        "\n"
        "1 of 1 Node to change: 1 to add, 1 to change, 1 to remove.\n"
    )
    assert (planned.code, planned.err) == (0, "")
    assert bed.run("sync", "--dry-run").out == planned.out
    assert bed.run("plan", "--check").code == 3
    assert bed.writes() == []

    servers = bed.file("servers.json", json.dumps([vars(server)]))
    nodes = bed.file("nodes.json", bed.kube.kubectl("get", "nodes", "-o", "json"))
    offline = bed.run("plan", "--servers", servers, "--nodes", nodes, HCLOUD_TOKEN=None, KUBECONFIG="/none")
    assert offline.out == planned.out

    bed.sync()
    assert bed.run("plan", "--check").code == 0


def test_json_output_describes_each_change(bed):
    bed.add("a", {"lp-noschedule.db": "x"})
    assert bed.sync().json == {
        "changes": [
            {
                "kind": "taint",
                "action": "add",
                "node": "a",
                "server": 1001,
                "key": "db",
                "effect": "NoSchedule",
            }
            | {"old": None, "new": "x", "sources": ["lp-noschedule.db"], "held": None, "applied": True}
        ],
        "problems": [],
        "impact": [],
        "summary": dict.fromkeys(
            ["change", "remove", "adopt", "release", "held", "failed", "paused", "services"], 0
        )
        | {"nodes": 1, "matched": 1, "changed": 1, "add": 1, "dryRun": False},
    }


@pytest.mark.parametrize(
    ("existing", "had", "synced", "reasons", "left"),
    [
        ("adopt", "old", "new", ["Overwritten"], None),
        ("adopt", "new", "new", [], None),
        ("keep", "old", "old", ["Kept"], "old"),
        ("keep", "new", "new", [], "new"),
    ],
)
def test_a_key_that_was_already_there_follows_the_policy(bed, existing, had, synced, reasons, left):
    bed.configure(f"policy: {{existing: {existing}}}")
    server = bed.add("a", {"lp.team": "new"}, labels={"team": had})
    assert bed.sync("--strict").reasons == reasons
    assert bed.kube.labels("a") == {"team": synced}
    server.labels = {}
    bed.sync()
    assert bed.kube.labels("a").get("team") == left


@pytest.mark.parametrize(
    ("server_labels", "had", "synced", "left"),
    [
        ({"lp/exclude-lb": "false"}, None, None, None),
        ({"lp/exclude-lb": ""}, None, "true", None),
        ({"lp/exclude-lb": "true"}, "false", "true", None),
        ({"lp/exclude-lb": "true"}, "true", "true", "true"),
        ({"lp/exclude-lb": "true"}, "", "", ""),
        ({"lp/exclude-lb": "0"}, "true", "true", "true"),
        ({KOPS + EXCLUDE: ""}, "", "", None),
        ({KOPS + EXCLUDE: "", "lp/exclude-lb": "true"}, "", "", None),
        ({KOPS + EXCLUDE: "", "kops.k8s.io/instance-role": "ControlPlane"}, "", "", ""),
        ({KOPS + EXCLUDE: "", "kops.k8s.io/instance-role": "Master"}, None, "true", "true"),
    ],
)
def test_the_exclusion_is_a_flag_and_someone_elses_is_never_lifted(bed, server_labels, had, synced, left):
    server = bed.add("a", server_labels, labels={} if had is None else {EXCLUDE: had})
    assert bed.sync().reasons == ["Overwritten"] * (had == "false")
    assert bed.kube.labels("a").get(EXCLUDE) == synced
    server.labels = {}
    bed.sync()
    assert bed.kube.labels("a").get(EXCLUDE) == left


def test_what_kops_depends_on_survives_a_wipe(bed):
    labels = dict.fromkeys(
        [
            "kops.k8s.io/instancegroup",
            "node-role.kops.k8s.io/x",
            "node-role.kubernetes.io/node",
            CONTROL_PLANE,
        ],
        "",
    )
    server = bed.add("a", {KOPS + key: "" for key in labels}, labels=labels)
    assert (bed.sync().reasons, bed.writes()) == ([], [])
    server.labels = {}
    bed.sync("--force")
    assert bed.kube.labels("a") == labels


@pytest.mark.parametrize("rival", [KOPS + "team", "lp/t"])
def test_spellings_that_disagree_leave_the_node_as_it_is(bed, rival):
    bed.configure("mappings: {t: team}\ncopy: {owner: team}")
    server = bed.add("a", {"lp.team": "one", "owner": "loses"})
    assert bed.sync().reasons == []
    server.labels = {"lp.team": "two", rival: "three", "lp.other": "x"}
    result = bed.sync()
    assert result.reasons == ["Clash"]
    assert f'"{rival}=three"' in result.err
    assert bed.kube.labels("a") == {"team": "one", "other": "x"}


@pytest.mark.parametrize(
    ("then", "labels", "reasons"),
    [
        ("copy: {pool: p}", {"x": "1", "p": "2"}, ["Stranded", "UnknownAlias"]),
        ("prefix: new\nmappings: {t: x}\ncopy: {pool: p}", {"x": "1", "p": "2"}, ["Stranded"]),
        ("copy: {pool: x}", {"x": "1"}, ["Stranded", "UnknownAlias"]),
        ("mappings: {t: x}", {"x": "1"}, []),
        ("mappings: {t: y}\ncopy: {pool: q}", {"y": "1", "q": "2"}, []),
    ],
)
def test_a_config_change_removes_only_what_it_points_elsewhere(bed, then, labels, reasons):
    bed.configure("mappings: {t: x}\ncopy: {pool: p}")
    bed.add("a", {"lp/t": "1", "pool": "2"})
    bed.sync()
    bed.configure(then)
    assert bed.sync("--force").reasons == reasons
    assert bed.kube.labels("a") == labels


@pytest.mark.parametrize(
    ("server_key", "reason", "words"),
    [
        ("lp/exclude-lbs", "UnknownAlias", '"lp/exclude-lb"'),
        ("lp.-x", "InvalidLabel", "not a valid key"),
        ("lp.labelprop/paused", "InvalidLabel", "reserved"),
        ("lp.kubernetes.io/hostname", "Refused", "policy.allow"),
        ("lp.topology.kubernetes.io/zone", "Refused", "policy.allow"),
        ("lp.csi.hetzner.cloud/location", "Refused", "policy.allow"),
        (f"lp.{CONTROL_PLANE}", "Refused", "policy.allow"),
        ("lp.a.node-restriction.kubernetes.io/pci", "Refused", "policy.allow"),
        (KOPS + "kops.k8s.io/kops-controller-pki", "Refused", "policy.allow"),
        ("lp-noschedule.node.kubernetes.io/unschedulable", "Refused", "policy.allow"),
        ("lp-noexecute.evict", "Refused", "policy.noExecute"),
        ("lp-noshedule.db", "NearMiss", '"lp-noschedule.db"'),
        ("LP.zone", "NearMiss", '"lp.zone"'),
    ],
)
def test_a_bad_label_is_a_warning_and_its_neighbours_go_through(bed, server_key, reason, words):
    bed.add("a", {server_key: "x", "lp.node-role.kubernetes.io/worker": ""})
    result = bed.sync()
    assert result.reasons == [reason]
    assert result.err.startswith(f'warning: a (server 1001): server label "{server_key}"')
    assert words in result.err
    assert (bed.kube.labels("a"), bed.kube.taints("a")) == ({"node-role.kubernetes.io/worker": ""}, [])
    bed.sync("--strict", code=1)


def test_an_alias_behind_a_dot_is_a_plain_key_with_a_warning(bed):
    bed.add("a", {"lp.exclude-lb": "true"})
    assert 'Did you mean "lp/exclude-lb"?' in bed.sync().err
    assert bed.kube.labels("a") == {"exclude-lb": "true"}


def test_a_protected_key_is_managed_only_while_the_policy_allows_it(bed):
    zone = "topology.kubernetes.io/zone"
    bed.configure("policy: {allow: ['topology.kubernetes.io/*', 'labelprop/*']}")
    server = bed.add("a", {f"lp.{zone}": "rack-1", "lp.labelprop/x": "y"})
    bed.sync()
    bed.configure("{}")
    server.labels.pop("lp.labelprop/x")
    assert bed.sync().reasons == []
    server.labels = {}
    assert bed.sync("--force").reasons == ["Refused"]
    assert bed.kube.labels("a") == {zone: "rack-1"}


def test_a_forged_annotation_neither_removes_a_protected_key_nor_sets_anything(bed):
    labels, taints = {"kubernetes.io/hostname": "a"}, ["node.kubernetes.io/not-ready:NoSchedule"]
    keys = {key: {"value": "x", "from": ["lp.gone"]} for key in [*labels, *taints, "trusted"]}
    keys[EXCLUDE] = {"value": "true", "from": ["labelprop:drain"]}
    bed.add("a", labels=labels, taints=taints, annotations={OWNED: json.dumps({"version": 1, "keys": keys})})
    assert bed.sync("--force").reasons == ["Refused", "Refused"]
    assert (bed.kube.labels("a"), bed.kube.taints("a")) == (labels, taints)


@pytest.mark.parametrize(
    "corrupt", ["", "{", "[]", '{"version":1,"keys":{"old":5}}', pytest.param("[" * 100_000, id="deep")]
)
def test_a_corrupt_annotation_removes_nothing_and_is_written_afresh(bed, corrupt):
    bed.add("a", {"lp.new": "1"}, labels={"old": "1"}, annotations={OWNED: corrupt})
    result = bed.sync("--context", "test")
    assert result.reasons == ["OwnershipUnreadable"]
    assert "kubectl --context test annotate node a labelprop/owned-" in result.err
    assert (bed.kube.labels("a"), bed.kube.owned("a")) == ({"old": "1", "new": "1"}, {"new": ["lp.new"]})


def test_a_newer_annotation_leaves_the_node_alone(bed):
    bed.add("a", {"lp.new": "1"}, annotations={OWNED: '{"version":3}'})
    assert "Upgrade labelprop" in bed.sync().err
    assert bed.writes("nodes") == []


def test_nodes_match_by_provider_id_alone(bed):
    server = bed.add("a", {"lp.team": "x"})
    shared = bed.add("twin-1", {"lp.team": "x"})
    bed.kube.add_node("twin-2", f"hcloud://{shared.id}")
    others = {
        "robot": f"hrobot://{server.id}",
        "old-robot": f"hcloud://bm-{server.id}",
        "k3s": "k3s://a",
        "new": "",
    }
    for name, provider_id in others.items():
        bed.hetzner.add_server(name, {"lp.team": "x"})
        bed.kube.add_node(name, provider_id)
    assert bed.sync().reasons == ["ServerShared", "ServerShared"]
    assert bed.writes("nodes") == ["a"]


def test_the_label_selector_narrows_the_project(bed):
    bed.configure("hetzner: {labelSelector: 'cluster in (a, b), env != dev'}")
    bed.add("in", {"cluster": "a", "lp.x": "1"})
    bed.add("out", {"cluster": "a", "env": "dev", "lp.x": "1"})
    assert "hetzner.labelSelector" in bed.sync().err
    assert bed.kube.having("x") == ["in"]


def test_the_gate_goes_in_the_patch_that_brings_the_labels(bed):
    bed.add("labelled", {"lp.team": "x", "lp-noschedule.db": ""}, taints=[GATE])
    bed.add("bare", taints=["labelprop/uninitialized=true:NoExecute"])
    for name, provider_id in {"robot": "hrobot://1", "waiting": "", "unread": "hcloud://7"}.items():
        bed.kube.add_node(name, provider_id, taints=[GATE])
    bed.sync()
    assert sorted(bed.writes("nodes")) == ["bare", "labelled", "robot"]
    assert (bed.kube.labels("labelled"), bed.kube.taints("labelled")) == ({"team": "x"}, ["db:NoSchedule"])
    assert [bed.kube.taints(name) for name in ("bare", "robot", "waiting", "unread")] == [
        [],
        [],
        [GATE],
        [GATE],
    ]


@pytest.mark.parametrize("value", ["true", "True", "yes"])
def test_a_paused_node_is_left_alone_and_shown(bed, value):
    bed.add("a", {"lp.team": "x"}, taints=[GATE], annotations={"labelprop/paused": value})
    result = bed.run("sync", "--force", "--strict")
    assert (result.code, bed.writes("nodes")) == (0, [])
    assert "a  (server 1001, paused)" in result.out
    bed.kube.annotate("a", {"labelprop/paused": "false"})
    bed.sync()
    assert bed.kube.labels("a") == {"team": "x"}


@pytest.mark.parametrize(
    ("limit", "size", "wiped", "held"),
    [
        ("30%", 6, 5, False),
        ("30%", 6, 6, True),
        ("30%", 20, 6, False),
        ("30%", 20, 7, True),
        ("1", 3, 2, True),
        ("0", 1, 1, True),
    ],
)
def test_the_brake_holds_removals_past_the_limit_and_nothing_else(bed, limit, size, wiped, held):
    bed.configure(f"policy: {{maxDisrupted: {limit}, workloads: warn}}")
    servers = bed.fleet(size, {"lp.team": "x", "lp/exclude-lb": "true"})
    bed.sync()
    for server in servers[:wiped]:
        server.labels = {"lp.new": "1"}
    assert bed.sync(code=int(held)).reasons == ["Braked"] * held
    kept = size if held else size - wiped
    assert [len(bed.kube.having(key)) for key in ("team", EXCLUDE, "new")] == [kept, kept, wiped]
    bed.sync("--force")
    assert len(bed.kube.having("team")) == size - wiped


def test_take_outs_are_counted_by_themselves_and_departing_nodes_are_not(bed):
    bed.configure("policy: {maxDisrupted: 1, noExecute: true}")
    first, second, third = bed.fleet(3, {"lp.team": "x"})
    leaving = bed.add("leaving", {"lp.team": "x"}, taints=["karpenter.sh/disrupted:NoSchedule"])
    bed.sync()
    first.labels["lp/exclude-lb"] = leaving.labels["lp/exclude-lb"] = second.labels["lp-noexecute.x"] = "true"
    third.labels = {}
    assert "exclusions and NoExecute taints are held: they would reach 2 Nodes" in bed.sync(code=1).err
    assert (bed.kube.having(EXCLUDE), bed.kube.taints(second.name)) == (["leaving"], [])
    assert bed.kube.labels(third.name) == {}


def test_events_show_in_kubectl_describe_and_a_standing_problem_makes_one(bed):
    bed.add("a", {"lp.team": "x", "lp/typo": "y"})
    for _ in range(3):
        bed.sync()
    assert sorted(event["reason"] for event in bed.kube.events()) == ["NodeChanged", "UnknownAlias"]
    described = bed.kube.kubectl("describe", "node", "a")
    assert "+ team=x (lp.team)" in described
    assert 'there is no alias "typo"' in described
