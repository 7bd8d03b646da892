"""The gate's page says which misspelt taints keep a Node gated, and which do not."""

import re

import pytest

from labelprop.model.config import Config
from labelprop.model.keys import GATE, Key
from labelprop.model.objects import Fleet, Node, Server, Taint
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.planner import make_plan
from tests.docs.pages import GUIDES

KEEPING, _, LIFTING = GUIDES["startup-gate"].read_text().partition("Other slips lift the gate")


@pytest.mark.parametrize(("text", "stays_gated"), [(KEEPING, True), (LIFTING, False)], ids=["keep", "lift"])
def test_each_slip_does_to_the_gate_what_the_page_says(text, stays_gated):
    slips = re.findall(r"`(\w\w[-.]nosched\S+?)`", text)
    assert slips
    nodes = {"a": Node("a", "hcloud://1", {}, taints=(Taint(Key(GATE, "NoSchedule"), ""),))}
    for slip in slips:
        plan = make_plan(Snapshot(Config(), 0, nodes, Fleet({1: Server(1, "a", {slip: "db"})})))
        assert (nodes | plan.nodes_after(nodes))["a"].gated == stays_gated, slip
