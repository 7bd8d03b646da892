"""Histories in which the search has found a fault, cut down to the steps that matter."""

import pytest

from tests.pools.clusters import Real
from tests.pools.manifest import ROLE, Manifest, identity
from tests.testbed.kube import EXCLUDE

GATE = "labelprop/uninitialized:NoSchedule"


@pytest.fixture
def cluster(bed):
    return Real(bed)


@pytest.mark.parametrize("left_by_reset", [{}, {"lp.disk": "hdd"}], ids=["removed", "changed"])
def test_a_push_that_restores_a_reset_server_keeps_the_hold_on_its_hand_edit(bed, cluster, left_by_reset):
    cluster.limit(0)
    manifests = [Manifest("db", {"team": "a", "rack": "1", "disk": "hdd"})]
    cluster.add_server("db-1", manifests[0].server_labels)
    cluster.register("db-1", {}, {})
    assert cluster.label(["db-1"], {"disk": "ssd"}).code == 0
    cluster.relabel_server("db-1", identity("db") | left_by_reset)  # No pass sees this.

    outcome = cluster.push(manifests, prune=True)
    assert (outcome.code, [s.subject for s in outcome.said if s.reason == "HandEdit"]) == (0, ["disk"])
    assert cluster.sync().code == 1
    assert bed.kube.labels("db-1")["disk"] == "ssd"

    assert cluster.push(manifests, prune=True, approvals=["disk=hdd"]).code == 0
    assert cluster.sync().code == 0
    assert bed.kube.labels("db-1")["disk"] == "hdd"


def test_a_quarantine_that_push_lists_as_staying_is_on_the_node(bed, cluster):
    cluster.add_server("db-1", identity("db"))
    cluster.register("db-1", {}, {})
    assert cluster.label(["db-1"], {"broken:NoSchedule": "disk"}).code == 0
    cluster.kubectl_taint("db-1", "broken:NoSchedule", None)

    assert cluster.push([Manifest("db")], prune=True).code == 0
    assert bed.kube.taints("db-1") == ["broken=disk:NoSchedule"]


@pytest.mark.parametrize("prune", [False, True])
def test_someones_exclusion_does_not_become_the_pools_when_push_meets_its_node_first(bed, cluster, prune):
    manifests = [Manifest("db", {"team": "a"})]
    cluster.add_server("db-1", identity("db") | {"lp/exclude-lb": "true"})
    cluster.register("db-1", {}, {GATE: ""})
    assert cluster.push(manifests, prune).code == 0
    keys = cluster.nodes()["db-1"].keys
    assert GATE in keys or EXCLUDE in keys, keys

    assert cluster.sync().code == 0
    outcome = cluster.push(manifests, prune=True)
    assert "ExclusionSpared" in [said.reason for said in outcome.said]
    assert cluster.nodes()["db-1"].keys == {ROLE: "", "team": "a", EXCLUDE: "true"}
