"""`export` prints what Nodes have as a groups file, from which `push` and `sync` make it ours."""

import pytest
import yaml

from tests.testbed.kube import EXCLUDE, NODES, taints_of
from tests.testbed.manifests import KOPS

LONG = "workloads.platform.example.com/latency-sensitive-scheduling-tier"
ITS_TWIN = "workloads.staging.example.com/latency-sensitive-scheduling-tier"
LONG_AS_A_TAINT = "scheduling.example.com/reserved-for-the-batch-queue"
ODD_VALUES = ("true", "1.10", "010", "", "null", "no", "1e3", "0x1F", "2026-01-01", "A_b.c")
NOT_OURS = {
    "kubernetes.io/os": "linux",
    "feature.node.kubernetes.io/cpu-model.id": "49",
    "kops.k8s.io/instancegroup": "nodes",
    EXCLUDE: "true",
}
TAINTS_NOT_OURS = [
    "node.cilium.io/agent-not-ready:NoSchedule",
    "kops.k8s.io/scheduled-for-update:PreferNoSchedule",
    "node.kubernetes.io/unreachable:NoExecute",
]


def export(bed, *args, code=0):
    result = bed.run("export", *args)
    assert result.code == code, result.err
    return result


def push(bed, text):
    result = bed.run(
        "push", "-f", "-", "--servers-only", stdin=text, HCLOUD_TOKEN=bed.hetzner.token, KUBECONFIG="/none"
    )
    assert result.code == 0, result.err


def groups(result):
    return yaml.safe_load(result.out)["groups"]


def everything(bed):
    return {n["metadata"]["name"]: (n["metadata"].get("labels"), taints_of(n)) for n in bed.kube.items(NODES)}


def test_a_messy_cluster_is_adopted_wiped_and_restored(bed):
    ours = {}
    for number in range(30):
        labels = {
            "team": ODD_VALUES[number % 10],
            "no": "on",
            "123": "x",
            "node-role.kubernetes.io/worker": "",
        }
        labels |= {LONG: "a", ITS_TWIN: "b"} if number % 2 else {LONG_AS_A_TAINT: "c"}
        taints = [["db=1.10:NoSchedule", "db:NoExecute"], [f"{LONG_AS_A_TAINT}:PreferNoSchedule"], []][
            number % 3
        ]
        name, theirs = f"node-{number}", number < 3
        ours[name] = {*labels, *(taint.replace("=1.10", "") for taint in taints)}
        # Each server has the name of another Node.
        server = bed.hetzner.add_server(f"node-{(number + 1) % 30}", {"role": "worker"})
        bed.kube.add_node(
            name,
            f"hcloud://{server.id}",
            labels=labels | (NOT_OURS if theirs else {}),
            taints=taints + (TAINTS_NOT_OURS if theirs else []),
        )
    before = everything(bed)
    bed.configure(policy := "policy: {noExecute: true}\n")

    exported = export(bed)
    assert (bed.writes(), bed.hetzner.count(method="PUT")) == ([], 0)
    for key in (*NOT_OURS, *TAINTS_NOT_OURS):
        assert f"{key} (3 Nodes)" in exported.err
    # The warning ends with the line to add to the config.
    bed.configure(policy + exported.err[exported.err.index("mappings: {") :])
    push(bed, exported.out)
    assert bed.sync().reasons == []
    assert everything(bed) == before
    assert {name: set(bed.kube.owned(name)) for name in ours} == ours

    labelled = {server.id: server.labels for server in bed.hetzner.servers.values()}
    for server in bed.hetzner.servers.values():
        server.labels = {"role": "worker"}
    assert bed.sync(code=1).reasons == ["Braked"]
    push(bed, export(bed, "--owned").out)
    assert {server.id: server.labels for server in bed.hetzner.servers.values()} == labelled
    assert bed.sync().reasons == []
    assert everything(bed) == before

    del server.labels["lp.team"]
    bed.sync()
    assert "team" not in bed.kube.labels("node-29")


def test_servers_with_the_same_keys_share_a_group(bed):
    for name, team in (("web-1", "a"), ("web-2", "a"), ("web-3", "b"), ("web-4", "b"), ("db", "c")):
        bed.add(name, labels={"team": team})
    bed.add("bare")
    assert yaml.safe_load(export(bed).out) == {
        "prefix": "lp",
        "groups": {
            "db": {"names": ["db"], "labels": {"team": "c"}},
            "web": {"names": ["web-1", "web-2"], "labels": {"team": "a"}},
            "web-group-2": {"names": ["web-3", "web-4"], "labels": {"team": "b"}},
        },
    }
    assert list(groups(export(bed, "node/web-3"))) == ["web-3"]


