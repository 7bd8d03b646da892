"""`make soak`."""

import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.soak.faults import ALL
from tests.soak.running import soak
from tests.soak.sabotage import SABOTAGE
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane


def passes(seed, seconds, sabotage=None):
    """With sabotage, to pass is to be caught by the check of that rule."""
    folder = Path(tempfile.mkdtemp(prefix="labelprop-soak-"))
    print(f"seed {seed}{f', {sabotage} broken on purpose' if sabotage else ''}: ", end="", flush=True)
    with ControlPlane(folder) as plane, Bed(plane, folder) as bed:
        if sabotage:
            broken, story = soak(bed, seed, 5 if sabotage == "convergence" else 60, (), sabotage, patience=20)
        else:
            broken, story = soak(bed, seed, seconds, ALL)
    if sabotage in broken if sabotage else not broken:
        print(f"caught: {broken[sabotage].splitlines()[-1][-100:]}" if sabotage else f"passed. {story}")
        shutil.rmtree(folder)
        return True
    print(f'FAILED. {story}\nThe logs are in {folder}. To repeat it: make soak ARGS="--seed {seed}"')
    for rule, detail in broken.items():
        print(f"  {rule}: {detail}")
    return False


parser = argparse.ArgumentParser("make soak")
parser.add_argument("--seed", type=int, nargs="+", default=[random.randrange(10**6)], help="one run for each")
parser.add_argument("--seconds", type=int, default=180, help="of faults, before the cluster must converge")
parser.add_argument(
    "--sabotage", action="store_true", help="break each rule in turn, and expect to be caught"
)
options = parser.parse_args()
rules = SABOTAGE if options.sabotage else [None]
results = [passes(seed, options.seconds, rule) for seed in options.seed for rule in rules]
sys.exit(not all(results))
