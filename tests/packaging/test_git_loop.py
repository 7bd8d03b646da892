"""Pools in Git: the role and workflow of the guide, and the whole loop beside the real controllers."""

import re
import subprocess

import pytest

from tests.docs.pages import GUIDES, PAGES, save_files
from tests.packaging.conftest import Installed
from tests.testbed.bed import Bed
from tests.testbed.chart import render
from tests.testbed.control_plane import ControlPlane
from tests.testbed.kube import NODES, Kube, node_json
from tests.testbed.replica import Replica
from tests.testbed.tools import tool
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads, pod_spec, template


def config(label, approval="", annotations="{}"):
    """The group is renamed with its label, so the brake sees the old one emptied."""
    group = f"{{names: ['*'], labels: {{{label}: web}}, annotations: {annotations}}}"
    return f"groups:\n  {label}: {group}\npolicy:\n  workloads: hold\n  maxDisrupted: 1\n  {approval}\n"


def printed_approval(text):
    return re.search(r"`(approve: \[.*?\])`", text)[1]


def test_the_guides_workflow_passes_actionlint(tmp_path):
    save_files(GUIDES["gitops"], tmp_path)
    done = subprocess.run([tool("actionlint"), tmp_path / "plan.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_every_helm_upgrade_in_the_docs_pins_the_version():
    lines = [line for page in PAGES for line in re.findall(r"helm upgrade labelprop.*", page.read_text())]
    assert lines
    assert [line for line in lines if "--version" not in line] == []


@pytest.mark.long
def test_a_rename_is_previewed_merged_and_reverted_with_no_force_and_no_restart(tmp_path, forker):
    def preview(text):
        return bed.run(
            "plan", "--config", bed.file("pr.yaml", text), "-o", "markdown", KUBECONFIG=ci.kubeconfig
        )

    def merge(text):
        bed.kube.kubectl("apply", "-f", "-", stdin=render(config=text))

    def agents():
        return {pod["metadata"]["uid"] for pod in bed.kube.items(f"{shop.core}/pods")}

    with ControlPlane(tmp_path).with_quick_tls() as plane, Bed(plane, tmp_path, forker=forker) as bed:
        plane.start_controllers()
        for name in "abc":
            node = node_json(name, f"hcloud://{bed.hetzner.add_server(name).id}")
            node["status"]["allocatable"] = {"pods": "110"}
            bed.kube.call("POST", NODES, node)
        args, settings = Installed(bed, render(config=config("team"))).container()
        replica = bed.enter_context(Replica(bed.folder, bed.environment | settings, *args, forker=bed.forker))
        save_files(GUIDES["gitops"], tmp_path)
        bed.kube.kubectl("apply", "-f", tmp_path / "ci-role.yaml")
        token = bed.kube.call("POST", "/api/v1/namespaces/kube-system/serviceaccounts/labelprop-ci/token", {})
        ci = Kube(plane, token["status"]["token"])
        shop = Workloads(bed, clear=False)
        bed.kube.call("POST", f"{shop.apps}/daemonsets", template("logs", pod_spec({"team": "web"})))
        until(lambda: len(agents()) == 3, timeout=90)
        assert ci.send("PATCH", f"{NODES}/a", {}).status_code == 403

        assert "**Harmed:** `DaemonSet shop/logs`" in preview(config("owner")).out
        either = pod_spec(affinity=[[("team", "Exists")], [("owner", "Exists")]]) | {"nodeSelector": None}
        strategy = {"type": "OnDelete", "rollingUpdate": None}
        moved = {"spec": {"template": {"spec": either}, "updateStrategy": strategy}}
        bed.kube.call("PATCH", f"{shop.apps}/daemonsets/logs", moved)
        before, comment = agents(), preview(config("owner")).out
        assert ("Harmed" in comment, "would be held" in comment) == (False, True)

        renamed = config("owner", printed_approval(comment), "{example.com/note: new}")
        assert preview(renamed).code == 0
        merge(renamed)
        until(
            lambda: (
                len(bed.kube.having("owner,!team")) == 3 and "example.com/note" in bed.kube.annotations("c")
            )
        )

        approval = printed_approval(preview(config("team")).out)
        merge(config("team"))  # Without it, someone who has only kubectl can read the hold, and release it.
        [message, *_] = until(lambda: [event["message"] for event in bed.kube.events("Braked")])
        assert "edit configmap" not in message
        assert printed_approval(message) == approval
        merge(config("team", approval))
        until(lambda: len(bed.kube.having("team,!owner")) == 3)
        until(lambda: all("example.com/note" not in bed.kube.annotations(name) for name in "abc"))
        assert (agents(), replica.terminate()) == (before, 0)
