"""`doctor` finds each thing that is wrong, and only that."""

import pytest

from tests.packaging.conftest import Installed
from tests.testbed.chart import MODES, render
from tests.testbed.kube import GATE, RBAC
from tests.testbed.waiting import until
from tests.testbed.workloads import WORKLOAD_READS

NOT_FOLLOWING = "loadBalancers: {enabled: false}"
SYNC_RIGHTS = {
    "nodes": "get list patch",
    "services": "list patch",
    "events": "create patch",
    "configmaps": "get",
    **dict.fromkeys(WORKLOAD_READS, "list"),
}


def findings(result):
    return {(check["name"], check["result"]) for check in result.json["checks"] if check["result"] != "ok"}


def test_a_healthy_set_up_passes_with_one_line_a_check_and_no_writes(bed):
    bed.add("a", {"lp.team": "x"})
    result = bed.run("doctor")
    assert (result.code, result.err) == (0, "")
    assert len(result.out.splitlines()) == len(bed.run("doctor", "-o", "json").json["checks"])
    assert {resource for verb, resource, _ in bed.requests() if verb not in ("get", "list")} == {
        "selfsubjectaccessreviews"
    }


@pytest.mark.parametrize(
    ("arrange", "name", "outcome", "words"),
    [
        (lambda bed: bed.configure("prefx: a"), "config", "fail", 'Did you mean "prefix"?'),
        (lambda bed: bed.environment.update(HCLOUD_TOKEN=None), "token", "fail", "Set HCLOUD_TOKEN"),
        (lambda bed: bed.environment.update(HCLOUD_TOKEN="wrong"), "token", "fail", "does not accept"),
        (lambda bed: bed.environment.update(KUBECONFIG="/none"), "cluster", "fail", "no such kubeconfig"),
        (lambda bed: bed.hetzner.set_limit(3600, 100), "request limit", "fail", "Find what spends"),
        (lambda bed: bed.hetzner.set_limit(3600, 600), "request limit", "warn", "slow down"),
        (lambda bed: bed.configure("schedule: {interval: 1s}"), "budget", "warn", "stretches it to 6.25s"),
        (lambda bed: bed.kube.add_node("b", ""), "providerID", "fail", "no providerID on b"),
        (lambda bed: bed.kube.add_node("b", "hcloud://7"), "servers", "fail", "delete the Node"),
        (lambda bed: bed.add("b", {"lp/x": "", "lp/y": ""}), "server labels", "fail", "shows 1 more"),
        (lambda bed: bed.add("b", taints=[GATE]), "gate", "warn", "b still gated"),
        (lambda bed: bed.kube.annotate("a", {"labelprop/paused": "true"}), "paused", "warn", "a left alone"),
        (
            lambda bed: (bed.configure(NOT_FOLLOWING), bed.kube.add_service("web", "!x")),
            "load balancers",
            "fail",
            "loadBalancers.enabled",
        ),
        (lambda bed: bed.kube.set_memory("{"), "memory", "fail", "is corrupt"),
        (lambda bed: bed.hccm(web="pool=none"), "targets", "fail", "matches no Node"),
        (lambda bed: bed.kube.add_service("web", "a b"), "selectors", "fail", "default/web"),
        (
            lambda bed: bed.environment.update(KUBECONFIG=bed.kube.grant(**SYNC_RIGHTS)),
            "rights",
            "warn",
            "watch nodes",
        ),
    ],
)
def test_each_fault_shows_with_its_fix(bed, arrange, name, outcome, words):
    bed.add("a")
    arrange(bed)
    result = bed.run("doctor", "-o", "json")
    assert (findings(result), result.code) == ({(name, outcome)}, int(outcome == "fail"))
    assert any(words in check["message"] for check in result.json["checks"])


def test_rights_depend_on_the_config(bed):
    bed.add("a")
    kubeconfig = bed.kube.grant(**SYNC_RIGHTS | {"services": "list"})
    result = bed.run("doctor", KUBECONFIG=kubeconfig)
    [failure] = [line for line in result.out.splitlines() if line.startswith("fail")]
    assert "may not patch services" in failure
    bed.configure(NOT_FOLLOWING)
    assert bed.run("doctor", KUBECONFIG=kubeconfig).code == 0


def about_the_account(result):
    return [check for check in result.json["checks"] if "service account" in check["message"]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("resource", "words"),
    [
        ("pods", "may not list pods, persistentvolumes, namespaces, so changes"),
        ("events", "may not create, patch events"),
    ],
)
def test_a_right_that_only_the_installed_account_lacks_is_a_failure(bed, mode, resource, words):
    bed.add("a")
    installed = Installed(bed, render(mode=mode)).running()
    healthy = bed.run("doctor", "-o", "json")
    assert findings(healthy) == set()

    rules = [rule for rule in installed.objects["ClusterRole"]["rules"] if resource not in rule["resources"]]
    bed.kube.call("PATCH", f"{RBAC}/clusterroles/labelprop", {"rules": rules})
    until(lambda: bed.run("doctor").code == 1)
    [check] = about_the_account(bed.run("doctor", "-o", "json"))
    assert check["result"] == "fail"
    assert f"kube-system/labelprop {words}" in check["message"]


def test_the_account_is_checked_against_the_installed_config_and_not_a_proposed_one(bed):
    bed.add("a")
    Installed(bed, render(config={"policy": {"workloads": "ignore"}, "loadBalancers": {"enabled": False}}))
    bed.configure("{}")
    [check] = about_the_account(bed.run("doctor", "-o", "json"))
    assert check["result"] == "ok"


@pytest.mark.parametrize(
    ("rights", "words"),
    [
        ({"clusterrolebindings": "list"}, "may not create subjectaccessreviews"),
        ({}, "may not list clusterrolebindings"),
    ],
)
def test_a_user_who_may_not_ask_about_the_account_is_told_so(bed, rights, words):
    bed.add("a")
    Installed(bed, render())
    kubeconfig = bed.kube.grant(**SYNC_RIGHTS, **rights)
    [check] = about_the_account(bed.run("doctor", "-o", "json", KUBECONFIG=kubeconfig))
    assert check["result"] == "warn"
    assert words in check["message"]


@pytest.mark.parametrize("mode", ["warn", "ignore"])
def test_a_workload_rule_that_was_chosen_is_reported_with_no_advice(bed, mode):
    bed.configure(f"policy: {{workloads: {mode}}}")
    [check] = [c for c in bed.run("doctor", "-o", "json").json["checks"] if c["name"] == "workloads"]
    assert check["result"] == "ok"
    assert "hold" not in check["message"]


def test_a_gate_that_keeps_hccm_from_starting(bed):
    bed.kube.add_node("control", "", labels={"node-role.kubernetes.io/control-plane": ""}, taints=[GATE])
    assert "Give HCCM a toleration" in bed.run("doctor").out


def test_a_newcomer_is_pointed_to_export_until_something_is_managed(bed):
    server = bed.add("a", labels={"team": "x"})
    assert "labelprop export" in bed.run("doctor").out
    assert "labelprop export" in bed.run("plan").err
    server.labels = {"lp.team": "x"}
    bed.sync()
    assert "export" not in bed.run("doctor").out + bed.run("plan").err
