"""With default settings targets follow labels, so a prompt must destroy nothing, and cost what we say."""

import re
import shlex

import pytest

from tests.testbed.waiting import until

WEB = {"lp.pool": "web"}
TYPE = "load-balancer.hetzner.cloud/type"
KINDS = ["server target", "IP target", "port", "type"]


@pytest.fixture
def hccm(bed):
    """a and b are the targets, and c is not selected."""
    for name in "abc":
        bed.add(name, WEB if name != "c" else {})
    bed.sync()
    bed.kube.add_service("web", "pool=web", {TYPE: "lb11"})
    model = bed.hccm()
    model.resync()
    bed.forget_requests()
    return model


def add_by_hand(bed, balancer, kind):
    """Returns how a message names it."""
    if kind == "port":
        balancer.ports += (22,)
        return "the port 22"
    if kind == "IP target":
        balancer.ips += ("192.0.2.9",)
        return "the IP target 192.0.2.9"
    if kind == "type":
        balancer.type = "lb21"
        return "from lb21 to lb11"
    server = bed.hetzner.add_server("no-node")
    balancer.targets.add(server.id)
    return f"the server target {server.id}"


def held_message(result):
    [message] = [p["message"] for p in result.json["problems"] if p["reason"] == "PromptHeld"]
    return message


def run_its_command(bed, message):
    bed.kube.kubectl(*shlex.split(re.search("`kubectl (.*?)`", message)[1]))


@pytest.mark.parametrize(
    "kinds",
    [["server target"], ["IP target"], ["port"], ["type"], KINDS],
    ids=", ".join,
)
def test_no_prompt_deletes_what_was_added_by_hand(bed, hccm, kinds):
    balancer = hccm.balancers["web"]
    names = [add_by_hand(bed, balancer, kind) for kind in kinds]
    bed.servers["b"].labels = {}
    for command in ("plan", "sync", "status"):
        result = bed.run(command)
        assert [name for name in names if name not in " ".join((result.out + result.err).split())] == []
        assert "to remove (attempt" not in result.out
    assert bed.writes("services") == []

    run_its_command(bed, held_message(bed.sync()))
    until(lambda: (hccm.targets("web"), balancer.ports, balancer.type) == (["a"], (80,), "lb11"))


def test_a_load_balancer_whose_service_names_no_type_may_have_any(bed, hccm):
    bed.kube.annotate_service("web", {TYPE: None})
    hccm.resync()
    hccm.balancers["web"].type = "lb31"
    bed.servers["b"].labels = {}
    assert (bed.sync().reasons, hccm.targets("web"), hccm.balancers["web"].type) == ([], ["a"], "lb31")


def test_setting_or_lifting_an_exclusion_goes_ahead_and_names_what_hccm_will_undo(bed, hccm, monkeypatch):
    balancer = hccm.balancers["web"]
    hccm.deaf = True
    monkeypatch.setattr("labelprop.reconcile.one_pass.CONFIRM_FOR", 0, raising=False)
    names = [add_by_hand(bed, balancer, kind) for kind in KINDS]

    def warns(*command):
        result = bed.run(*command, "-o", "json")
        said = "".join(p["message"] for p in result.json["problems"] if p["reason"] == "UndoesManualChanges")
        assert (result.code, [name for name in names if name not in said]) == (0, []), command

    warns("drain", "c", "--dry-run")
    warns("drain", "c", "--no-wait")
    warns("undrain", "c", "--no-wait")
    for labels in ({"lp/exclude-lb": "true"}, {}):
        bed.servers["c"].labels = labels
        warns("plan")
        warns("sync")
    assert bed.writes("nodes") == ["c"] * 4
    assert "UndoesManualChanges" not in bed.sync().reasons


def test_a_label_selector_target_holds_no_prompt_back(bed, hccm):
    hccm.balancers["web"].selectors = ("role=edge",)
    bed.servers["b"].labels = {}
    assert (bed.sync().reasons, hccm.targets("web")) == ([], ["a"])


def move_the_label_to_c(bed):
    """As someone else would, since we ourselves keep a last target."""
    for name in "abc":
        bed.servers[name].labels = WEB if name == "c" else {}
        bed.kube.label(name, {"pool": "web" if name == "c" else None})


def test_no_prompt_replaces_every_healthy_target_at_once(bed, hccm):
    move_the_label_to_c(bed)
    message = held_message(bed.sync())
    assert (bed.writes("services"), hccm.targets("web")) == ([], ["a", "b"])
    run_its_command(bed, message)
    until(lambda: hccm.targets("web") == ["c"])


def test_targets_that_are_all_unhealthy_are_replaced_at_once(bed, hccm):
    hccm.balancers["web"].unhealthy = set(hccm.balancers["web"].targets)
    move_the_label_to_c(bed)
    assert ("gap" in bed.sync().err, hccm.targets("web")) == (True, ["c"])


def test_an_unhealthy_target_that_stays_does_not_stand_in_for_a_healthy_one(bed, hccm):
    hccm.balancers["web"].unhealthy = {bed.servers["a"].id}
    bed.servers["b"].labels = {}
    bed.kube.label("b", {"pool": None})
    assert (bed.sync().reasons, bed.writes("services")) == (["PromptHeld"], [])


@pytest.mark.parametrize(("ports", "prompts"), [(1, 3), (5, 1)])
def test_a_prompt_is_counted_by_ports_and_changes(bed, ports, prompts):
    leaving, _ = bed.fleet(2, WEB)
    bed.sync()
    for name in ("s1", "s2", "s3"):
        bed.kube.add_service(
            name, "pool=web", ports=[{"name": f"p{n}", "port": 80 + n} for n in range(ports)]
        )
    hccm = bed.hccm()
    hccm.resync()
    bed.configure("hetzner: {budget: 1%}")
    bed.hetzner.set_limit(3600)  # 36 an hour. An update costs 8 with one port, and 20 with five.
    leaving.labels, spent = {}, hccm.requests
    reasons = bed.sync().reasons
    assert (len(bed.writes("services")), "BudgetSpent" in reasons) == (prompts, prompts < 3)
    assert hccm.requests - spent <= 36
