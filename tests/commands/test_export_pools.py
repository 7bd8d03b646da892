"""`export --by` adopts pools, and leaves other programs their keys."""

import yaml

from tests.commands.test_export import everything, export
from tests.testbed.kube import NODES, Kube

POOL = "hcloud/node-group"
POOLS = ("batch", "ci", "db", "edge", "gpu", "web")
CSI_NODES = "/apis/storage.k8s.io/v1/csinodes"
LISTED = {
    "talos.dev/owned-labels": '["rack", "row"]',
    "nfd.node.kubernetes.io/feature-labels": "cpu-model.id,vendor.example/simd",
    "nfd.node.kubernetes.io/taints": "vendor.example/fpga=true:NoSchedule",
    "cluster.x-k8s.io/taints-from-machine": "from-machine:NoSchedule",
}
THEIR_LABELS = {
    "rack": "1",
    "row": "1",
    "vendor.example/simd": "1",
    "rebooting": "false",
    "storage.example/zone": "a",
}
THEIR_TAINTS = [
    "vendor.example/fpga=true:NoSchedule",
    "from-machine:NoSchedule",
    "drbd.linbit.com/lost-quorum:NoSchedule",
]


def test_30_nodes_in_six_pools_are_adopted_as_pools(bed):
    for pool in POOLS:
        for number in range(5):
            labels = {"pool": pool, "env": "prod", **THEIR_LABELS} | (
                {"disk": "nvme"} if pool == "db" and number < 3 else {}
            )
            labels |= {"env": "trial"} if (pool, number) == ("web", 4) else {}
            taints = THEIR_TAINTS + ([f"dedicated={pool}:NoSchedule"] if pool in ("db", "gpu") else [])
            name = f"{pool}-{number}"
            bed.add(name, {POOL: pool, "cluster": "prod"}, labels=labels, taints=taints, annotations=LISTED)
            driver = {"name": "storage.example", "nodeID": name, "topologyKeys": ["storage.example/zone"]}
            bed.create(CSI_NODES, {"metadata": {"name": name}, "spec": {"drivers": [driver]}})
    bed.add("stray", labels={"env": "old"})
    operator = Kube(bed.plane)
    operator.http.headers["User-Agent"] = "some-operator/1.0"
    operator.call("PATCH", f"{NODES}/ci-0", {"metadata": {"labels": {"warm": "yes"}}})
    before = everything(bed)

    assert f"--by {POOL}" in export(bed).err
    result = export(bed, "--by", POOL)
    groups = yaml.safe_load(result.out)["groups"]
    assert groups["db"] == {
        "selector": f"{POOL}=db",
        "labels": {"env": "prod", "pool": "db"},
        "taints": ["dedicated=db:NoSchedule"],
    }
    assert len(groups) == 6 + 5
    assert "  # 3 of the 5 Nodes of db have this\n" in result.out
    assert 'warm: "yes"  # last set by some-operator\n' in result.out
    assert "Talos keeps it" in result.err

    bed.configure(result.out)
    assert (bed.sync().reasons, everything(bed)) == ([], before)
    bed.kube.label("db-0", dict.fromkeys(THEIR_LABELS, "next"))
    bed.kube.kubectl("taint", "node", "db-0", *(f"{taint}-" for taint in THEIR_TAINTS))
    assert bed.sync().json["changes"] == []

    for pool in POOLS:
        bed.add(f"new-{pool}", {POOL: pool})
    bed.sync()
    assert [bed.kube.labels(f"new-{pool}")["pool"] for pool in POOLS] == list(POOLS)
    assert (bed.kube.labels("new-db"), bed.kube.taints("new-db")) == (
        {"pool": "db", "env": "prod"},
        ["dedicated=db:NoSchedule"],
    )


def test_the_group_of_some_nodes_does_not_reach_the_rest_of_their_pool(bed):
    bed.add("a", {POOL: "web"}, labels={"team": "x"})
    bed.add("b", {POOL: "web"})
    bed.configure(export(bed, "a", "--by", POOL).out)
    bed.sync()
    assert bed.kube.having("team") == ["a"]


def test_key_overrides_the_clusters_evidence(bed):
    bed.add("a", labels={"rack": "1"}, annotations=LISTED)
    assert ("rack" in export(bed).out, "rack" in export(bed, "--key", "rack").out) == (False, True)


def test_a_label_that_no_server_has_is_bad_input(bed):
    bed.add("a", {POOL: "web"})
    assert f'Did you mean "{POOL}"?' in export(bed, "--by", "hcloud/nodegroup", code=2).err
