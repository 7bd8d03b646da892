"""labelprop must not lock itself out, and gets the right to read pods unless the config ignores them."""

import re
import shlex

import pytest

from tests.testbed.chart import MODES, by_kind, pod_of, render
from tests.testbed.workloads import WORKLOAD_READS, Workloads

HOLD = {"policy": {"workloads": "hold", "noExecute": True}}


@pytest.mark.parametrize(
    ("mode", "granted"), [(None, True), ("ignore", False), ("warn", True), ("hold", True)]
)
def test_the_right_to_read_pods_follows_the_config(mode, granted):
    rules = by_kind(render(config={"policy": {"workloads": mode}} if mode else {}))["ClusterRole"]["rules"]
    rights = {(resource, verb) for rule in rules for resource in rule["resources"] for verb in rule["verbs"]}
    reads = {(resource, "list") for resource in WORKLOAD_READS}
    assert {right for right in rights if right[0] in dict(reads)} == (reads if granted else set())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("config", [None, "{}", "policy:", "policy: {workloads: ~}", {"policy": {}}])
def test_leaving_the_workload_rule_out_grants_the_same_as_writing_its_default(mode, config):
    written = by_kind(render(mode=mode, config={"policy": {"workloads": "hold"}}))
    left_out = by_kind(render(mode=mode, config=config))
    for kind in ("ClusterRole", "Role"):
        assert left_out[kind] == written[kind]


@pytest.mark.parametrize("mode", MODES)
def test_the_pod_is_told_of_its_config_map_and_may_get_no_other(mode):
    objects = by_kind(render(mode=mode, name="labels"))
    [container] = pod_of(objects)["spec"]["containers"]
    assert {"name": "LABELPROP_CONFIG_MAP", "value": "labels"} in container["env"]
    rules = objects["ClusterRole"]["rules"] + objects["Role"]["rules"]
    own = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["labels"], "verbs": ["get"]}
    granted = [rule for rule in rules if "configmaps" in rule["resources"]]
    assert granted == ([own] if mode == "controller" else [])  # Each run of the CronJob mounts a fresh copy.


def test_the_pod_tolerates_the_groups_taints_by_key():
    groups = {
        "db": {
            "names": ["db-*"],
            "taints": ["dedicated=db:NoSchedule", "dedicated=db:NoExecute", "1.10:NoSchedule"],
        },
        "plain": {"names": ["*"]},
    }
    plain = pod_of(by_kind(render()))["spec"]["tolerations"]
    tolerations = pod_of(by_kind(render(config={"groups": groups})))["spec"]["tolerations"]
    added = [toleration for toleration in tolerations if toleration not in plain]
    assert added == [{"key": "1.10", "operator": "Exists"}, {"key": "dedicated", "operator": "Exists"}]


@pytest.mark.parametrize("as_text", [False, True])
def test_an_approval_survives_the_chart(bed, as_text):
    text = "policy:\n  approve:\n    - {change: team-, until: 2999-01-31}\n"
    values = bed.file("values.yaml", "config:\n" + "".join(f"  {line}\n" for line in text.splitlines()))
    rendered = render(config=text) if as_text else render("--values", values)
    bed.configure(by_kind(rendered)["ConfigMap"]["data"]["labelprop.yaml"])
    assert "team- (until 2999-01-31)" in bed.run("doctor").out


@pytest.mark.parametrize("mode", MODES)
def test_a_taint_that_would_leave_our_own_pod_no_node_is_held_and_doctor_frees_it(bed, install, mode):
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    installed = install(render(mode=mode, config=HOLD))
    if mode == "controller":  # A CronJob has no pod between its runs, and is protected all the same.
        system = Workloads(bed, "kube-system")
        system.pod(
            "labelprop-1",
            "a",
            installed.pod["spec"],
            ("ReplicaSet", "labelprop-7"),
            labels={"pod-template-hash": "7"},
        )
    server.labels["lp-noschedule.dedicated"] = "db"
    result = bed.sync(code=1)
    assert [(entry["name"], entry["harmed"]) for entry in result.json["impact"]] == [("labelprop", True)]
    if mode == "controller":
        _, settings = installed.container()
        assert bed.sync(code=1, **settings).reasons == ["HarmsWorkload"]

    bed.sync("--force")
    report = bed.run("doctor").out
    assert "fits no Node, because of our own taint dedicated=db:NoSchedule" in report
    bed.kube.kubectl(*shlex.split(re.search(r"`kubectl (taint [^`]*)`", report)[1]))
    assert re.search(r"ok +own pod", bed.run("doctor").out)
