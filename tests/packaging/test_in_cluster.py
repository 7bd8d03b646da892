"""The chart on the real API server: its container's own arguments, with its service account's own token."""

import pytest
from kubernetes.config import incluster_config

from labelprop import __version__
from labelprop.model.other_kinds import OTHER_KINDS
from tests.testbed.chart import CHART, MODES, helm, render
from tests.testbed.kube import GATE, LEASES, NODES, Kube
from tests.testbed.replica import Replica
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

SYSTEM = "/api/v1/namespaces/kube-system"
DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/labelprop"


def admits(bed, spec):
    return bed.kube.send(
        "POST", f"{SYSTEM}/pods", {"metadata": {"name": "probe"}, "spec": spec}, dryRun="All"
    )


def do_the_whole_job(bed, install, mode):
    """The container adds, changes and removes labels, lifts a gate, and has a load balancer follow."""
    old = bed.add("old", {"lp.first": "", "lp.second": ""})
    bed.sync()
    del old.labels["lp.first"]
    bed.add("a", {"lp.pool": "web"}, labels={"pool": "web"}, annotations={"theirs": "1"})
    bed.add("b", {"lp.pool": "db", "lp-noschedule.db": ""}, labels={"pool": "web"}, taints=[GATE])
    hccm = bed.hccm(web="pool=web")
    installed = install(render(mode=mode))
    args, settings = installed.container()
    bed.forget_requests()

    if mode == "controller":
        replica = bed.enter_context(Replica(bed.folder, bed.environment | settings, *args, forker=bed.forker))
        until(lambda: bed.kube.events("TargetsPrompted") and bed.kube.labels("old") == {"second": ""})
        assert (replica.terminate(), [e for e in replica.logs() if e["level"] != "info"]) == (0, [])
    else:
        assert bed.run(*args, **settings).code == 0
        del old.labels["lp.second"]
        assert bed.run(*args, **settings).code == 0
        assert bed.kube.labels("old") == {}
    assert (bed.kube.labels("b"), bed.kube.taints("b")) == ({"pool": "db"}, ["db:NoSchedule"])
    until(lambda: hccm.targets("web") == ["a"])
    assert {e["reason"] for e in bed.kube.events()} >= {"NodeChanged", "Overwritten", "TargetsPrompted"}
    return installed, settings


@pytest.mark.parametrize("mode", MODES)
def test_it_does_the_whole_job_and_uses_every_right_that_it_has(bed, install, mode):
    # Volumes are read only for a pod that has a claim.
    Workloads(bed).deployment("db", [None], claim="data")
    installed, settings = do_the_whole_job(bed, install, mode)

    # Nodes are read one by one only after a conflict, or to confirm a remaining target. An Event is
    # patched only when its problem has lasted. Runtime classes and namespaces are read only for a
    # workload that refers to them.
    used = {("get", "nodes", None), ("patch", "events", None)}
    used |= {("list", "runtimeclasses", None), ("list", "namespaces", None)}
    # So are claims, classes and CSINodes. Other programs' kinds are read in test_other_kinds.py, which installs them.
    used |= {("list", name, None) for name in ("persistentvolumeclaims", "storageclasses", "csinodes")}
    used |= {("list", "priorityclasses", None), *(("list", kind.plural, None) for kind in OTHER_KINDS)}
    used |= {
        (verb, resource, name if resource in ("leases", "configmaps") and verb != "create" else None)
        for verb, resource, name in bed.requests()
        if resource != "selfsubjectreviews"  # Kubernetes lets everyone ask for their own name.
    }
    assert used == {
        (verb, resource, name)
        for rule in installed.objects["ClusterRole"]["rules"] + installed.objects["Role"]["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [None])
    }
    assert bed.kube.send("GET", f"{LEASES}/labelprop-state").ok
    installed.running()
    assert bed.run("doctor", **settings).code == 0
    assert "is still there" in bed.run("release", "--dry-run").err
    assert admits(bed, installed.pod["spec"]).ok
    assert "violates PodSecurity" in admits(bed, installed.pod["spec"] | {"hostNetwork": True}).text


def test_helm_installs_it_and_a_pod_finds_its_own_credentials(bed, monkeypatch):
    def release(verb, *args):
        done = helm(verb, "labelprop", *args, "-n", "kube-system", kubeconfig=bed.kube.kubeconfig)
        assert done.returncode == 0, done.stderr
        return done.stdout

    bed.add("a", {"lp.team": "x"})
    notes = release("install", CHART, "--set=image.repository=example.com/labelprop")
    bed.callback(release, "uninstall")
    for words in ("labelprop doctor", "given no config", "labelprop release --namespace kube-system"):
        assert words in notes
    [container] = bed.kube.call("GET", DEPLOYMENT)["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"example.com/labelprop:{__version__}"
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
