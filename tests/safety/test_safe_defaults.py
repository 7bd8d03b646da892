"""With no setting made, a slip costs no pod its place and no Node its keys."""

import re
import shlex

import pytest

from tests.testbed.kube import GATE
from tests.testbed.workloads import Workloads, pod_spec

GROUP = "groups: {all: {names: ['*'], labels: {team: web}}}\n"
PAYMENTS = {"team": "payments"}


@pytest.mark.parametrize("text", ["", "\n", "# nothing yet\n", "---\n"])
@pytest.mark.parametrize("where", ["given", "installed", "in the pod"])
def test_an_empty_config_is_no_config_and_removes_nothing(bed, text, where):
    bed.add("a")
    bed.sync("--config", bed.file("before.yaml", GROUP))
    if where != "given":
        bed.install(text)
    if where != "installed":
        bed.configure(text)
    if where == "in the pod":
        bed.environment |= {"LABELPROP_NAMESPACE": "kube-system", "LABELPROP_CONFIG_MAP": "labelprop"}
    assert bed.sync().reasons == ["NoConfig"]
    assert bed.kube.labels("a") == {"team": "web"}


def test_a_config_with_no_settings_removes_what_the_last_one_made(bed):
    bed.add("a")
    bed.sync("--config", bed.file("before.yaml", GROUP))
    bed.sync("--config", bed.file("after.yaml", "{}"))
    assert bed.kube.labels("a") == {}


@pytest.mark.parametrize(
    "command", [["sync"], ["label", "a", "x=y"], ["taint", "a", "x:NoSchedule"], ["drain", "a"], ["release"]]
)
def test_a_config_that_is_not_the_installed_one_previews_but_never_writes(bed, command):
    bed.add("a")
    bed.install(GROUP)
    bed.sync()
    bed.forget_requests()
    other = ["--config", bed.file("cordon.yaml", "loadBalancers: {drainCordoned: true}")]
    refused = bed.run(*command, *other, HCLOUD_TOKEN=bed.hetzner.token)
    assert refused.code == 2
    assert "Install it first" in refused.err
    assert bed.run(*command, *other, "--dry-run").code == 0
    assert "- team=web" in bed.run("plan", *other).out
    assert bed.writes() == []


def test_a_default_that_is_written_out_is_no_difference(bed):
    bed.add("a")
    bed.install(GROUP)
    bed.sync("--config", bed.file("same.yaml", GROUP + "policy: {workloads: hold}"))
    assert bed.kube.labels("a") == {"team": "web"}


@pytest.mark.parametrize("command", ["sync", "plan"])
def test_a_namespace_that_the_bindings_contradict_is_refused(bed, command):
    bed.install("{}")
    bed.add("a", {"lp.team": "x"})
    result = bed.run(command, "-n", "default")
    assert result.code == 2
    assert "installed in kube-system, and not in default" in result.err
    assert bed.writes() == []


@pytest.mark.parametrize("has_a_copy", [False, True])
def test_a_user_who_may_not_read_the_installed_config_writes_nothing(bed, has_a_copy):
    bed.install(GROUP)
    bed.add("a", {"lp.zone": "x"})
    if has_a_copy:
        bed.configure(GROUP)
    bed.environment["KUBECONFIG"] = bed.kube.grant(nodes="get list patch", services="list", configmaps="")
    result = bed.run("sync")
    assert result.code == 1
    assert "may not get configmaps" in result.err
    assert bed.kube.labels("a") == {}
    assert "+ zone=x" in bed.run("plan").out


@pytest.mark.parametrize(
    "labels",
    [
        {"lp-noschedul.pci": "true"},
        {"lp-noschedule/pci": "true"},
        {"lp-noexecute.pci": "true"},
        {"lp-noschedule.node.kubernetes.io/unschedulable": ""},
        {"lp-noschedule.node.kubernetes.io/exclude-disruption": "a", "lp-noschedule/exclude-disruption": "b"},
    ],
    ids=["near miss", "unknown alias", "NoExecute", "protected", "clash"],
)
def test_the_gate_stays_while_a_taint_cannot_be_set(bed, labels):
    bed.configure("policy: {allow: [node.kubernetes.io/exclude-disruption]}")
    server = bed.add("a", {"lp.team": "x", **labels}, taints=[GATE])
    assert "GateHeld" in bed.sync(code=1).reasons
    assert bed.kube.taints("a") == [GATE]
    assert bed.kube.labels("a") == {"team": "x"}

    server.labels = {"lp.team": "x", "lp-noschedule.pci": "true"}
    bed.sync()
    assert bed.kube.taints("a") == ["pci=true:NoSchedule"]


