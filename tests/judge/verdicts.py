"""Compares each plan with what Kubernetes did.

The scheduler is greedy and breaks ties at random, so one restart can start fewer pods than another. A case where it
disagrees with the plan is therefore played again. If it then agrees even once, its own choices decide that case, which
is counted apart. The same goes for a restart that ends just as badly without the change. Any other disagreement is a
miss, or a needless hold.
"""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from tests.judge.cases import make_case
from tests.judge.trial import CONTROLLERS, Outcome, Trial
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane

REPLAYS = ("v0", "v1", "v2", "v3")
CONTROL = "u"
"""The copy that is played without its change."""


class Verdict(StrEnum):
    HELD = "harmful, and held"
    PASSED = "harmless, and passed"
    HELD_BY_CHANCE = "held, and harmful in some plays"
    PASSED_BY_CHANCE = "passed, and harmful in some plays"
    NEEDLESS = "harmless, but held"
    MISSED = "harmful, but passed"
    MISCOUNTED = "the plan's number of stopped pods was wrong"


@dataclass
class Play:
    outcome: Outcome
    recovered: Outcome | None
    """The same case with its cordoned and dead Nodes back. Harm in either counts."""

    @property
    def harmed(self):
        return self.outcome.harmed or bool(self.recovered and self.recovered.harmed)

    @property
    def agrees(self):
        return self.outcome.held == self.harmed


def judge(seeds, folder):
    """Each seed's verdict and first play, on a control plane of their own."""
    with ControlPlane(folder, {"GOGC": "400"}).with_quick_tls() as plane:
        plane.start_controllers(CONTROLLERS)
        with Bed(plane, Path(folder)) as bed:
            first = _play(bed, seeds, [""])
            disputed = [seed for seed in seeds if not first[seed][0].agrees]
            again = _play(bed, disputed, [*REPLAYS, CONTROL]) if disputed else {}
    return {seed: (_verdict(first[seed][0], again.get(seed, [])), first[seed][0]) for seed in seeds}


def _play(bed, seeds, copies):
    cases = []
    for seed in seeds:
        for copy in copies:
            cases.append(make_case(seed, copy))
            if any(node.trouble for node in cases[-1].nodes):
                cases.append(make_case(seed, f"{copy}r"))
                for node in cases[-1].nodes:
                    node.trouble = ""
    for node in (node for case in cases if case.name.endswith(CONTROL) for node in case.nodes):
        node.after = node.before
    outcomes = Trial(bed, cases).run()
    return {
        seed: [Play(outcomes[f"c{seed}{copy}"], outcomes.get(f"c{seed}{copy}r")) for copy in copies]
        for seed in seeds
    }


def _verdict(first, again):
    held = first.outcome.held
    if first.outcome.miscounted:
        return Verdict.MISCOUNTED
    if first.agrees:
        return Verdict.HELD if held else Verdict.PASSED
    *replays, control = again
    happens_anyway = control.outcome.harmed and control.outcome.after == first.outcome.after
    if any(play.harmed == held for play in replays) or (happens_anyway and not held):
        return Verdict.HELD_BY_CHANCE if held else Verdict.PASSED_BY_CHANCE
    return Verdict.NEEDLESS if held else Verdict.MISSED
