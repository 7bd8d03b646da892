"""A dozen cases. `make judge` runs a thousand."""

from collections import Counter

from tests.judge.cases import seeds_from
from tests.judge.verdicts import Verdict, judge


def test_a_change_is_held_when_kubernetes_would_stop_a_pod_or_start_fewer(tmp_path):
    judged = judge(seeds_from(0, 12), tmp_path)

    wrong = (Verdict.MISSED, Verdict.NEEDLESS, Verdict.MISCOUNTED)
    assert {seed: entry for seed, entry in judged.items() if entry[0] in wrong} == {}
    totals = Counter(verdict for verdict, _ in judged.values())
    assert totals[Verdict.HELD] >= 3
    assert totals[Verdict.PASSED] >= 3
