"""Compares each plan with what Kubernetes did.

A change that passed, and then stopped a pod or took a workload's last Node, is a miss. But the scheduler is greedy and
breaks ties at random, so one restart can start fewer pods than another. A case where a restart disagrees with the plan
is therefore played again. If it then agrees even once, the scheduler's own choices decide that case, which is counted
apart. So is a restart that ends just as badly without the change. Any other disagreement is a miss, or a needless hold.

The rule makes two exceptions on purpose, and these are counted apart too. It lets a pod below priority zero be
preempted, and it does not count on preemption to win a place back from a DaemonSet.
"""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from tests.judge.cases import make_case
from tests.judge.cluster import start_cluster
from tests.judge.stage import ANY_ROOM
from tests.judge.trial import Outcome, Trial

IN_TURN = "t"
REPLAYS = ("v0", "v1", f"{IN_TURN}0", f"{IN_TURN}1")
"""Two of the copies restart one workload after another, since at once the same controller tends to come first."""
CONTROL = "u"
CONTROLS = (CONTROL, CONTROL + IN_TURN)
"""The copies that are played without their change."""


class Verdict(StrEnum):
    HELD = "harmful, and held"
    PASSED = "harmless, and passed"
    HELD_BY_CHANCE = "held, and harmful in some plays"
    PASSED_BY_CHANCE = "passed, and harmful in some plays"
    PASSED_AS_SPARE = "passed, and preempted only pods with a priority below zero"
    HELD_THOUGH_SAVED = "held, and harmless only through preemption"
    NEEDLESS = "harmless, but held"
    MISSED = "harmful, but passed"
    MISCOUNTED = "the plan's number of stopped pods was wrong"


@dataclass
class Play:
    outcome: Outcome
    recovered: Outcome | None
    """The same case with its cordoned and dead Nodes back. A restart that starts fewer pods counts in either."""

    @property
    def views(self):
        return [self.outcome, self.recovered] if self.recovered else [self.outcome]

    @property
    def stopped(self):
        """A DaemonSet may lose pods, if as many start at once. A pod below priority zero is there to be preempted."""
        outcome = self.outcome
        moved = outcome.daemon_sets - (outcome.before - outcome.at_once).keys()
        return (outcome.removed.keys() - moved) | (outcome.preempted.keys() - outcome.spare)

    @property
    def harmed(self):
        return self.stopped.union(*(view.before - view.after for view in self.views))

    @property
    def is_held_for_another(self):
        """Cases share a plan and nothing else, so harm in one must never hold another's change."""
        return self.outcome.held and not any(entry["harmed"] for entry in self.outcome.said)

    @property
    def miscounted(self):
        """Among pods of equal priority, the scheduler's choice of victims cannot be foreseen.

        A plan also counts the pods that would be preempted on a Node once it is back.
        """
        outcome = self.outcome
        said = Counter({entry["name"]: entry["podsStopped"] for entry in outcome.said})
        too_many = said - outcome.removed - outcome.preempted
        may_preempt = outcome.has_arrival or any(view.preempted for view in self.views)
        return bool(outcome.removed - said or (too_many and not may_preempt))


def judge(seeds, folder):
    """Each seed's verdict and first play, on a control plane of their own."""
    with start_cluster(folder) as cluster:
        first = {seed: plays[0] for seed, plays in _play(cluster, seeds, [""]).items()}
        verdicts = {seed: _plain_verdict(play) for seed, play in first.items()}
        if disputed := [seed for seed in seeds if not verdicts[seed]]:
            for seed, plays in _play(cluster, disputed, [*REPLAYS, *CONTROLS]).items():
                decide = _verdict_on_hold if first[seed].outcome.held else _verdict_on_pass
                verdicts[seed] = decide(first[seed], plays[: len(REPLAYS)], plays[len(REPLAYS) :])
    return {seed: (verdicts[seed], first[seed]) for seed in seeds}


def _play(cluster, seeds, copies):
    cases = []
    for seed in seeds:
        for copy in copies:
            cases.append(make_case(seed, copy))
            if any(node.trouble for node in cases[-1].nodes):
                cases.append(make_case(seed, f"{copy}r"))
                for node in cases[-1].nodes:
                    node.trouble = ""
    for case in cases:
        case.restarts_in_turn = IN_TURN in case.name
        if CONTROL in case.name:
            for node in case.nodes:
                node.after = node.before
    outcomes = Trial(cluster, cases).run()
    return {
        seed: [Play(outcomes[f"c{seed}{copy}"], outcomes.get(f"c{seed}{copy}r")) for copy in copies]
        for seed in seeds
    }


def _plain_verdict(play):
    """None if it takes more plays to tell."""
    held = play.outcome.held
    if play.is_held_for_another:
        return Verdict.MISSED if play.harmed else Verdict.NEEDLESS
    has_no_node = any(name.startswith(ANY_ROOM) for name in play.harmed)
    if not held and (play.stopped or has_no_node):
        return Verdict.MISSED
    if play.miscounted:
        return Verdict.MISCOUNTED
    if held:
        return Verdict.HELD if play.harmed else None
    if play.harmed:
        return None
    return Verdict.PASSED_AS_SPARE if play.outcome.preempted else Verdict.PASSED


def _verdict_on_hold(first, replays, controls):
    """It was held, and its first play showed no harm."""
    pairs = [pair for control in controls for pair in zip(first.views, control.views, strict=True)]
    more_start_without = any(
        _real(unchanged.after) - view.after or (unchanged.midway - view.midway).keys() & view.daemon_sets
        for view, unchanged in pairs
    )
    if more_start_without or any(play.harmed for play in replays):
        return Verdict.HELD_BY_CHANCE
    is_saved = any(view.arrival_gave_way for play in (first, *replays) for view in play.views)
    return Verdict.HELD_THOUGH_SAVED if is_saved else Verdict.NEEDLESS


def _verdict_on_pass(first, replays, controls):
    """It passed, and its first restart started fewer pods. Only the control that restarts in the same way counts."""
    control = controls[0]
    for view, unchanged, *others in zip(first.views, control.views, *(p.views for p in replays), strict=True):
        short = view.before - view.after
        can_go_well = any(_real(view.before) <= other.after for other in others)
        happens_anyway = all(unchanged.after[name] <= view.after[name] for name in short)
        # The recovered copy has its pods in other places. It was held, and so is this case with some placements.
        is_placed_otherwise = view.held and any(play.outcome.held for play in replays)
        if not (can_go_well or happens_anyway or is_placed_otherwise):
            return Verdict.MISSED
    return Verdict.PASSED_BY_CHANCE


def _real(started):
    """Without the guests that need no room, which a workload has only in the plays where it has no pod."""
    return Counter({name: number for name, number in started.items() if not name.startswith(ANY_ROOM)})
