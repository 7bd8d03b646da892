"""The chart as a newcomer installs it, with no value set."""

import pytest

from tests.judge.stage import add_node
from tests.packaging.conftest import Installed
from tests.testbed.bed import Bed
from tests.testbed.chart import MODES, render
from tests.testbed.control_plane import ControlPlane
from tests.testbed.replica import Replica
from tests.testbed.waiting import until
from tests.testbed.workloads import APPS, Workloads

SYSTEM = "/api/v1/namespaces/kube-system"


@pytest.mark.parametrize("mode", MODES)
def test_a_typo_in_a_label_that_a_daemon_set_selects_is_held(bed, install, mode):
    servers = bed.fleet(3, {"lp.team": "payments"})
    names = [server.name for server in servers]
    bed.sync()
    Workloads(bed).daemon_set("agent", names, selector={"team": "payments"})
    args, settings = install(render(mode=mode)).container()
    for server in servers:
        server.labels["lp.team"] = "paymnets"

    if mode == "controller":
        bed.enter_context(Replica(bed.folder, bed.environment | settings, *args, forker=bed.forker)).started()
    else:
        assert bed.run(*args, **settings).code == 1
    [event, *_] = until(lambda: bed.kube.events("HarmsWorkload"))
    assert "DaemonSet shop/agent" in event["message"]
    assert bed.kube.having("team=payments") == names


@pytest.mark.long
def test_the_scheduler_runs_both_replicas_on_one_node_and_keeps_them_apart_on_two(tmp_path):
    def placed():
        return sorted(
            pod["spec"]["nodeName"]
            for pod in bed.kube.items(f"{SYSTEM}/pods")
            if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        )

    def scale(replicas):
        deployment = f"{APPS}/namespaces/kube-system/deployments/labelprop"
        bed.kube.call("PATCH", deployment, {"spec": {"replicas": replicas}})
        until(lambda: len(placed()) == replicas)

    with ControlPlane(tmp_path).with_quick_tls() as plane, Bed(plane, tmp_path) as bed:
        plane.start_controllers()
        add_node(bed, "control")
        bed.kube.label("control", {"node-role.kubernetes.io/control-plane": ""})
        Installed(bed, render())
        until(placed, timeout=90)
        until(lambda: placed() == ["control", "control"])

        # Keeping apart must outweigh the preference for the control plane.
        add_node(bed, "worker")
        scale(0)
        bed.kube.call("DELETE", f"{SYSTEM}/pods", gracePeriodSeconds=0)
        scale(2)
        assert placed() == ["control", "worker"]
