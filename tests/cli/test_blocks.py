"""Nodes and servers with the same changes share one block of a diff, and Nodes share a problem's line."""

import json

import pytest

from tests.testbed.bed import labelprop
from tests.testbed.kube import NODES, Kube, node_json
from tests.testbed.waiting import until

TEAM = {"lp.team": "payments"}
PAUSED = {"annotations": {"labelprop/paused": "true"}}
CORRUPT = {"annotations": {"labelprop/owned": "junk"}}


def webs(size, server_labels=TEAM, **node):
    return {f"web-{number}": (server_labels, node) for number in range(1, size + 1)}


def headings(result):
    return [line for line in result.out.splitlines() if "  (" in line and not line.startswith(" ")]


@pytest.fixture
def plan(save):
    def plan(fleet, *args):
        """`fleet` has each Node's server labels and details, by name."""
        servers = []
        nodes = []
        for number, (name, (labels, details)) in enumerate(fleet.items(), 1):
            servers.append({"id": number, "name": name, "labels": labels})
            nodes.append(node_json(name, f"hcloud://{number}", **details))
        saved = save(json.dumps({"kind": "List", "items": nodes}), "nodes")
        return labelprop("plan", "--servers", save(json.dumps(servers), "servers"), "--nodes", saved, *args)

    return plan


def test_nodes_with_the_same_changes_share_a_block_and_a_lone_node_keeps_its_server(plan):
    assert plan(webs(20) | {"worker-1": ({"lp.pool": "gpu"}, {})}).out == (
        "web-1, web-2, web-3 and 17 more  (20 Nodes)\n"
        "  + team=payments    lp.team\n"
        "\n"
        "worker-1  (server 21)\n"
        "  + pool=gpu    lp.pool\n"
        "\n"
        "21 of 21 Nodes to change: 21 to add.\n"
    )


def test_verbose_names_every_node_in_the_order_of_their_numbers(plan):
    fleet = webs(12, TEAM | {"lp/typo": "1"})
    result = plan(fleet, "-v")
    assert headings(result) == [f"{', '.join(fleet)}  (12 Nodes)"]
    places = ", ".join(f"web-{number} (server {number})" for number in range(1, 13))
    assert f"warning: {places}: " in result.err


def test_json_still_has_a_change_and_a_problem_for_each_node(plan):
    fleet = webs(12, TEAM | {"lp/typo": "1"})
    document = plan(fleet, "-o", "json").json
    assert [change["node"] for change in document["changes"]] == sorted(fleet)
    assert [p["node"] for p in document["problems"] if p["reason"] == "UnknownAlias"] == sorted(fleet)


@pytest.mark.parametrize(
    ("server_labels", "node", "note"),
    [
        pytest.param({"lp.team": "search"}, {}, "server 3", id="another value"),
        pytest.param(TEAM, {"labels": {"team": "search"}}, "server 3", id="another value before"),
        pytest.param({"node-label.kops.k8s.io.team": "payments"}, {}, "server 3", id="another source"),
        pytest.param(TEAM | {"lp.pool": "db"}, {}, "server 3", id="one more change"),
        pytest.param(TEAM, PAUSED, "server 3, paused", id="paused"),
    ],
)
def test_a_node_that_differs_has_its_own_block(plan, server_labels, node, note):
    result = plan(webs(2) | {"web-3": (server_labels, node)})
    assert headings(result) == ["web-1, web-2  (2 Nodes)", f"web-3  ({note})"]


def test_long_values_that_differ_only_past_the_cut_do_not_share_a_block(plan, save):
    groups = {"web": {"names": ["web-*"], "annotations": {"x.io/a": "new"}}}
    fleet = {f"web-{n}": ({}, {"annotations": {"x.io/a": "v" * 300 + str(n)}}) for n in (1, 2)}
    result = plan(fleet, "--config", save(json.dumps({"groups": groups})))
    assert headings(result) == ["web-1  (server 1)", "web-2  (server 2)"]


def test_held_nodes_share_a_block_that_says_so_once(plan):
    owned = json.dumps({"version": 1, "keys": {"team": {"value": "payments", "from": ["lp.team"]}}})
    fleet = webs(8, {}, labels={"team": "payments"}, annotations={"labelprop/owned": owned})
    result = plan(fleet | {"web-9": (TEAM, {})})
    assert headings(result) == ["web-1, web-2, web-3 and 5 more  (8 Nodes)", "web-9  (server 9)"]
    assert result.out.count("held (Braked)") == 1


@pytest.mark.parametrize("size", [2, 20])
def test_a_problem_that_nodes_share_takes_one_line(plan, size):
    [line] = [line for line in plan(webs(size, {"lp/typo": "1"})).err.splitlines() if "typo" in line]
    assert line.startswith("warning: web-1 (server 1), web-2 (server 2)")


def test_a_problem_with_the_nodes_name_in_its_command_comes_once_and_verbose_gives_each_command(plan):
    fleet = webs(12, **CORRUPT)
    [line] = [line for line in plan(fleet).err.splitlines() if "corrupt" in line]
    assert "and 9 more: " in line
    assert "kubectl annotate node web-1 labelprop/owned- (The others differ only in the Node's name." in line
    verbose = plan(fleet, "-v").err
    assert [name for name in fleet if f"kubectl annotate node {name} labelprop/owned-" not in verbose] == []


def test_one_label_on_thirty_nodes_takes_under_ten_lines_with_every_command(bed):
    bed.environment["HCLOUD_TOKEN"] = bed.hetzner.token
    for name in webs(30):
        bed.add(name)
    groups = bed.file("groups.yaml", "groups: {web: {names: [web-*], labels: {tier: gold}}}")
    names = "web-1, web-2, web-3 and 27 more"
    nodes = f"{names}  (30 Nodes)"
    for command, expected in (
        (["label", "--all", "team=a"], [f"{names}  (at Hetzner, on 30 servers)", nodes]),
        (["push", "-f", groups], [f"{names}  (at Hetzner, on 30 servers, group web)", nodes]),
        (["drain", "--all"], [nodes]),
        (["release", "--dry-run"], [nodes]),
    ):
        result = bed.run(*command)
        assert result.code == 0, result.err
        assert headings(result) == expected
        assert len((result.err + result.out).splitlines()) < 10, result.err + result.out
    everyone = ", ".join(webs(30))
    assert bed.run("undrain", "--all", "--no-wait", "-v").out.endswith(f"\n{everyone} are not excluded.\n")


def test_nodes_that_could_not_be_written_are_set_apart_from_those_that_were(bed):
    for name in webs(4):
        bed.add(name, TEAM)
    kubeconfig = bed.kube.grant(nodes="get list", services="list", events="create")
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/limited"
    role = bed.kube.call("GET", path)
    some = {
        "apiGroups": [""],
        "resources": ["nodes"],
        "verbs": ["patch"],
        "resourceNames": ["web-1", "web-2"],
    }
    bed.kube.call("PUT", path, role | {"rules": [*role["rules"], some]})
    limited = Kube(bed.plane, bed.plane.tokens["limited"])
    until(lambda: limited.send("PATCH", f"{NODES}/web-1", {}, dryRun="All").status_code != 403)

    result = bed.run("sync", KUBECONFIG=kubeconfig)
    assert headings(result) == ["web-1, web-2  (2 Nodes)", "web-3, web-4  (2 Nodes, not applied)"], result.err
    assert result.err.count("error: ") == 1, result.err
