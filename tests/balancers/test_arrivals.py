"""A Node that is expected, and is no target yet, may be on its way in. `drain` waits for it, whatever the cause."""

import json
import re
import time

import pytest

from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.waiting import until

WINDOW = "labelprop.balancers.landing.LANDS_WITHIN"
AT_ONCE = ("--timeout", "0s", "-o", "json")


@pytest.fixture
def hccm(bed):
    """n1 is the target. n2 is expected too, and HCCM has not added it. No join is recent enough to explain that."""
    bed.add("n1")
    bed.add("n2")
    model = bed.hccm(web="")
    model.balancers["web"].targets.discard(bed.servers["n2"].id)
    return model


def test_a_node_whose_exclusion_was_lifted_with_kubectl_is_confirmed_once_it_has_come_and_gone(bed, hccm):
    hccm.deaf = True
    for value in ("true", None):
        bed.kube.label("n2", {EXCLUDE: value})
    for reasons in (["TimedOut"], ["TimedOut"], []):  # On its way, a target, and gone.
        assert bed.run("drain", "n2", *AT_ONCE).reasons == reasons
        hccm.balancers["web"].targets ^= {bed.servers["n2"].id}


def test_a_node_that_arrives_and_stays_is_prompted_away(bed, hccm, monkeypatch):
    monkeypatch.setattr(WINDOW, 4)
    hccm.port_seconds = 2
    bed.kube.annotate_service("web", {"edited": "by its owner"})
    until(lambda: hccm.updating_ports)
    hccm.port_seconds = 0
    result = bed.run("drain", "n2", "--timeout", "30s")
    until(lambda: not hccm.updating_ports)
    assert (result.code, hccm.targets("web"), bed.writes("services")) == (0, ["n1"], ["web"])


@pytest.mark.parametrize("first", [["drain", "n2", "--no-wait"], ["drain", "n2", *AT_ONCE], ["sync"]])
def test_a_later_drain_goes_on_waiting_until_the_targets_have_stood_still(bed, hccm, monkeypatch, first):
    hccm.deaf = True
    bed.servers["n2"].labels = {"lp/exclude-lb": "true"} if first == ["sync"] else {}
    bed.run(*first)
    waiting = bed.run("drain", "n2", *AT_ONCE)
    assert (waiting.code, waiting.reasons, "unconfirmed" in waiting.err) == (1, ["TimedOut"], True)
    monkeypatch.setattr(WINDOW, 1)
    until(lambda: bed.run("drain", "n2", *AT_ONCE).code == 0)


def test_targets_that_change_start_the_wait_again(bed, hccm, monkeypatch):
    bed.add("n3")
    until(lambda: len(hccm.targets("web")) == 3)
    hccm.deaf, hccm.balancers["web"].targets = True, {bed.servers["n1"].id}
    assert bed.run("drain", "n2", "--no-wait").code == 0
    monkeypatch.setattr(WINDOW, 1)
    bed.kube.set_memory(re.sub(r"\b\d{10}\b", lambda at: str(int(at[0]) - 40), json.dumps(bed.kube.memory())))
    hccm.balancers["web"].targets.add(bed.servers["n3"].id)
    assert bed.run("drain", "n2", *AT_ONCE).reasons == ["TimedOut"]
    until(lambda: bed.run("drain", "n2", *AT_ONCE).code == 0)


@pytest.mark.parametrize(("drained", "reasons"), [(["n3"], []), (["n2", "n3"], ["TimedOut"])])
def test_a_full_load_balancer_has_room_only_once_a_target_leaves(bed, drained, reasons):
    for name in ("n1", "n2", "n3"):
        bed.add(name)
    hccm = bed.hccm(web="")
    balancer = hccm.balancers["web"]
    hccm.deaf, balancer.max_targets = True, 2
    balancer.targets = {bed.servers[name].id for name in ("n1", "n2")}
    assert bed.run("drain", *drained, "--no-wait").code == 0
    balancer.targets -= {bed.servers[name].id for name in drained}
    assert bed.run("drain", "n3", *AT_ONCE).reasons == reasons


@pytest.mark.parametrize("labels", [{}, {EXCLUDE: "true"}], ids=["in rotation", "excluded already"])
def test_a_service_that_is_being_set_up_may_get_any_node(bed, monkeypatch, labels):
    bed.add("n1")
    bed.add("n2", labels=labels)
    bed.kube.add_service("new")
    assert "TimedOut" in bed.run("drain", "n2", *AT_ONCE).reasons
    monkeypatch.setattr(WINDOW, 1)
    until(lambda: bed.run("drain", "n2", *AT_ONCE).code == 0)


@pytest.mark.parametrize(("target", "reason"), [("n1", "TimedOut"), ("gated", "LastTarget")])
def test_the_gate_does_not_keep_hccm_from_adding_a_node_so_its_drain_is_like_any_other(bed, target, reason):
    bed.add("n1")
    bed.add("gated", taints=[GATE])
    hccm = bed.hccm(web="")
    hccm.deaf, hccm.balancers["web"].targets = True, {bed.servers[target].id}
    assert bed.run("drain", "gated", *AT_ONCE).reasons == [reason]


def test_a_new_node_that_was_excluded_as_it_lost_the_gate_may_still_arrive(bed, hccm, monkeypatch):
    hccm.deaf = True
    service_exists = time.time()
    until(lambda: time.time() >= int(service_exists) + 1)  # Creation times are in whole seconds.
    bed.add("new", {"lp/exclude-lb": "true"}, taints=[GATE])
    bed.configure("loadBalancers: {enabled: false}")
    bed.sync()
    assert bed.run("drain", "new", *AT_ONCE).reasons == ["TimedOut"]
    monkeypatch.setattr(WINDOW, 0)
    assert bed.run("drain", "new", *AT_ONCE).code == 0
