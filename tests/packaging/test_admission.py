"""What the chart's RBAC and admission policies refuse, on the real API server."""

import json
import shutil
import subprocess

from labelprop import __version__
from tests.testbed.chart import CONFIG, render
from tests.testbed.kube import CHANGES, LEASES, NODES, OWNED, SERVICES, TARGETS, Kube, node_json
from tests.testbed.tools import tool
from tests.testbed.waiting import until

A = f"{NODES}/a"
CORDON = ("PATCH", A, {"spec": {"unschedulable": True}})
STORAGE = """
loadBalancers: {enabled: true}
groups:
  storage:
    names: ["metal-*"]
    annotations: {node.longhorn.io/default-node-tags: '["ssd"]', "on": x}
"""


def refusal(client, method, path, body=None):
    """Why the request would be forbidden, or None if it would succeed. Nothing is written."""
    reply = client.send(method, path, body, **({} if method == "GET" else {"dryRun": "All"}))
    assert reply.ok or reply.status_code == 403, reply.text
    return None if reply.ok else reply.json()["message"]


def annotating(path, annotations):
    return "PATCH", path, {"metadata": {"annotations": annotations}}


def administrator_named(bed, user):
    client = Kube(bed.plane)
    client.http.headers.update({"Impersonate-User": user, "Impersonate-Group": "system:masters"})
    return client


def test_the_account_can_write_what_labelprop_writes_and_nothing_else(bed, install):
    bed.add("a", annotations={"theirs": "1"})
    bed.kube.add_service("web")
    text = render(config=STORAGE, serviceAccount={"name": "labeller"})
    account, web = install(text).account, f"{SERVICES}/web"
    until(lambda: "may change only" in (refusal(account, *CORDON) or ""))

    for request in [
        ("PATCH", A, {"metadata": {"labels": {"a": "b"}}}),
        ("PATCH", A, {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}),
        annotating(A, {OWNED: "{}", CHANGES: "{}", "node.longhorn.io/default-node-tags": "[]", "on": "x"}),
        annotating(web, {TARGETS: "{}"}),
        ("POST", LEASES, {"metadata": {"name": "labelprop-state"}}),
    ]:
        assert refusal(account, *request) is None, request

    for words, *request in [
        ("cannot delete", "DELETE", A),
        ("cannot patch", "PATCH", f"{A}/status", {"status": {"conditions": []}}),
        ("cannot get", "GET", "/api/v1/namespaces/kube-system/secrets/hcloud"),
        ("cannot get", "GET", f"{LEASES}/kube-scheduler"),
        ("cannot delete", "DELETE", f"{LEASES}/labelprop-state"),
        ("only the Leases", "POST", LEASES, {"metadata": {"name": "kube-scheduler"}}),
        ("may change only", "PATCH", A, {"spec": {"podCIDR": "10.0.0.0/24"}}),
        ("may change only", "PATCH", A, {"metadata": {"finalizers": ["example.com/x"]}}),
        ("may change only", "PATCH", web, {"spec": {"selector": {"app": "other"}}}),
        ("may change only", "PATCH", web, {"metadata": {"labels": {"a": "b"}}}),
        ("annotation theirs.", *annotating(A, {"theirs": None})),
        ("annotation theirs.", *annotating(A, {OWNED: '{"version":2,"keys":{"theirs:annotation":{}}}'})),
        ("annotation theirs.", *annotating(A, {"theirs": "2"})),
        ("annotation labelprop/paused.", *annotating(A, {"labelprop/paused": "false"})),
        ("annotation labelprop/targets.", *annotating(A, {TARGETS: "{}"})),
        ("of a Service", *annotating(web, {"load-balancer.hetzner.cloud/name": "x"})),
        ("of a Service", *annotating(web, {"node.longhorn.io/default-node-tags": "[]"})),
    ]:
        assert words in (refusal(account, *request) or "it was allowed"), request


def test_a_groups_annotation_is_written_and_a_revert_removes_it(bed, install):
    bed.add("metal-1")
    installed = install(render(mode="cronjob", config=STORAGE))
    args, settings = installed.container()
    node, key = f"{NODES}/metal-1", "node.longhorn.io/default-node-tags"
    until(lambda: refusal(installed.account, *annotating(node, {"theirs": "1"})))
    assert bed.run(*args, **settings).code == 0
    assert bed.kube.annotations("metal-1")[key] == '["ssd"]'

    def upgrade(**values):
        bed.kube.kubectl("replace", "-f", "-", stdin=render("-s", "templates/admission.yaml", **values))

    settings["LABELPROP_CONFIG"] = bed.file("no-settings.yaml", "{}")
    upgrade()
    until(lambda: refusal(installed.account, *annotating(node, {key: "another value"})))
    # The Node would lose all that we gave it, which the brake holds as a wipe.
    assert bed.run(*args, "--force", **settings).code == 0
    assert bed.kube.annotations("metal-1").keys() == {CHANGES}


