"""The target that stays is one that serves, and what is said about load balancers is true."""

import re

import pytest

from tests.balancers.test_real_balancers import OUT, WEB
from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import CLUSTER, KOPS
from tests.testbed.waiting import until

CORDONS = "loadBalancers: {drainCordoned: true}\n"
DEPARTING = "ToBeDeletedByClusterAutoscaler=1:NoSchedule"


@pytest.fixture
def hccm(bed):
    bed.environment["HCLOUD_TOKEN"] = bed.hetzner.token
    for name in "abc":
        bed.add(name, WEB)
    bed.sync()
    return bed.hccm(web="pool=web")


def cordon(bed, name):
    bed.kube.patch(name, spec={"unschedulable": True})


def swap(bed):
    bed.servers["a"].labels = {}
    bed.add("d", WEB)
    return ["sync"]


def cordon_a(bed):
    bed.configure(CORDONS)
    cordon(bed, "a")
    return ["sync"]


@pytest.mark.parametrize(
    "edit", [lambda _: ["label", "a", "pool-"], swap, cordon_a], ids=["label", "swap", "cordon"]
)
def test_the_only_healthy_target_stays(bed, hccm, edit):
    hccm.balancers["web"].unhealthy = {bed.servers[name].id for name in "bc"}
    hccm.deaf = True
    result = bed.run(*edit(bed), "-o", "json")
    assert ("LastTarget" in result.reasons, "no healthy target on port 80" in result.err) == (True, True)
    assert bed.kube.labels("a") == {"pool": "web"}


def test_a_cordoned_target_is_kept_rather_than_a_departing_one(bed, hccm):
    bed.configure(CORDONS)
    assert bed.run("drain", "c").code == 0
    bed.kube.add_taint("a", DEPARTING)
    cordon(bed, "b")
    bed.run("sync")
    assert bed.kube.having(EXCLUDE) == ["a", "c"]


def test_a_cordoned_node_serves_again_when_the_other_one_departs(bed, hccm):
    bed.configure(CORDONS)
    assert bed.run("drain", "c").code == 0
    cordon(bed, "b")
    bed.sync()
    until(lambda: hccm.targets("web") == ["a"])
    bed.kube.add_taint("a", DEPARTING)
    bed.run("sync")
    until(lambda: "b" in hccm.targets("web"))


def test_a_cordoned_node_whose_server_begins_to_ask_for_the_exclusion_stays_out(bed, hccm):
    bed.configure(CORDONS)
    assert bed.run("drain", "c").code == 0
    cordon(bed, "b")
    bed.sync()
    bed.kube.add_taint("a", DEPARTING)
    bed.servers["b"].labels = WEB | OUT
    bed.run("sync")
    assert "b" in bed.kube.having(EXCLUDE)


@pytest.mark.parametrize("successor", ["deleted", "robot"])
def test_no_prompt_trades_a_healthy_target_for_a_node_that_cannot_become_one(bed, successor):
    bed.add("old", {"cluster": "prod"}, labels={"pool": "web"})
    bed.add("new", {"cluster": "prod"}) if successor == "deleted" else bed.add_robot("new")
    hccm = bed.hccm(web="pool=web")
    if successor == "deleted":
        bed.hetzner.delete_server(bed.servers["new"])
    bed.kube.label("old", {"pool": None})
    bed.kube.label("new", {"pool": "web"})
    bed.configure("hetzner: {labelSelector: cluster=prod}")
    result = bed.run("sync", "-o", "json")
    assert ("PromptHeld" in result.reasons, bed.writes("services"), hccm.targets("web")) == (
        True,
        [],
        ["old"],
    )


def test_a_robot_node_that_shows_only_ipv6_is_not_confirmed_while_it_may_be_a_target(bed):
    bed.add("a")
    bed.kube.add_node("robot", "hrobot://7", addresses={"ExternalIP": "2001:db8::1"})
    hccm = bed.hccm(web="")
    hccm.deaf = True
    hccm.balancers["web"].ips = ("203.0.113.7",)
    assert bed.run("drain", "robot", "--timeout", "1s", "-o", "json").reasons == ["TimedOut"]
    hccm.balancers["web"].ips = ()
    assert bed.run("drain", "robot").code == 0


