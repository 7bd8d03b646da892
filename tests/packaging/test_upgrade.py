"""An installation of release 0.3.0, with what it stored, is upgraded by the changelog's steps."""

import json
import time

import pytest
import yaml

from labelprop import __version__
from tests.packaging.conftest import Installed
from tests.test_releases import FIXTURES, HELD, THIRD, restore
from tests.testbed.chart import CHART, MODES, by_kind, helm, pod_of
from tests.testbed.kube import NODES, Kube
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

STORED_HOLD = dict.fromkeys([*HELD, "evicts-1", "evicts-2", "stops-pod"], "Braked")


def run_helm(bed, command, *args):
    arguments = [*command.split(), "labelprop", *args, "-n", "kube-system"]
    done = helm(*arguments, kubeconfig=bed.kube.kubeconfig)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Release(Installed):
    """What Helm has installed already."""

    def __init__(self, bed):
        self.bed, self.pod = bed, pod_of(by_kind(run_helm(bed, "get manifest")))
        self.namespace, self.path = "kube-system", "/api/v1/namespaces/kube-system"
        account = f"{self.path}/serviceaccounts/{self.pod['spec']['serviceAccountName']}"
        self.account = Kube(bed.plane, bed.kube.call("POST", f"{account}/token", {})["status"]["token"])
        until(lambda: self.account.send("GET", NODES).ok)


def install_the_third_release(bed, mode):
    """With a limit of 100, the brake would not trip anew, so a change that is Braked was stored as such."""
    config = THIRD["config"] | {"policy": THIRD["config"]["policy"] | {"maxDisrupted": 100}}
    values = bed.file("values.yaml", yaml.safe_dump({"mode": mode, "config": config}))
    run_helm(bed, "install", FIXTURES / "0.3.0" / "chart", "--values", values)
    bed.callback(run_helm, bed, "uninstall")
    tripped = json.loads(THIRD["memory"])["latch"]["since"]
    restore(bed, THIRD, seconds_later=int(time.time()) - 60 - tripped)
    agents = [name for name, node in THIRD["nodes"].items() if "agent" in node["labels"]]
    Workloads(bed).daemon_set("agent", agents, selector={"agent": "on"})


def held(result):
    return {change["node"]: change["held"] for change in result.json["changes"]}


@pytest.mark.parametrize("mode", MODES)
def test_an_upgrade_changes_no_node_and_keeps_a_stored_hold(bed, mode):
    install_the_third_release(bed, mode)
    nodes, latch = bed.kube.items(NODES), bed.kube.memory()["latch"]

    # A change that is held is still due, so the check does not exit 0.
    plan = bed.run("plan", "--check", "-o", "json", KUBECONFIG=bed.kube.kubeconfig)
    assert (plan.code, held(plan)) == (1, STORED_HOLD), plan.err
    run_helm(bed, "upgrade", CHART, "--version", __version__, "--reset-then-reuse-values")

    release = Release(bed)
    assert release.pod["spec"]["containers"][0]["image"] == f"labelprop:{__version__}"
    args, settings = release.container()
    if mode == "controller":
        assert args[0] == "run"
        replica = bed.controller(*args[1:], **settings).started()
        until(lambda: bed.kube.events("Braked"))
        assert replica.terminate() == 0
    else:
        result = bed.run(*args, "-o", "json", **settings)
        assert (result.code, held(result)) == (1, STORED_HOLD), result.err
        assert set(result.reasons) == {"Braked", "HarmsWorkload"}

    assert bed.kube.items(NODES) == nodes
    assert bed.kube.memory()["latch"]["since"] == latch["since"]
    assert held(bed.run("plan", "-o", "json", KUBECONFIG=bed.kube.kubeconfig)) == STORED_HOLD
