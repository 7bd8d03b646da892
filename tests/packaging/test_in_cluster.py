"""The chart on the real API server: its container's own arguments, with its service account's own token."""

from pathlib import Path

import pytest
import yaml
from kubernetes.config import incluster_config

from tests.testbed.chart import CONFIG, MODES, helm, render
from tests.testbed.kube import GATE, NODES, SERVICES, Kube
from tests.testbed.replica import Replica
from tests.testbed.waiting import until

SYSTEM = "/api/v1/namespaces/kube-system"
FOLLOWING = {"loadBalancers": {"enabled": True}}


class Installed:
    def __init__(self, bed, mode):
        self.bed, text = bed, render(mode=mode, config=FOLLOWING)
        levels = {f"pod-security.kubernetes.io/{kind}": "restricted" for kind in ("enforce", "warn")}
        bed.kube.call("PATCH", SYSTEM, {"metadata": {"labels": levels}})
        bed.callback(bed.kube.kubectl, "delete", "--wait=false", "-f", "-", stdin=text)
        bed.kube.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", "-", stdin=text)
        self.objects = {document["kind"]: document for document in yaml.safe_load_all(text)}
        self.pod = pod_of(self.objects)
        self.token = bed.kube.call("POST", f"{SYSTEM}/serviceaccounts/labelprop/token", {})["status"]["token"]
        self.account = Kube(bed.plane, self.token)
        until(lambda: self.account.send("GET", NODES).ok)

    def container(self):
        """Its arguments and environment, with its volumes laid out in a folder."""
        [container] = self.pod["spec"]["containers"]
        volumes = {volume["name"]: volume for volume in self.pod["spec"]["volumes"]}
        secrets = {"hcloud": {"token": self.bed.hetzner.readonly_token}}
        for mount in container["volumeMounts"]:
            if secret := volumes[mount["name"]].get("secret"):
                files = {item["path"]: secrets[secret["secretName"]][item["key"]] for item in secret["items"]}
            else:
                name = volumes[mount["name"]]["configMap"]["name"]
                files = self.bed.kube.call("GET", f"{SYSTEM}/configmaps/{name}")["data"]
            (folder := Path(f"{self.bed.folder}{mount['mountPath']}")).mkdir(parents=True)
            for name, content in files.items():
                (folder / name).write_text(content)
        settings = {entry["name"]: f"{self.bed.folder}{entry['value']}" for entry in container["env"]}
        return container["args"], settings | {"HCLOUD_TOKEN": None, "KUBECONFIG": self.account.kubeconfig}


def pod_of(objects):
    return (objects.get("Deployment") or objects["CronJob"]["spec"]["jobTemplate"])["spec"]["template"]


def admits(bed, pod):
    return bed.kube.send("POST", f"{SYSTEM}/pods", {**pod, "metadata": {"name": "probe"}}, dryRun="All")


