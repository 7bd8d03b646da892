"""With default settings, `drain` and `undrain` confirm only what will last, and wait no longer than they must."""

import time

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until

WINDOW = "labelprop.balancers.landing.LANDS_WITHIN"
LESS_THAN_THE_WINDOW = ("--timeout", "10s")


@pytest.fixture
def hccm(bed):
    for name in ("n1", "n2"):
        bed.add(name)
    return bed.hccm(web="")


@pytest.fixture
def short_window(monkeypatch):
    monkeypatch.setattr(WINDOW, 6)


def stays(hccm, command):
    """The targets when the command has confirmed, which must be the last word."""
    assert command.code == 0, command.err
    targets, updates = hccm.targets("web"), len(hccm.history["web"])
    last = hccm.history["web"][-1]
    until(lambda: not hccm.acting_late)
    assert all(later == last for later in hccm.history["web"][updates:])
    assert hccm.targets("web") == targets
    return targets


def test_a_drain_straight_after_an_undrain_is_confirmed_only_when_it_stays_out(bed, hccm, short_window):
    assert bed.run("drain", "n2").code == 0
    hccm.node_seconds = 2
    assert bed.run("undrain", "n2", "--no-wait").code == 0
    until(lambda: hccm.acting_late)
    assert stays(hccm, bed.run("drain", "n2")) == ["n1"]


def test_an_undrain_straight_after_a_drain_is_confirmed_only_when_it_stays_in(bed, hccm, short_window):
    hccm.node_seconds = 2
    assert bed.run("drain", "n2", "--no-wait").code == 0
    until(lambda: hccm.acting_late)
    assert stays(hccm, bed.run("undrain", "n2")) == ["n1", "n2"]


def test_a_node_that_has_just_joined_is_confirmed_only_when_it_stays_out(bed, hccm, short_window):
    service_exists = time.time()
    until(lambda: time.time() >= int(service_exists) + 1)  # Creation times are in whole seconds.
    hccm.node_seconds = 2
    for name in ("n3", "n4", "n5"):
        bed.add(name)
    until(lambda: hccm.acting_late)
    assert stays(hccm, bed.run("drain", "n3")) == ["n1", "n2", "n4", "n5"]


@pytest.mark.parametrize("command", ["drain", "undrain"])
def test_wrong_targets_that_hccm_will_not_mend_are_prompted_for(bed, hccm, command):
    if command == "drain":
        bed.kube.label("n2", {EXCLUDE: "true"})
        until(lambda: hccm.targets("web") == ["n1"])
    hccm.balancers["web"].targets ^= {bed.servers["n2"].id}
    result = bed.run(command, "n2", *LESS_THAN_THE_WINDOW)
    assert (result.code, bed.writes("services")) == (0, ["web"])
    assert hccm.targets("web") == (["n1"] if command == "drain" else ["n1", "n2"])


def test_a_drain_that_hccm_missed_is_prompted_for_once_the_window_is_over(bed, hccm, monkeypatch):
    monkeypatch.setattr(WINDOW, 2)
    hccm.deaf = True
    assert bed.run("drain", "n2", "--no-wait").code == 0
    until(lambda: hccm.ignored)
    hccm.deaf = False
    assert (bed.run("drain", "n2", "--timeout", "20s").code, hccm.targets("web")) == (0, ["n1"])


def test_a_command_that_may_not_prompt_says_why(bed, hccm):
    hccm.balancers["web"].ports += (22,)
    hccm.balancers["web"].targets.discard(bed.servers["n2"].id)
    result = bed.run("undrain", "n2", "--timeout", "0s", "-o", "json")
    assert (result.code, result.reasons, bed.writes("services")) == (1, ["PromptHeld", "TimedOut"], [])


def test_while_the_other_targets_health_is_unknown_the_advice_is_to_wait(bed, hccm):
    assert bed.run("drain", "n2").code == 0
    hccm.balancers["web"].unchecked = {bed.servers["n2"].id}
    assert bed.run("undrain", "n2").code == 0
    refusal = bed.run("drain", "n1")
    assert (refusal.code, "Wait a moment" in refusal.err, "pods" in refusal.err) == (1, True, False)
    hccm.balancers["web"].unchecked = set()
    assert bed.run("drain", "n1", *LESS_THAN_THE_WINDOW).code == 0


def test_a_tailscale_address_is_not_taken_for_a_robot_servers_target(bed):
    bed.add("n1")
    addresses = {"ExternalIP": "2001:db8::7", "InternalIP": "100.64.0.7"}
    bed.kube.add_node("robot", "hrobot://7", addresses=addresses)
    hccm = bed.hccm(web="")
    hccm.deaf, hccm.balancers["web"].ips = (
        True,
        ("192.0.2.7",),
    )  # Its main address, which the Node does not show.
    assert bed.run("drain", "robot", "--timeout", "0s", "-o", "json").reasons == ["TimedOut"]
    hccm.balancers["web"].ips = ()
    assert bed.run("drain", "robot", *LESS_THAN_THE_WINDOW).code == 0


