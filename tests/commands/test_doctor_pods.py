"""`doctor` finds the pods that cannot start: labelprop's own, and those that lack a Node's label."""

import base64

import pytest

from tests.commands.test_doctor import SYNC_RIGHTS
from tests.packaging.conftest import READY, Installed
from tests.testbed.chart import MODES, render
from tests.testbed.workloads import REQUIRED, Workloads, pod_spec

NO_IMAGE = {
    "containerStatuses": [{"name": "labelprop", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]
}
NO_NODE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
HOSTNAME = "kubernetes.io/hostname"
DB = {"pool": "db"}


def findings(bed, **environment):
    checks = bed.run("doctor", "-o", "json", **environment).json["checks"]
    return {c["name"]: f"{c['result']}: {c['message']}" for c in checks if c["result"] != "ok"}


@pytest.mark.parametrize("mode", MODES)
def test_a_missing_secret_or_key_is_named_and_no_value_is_printed(bed, mode):
    bed.add("a")
    installed = Installed(bed, render(mode=mode))
    assert "fail: the Secret kube-system/hcloud does not exist" in findings(bed)["secret"]
    installed.secret(hcloud="private-words", token="")
    result = bed.run("doctor", "-v")
    assert (result.code, "has nothing under the key token" in result.out) == (1, True), result.out
    for value in ("private-words", base64.b64encode(b"private-words").decode()):
        assert value not in result.out + result.err


def test_a_deployment_whose_pods_are_missing_or_not_ready_fails(bed):
    bed.add("a")
    installed = Installed(bed, render())
    assert "fail: Deployment kube-system/labelprop has 0 of 2 pods" in findings(bed)["pods"]
    installed.add_pod("evicted", {"phase": "Failed"})
    installed.add_pod("old", READY)
    installed.add_pod("new", NO_IMAGE)
    installed.add_pod("spare", NO_NODE)
    words = "fail: Deployment kube-system/labelprop has pods that are not ready: new (ImagePullBackOff), spare (Uns"
    assert words in findings(bed)["pods"]
    assert words in findings(bed, **installed.container()[1])["pods"]


def test_a_cronjob_is_judged_by_its_last_run_and_by_a_pod_that_cannot_start(bed):
    bed.add("a")
    installed = Installed(bed, render(mode="cronjob"))
    installed.secret(token="x")
    assert "warn: no run" in findings(bed)["last run"]
    installed.add_run("run-1", "DeadlineExceeded")
    assert "fail: the Job kube-system/run-1 failed (DeadlineExceeded)" in findings(bed)["last run"]
    installed.add_run("run-2")
    installed.add_pod("starting", {})
    assert findings(bed) == {}
    installed.add_pod("stuck", NO_IMAGE)
    assert "not ready: stuck (ImagePullBackOff). See" in findings(bed)["pods"]


@pytest.mark.parametrize(
    ("denied", "unchecked"),
    [
        ("secrets", {"secret", "last run"}),
        ("pods", {"secret", "last run", "pods", "placement"}),
        ("cronjobs", {"pods", "placement"}),
    ],
)
def test_what_the_user_may_not_read_is_said_to_be_not_checked(bed, denied, unchecked):
    bed.add("a")
    Installed(bed, render(mode="cronjob"))
    found = findings(bed, KUBECONFIG=bed.kube.grant(**SYNC_RIGHTS | {denied: ""}))
    assert {name for name, text in found.items() if text.startswith("warn: not checked")} == unchecked, found


@pytest.mark.parametrize(
    ("held_by", "replacement", "words"),
    [
        ("anti-affinity", {}, "new lacks the label pool=db"),
        ("volume", {}, "new lacks the label pool=db"),
        ("anti-affinity", {"lp.pool": "db", "lp-noschedule.gpu": ""}, "new has our taint gpu:NoSchedule"),
        ("anti-affinity", {"lp.pool": "db"}, None),
        ("anti-affinity", None, None),
    ],
)
def test_one_pending_pod_is_named_when_a_label_or_our_taint_is_the_cause(bed, held_by, replacement, words):
    bed.add("old", {"lp.pool": "db"}, labels={HOSTNAME: "old"})
    if replacement is not None:
        bed.add("new", replacement, labels={HOSTNAME: "new"})
    bed.sync()
    shop = Workloads(bed)
    spec = pod_spec(DB)
    if held_by == "volume":
        shop.volume("data-pg-1", [[(HOSTNAME, "In", "new")]])
    else:
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "pg"}}}
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = [{"metadata": {"name": "data"}, "spec": claim}]
    shop.owner("StatefulSet", "pg", spec, replicas=2, volumeClaimTemplates=claims)
    for name, node in (("pg-0", "old"), ("pg-1", None)):
        shop.pod(name, node, spec, ("StatefulSet", "pg"), labels={"app": "pg"})
    expected = words and f"warn: StatefulSet shop/pg has a Node for only 1 of 2 pods, and {words}"
    assert (findings(bed).get("placement", "").partition(". ")[0] or None) == expected
