"""Every command finds the same namespace, config and memory, and reports only what the cluster shows."""

import pytest

from tests.testbed.kube import EXCLUDE, RBAC
from tests.testbed.webhook import drop_label


def copy_to(key):
    return f"copy: {{pool: {key}}}\n"


def remove_labels(bed, *args, **environment):
    """The loss of two labels is the simplest thing that has to be remembered."""
    server = bed.add("a", {"lp.team": "x", "lp.rack": "r1", "pool": "web"})
    bed.sync(*args, **environment)
    server.labels = {"pool": "web"}
    return bed.sync(*args, **environment)


def remembering(bed):
    return [namespace for namespace in ("kube-system", "one", "two") if bed.kube.memory(namespace)]


@pytest.mark.parametrize(
    ("installed", "args", "environment", "found"),
    [
        (["one"], [], {}, "one"),
        (["one", "two"], ["--namespace", "two"], {}, "two"),
        (["one", "two"], [], {"LABELPROP_NAMESPACE": "two"}, "two"),
        (["one", "two"], ["--namespace", "one"], {"LABELPROP_NAMESPACE": "two"}, "one"),
    ],
)
def test_the_installations_config_and_memory_are_used(bed, installed, args, environment, found):
    for namespace in installed:
        bed.install(copy_to(namespace), namespace=namespace, name=f"labels-{namespace}")
    result = remove_labels(bed, *args, **environment)
    assert (bed.kube.labels("a"), remembering(bed)) == ({found: "web"}, [found])
    assert f"labels-{found}" in result.err


def test_several_installations_need_a_namespace(bed):
    for namespace in ("one", "two"):
        bed.install("{}", namespace=namespace, name=namespace)
    bed.add("a", {"lp.team": "x"})
    result = bed.run("sync")
    assert (result.code, bed.writes("nodes")) == (2, [])
    assert "--namespace" in result.err


def test_with_no_binding_it_is_kube_system_whatever_a_tenant_has_created(bed):
    metadata = {"name": "labelprop", "labels": {"app.kubernetes.io/name": "labelprop"}}
    binding = {
        "roleRef": {"kind": "Role", "name": "labelprop"},
        "subjects": [{"kind": "ServiceAccount", "name": "labelprop", "namespace": "one"}],
    }
    bed.kube.add_namespace("one")
    bed.create(f"{RBAC}/namespaces/one/rolebindings", {"metadata": metadata, **binding})
    for namespace in ("one", "kube-system"):
        config = {"metadata": metadata, "data": {"labelprop.yaml": copy_to(namespace)}}
        bed.create(f"/api/v1/namespaces/{namespace}/configmaps", config)
    remove_labels(bed)
    assert (bed.kube.labels("a"), remembering(bed)) == ({"kube-system": "web"}, ["kube-system"])


def test_an_installed_config_that_does_not_parse_stops_a_pass_but_no_way_out(bed):
    bed.add("a", {"lp.team": "x"})
    bed.install("prefx: a")
    result = bed.run("sync")
    assert (result.code, bed.writes("nodes")) == (2, [])
    assert "prefx" in result.err
    assert (bed.run("drain", "a").code, bed.kube.having(EXCLUDE)) == (0, ["a"])
    assert (bed.run("undrain", "a").code, bed.kube.having(EXCLUDE)) == (0, [])
    assert bed.run("release").code == 0


def test_previews_and_additions_leave_the_memory_alone_and_release_removes_it(bed):
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    server.labels = {}
    for preview in (["plan"], ["status"], ["doctor"], ["sync", "--dry-run"], ["release", "--dry-run"]):
        assert (bed.run(*preview).code, bed.writes("leases")) == (0, []), preview

    bed.sync()
    assert bed.kube.memory()
    bed.forget_requests()
    bed.sync()
    bed.run("release", "--dry-run")
    assert bed.writes() == []
    assert (bed.run("release").code, bed.kube.memory()) == (0, None)


def test_doctor_names_the_namespace_the_config_and_the_memory(bed):
    bed.install(copy_to("one"), namespace="ops-tools", name="our-labels")
    remove_labels(bed)
    result = bed.run("doctor")
    assert result.code == 0
    assert [word for word in ("ops-tools", "our-labels", "labelprop-state") if word not in result.out] == []


@pytest.mark.parametrize(("schedule", "overspends"), [("* * * * *", True), ("*/5 * * * *", False)])
def test_doctor_says_when_the_cronjob_would_overspend_the_budget(bed, schedule, overspends):
    bed.add("a")
    bed.install("hetzner: {budget: 1%}\nschedule: {interval: 1h}")  # 36 requests an hour.
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "labelprop", "image": "labelprop", "args": ["sync"]}],
    }
    cronjob = {
        "metadata": {"name": "labelprop", "labels": {"app.kubernetes.io/name": "labelprop"}},
        "spec": {"schedule": schedule, "jobTemplate": {"spec": {"template": {"spec": pod}}}},
    }
    bed.create("/apis/batch/v1/namespaces/kube-system/cronjobs", cronjob)
    checks = bed.run("doctor", "-o", "json").json["checks"]
    assert (
        any(
            (check["name"], check["result"]) == ("budget", "warn") and "CronJob" in check["message"]
            for check in checks
        )
        == overspends
    )


def test_a_process_that_dies_in_a_take_out_holds_the_others_up_for_half_a_minute_at_most(bed):
    bed.add("a")
    bed.add("b")
    hccm, proxy = bed.hccm(web=""), bed.proxy()

    def kill_before_its_patch(method, path):
        if method == "PATCH" and "/nodes/a" in path:
            dying.kill()
            return "drop"
        return None

    proxy.fault = kill_before_its_patch
    dying = bed.process("drain", "a")
    assert dying.wait(60) < 0
    bed.kube.age_the_lock(dying)
    proxy.fault = None
    result = bed.run("drain", "b")
    assert result.code == 0
    assert "waiting for another labelprop" in result.err
    assert hccm.targets("web") == ["a"]


def test_a_label_that_a_webhook_drops_is_not_reported_as_applied(bed):
    bed.add("a", {"lp.dropped": "1", "lp.team": "x"})
    drop_label(bed, "dropped")
    result = bed.run("sync", "-o", "json")
    assert bed.kube.labels("a") == {"team": "x"}
    assert (result.code, result.reasons) == (1, ["WriteFailed"])
    assert "dropped" in result.json["problems"][0]["message"]
    assert [change["key"] for change in result.json["changes"] if change["applied"]] == ["team"]


def test_a_preview_of_a_removal_says_when_it_cannot_see_the_memory(bed):
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    server.labels = {}
    assert (
        "does not show what the brake is holding"
        in bed.run("plan", KUBECONFIG=bed.kube.grant(nodes="list", services="list", leases="")).err
    )