@pytest.mark.parametrize("label", ["lp/teir", "lp-noschedule.node.cilium.io/agent-not-ready"])
def test_a_bad_label_or_another_programs_start_up_taint_keeps_no_gate(bed, label):
    bed.add("a", {label: "x"}, taints=[GATE])
    bed.sync()
    assert bed.kube.taints("a") == []


@pytest.mark.parametrize("misspelt", ["lp-noschedul.pci", "lp-noschedule/pci", "LP.pci"])
def test_a_taint_stays_while_its_server_has_a_label_that_may_be_it(bed, misspelt):
    server = bed.add("a", {"lp-noschedule.pci": "true", "lp.team": "x", "lp.zone": "z"})
    bed.sync()
    server.labels = {misspelt: "true", "lp.zone": "z"}
    assert "Stranded" in bed.sync().reasons
    assert bed.kube.taints("a") == ["pci=true:NoSchedule"]
    assert bed.kube.labels("a") == {"zone": "z"}
    refused = bed.run("taint", "a", "pci-", HCLOUD_TOKEN=bed.hetzner.token)
    assert "may be this taint, misspelt" in refused.err
    assert "someone else" not in refused.err

    del server.labels[misspelt]
    bed.sync()
    assert bed.kube.taints("a") == []


def test_a_value_that_a_young_node_already_has_is_judged(bed):
    bed.add("a", {"lp.team": "paymnets", "lp.zone": "z"}, labels=PAYMENTS)
    Workloads(bed).daemon_set("agent", ["a"], selector=PAYMENTS)
    assert "HarmsWorkload" in bed.sync(code=1).reasons
    assert bed.kube.labels("a") == PAYMENTS | {"zone": "z"}


def test_a_young_nodes_additions_are_never_held_but_a_plan_shows_their_impact(bed):
    bed.add("a", {"lp-noschedule.dedicated": "db"})
    Workloads(bed).deployment("web", ["a"])
    assert [entry["name"] for entry in bed.run("plan", "-o", "json").json["impact"]] == ["web"]
    bed.sync()
    assert bed.kube.taints("a") == ["dedicated=db:NoSchedule"]


def test_a_hold_stands_while_the_only_pod_terminates(bed):
    server = bed.add("a", {"lp.team": "payments"})
    bed.sync()
    shop = Workloads(bed)
    shop.pod("db-0", "a", pod_spec(PAYMENTS), ("StatefulSet", "db"))
    server.labels = {"lp.team": "paymnets"}
    bed.kube.call("DELETE", f"{shop.core}/pods/db-0", gracePeriodSeconds=600)
    assert bed.sync(code=1).reasons == ["HarmsWorkload"]
    assert bed.kube.labels("a") == PAYMENTS


@pytest.mark.parametrize("way", ["advice", "force"])
def test_release_holds_a_removal_that_would_stop_pods_until_it_is_approved(bed, way):
    bed.add("a", {"lp.team": "payments"})
    bed.sync()
    Workloads(bed).daemon_set("agent", ["a"], selector=PAYMENTS)
    held = bed.run("release", "--remove")
    assert held.code == 1
    assert bed.kube.labels("a") == PAYMENTS

    advice = shlex.split(re.search(r"`labelprop (release [^`]*)`", held.err)[1])
    assert bed.run(*(advice if way == "advice" else ["release", "--remove", "--force"])).code == 0
    assert bed.kube.labels("a") == {}


def test_a_group_cannot_give_a_kops_worker_another_of_kopss_roles(bed):
    bed.add("a", {"kops.k8s.io/instance-group": "nodes"})
    bed.configure("groups: {all: {names: ['*'], labels: {node-role.kubernetes.io/api-server: ''}}}")
    assert bed.sync().reasons == ["Refused"]
    assert bed.writes("nodes") == []


def test_a_hold_of_many_changes_prints_their_approvals_and_never_recommends_force(bed):
    servers = bed.fleet(7, {f"lp.key{number}": "x" for number in range(15)})
    bed.sync()
    for server in servers:
        server.labels = {}
    bed.install("{}")
    bed.configure("{}")
    held = bed.sync(code=1, LABELPROP_NAMESPACE="kube-system", LABELPROP_CONFIG_MAP="labelprop")
    assert "--force" not in held.err
    assert "edit configmap" not in held.err
    assert bed.run(*shlex.split(re.search(r"`labelprop (sync --approve [^`]*)`", held.err)[1])).code == 0
