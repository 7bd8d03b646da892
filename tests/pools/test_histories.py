"""Searches random histories of a pool for a broken promise. A failure prints its seed and its steps."""

from collections import Counter

import pytest

from labelprop.commands.edit.hand_edits import Standing
from tests.pools.clusters import Planned, Real
from tests.pools.history import History
from tests.pools.oracle import Broken

STEPS = 20
QUICK = range(120)
SEEN = (
    "listed as HandEdit",
    "listed as EditOvertaken",
    "edits that a hold keeps",
    "strays",
    "exclusions spared",
    "pushes cut short",
    "labels run again",
)


def search(seeds):
    return sum((History(seed, Planned()).play(STEPS).oracle.counts for seed in seeds), Counter())


@pytest.mark.parametrize(
    "seeds",
    [QUICK, *(pytest.param(range(n, n + 1000), marks=pytest.mark.long) for n in (1000, 2000))],
    ids=lambda seeds: f"seeds-from-{seeds.start}",
)
def test_push_keeps_its_promises_in_every_history(seeds):
    counts = search(seeds)
    print(*sorted(counts.items()), sep="\n")
    assert [what for what in SEEN if not counts[what]] == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "stand_in", "promise"),
    [
        ("standing_edits", lambda names, _: dict.fromkeys(names, Standing({})), "hand edits stay"),
        ("strays_on", lambda *_: [], "strays are named"),
        ("_from_server_labels", lambda *_: (), "Nodes match the file"),
    ],
    ids=["hand edits", "strays", "finishing"],
)
def test_the_search_notices_a_rule_that_is_taken_out(monkeypatch, name, stand_in, promise):
    monkeypatch.setattr(f"labelprop.commands.edit.pool.{name}", stand_in)
    with pytest.raises(Broken, match=promise):
        search(QUICK)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 9))])
def test_the_real_commands_play_a_history_as_the_planner_does(bed, seed):
    planned, real = (History(seed, where, is_steady=True).play(STEPS) for where in (Planned(), Real(bed)))
    assert real.log == planned.log
    assert real.cluster.servers() == planned.cluster.servers()
    assert keys_on(real.cluster) == keys_on(planned.cluster)


def keys_on(cluster):
    return {name: (node.keys, node.owned) for name, node in cluster.nodes().items()}