@pytest.mark.parametrize("mode", MODES)
def test_it_does_the_whole_job_and_can_do_nothing_else(bed, mode):
    bed.add("a", {"lp.pool": "web"}, labels={"pool": "web"}, annotations={"theirs": "1"})
    bed.add("b", {"lp.pool": "db", "lp-noschedule.db": ""}, labels={"pool": "web"}, taints=[GATE])
    hccm = bed.hccm(web="pool=web")
    installed = Installed(bed, mode)
    assert admits(bed, installed.pod).ok
    assert "violates PodSecurity" in admits(bed, {"spec": installed.pod["spec"] | {"hostNetwork": True}}).text

    def refused(method, path, body=None):
        return (
            installed.account.send(
                method, path, body, **({"dryRun": "All"} if method != "GET" else {})
            ).status_code
            == 403
        )

    until(lambda: refused("PATCH", f"{NODES}/a", {"spec": {"unschedulable": True}}))
    for request in [
        ("DELETE", f"{NODES}/a"),
        ("PATCH", f"{NODES}/a", {"spec": {"podCIDR": "10.0.0.0/24"}}),
        ("PATCH", f"{NODES}/a", {"metadata": {"annotations": {"theirs": None}}}),
        ("PATCH", f"{NODES}/a", {"metadata": {"annotations": {"labelprop/paused": "false"}}}),
        ("PATCH", f"{NODES}/a", {"metadata": {"finalizers": ["example.com/x"]}}),
        ("PATCH", f"{NODES}/a/status", {"status": {"conditions": []}}),
        ("PATCH", f"{SERVICES}/web", {"spec": {"selector": {"app": "other"}}}),
        ("PATCH", f"{SERVICES}/web", {"metadata": {"labels": {"a": "b"}}}),
        (
            "PATCH",
            f"{SERVICES}/web",
            {"metadata": {"annotations": {"load-balancer.hetzner.cloud/name": "x"}}},
        ),
        ("GET", f"{SYSTEM}/secrets/hcloud"),
        ("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler"),
    ]:
        assert refused(*request), request

    args, settings = installed.container()
    bed.forget_requests()
    if mode == "controller":
        replica = bed.enter_context(Replica(bed.folder, bed.environment | settings, *args))
        until(lambda: replica.metric("prompts_total") and len(bed.kube.events()) == 4)
        assert (replica.terminate(), [e for e in replica.logs() if e["level"] != "info"]) == (0, [])
    else:
        assert bed.run(*args, **settings).code == 0
    assert (bed.kube.labels("b"), bed.kube.taints("b")) == ({"pool": "db"}, ["db:NoSchedule"])
    until(lambda: hccm.targets("web") == ["a"])
    assert {event["reason"] for event in bed.kube.events()} == {
        "NodeChanged",
        "Overwritten",
        "TargetsPrompted",
    }

    # Nodes are read one by one only after a conflict, or to confirm a remaining target.
    used = {(verb, resource) for verb, resource, _ in bed.requests()} | {("get", "nodes")}
    rules = [
        rule for kind in ("ClusterRole", "Role") for rule in installed.objects.get(kind, {}).get("rules", [])
    ]
    assert {(verb, rule["resources"][0]) for rule in rules for verb in rule["verbs"]} == used
    assert bed.run("doctor", **settings).code == 0
    assert "is still there" in bed.run("release", "--dry-run").err


@pytest.mark.parametrize("mode", MODES)
def test_the_pod_tolerates_bootstrap_by_key_and_leaves_a_dead_node(mode):
    spec = pod_of({document["kind"]: document for document in yaml.safe_load_all(render(mode=mode))})["spec"]
    tolerated = {
        (t["key"].rpartition("/")[2], t.get("effect"), "tolerationSeconds" in t) for t in spec["tolerations"]
    }
    assert tolerated >= {
        ("uninitialized", None, False),
        ("uninitialized", "NoSchedule", False),
        ("control-plane", "NoSchedule", False),
        ("not-ready", "NoSchedule", False),
        ("not-ready", "NoExecute", True),
        ("unreachable", "NoExecute", True),
    }
    assert spec["dnsPolicy"] == "Default"


def test_helm_installs_it_and_a_pod_finds_its_own_credentials(bed, monkeypatch):
    bed.add("a", {"lp.team": "x"})
    done = helm("install", "labelprop", CONFIG / "chart", "-n", "kube-system", kubeconfig=bed.kube.kubeconfig)
    bed.callback(helm, "uninstall", "labelprop", "-n", "kube-system", kubeconfig=bed.kube.kubeconfig)
    assert "labelprop doctor" in done.stdout, done.stderr
    token = bed.kube.call("POST", f"{SYSTEM}/serviceaccounts/labelprop/token", {})["status"]["token"]
    until(lambda: Kube(bed.plane, token).send("GET", NODES).ok)

    # Only the two paths differ from a pod's.
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", bed.file("token", token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", bed.plane.ca)
    address = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": bed.plane.url.rpartition(":")[2],
    }
    bed.sync(KUBECONFIG=None, HOME=str(bed.folder), **address)
    assert bed.kube.labels("a") == {"team": "x"}
