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
from labelprop.edges.files.config import read_config
from tests.testbed.chart import CONFIG, MODES, helm, plain_manifest, render
from tests.testbed.tools import tool
from tests.testbed.waiting import free_port, until

MONITORED = {
    "serviceMonitor": {"enabled": True},
    "alerts": {"enabled": True, "labels": {"release": "prometheus"}},
}


def by_kind(text):
    return {document["kind"]: document for document in yaml.safe_load_all(text) if document}


@pytest.mark.parametrize("mode", MODES)
def test_helm_lints_it_and_the_plain_manifest_is_not_stale(mode):
    linted = helm("lint", "--strict", CONFIG / "chart", values={"mode": mode})
    assert linted.returncode == 0, linted.stdout
    stored = (CONFIG / "manifests" / f"{mode}.yaml").read_text()
    assert by_kind(stored) == by_kind(plain_manifest(mode)), "run `make manifests`"
    assert f"labelprop:{__version__}" in stored


def test_kustomize_builds_on_it_with_another_image(tmp_path):
    shutil.copytree(CONFIG / "manifests", tmp_path / "base")
    overlay = {"resources": ["base"], "images": [{"name": "labelprop", "newName": "example.com/labelprop"}]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    built = by_kind(subprocess.check_output([tool("kustomize"), "build", tmp_path]))
    assert (
        built["Deployment"]["spec"]["template"]["spec"]["containers"][0]["image"]
        == f"example.com/labelprop:{__version__}"
    )


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"mode": "daemon"}, "must be one of 'controller', 'cronjob'"),
        ({"replicas": 3}, "'replicas' not allowed"),
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"cronjob": {"schedule": "hourly"}}, "/cronjob/schedule"),
        ({"config": {"polcy": {}}}, "'polcy' not allowed"),
        ({"config": {"schedule": {"interval": 15}}}, "/config/schedule/interval"),
        ({"config": {"schedule": {"interval": "1m", "cron": "@daily"}}}, "not both"),
        ({"config": "a: b: c"}, "config is not a YAML mapping"),
        ({"mode": "cronjob", "controller": MONITORED}, "need mode: controller"),
    ],
)
def test_a_bad_value_fails_with_a_clear_message(values, words):
    done = helm("template", CONFIG / "chart", values=values)
    assert done.returncode != 0
    assert words in done.stderr


def test_the_config_value_is_the_config_file_and_changing_it_rolls_the_pods(save):
    sample = (CONFIG / "labelprop.yaml").read_text().replace("enabled: false", "enabled: true")
    checksums = set()
    for config in (None, sample, yaml.safe_load(sample)):
        objects = by_kind(render(config=config))
        assert read_config(save(objects["ConfigMap"]["data"]["labelprop.yaml"])) == read_config(
            save(sample if config else "")
        )
        assert ("patch" in objects["ClusterRole"]["rules"][1]["verbs"]) == bool(config)
        checksums.add(objects["Deployment"]["spec"]["template"]["metadata"]["annotations"]["checksum/config"])
    assert len(checksums) == 3


@pytest.mark.parametrize(("args", "namespace"), [([], "kube-system"), (["--namespace", "ops"], "ops")])
def test_the_namespace(args, namespace):
    objects = by_kind(render(*args, controller=MONITORED))
    assert {document["metadata"].get("namespace") for document in objects.values()} == {namespace, None}
    assert f":{namespace}:labelprop" in str(objects["ValidatingAdmissionPolicy"])
    assert (
        objects["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
        == objects["Service"]["metadata"]["labels"]
    )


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
