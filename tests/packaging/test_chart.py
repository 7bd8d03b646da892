"""The chart and the plain manifests, as text."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import requests
import yaml

from labelprop import __version__
from tests.testbed.chart import (
    CHART,
    MODES,
    ROOT,
    by_kind,
    generated_files,
    helm,
    pod_of,
    render,
)
from tests.testbed.tools import tool
from tests.testbed.waiting import free_port, until

MONITORED = {
    "serviceMonitor": {"enabled": True},
    "alerts": {"enabled": True, "labels": {"release": "prometheus"}},
}
DIGEST = "sha256:" + "0" * 64


def container_of(objects):
    return pod_of(objects)["spec"]["containers"][0]


def test_the_generated_files_are_not_stale():
    for path, content in generated_files():
        assert path.read_text() == content, f"run `make manifests` to update {path.name}"


@pytest.mark.parametrize("mode", MODES)
def test_helm_lints_it(mode):
    linted = helm("lint", "--strict", CHART, values={"mode": mode})
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"mode": "daemon"}, "must be one of 'controller', 'cronjob'"),
        ({"replicas": 3}, "'replicas' not allowed"),
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"image": {"digest": "latest"}}, "/image/digest"),
        ({"cronjob": {"schedule": "hourly"}}, "/cronjob/schedule"),
        ({"mode": "cronjob", "controller": MONITORED}, "need mode: controller"),
        ({"hostNetwork": True, "controller": MONITORED | {"hostAddress": "loopback"}}, "cannot reach"),
        ({"podLabels": {"app.kubernetes.io/name": "other"}}, "selectors use it"),
        ({"serviceAccount": {"name": "default"}}, "in every namespace"),
        ({"serviceAccount": {"name": "a') || true || ('"}}, "/serviceAccount/name"),
    ],
)
def test_a_bad_value_fails_with_a_clear_message(values, words):
    done = helm("template", CHART, values=values)
    assert done.returncode != 0
    assert words in done.stderr


def test_an_old_cluster_is_told_to_go_without_the_admission_policies():
    assert "admissionPolicy.enabled" in helm("template", CHART, "--kube-version=1.29.9").stderr
    assert "ValidatingAdmission" not in render(
        "--kube-version=v1.29.9+k3s1", admissionPolicy={"enabled": False}
    )


@pytest.mark.parametrize(("args", "namespace"), [([], "kube-system"), (["--namespace", "ops"], "ops")])
def test_commands_can_find_the_installation_by_its_cluster_role_binding(args, namespace):
    objects = by_kind(render(*args, controller=MONITORED, name="labels", serviceAccount={"name": "labeller"}))
    binding = objects["ClusterRoleBinding"]
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "labeller", "namespace": namespace}]
    assert objects.pop("ServiceAccount")["metadata"]["name"] == "labeller"
    assert "Lease" not in objects
    for metadata in (document["metadata"] for document in objects.values()):
        assert (metadata["name"], metadata.get("namespace", namespace)) == ("labels", namespace)
        assert metadata["labels"].items() >= {
            ("app.kubernetes.io/name", "labelprop"),
            ("app.kubernetes.io/version", __version__),
            ("app.kubernetes.io/managed-by", "Helm"),
            ("helm.sh/chart", f"labelprop-{__version__}"),
        }
    selector = objects["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert selector.items() <= objects["Service"]["metadata"]["labels"].items()


@pytest.mark.parametrize("mode", MODES)
def test_the_usual_values_reach_the_pod_and_take_nothing_from_it(mode):
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    node_affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    volume, mount = {"name": "ca", "configMap": {"name": "ca"}}, {"name": "ca", "mountPath": "/ca"}
    plain = by_kind(render(mode=mode))
    objects = by_kind(
        render(
            mode=mode,
            image={"digest": DIGEST},
            podLabels={"team": "1.10"},
            podAnnotations={"note": "a: b\n{{ c }}"},
            affinity={"nodeAffinity": node_affinity},
            tolerations=[{"key": "one"}],
            extraTolerations=[{"key": "two"}],
            extraArgs=["--dry-run"],
            extraVolumes=[volume],
            extraVolumeMounts=[mount],
            serviceAccount={"create": False, "name": "theirs"},
            rbac={"create": False},
        )
    )
    expected, container = pod_of(plain), container_of(plain)
    expected["metadata"]["labels"]["team"] = "1.10"
    expected["metadata"]["annotations"]["note"] = "a: b\n{{ c }}"
    expected["spec"]["affinity"]["nodeAffinity"] = node_affinity
    expected["spec"]["tolerations"] += [{"key": "one"}, {"key": "two"}]
    expected["spec"]["volumes"] += [volume]
    expected["spec"]["serviceAccountName"] = "theirs"
    container["image"] = f"labelprop@{DIGEST}"
    container["args"] += ["--dry-run"]
    container["volumeMounts"] += [mount]
    assert pod_of(objects) == expected
    rights = {"ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
    assert plain.keys() - objects.keys() == rights


def test_it_works_as_a_subchart(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts" / "labelprop")
    dependency = {"name": "labelprop", "version": "*", "alias": "labels", "condition": "labels.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    own = {"config": {"prefix": "acme"}, "serviceAccount": {"annotations": {"a": "b"}}}
    (tmp_path / "values.yaml").write_text(json.dumps({"global": {"a": 1}, "labels": own | {"enabled": True}}))
    objects = by_kind(render(chart=tmp_path))
    assert objects == by_kind(render(**own))
    assert objects["ServiceAccount"]["metadata"]["annotations"] == {"a": "b"}
    assert not by_kind(render(chart=tmp_path, labels={"enabled": False}))


@pytest.mark.parametrize("mode", MODES)
def test_the_pod_tolerates_bootstrap_by_key_and_leaves_a_dead_node(mode):
    spec = pod_of(by_kind(render(mode=mode)))["spec"]
    assert {(t["key"], t.get("effect"), "tolerationSeconds" in t) for t in spec["tolerations"]} >= {
        ("labelprop/uninitialized", None, False),
        ("startup-taint.cluster-autoscaler.kubernetes.io/labelprop", None, False),
        ("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule", False),
        ("node-role.kubernetes.io/control-plane", "NoSchedule", False),
        ("node.kubernetes.io/not-ready", "NoSchedule", False),
        ("node.kubernetes.io/not-ready", "NoExecute", True),
        ("node.kubernetes.io/unreachable", "NoExecute", True),
    }
    assert spec["dnsPolicy"] == "Default"


@pytest.mark.parametrize(
    ("host_network", "controller", "listen", "probed"),
    [
        (False, {}, ":8080", None),
        (True, {}, "127.0.0.1:19780", "127.0.0.1"),
        (True, {"port": 9000, "hostAddress": "node"}, "$(POD_IP):9000", None),
        (True, MONITORED, "$(POD_IP):19780", None),
    ],
)
def test_where_the_metrics_port_listens(host_network, controller, listen, probed):
    objects = by_kind(render(hostNetwork=host_network, controller=controller))
    container, port = container_of(objects), int(listen.rpartition(":")[2])
    assert f"--listen={listen}" in container["args"]
    assert set(re.findall(r"\$\((\w+)\)", listen)) <= {entry["name"] for entry in container["env"]}
    assert container["ports"][0]["containerPort"] == objects["Service"]["spec"]["ports"][0]["port"] == port
    probes = [container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
    assert {probe["httpGet"].get("host") for probe in probes} == {probed}


@pytest.mark.parametrize(
    ("replicas", "host_network", "surge", "apart"),
    [(1, False, 1, []), (2, False, 0, ["preferred"]), (2, True, 0, ["required"])],
)
def test_a_rollout_keeps_an_old_pod_until_a_new_one_is_ready_and_has_room_for_that(
    replicas, host_network, surge, apart
):
    objects = by_kind(render(controller={"replicas": replicas}, hostNetwork=host_network))
    update = objects["Deployment"]["spec"]["strategy"]["rollingUpdate"]
    assert update["maxUnavailable"] < replicas
    assert update["maxSurge"] == surge
    rules = pod_of(objects)["spec"]["affinity"].get("podAntiAffinity", {})
    assert [rule.removesuffix("DuringSchedulingIgnoredDuringExecution") for rule in rules] == apart


def test_each_alert_links_to_the_guide():
    [group] = by_kind(render(controller=MONITORED))["PrometheusRule"]["spec"]["groups"]
    [guide] = {rule["annotations"]["runbook_url"] for rule in group["rules"]}
    assert (ROOT / guide).is_file()


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "rules.yaml").write_text(
        yaml.safe_dump(by_kind(render(controller=MONITORED))["PrometheusRule"]["spec"])
    )
    return path


def test_promtool_accepts_the_alert_rules(rules):
    promtool = shutil.which("promtool", path=Path(tool("prometheus")).parent) or shutil.which("promtool")
    if not promtool:
        pytest.skip("this build of Prometheus has no promtool; the next test loads the rules into the server")
    assert "SUCCESS" in subprocess.check_output([promtool, "check", "rules", rules], text=True)


def test_prometheus_loads_the_rules_and_they_see_a_real_controllers_trouble(bed, rules):
    bed.add("a", {"lp/exclude-lb": "true", "lp/typo": ""})
    bed.kube.add_service("web")
    bed.hetzner.set_limit(3600, remaining=700)
    replica, port = bed.controller().started(), free_port()
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(rules)],
        "scrape_configs": [
            {"job_name": "labelprop", "static_configs": [{"targets": [f"127.0.0.1:{replica.port}"]}]}
        ],
    }
    flags = [
        f"--config.file={bed.file('prometheus.yaml', json.dumps(settings))}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    server = bed.enter_context(subprocess.Popen([tool("prometheus"), *flags], cwd=bed.folder))
    bed.callback(server.kill)

    def active():
        assert server.poll() is None
        try:
            alerts = requests.get(f"http://127.0.0.1:{port}/api/v1/alerts", timeout=5).json()["data"][
                "alerts"
            ]
        except OSError:
            return None
        return sorted(alert["labels"]["alertname"].removeprefix("Labelprop") for alert in alerts)

    until(lambda: active() == ["ChangesHeld", "Problem", "RequestLimitLow"], every=0.2)
    served = {sample.name for sample in replica.samples()}
    assert set(re.findall(r"labelprop_\w+", rules.read_text())) <= served
