"""`push` judges the Nodes as they would become, and writes only this cluster's servers."""

import threading

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import CLUSTER, GROUP, KOPS, cluster, instance_group
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

DB = "groups: {db: {selector: pool=db, labels: {team: new}}}"


@pytest.fixture
def push(bed):
    def push(text, *args, code=0):
        result = bed.run("push", "-f", "-", *args, stdin=text, HCLOUD_TOKEN=bed.hetzner.token)
        assert result.code == code, result.err
        return result

    return push


@pytest.fixture
def typo(bed):
    """A manifest with a mistyped value, which kops-controller would apply past every hold."""
    for name in ("db-1", "db-2"):
        bed.add(name, {CLUSTER: "prod", GROUP: "db", KOPS + "team": "data"}, labels={"team": "data"})
    bed.sync()
    Workloads(bed).daemon_set("agent", ["db-1", "db-2"], selector={"team": "data"})
    bed.forget_requests()
    return cluster() + instance_group("db", "nodeLabels: {team: dtaa}")


def test_a_harmful_value_reaches_no_server_until_it_is_approved(bed, push, typo):
    refused = push(typo, code=1)
    assert "2 pods would be deleted" in refused.out
    assert refused.err.count("add `--approve team=dtaa`") == 1
    assert bed.hetzner.count(method="PUT") == 0
    push(typo, "--approve", "team=dtaa")
    assert bed.kube.having("team=dtaa") == ["db-1", "db-2"]


@pytest.mark.parametrize("output", ["text", "json", "markdown"])
def test_plan_previews_it_with_a_read_only_token(bed, typo, output):
    result = bed.run("plan", "-f", "-", "-o", output, stdin=typo)
    assert result.code == 1
    for words in ("agent", f"{KOPS}team", "HarmsWorkload"):
        assert words in result.out
    assert bed.writes() == []


def test_a_review_is_not_failed_by_a_hold_that_stood_already(bed):
    wiped = bed.add("wiped", {"lp.a": "1", "lp.b": "1"})
    bed.add("db", {"pool": "db"})
    bed.sync()
    wiped.labels = {"pool": "db"}
    bed.sync(code=1)
    assert bed.run("plan", "-f", "-", stdin=DB).code == 0
    assert bed.run("plan", "-f", "-", "--check", stdin=DB).code == 3


def test_servers_of_another_cluster_are_named_and_left(bed, push):
    theirs = bed.hetzner.add_server("production", {"pool": "db"})
    bed.add("web")
    assert "none of those is a Node" in push(DB, code=1).err
    bed.add("staging", {"pool": "db"})
    assert "no Nodes of this cluster: production" in push(DB).err
    assert theirs.labels == {"pool": "db"}
    assert bed.kube.having("team=new") == ["staging"]


def test_it_spells_keys_as_the_installed_config_does(bed, push):
    server = bed.add("db", {"pool": "db"})
    bed.install("prefix: acme\nmappings: {t: team}")
    push(DB)
    assert server.labels == {"pool": "db", "acme/t": "new"}
    assert bed.kube.labels("db") == {"team": "new"}


def test_without_a_kubeconfig_it_points_to_servers_only(bed):
    result = bed.run("push", "-f", "-", stdin=DB, KUBECONFIG="/none")
    assert result.code == 2
    assert "--servers-only" in result.err


def test_servers_only_refuses_the_selector_that_encode_widened(bed, push):
    theirs = bed.hetzner.add_server("ci-1", {"hcloud/node-group": "ci"})
    pools = "[{name: ci, autoscaling: {enabled: true}, labels: [{key: a, value: b}]}]"
    k3s = f"cluster_name: shop\nworker_node_pools: {pools}"
    groups = bed.run("encode", "-f", "-", "-o", "groups", stdin=k3s).out
    assert "hcloud/node-group=shop-ci" in push(groups, "--servers-only", code=2).err
    assert theirs.labels == {"hcloud/node-group": "ci"}


def test_an_export_undoes_a_wipe_while_a_groups_keys_stay_held(bed, push):
    bed.configure("groups: {db: {selector: pool=db, labels: {disk: nvme}}}")
    ours = {"lp.team": "data", "lp/exclude-lb": "true"}
    server = bed.add("db", ours | {"pool": "db"})
    bed.sync()
    server.labels = {}
    bed.sync(code=1)
    push(bed.run("export", "--owned").out)
    assert server.labels == ours
    assert bed.sync(code=1).json["summary"]["held"] == 1
    assert bed.kube.labels("db") == {"team": "data", "disk": "nvme", EXCLUDE: "true"}


def test_a_push_that_is_killed_halfway_is_finished_by_the_next(bed, push):
    bed.hetzner.set_limit(3_600_000)
    bed.configure("schedule: {interval: 500ms}")
    servers = bed.fleet(20, {"pool": "db", "lp.team": "old", "lp.rack": "r1"})
    bed.sync()
    replica = bed.controller().started()
    halfway = threading.Event()

    def hang_halfway(request):
        if request.method == "PUT" and request.path.endswith(str(servers[10].id)) and not halfway.is_set():
            halfway.set()
            return "hang"
        return None

    bed.hetzner.fault = hang_halfway
    process = bed.process("push", "-f", bed.file("groups.yaml", DB), HCLOUD_TOKEN=bed.hetzner.token)
    assert halfway.wait(60)
    process.kill()
    bed.kube.age_the_lock(process)
    until(lambda: len(bed.kube.having("team=new")) == 10, timeout=60)
    assert bed.kube.having("team=old") == [server.name for server in servers[10:]]

    push(DB)
    assert len(bed.kube.having("team=new,rack=r1")) == 20
    assert replica.logs("- team") == []