def test_a_rolling_drain_never_waits_for_the_window_and_prompts_nothing(bed, hccm):
    hccm.node_seconds = 0.3
    bed.add("n3")
    until(lambda: "n3" in hccm.targets("web"))
    for name in ("n3", "n1", "n2", "n2"):
        for command in ("drain", "undrain"):
            assert bed.run(command, name, *LESS_THAN_THE_WINDOW).code == 0
            assert "TargetsPending" not in bed.run("status").out
    assert bed.writes("services") == []


def test_a_drain_does_not_wait_for_a_prompt_that_has_landed(bed):
    for name in ("n1", "n2", "n3"):
        bed.add(name, {"lp.pool": "web"})
    bed.sync()
    hccm = bed.hccm(web="pool=web")
    bed.servers["n3"].labels = {}
    assert (bed.sync().reasons, bed.writes("services")) == ([], ["web"])
    for command, targets in (("drain", ["n1"]), ("undrain", ["n1", "n2"])):
        assert (bed.run(command, "n2", *LESS_THAN_THE_WINDOW).code, hccm.targets("web")) == (0, targets)
        assert "TargetsPending" not in bed.run("status").out


def test_nothing_is_pending_after_a_pass_lifts_an_exclusion_that_had_landed(bed, hccm):
    for labels, targets in (({"lp/exclude-lb": "true"}, ["n1"]), ({}, ["n1", "n2"])):
        bed.servers["n2"].labels = labels
        assert (bed.sync().reasons, hccm.targets("web")) == ([], targets)
        assert "TargetsPending" not in bed.run("status").out
    assert bed.run("drain", "n1", *LESS_THAN_THE_WINDOW).code == 0


def test_load_balancers_that_cannot_be_read_show_nothing_to_have_landed(bed, hccm):
    bed.servers["n2"].labels = {"lp/exclude-lb": "true"}
    bed.sync()
    hccm.deaf, bed.servers["n2"].labels = True, {}
    hccm.balancers["web"].targets.add(bed.servers["n2"].id)  # As if the exclusion were still on its way.
    bed.hetzner.fault = lambda request: 403 if request.path == "/load_balancers" else None
    bed.run("sync")
    bed.hetzner.fault = None
    assert bed.kube.having(EXCLUDE) == []
    assert bed.run("drain", "n1", "--no-wait", "-o", "json").reasons == ["LastTarget"]


@pytest.mark.parametrize("change", ["lifted with kubectl", "registers anew", "excluded with kubectl"])
def test_a_node_that_is_changed_back_during_the_wait_is_not_confirmed(bed, hccm, change):
    """The targets are right for the moment, but HCCM is about to change them back."""
    command = "undrain" if change == "excluded with kubectl" else "drain"
    if command == "undrain":
        assert bed.run("drain", "n2").code == 0
    hccm.deaf = True
    server = bed.servers["n2"]

    def change_back_before_the_first_look(method, path):
        if method == "GET" and "/leases" in path and bool(bed.kube.having(EXCLUDE)) == (command == "drain"):
            if change == "registers anew":
                bed.kube.delete_node("n2")
                bed.kube.add_node("n2", f"hcloud://{server.id}")
            else:
                bed.kube.label("n2", {EXCLUDE: "true" if command == "undrain" else None})
            hccm.balancers["web"].targets ^= {server.id}

    bed.proxy().fault = change_back_before_the_first_look
    result = bed.run(command, "n2", "--timeout", "0s")
    assert (result.code, "someone else changed it" in result.err) == (1, True), result


@pytest.mark.parametrize(("command", "code"), [(["sync"], 0), (["drain", "n2"], 1)])
def test_what_was_written_is_reported_when_another_config_is_installed_during_the_wait(bed, command, code):
    bed.add("n1", labels={"pool": "web"})
    bed.add("n2", {"lp.pool": "web"})
    bed.install("{}")
    bed.configure("{}")
    bed.hccm(web="pool=web").deaf = True

    def install_another(method, path):
        if method == "PATCH" and "/nodes/" in path:
            bed.install("policy: {maxDisrupted: 1}")

    bed.proxy().fault = install_another
    result = bed.run(*command, "-o", "json")
    assert result.code == code, result.err
    assert [
        change["node"] for change in result.json["changes"] if change["applied"] and change.get("node")
    ] == ["n2"]