def test_a_hold_does_not_claim_to_stop_kops_controller(bed):
    server = bed.add("a", {KOPS + "pool": "web"})
    bed.sync()
    bed.hccm(web="pool=web")
    server.labels = {KOPS + "pool": "db"}
    result = bed.sync(code=1)
    assert (result.reasons, "stays" in result.err) == (["KopsApplies", "LastTarget"], False)


def test_push_holds_a_value_before_kops_controller_can_copy_it(bed):
    server = bed.add("a", {CLUSTER: "prod", "kops.k8s.io/instance-group": "web", KOPS + "pool": "web"})
    bed.sync()
    bed.hccm(web="pool=web")
    group = (
        "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\n"
        "metadata: {name: web, labels: {kops.k8s.io/cluster: prod}}\nspec: {role: Node, nodeLabels: {pool: db}}"
    )
    result = bed.run("push", "-f", "-", "-o", "json", stdin=group, HCLOUD_TOKEN=bed.hetzner.token)
    assert (result.code, "LastTarget" in result.reasons, server.labels[KOPS + "pool"]) == (1, True, "web")


def test_a_cordon_does_not_fight_the_exclude_label_that_kops_keeps(bed):
    bed.configure(CORDONS)
    bed.add("a", {KOPS + EXCLUDE: "false"}, labels={EXCLUDE: "false"})
    bed.add("b")
    cordon(bed, "a")
    assert "kops-controller would undo" in bed.sync().out
    assert bed.kube.labels("a") == {EXCLUDE: "false"}


def test_label_refuses_a_role_that_kops_controller_would_remove(bed):
    server = bed.add("a", {CLUSTER: "prod"})
    result = bed.run("label", "a", "node-role.kubernetes.io/api-server=", HCLOUD_TOKEN=bed.hetzner.token)
    assert (result.code != 0, "kops" in result.err, server.labels) == (True, True, {CLUSTER: "prod"})


def test_doctor_warns_when_no_target_is_healthy(bed, hccm):
    hccm.balancers["web"].unhealthy = {server.id for server in bed.servers.values()}
    checks = bed.run("doctor", "-o", "json").json["checks"]
    [check] = [c for c in checks if "no target of Service default/web is healthy" in c["message"]]
    assert check["result"] == "warn"


def test_doctor_passes_a_cluster_that_a_label_selector_target_serves(bed):
    bed.add("a", {"role": "edge"}, labels={EXCLUDE: "true"})
    bed.hccm(web="").balancers["web"].selectors = ("role=edge",)
    assert bed.run("doctor").code == 0


def test_a_label_selector_target_that_keeps_a_node_which_left_is_named_in_a_notice(bed, hccm):
    hccm.balancers["web"].selectors = ("role=edge",)
    bed.servers["a"].labels = {"role": "edge"}
    assert bed.sync("--strict").reasons == ["StillSelected"]


def test_a_selector_that_has_the_term_is_not_told_to_add_it(bed, hccm):
    bed.servers["a"].labels |= {"role": "edge"}
    hccm.balancers["web"].selectors = ("role=edge,!lp/exclude-lb",)
    result = bed.run("drain", "a")
    assert ("Set the server label lp/exclude-lb=true" in result.err, "Add !" in result.err) == (True, False)


def test_a_service_with_no_selector_is_not_told_of_label_changes(bed):
    bed.configure("loadBalancers: {enabled: false}")
    bed.add("a")
    bed.hccm(web="").deaf = True
    bed.add("b")
    bed.servers["a"].labels = OUT
    assert re.search("HCCM has missed a Node.*kubectl", bed.sync(code=1).err)


def test_undrain_does_not_call_a_deleted_server_a_target(bed, hccm):
    assert bed.run("drain", "a").code == 0
    bed.hetzner.delete_server(bed.servers["a"])
    assert "target" not in bed.run("undrain", "a", "--timeout", "2s").out


def test_a_label_selector_target_takes_one_place_however_many_servers_it_holds(bed, hccm):
    for number in range(3):
        bed.hetzner.add_server(f"no-node-{number}", {"role": "edge"})
    hccm.balancers["web"].selectors, hccm.balancers["web"].max_targets = ("role=edge",), 4
    assert bed.run("drain", "a").code == 0
    assert (bed.run("undrain", "a", "--timeout", "10s").code, hccm.targets("web")) == (0, ["a", "b", "c"])
