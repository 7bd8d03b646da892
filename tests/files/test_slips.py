"""A slip of indentation that leaves a valid file, which declares less than was meant."""

import pytest

from labelprop.files.declarations import read_declarations
from tests.testbed.bed import labelprop
from tests.testbed.manifests import cluster, instance_group

NBSP = "\xa0\xa0"
KOPS = instance_group("db", "nodeLabels:\n  a: b").removesuffix("---\n")
KUBELET = instance_group("db", "kubelet:\n  nodeLabels:\n    a: b").removesuffix("---\n")
WIDE = instance_group("db") + cluster("kubelet:\n  nodeLabels:\n    a: b").removesuffix("---\n")
K3S = "cluster_name: shop\nworker_node_pools:\n- name: db\n  instance_type: cx23\n"
AUTOSCALER = "nodeConfigs:\n  db:\n    cloudInit: SECRET\n    labels:\n      a: b\n"
GROUPS = "groups:\n  db:\n    selector: pool=db\n    labels:\n      a: b\n"

SLIPS = {
    "kops: in the spec": (KOPS, "  team: x"),
    "kops: at the top": (KOPS, "team: x"),
    "kops: no-break spaces in the spec": (KOPS, f"  {NBSP}team: x"),
    "kops: only no-break spaces": (KOPS, f"{NBSP}{NBSP}team: x"),
    "kops: in the kubelet": (KUBELET, "    team: x"),
    "kops: too deep": (KOPS + "  rollingUpdate:\n", "    taints: ['a:NoSchedule']"),
    "kops: too deep in the kubelet": (KUBELET + "    featureGates:\n", "      taints: ['a:NoSchedule']"),
    "kops: in the Cluster's kubelet": (WIDE, "    team: x"),
    "kops: in the Cluster's spec": (WIDE, "  team: x"),
    "hetzner-k3s: a value": (K3S + "  labels:\n  - key: a\n", "  value: b"),
    "hetzner-k3s: a label of the old form": (K3S + "  labels:\n    a: b\n", "  team: x"),
    "hetzner-k3s: at the top": (K3S, "labels: [{key: a, value: b}]"),
    "hetzner-k3s: no-break spaces": (K3S, f"{NBSP}labels: [{{key: a, value: b}}]"),
    "hetzner-k3s: too deep": (K3S + "  external:\n", "    taints: [{key: a, value: b}]"),
    "autoscaler: in the pool": (AUTOSCALER, "    team: SECRET"),
    "autoscaler: as a pool": (AUTOSCALER, "  taints: [{key: a, effect: NoSchedule}]"),
    "autoscaler: at the top": (AUTOSCALER, "team: x"),
    "autoscaler: too deep": (AUTOSCALER + "    serverLabels:\n", "      taints: []"),
    "groups: as a group": (GROUPS, "  team: x"),
    "groups: an empty value as a group": (GROUPS, "  worker:"),
    "groups: a field as a group": (GROUPS, "  taints: ['a:NoSchedule']"),
    "groups: at the top": (GROUPS, "team: x"),
    "groups: no-break spaces": (GROUPS, f"{NBSP}{NBSP}taints: ['a:NoSchedule']"),
}


@pytest.mark.parametrize(("start", "slip"), SLIPS.values(), ids=SLIPS)
def test_a_key_in_the_wrong_place_is_a_warning_with_its_line(save, start, slip):
    path = save(f"{start}{slip}\n")
    result = labelprop("encode", "-f", path, "--group", "db")
    assert (result.code, result.err.count("warning: "), "SECRET" in result.err) == (0, 1, False), result.err
    assert result.err.startswith(f"warning: {path}:{start.count(chr(10)) + 1}: ")
    assert ("no-break space" if NBSP in slip else "indentation") in result.err


@pytest.mark.parametrize(
    "text",
    [
        KOPS + "  machineType: cx23\n  kubelet: {maxPods: 50}\n  rollingUpdate: {maxSurge: 1}\n",
        K3S + "  instance_count: 2\n  location: fsn1\nprotect_against_deletion: true\n",
        AUTOSCALER
        + "    serverLabels: {labels: x}\n    PlacementGroup: a\ndefaultSubnetIPRange: 10.0.0.0/24\n",
        "owner: us\n" + GROUPS + "schedule: 1m\nprefix: lp\nnotes: {by: us}\n",
    ],
    ids=["kops", "hetzner-k3s", "autoscaler", "groups"],
)
def test_a_tools_real_fields_get_no_warning(text):
    result = labelprop("encode", "-f", "-", stdin=text)
    assert (result.code, result.err) == (0, "")


@pytest.mark.parametrize("name", ["minimal-hetzner", "ha-hetzner", "ha-gce", "additional-objects"])
def test_kopss_own_manifests_raise_no_doubt(reference_data, name):
    groups = read_declarations([reference_data / "kops" / f"{name}.yaml"]).groups
    assert {group.doubts for group in groups} == {()}


def test_a_doubt_reaches_only_the_groups_that_may_have_lost_a_key(save):
    text = cluster("masterKubelet: {team: x}") + instance_group("masters", role="Master")
    text += instance_group("db", "team: x") + instance_group("web")
    groups = read_declarations([save(text)]).groups
    assert [group.name for group in groups if group.doubts] == ["masters", "db"]


def test_a_group_of_another_cluster_is_refused():
    text = cluster() + instance_group("db", of="staging") + instance_group("web")
    result = labelprop("encode", "-f", "-", stdin=text)
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith('error: <stdin>:13: group db: it names the Cluster "staging"')
    assert labelprop("encode", "-f", "-", "--group", "web", stdin=text).code == 0
