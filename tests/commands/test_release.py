"""`release` leaves nothing of ours."""

import re
import shlex

import pytest

from tests.testbed.kube import EXCLUDE, GATE, OWNED, TARGETS
from tests.testbed.waiting import until


@pytest.fixture
def installed(bed):
    bed.add(
        "labelled", {"lp.team": "x", "lp-noschedule.db": "", "lp/exclude-lb": "true"}, labels={"mine": "1"}
    )
    bed.add("drained")
    bed.sync()
    bed.run("drain", "drained", "--no-wait")
    bed.add("gated", taints=[GATE, "theirs:NoSchedule"])
    bed.add("corrupt", labels={"was": "ours"}, annotations={OWNED: "{"})
    bed.kube.add_service("web", annotations={TARGETS: "{}"})
    bed.kube.add_service("no-longer", annotations={TARGETS: "{}"}, type="ClusterIP")
    bed.forget_requests()


@pytest.mark.parametrize(
    ("args", "labels", "taints"),
    [([], {"mine": "1", "team": "x", EXCLUDE: "true"}, ["db:NoSchedule"]), (["--remove"], {"mine": "1"}, [])],
)
def test_no_annotation_gate_or_drain_is_left(bed, installed, args, labels, taints):
    preview = bed.run("release", "--dry-run", "-o", "json", *args)
    assert (preview.json["summary"]["changed"], len(preview.json["services"]), bed.writes()) == (4, 2, [])

    result = bed.run("release", *args)
    assert (result.code, result.err) == (0, "")
    assert bed.kube.all_labels() == {
        "labelled": labels,
        "drained": {},
        "gated": {},
        "corrupt": {"was": "ours"},
    }
    assert (bed.kube.taints("labelled"), bed.kube.taints("gated")) == (taints, ["theirs:NoSchedule"])
    assert "labelprop/" not in bed.kube.kubectl("get", "nodes,services", "-o", "yaml")
    assert bed.run("release", *args).out == "No Node to change.\n"


def test_a_pause_and_the_last_target_are_respected_and_reported(bed):
    bed.add("last", {"lp.pool": "web"})
    bed.add("paused", {"lp.team": "x"})
    bed.sync()
    bed.kube.annotate("paused", {"labelprop/paused": "true"})
    bed.kube.add_service("web", "pool=web")
    bed.kube.add_service("stale", "pool=none", {TARGETS: "{}"})
    result = bed.run("release", "--remove", "-o", "json")
    assert (result.code, result.reasons) == (1, ["LastTarget", "LeftAlone", "PromptHeld"])
    assert (bed.kube.all_labels(), bed.writes("services")) == (
        {"last": {"pool": "web"}, "paused": {"team": "x"}},
        [],
    )


def test_it_writes_nothing_while_a_controller_runs(bed):
    bed.add("a", {"lp.team": "x"})
    replica = bed.controller("--leader-elect")
    until(lambda: replica.metric("leader"))
    until(lambda: bed.kube.owned("a"))
    refused = bed.run("release")
    assert "a controller holds the Lease kube-system/labelprop" in refused.err
    assert (refused.code, list(bed.kube.owned("a"))) == (1, ["team"])
    replica.terminate()
    assert bed.run("release").err == ""


@pytest.mark.parametrize("flags", [[], ["--remove"]])
@pytest.mark.parametrize("config", ["given", "none"])
def test_an_annotation_from_a_group_is_released_like_any_key(bed, flags, config):
    bed.configure("groups: {all: {names: [a], annotations: {example.com/note: hello}}}")
    bed.add("a")
    bed.sync()
    if config == "none":
        del bed.environment["LABELPROP_CONFIG"]
    result = bed.run("release", *flags)
    assert result.code == 0, result.err
    assert bed.kube.annotations("a") == ({} if flags else {"example.com/note": "hello"})


@pytest.mark.parametrize(
    ("method", "resource", "status", "code", "words"),
    [
        ("DELETE", "/leases/", 403, 0, "To remove it: kubectl"),
        ("DELETE", "/leases/", 422, 1, "To remove it: kubectl"),
        ("PATCH", "/services/", 422, 1, "Service default/web"),
    ],
)
def test_what_cannot_be_removed_is_named(bed, installed, method, resource, status, code, words):
    bed.proxy().fault = lambda sent, path: status if sent == method and resource in path else None
    result = bed.run("release")
    assert result.code == code
    assert words in result.err
    assert bed.kube.memory() is not None


def test_without_a_token_the_nodes_are_released_and_a_load_balancers_annotation_stays(bed, installed):
    result = bed.run("release", "-o", "json", HCLOUD_TOKEN=None)
    assert (result.code, result.reasons, result.json["services"]) == (
        0,
        ["PromptHeld"],
        ["default/no-longer"],
    )
    assert "labelprop/" not in bed.kube.kubectl("get", "nodes", "-o", "yaml")
    assert (bed.kube.prompt("web"), bed.kube.memory()) == ({}, None)
    bed.kube.kubectl(*shlex.split(re.search("`kubectl (.*?)`", result.json["problems"][0]["message"])[1]))
    assert bed.kube.prompt("web") is None


def test_the_annotation_goes_only_on_the_terms_of_any_prompt(bed):
    server = bed.add("a")
    for name in ("plain", "by-hand", "larger", "gap"):
        bed.kube.add_service(name, annotations={TARGETS: "{}", "load-balancer.hetzner.cloud/type": "lb11"})
    bed.add("b", labels={EXCLUDE: "true"})
    hccm = bed.hccm()
    hccm.resync()
    hccm.balancers["by-hand"].ips = ("192.0.2.9",)
    hccm.balancers["larger"].type = "lb21"
    hccm.balancers["gap"].targets ^= {server.id, bed.servers["b"].id}

    bed.hetzner.fault = lambda request: 403 if request.path == "/load_balancers" else None
    unread = bed.run("release", "-o", "json")
    assert (unread.code, set(unread.reasons), bed.writes("services")) == (1, {"HetznerFailed"}, [])
    bed.hetzner.fault = None
    for flags in (["--dry-run"], []):
        result = bed.run("release", "-o", "json", *flags)
        assert (result.code, result.reasons, result.json["services"]) == (
            0,
            ["PromptHeld"] * 3,
            ["default/plain"],
        )
        assert [words for words in ("192.0.2.9", "lb21", "last healthy") if words not in result.err] == []
    assert bed.writes("services") == ["plain"]