def test_a_kubelet_cannot_touch_our_annotations_and_can_do_all_else(bed, install):
    bed.add("a", annotations={OWNED: "{}", "theirs": "1"})
    bed.add("bare")
    install(render())
    kubelets = {name: bed.plane.kubelet(name) for name in ("a", "bare", "new")}

    def kubelets_refusal(method, path, body):
        name = body["metadata"]["name"] if path == NODES else path.split("/")[4]
        return refusal(kubelets[name], method, path, body)

    until(lambda: kubelets_refusal(*annotating(A, {OWNED: "forged"})))

    def requests(annotations):
        """Each way to write them."""
        node = bed.kube.node("a")
        merged = node["metadata"]["annotations"] | annotations
        node["metadata"]["annotations"] = {key: value for key, value in merged.items() if value is not None}
        for path in (A, f"{A}/status"):
            yield annotating(path, annotations)
            yield "PUT", path, node
        if None not in annotations.values():
            yield "POST", NODES, node_json("new", "", annotations=annotations)
            yield annotating(f"{NODES}/bare/status", annotations)

    for annotations in ({OWNED: "forged"}, {OWNED: None}, {CHANGES: "forged"}, {"labelprop/paused": "true"}):
        for request in requests(annotations):
            assert "a kubelet may not" in (kubelets_refusal(*request) or "it was allowed"), request
            assert refusal(bed.kube, *request) is None
    assert kubelets_refusal(*annotating(A, None))

    for annotations in ({}, {"theirs": "2"}, {"theirs": None}, {"example.com/labelprop": "1"}):
        for request in requests(annotations):
            assert kubelets_refusal(*request) is None, request
    for request in [
        ("POST", NODES, {"metadata": {"name": "new"}}),
        ("PATCH", f"{A}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        ("PATCH", A, {"metadata": {"labels": {"kubernetes.io/os": "linux"}}}),
    ]:
        assert kubelets_refusal(*request) is None, request


def test_kustomize_can_move_it_to_another_namespace_and_the_policy_still_holds(bed, install):
    bed.add("a")
    shutil.copytree(CONFIG / "manifests", bed.folder / "base")
    images = [{"name": "labelprop", "newName": "example.com/labelprop"}]
    bed.file("kustomization.yaml", json.dumps({"resources": ["base"], "namespace": "ops", "images": images}))
    installed = install(subprocess.check_output([tool("kustomize"), "build", bed.folder], text=True))

    assert installed.pod["spec"]["containers"][0]["image"] == f"example.com/labelprop:{__version__}"
    assert installed.container()[1]["LABELPROP_NAMESPACE"] == "ops"
    assert [s["namespace"] for s in installed.objects["ClusterRoleBinding"]["subjects"]] == ["ops"]
    assert "may change only" in until(lambda: refusal(installed.account, *CORDON))
    memory = {"metadata": {"name": "labelprop-state"}}
    until(lambda: not refusal(installed.account, "POST", LEASES.replace("kube-system", "ops"), memory))
    assert refusal(installed.account, "POST", LEASES, memory)
    for user in ("system:serviceaccount:ops:not-labelprop", "oidc:labelprop"):
        assert refusal(administrator_named(bed, user), *CORDON) is None


def test_doctor_notices_a_policy_that_names_the_wrong_namespace_or_is_not_in_force(bed, install):
    def finding():
        [check] = [c for c in bed.run("doctor", "-o", "json").json["checks"] if c["name"] == "admission"]
        return check["result"]

    bed.add("a")
    install(render())
    assert finding() == "ok"
    policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    for namespace, result in (("elsewhere", "fail"), ("kube-system", "ok")):
        as_released = f"request.userInfo.username == 'system:serviceaccount:{namespace}:labelprop'"
        conditions = [{"name": "labelprop", "expression": as_released}]
        bed.kube.call("PATCH", f"{policies}ies/labelprop", {"spec": {"matchConditions": conditions}})
        assert finding() == result
    bed.kube.call("PATCH", f"{policies}ybindings/labelprop", {"spec": {"validationActions": ["Audit"]}})
    assert finding() == "fail"
