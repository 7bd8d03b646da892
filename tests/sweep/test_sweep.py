"""To repeat one trial, and see its requests and output:

SWEEP_AT="PATCH nodes/a #1" pytest -m long tests/sweep -k drain-frozen
"""

import os
import random
from collections import defaultdict

import pytest

from tests.sweep.cluster import Cluster
from tests.sweep.scenes import SCENES
from tests.sweep.trial import Trial
from tests.sweep.ways import WAYS

SEED = 23
ONLY_AT = os.environ.get("SWEEP_AT")


def clean_run(cluster, scene):
    trial = Trial(cluster, scene)
    run = trial.uninterrupted("the command", scene.command)
    assert run.code == 0, trial.transcript()
    return run.requests


def under_the_lease(requests):
    is_held = False
    for request in requests:
        if request.is_for_the_lease and request.method != "GET":
            is_held = bool(request.holder)
        elif is_held:
            yield request.name


def sweep(cluster, scene, trials):
    """Fails with each fault and the trials that met it. Returns how many trials reached their request."""
    found = defaultdict(list)
    reached = 0
    for way, at in trials:
        trial = Trial(cluster, scene)
        reached += trial.interrupted(WAYS[way](at))
        if ONLY_AT or any(fault not in found for fault in trial.faults):
            print(f"=== {way} at {at}: {trial.faults}\n{trial.transcript()}")
        for fault in trial.faults:
            found[fault].append(f"{way} at {at}")
    print(f"{reached} of {len(trials)} trials reached their request")
    if found:
        pytest.fail("\n".join(f"{fault}\n    {'; '.join(at)}" for fault, at in found.items()), pytrace=False)
    return reached


@pytest.mark.parametrize(
    ("name", "ways"),
    [
        ("sync", ["cut_off"]),
        ("same_server", ["frozen"]),
        ("push", ["killed", "failed"]),
        ("drain", ["late"]),
        ("release", ["deleted"]),
    ],
)
def test_a_command_breaks_nothing_when_it_is_interrupted_while_it_writes(bed, name, ways):
    scene = SCENES[name]
    cluster = Cluster(bed, scene.arrange)
    requests = clean_run(cluster, scene)
    writing = sorted(under_the_lease(requests))
    trials = [(way, random.Random(f"{SEED} {name} {way}").choice(writing)) for way in ways]
    assert sweep(cluster, scene, trials) == len(trials)


@pytest.mark.long
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SCENES)
def test_a_command_breaks_nothing_at_whichever_request_it_is_interrupted(bed, name, way):
    scene = SCENES[name]
    cluster = Cluster(bed, scene.arrange)
    requests = [ONLY_AT] if ONLY_AT else [request.name for request in clean_run(cluster, scene)]
    reached = sweep(cluster, scene, [(way, at) for at in requests])
    # How often the Lease is renewed differs from run to run.
    assert reached >= len([at for at in requests if not at.startswith("PUT leases")])


@pytest.mark.long
@pytest.mark.parametrize("name", SCENES)
def test_a_rival_is_harmless_alone_and_stands_in_its_commands_way(bed, name):
    scene = SCENES[name]
    trial = Trial(Cluster(bed, scene.arrange), scene)
    assert trial.uninterrupted("the rival", scene.rival).code == 0, trial.transcript()
    code = trial.uninterrupted("the command", scene.command).code
    assert code == (0 if scene.both_can_win else 1), trial.transcript()
    assert trial.faults == []
