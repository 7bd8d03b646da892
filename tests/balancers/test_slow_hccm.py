"""HCCM acts on a prompt seconds later, from the Nodes as they were. No command may be fooled by that."""

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until


@pytest.fixture
def hccm(bed):
    """n1 and n3 are the targets, and n2 is not selected. No pass of a controller comes to the rescue."""
    bed.configure("schedule: {interval: 1h}\n")
    for name in ("n1", "n2", "n3"):
        bed.add(name, labels={} if name == "n2" else {"edge": "yes"})
    model = bed.hccm(web="edge=yes")
    model.port_seconds = 3
    return model


def flap(bed, hccm, name):
    """Returns while HCCM is working on the prompt that was sent without this Node."""
    bed.kube.label(name, {"edge": None})
    until(lambda: hccm.updating_ports)
    bed.kube.label(name, {"edge": "yes"})


def test_a_drain_is_not_confirmed_while_an_earlier_prompt_can_undo_it(bed, hccm, monkeypatch):
    monkeypatch.setattr("labelprop.balancers.landing.LANDS_WITHIN", 8)
    bed.servers["n2"].labels = {"lp.edge": "yes"}
    bed.process("sync")
    until(lambda: hccm.updating_ports)
    assert bed.run("drain", "n2").code == 0
    assert "n2" not in hccm.targets("web")
    until(lambda: not hccm.updating_ports)
    assert hccm.targets("web") == ["n1", "n3"]


def test_a_label_that_is_put_straight_back_gets_its_target_back_at_once(bed, hccm):
    bed.controller().started()
    flap(bed, hccm, "n1")
    until(lambda: {bed.servers["n3"].id} in hccm.history["web"])
    until(lambda: hccm.targets("web") == ["n1", "n3"], timeout=25)


def test_a_node_that_a_prompt_may_yet_remove_does_not_count_as_remaining(bed, hccm):
    replica = bed.controller().started()
    flap(bed, hccm, "n1")
    replica.terminate()
    result = bed.run("drain", "n3", "--no-wait", "-o", "json")
    assert (result.reasons, bed.kube.having(EXCLUDE)) == (["LastTarget"], [])
