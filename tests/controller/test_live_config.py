"""`run` follows its config, and a bad one changes nothing."""

from pathlib import Path

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until

HOURLY = "schedule: {interval: 1h}\n"
CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/labelprop"


def pool(**fields):
    body = "".join(f"    {name}: {value}\n" for name, value in fields.items())
    return f"{HOURLY}groups:\n  all:\n    names: ['*']\n{body}"


WEB = pool(labels="{team: web}")
DATA = pool(labels="{team: data}")


def install(bed, text):
    bed.kube.call("PATCH", CONFIG_MAP, {"data": {"labelprop.yaml": text}})


@pytest.fixture
def nodes(bed):
    bed.hetzner.set_limit(3_600_000)
    return [server.name for server in bed.fleet(3)]


@pytest.fixture
def installed(bed, nodes):
    """A controller as the chart starts it, with a mounted file that never catches up."""
    bed.install(WEB)
    bed.configure(WEB)
    return bed.controller(LABELPROP_NAMESPACE="kube-system", LABELPROP_CONFIG_MAP="labelprop").started()


def test_an_edit_of_the_config_map_reaches_the_nodes_for_one_list_of_servers(bed, nodes, installed):
    bed.forget_requests()
    install(bed, DATA)
    until(lambda: bed.kube.having("team=data") == nodes)
    assert bed.hetzner.count("/servers") == 1


def test_it_does_not_undo_what_a_laptop_did_with_a_newer_installed_config(bed, nodes, installed):
    bed.forget_requests()
    install(bed, DATA)
    bed.sync(LABELPROP_CONFIG=None)
    until(lambda: installed.logs("the config has changed") and installed.metric("passes_total") == 2)
    assert (bed.kube.having("team=data"), installed.logs("(was data)")) == (nodes, [])


def test_a_new_leader_reads_the_installed_config_before_it_writes(bed, nodes):
    bed.install(DATA)
    bed.configure(WEB)
    replica = bed.controller(LABELPROP_NAMESPACE="kube-system", LABELPROP_CONFIG_MAP="labelprop").started()
    assert (bed.kube.having("team=data"), replica.logs("team=web")) == (nodes, [])


def test_a_broken_or_deleted_config_map_changes_no_node_and_doctor_says_so(bed, nodes, installed):
    def leader_checks():
        checks = bed.run("doctor", "-o", "json").json["checks"]
        return [check["result"] for check in checks if check["name"] == "leader"]

    until(lambda: (bed.kube.memory() or {}).get("config"))
    assert leader_checks() == []
    bed.forget_requests()
    install(bed, "groups: {all: {nmes: []}}")
    until(lambda: installed.metric("problems", reason="BadConfig"))
    assert leader_checks() == ["warn"]
    install(bed, WEB)
    until(lambda: not installed.metric("problems", reason="BadConfig"))
    bed.kube.call("DELETE", CONFIG_MAP)
    until(lambda: installed.metric("problems", reason="BadConfig"))
    assert bed.writes("nodes") == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_text(""),
        Path.unlink,
    ],
    ids=["emptied", "deleted"],
)
def test_an_emptied_or_deleted_file_changes_no_node(bed, nodes, damage):
    bed.configure(WEB)
    file = bed.folder / "config.yaml"
    replica = bed.controller().started()
    damage(file)
    until(lambda: replica.metric("problems", reason="BadConfig"))
    assert bed.kube.having("team=web") == nodes
    file.write_text(DATA)
    until(lambda: bed.kube.having("team=data") == nodes)


def test_a_new_config_brings_its_schedule_and_sees_the_annotations_that_it_names(bed, nodes, installed):
    bed.kube.annotate(nodes[0], {"note": "theirs"})
    new = pool(labels="{team: web}", annotations="{note: ours}") + "policy: {existing: keep}\n"
    install(bed, new.replace("1h", "200ms"))
    until(lambda: installed.metric("passes_total") > 4)
    assert [bed.kube.annotations(name)["note"] for name in nodes] == ["theirs", "ours", "ours"]


def test_an_event_says_when_a_node_is_uncordoned_but_still_drained(bed, nodes, installed):
    bed.kube.kubectl("cordon", nodes[0])
    assert bed.run("drain", nodes[0]).code == 0
    bed.kube.kubectl("uncordon", nodes[0])
    [event] = until(lambda: bed.kube.events("StillDrained"))
    assert f"kubectl label node {nodes[0]} {EXCLUDE}-" in event["message"]


def test_a_standby_keeps_the_last_good_config_and_not_the_one_that_it_started_with(bed, nodes):
    bed.install(WEB)
    bed.configure(WEB)
    pod = {"LABELPROP_NAMESPACE": "kube-system", "LABELPROP_CONFIG_MAP": "labelprop"}
    leader = bed.controller("--leader-elect", **pod).started()
    standby = bed.controller("--leader-elect", **pod)
    until(lambda: standby.status("/readyz") == 200)
    install(bed, DATA)
    until(lambda: bed.kube.having("team=data") == nodes and standby.logs("the config has changed"))
    install(bed, "groups: {all: {nmes: []}}")
    leader.terminate()
    standby.started()
    assert bed.kube.having("team=data") == nodes
    assert standby.metric("problems", reason="BadConfig") == 1


def test_a_config_whose_last_lines_are_deleted_is_taken_as_it_is(bed, nodes, installed):
    shorter = WEB.removesuffix("\n")
    install(bed, shorter + "\n    taints: ['db:PreferNoSchedule']")
    until(lambda: bed.kube.taints(nodes[0]))
    install(bed, shorter)
    until(lambda: not bed.kube.taints(nodes[0]))


def test_repairs_go_on_when_the_config_is_edited_while_hetzner_is_down(bed, nodes, installed):
    bed.hetzner.fault = lambda _: 403
    install(bed, WEB + "policy: {maxDisrupted: 7}")
    until(lambda: installed.metric("problems", reason="HetznerFailed"))
    bed.kube.label(nodes[0], {"team": None})
    until(lambda: bed.kube.having("team=web") == nodes)