def test_a_label_that_people_set_for_a_controller_is_not_taken_for_the_controllers_own(bed):
    settings = {"nvidia.com/mig.config": "all-1g.10gb", "nvidia.com/gpu.workload.config": "container"}
    kept = ["nvidia.com/mig.config.state", "egress.rke2.io/cluster", "topology.hostpath.csi/node"]
    bed.add("n", labels=settings | dict.fromkeys(kept, "x"))
    assert groups(export(bed))["n"]["labels"] == settings


def test_the_file_works_as_the_config_and_so_reaches_robot_nodes(bed):
    bed.add("cloud", labels={LONG: "a"})
    bed.add_robot("metal", labels={LONG: "a"})
    bed.kube.add_node("gone", "hcloud://7", labels={LONG: "a"})
    bed.add_robot("twin", labels={"a": "b"})
    bed.hetzner.add_server("twin")
    exported = export(bed)
    assert "twin: left out" in exported.err
    assert "metal: no Hetzner Cloud server matches" in exported.err
    assert "gone (server 7): left out" in exported.err
    bed.configure(exported.out)
    bed.sync()
    assert [bed.kube.owned(name) for name in ("cloud", "metal", "gone")] == [
        {LONG: ["group:cloud"]},
        {LONG: ["group:metal"]},
        {},
    ]


def test_it_leaves_out_what_the_config_gives_and_what_sync_would_refuse(bed):
    bed.configure(
        "copy: {pool: pool}\nfacts: {cpuType: cpu}\ngroups: {g: {names: [n], labels: {a: b, c: d}}}"
    )
    role = "node-role.kubernetes.io/node"
    labels = {"pool": "db", "a": "b", "c": "by-hand", role: ""}
    bed.add("n", {"pool": "db", KOPS + role: ""}, labels=labels, taints=["x:NoExecute"])
    result = export(bed)
    assert groups(result) == {"n": {"names": ["n"], "labels": {"c": "by-hand"}}}
    for words in (
        'through group "g"',
        'through server label "pool"',
        "policy.noExecute",
        "kops depends on it",
    ):
        assert words in result.err
    assert "asks for keys that are not there yet" in result.err


@pytest.mark.parametrize(
    ("patterns", "keys"),
    [
        (["feature.*"], ["feature.node.kubernetes.io/cpu-model.id"]),
        (["*"], ["feature.node.kubernetes.io/cpu-model.id", "kops.k8s.io/instancegroup", "team"]),
        ([EXCLUDE, "kubernetes.io/os", "node.cilium.io/agent-not-ready", "team"], [EXCLUDE, "team"]),
    ],
)
def test_key_picks_a_controllers_keys_but_a_state_only_by_its_name(bed, patterns, keys):
    bed.add("n", labels=NOT_OURS | {"team": "a"}, taints=TAINTS_NOT_OURS)
    result = export(bed, *(f"--key={pattern}" for pattern in [*patterns, "typo"]))
    assert (list(groups(result)["n"]["labels"]), "taints" in result.out) == (keys, False)
    assert '--key "typo" matches nothing' in result.err


def test_owned_keeps_the_recorded_aliases_and_says_what_it_cannot_bring_back(bed):
    bed.configure(
        f"mappings: {{tier: {LONG}}}\ncopy: {{rack: rack}}\npolicy: {{maxDisrupted: 0, noExecute: true}}\n"
        "groups: {g: {selector: pool=db, labels: {disk: ssd}}}"
    )
    spelled = {"lp/tier": "gold", "lp-noexecute.x": ""}
    server = bed.add("n", spelled | {KOPS + "team": "a", "rack": "1", "pool": "db"}, labels={"theirs": "1"})
    bed.add("stripped")
    bed.sync("--force")
    server.labels = {}
    err = export(bed, "--owned").err
    assert "server labels that this cannot restore: pool, rack." in err
    assert "there is nothing to restore for stripped." in err

    del bed.environment["LABELPROP_CONFIG"]
    push(bed, export(bed, "--owned").out)
    assert server.labels == spelled | {"lp.team": "a"}


def test_it_prints_nothing_when_the_servers_are_not_found_or_cannot_be_read(bed):
    bed.add("n", labels={"team": "a"})
    bed.hetzner.servers.clear()
    assert export(bed, code=1).out == ""
    bed.hetzner.fault = lambda _: 403
    assert export(bed, code=1).out == ""
