"""`make soak`."""

import argparse
import compileall
import random
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from tests.soak.faults import ALL
from tests.soak.running import soak
from tests.soak.sabotage import SABOTAGE
from tests.testbed.bed import OFFLINE, Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.forking import forking
from tests.testbed.replica import process_environment


def forker():
    """On a busy machine, a command that starts from scratch can miss the fault that waits for it."""
    return forking(process_environment(OFFLINE)) if sys.platform == "linux" else nullcontext()


def passes(seed, seconds, lanes, sabotage=None):
    """With sabotage, to pass is to be caught by the check of that rule."""
    folder = Path(tempfile.mkdtemp(prefix="labelprop-soak-"))
    print(f"seed {seed}{f', {sabotage} broken on purpose' if sabotage else ''}: ", end="", flush=True)
    rule = SABOTAGE[sabotage].caught_by if sabotage else None
    with forker() as program, ControlPlane(folder) as plane, Bed(plane, folder, forker=program) as bed:
        if sabotage:
            seconds, lanes = 5 if rule == "convergence" else 120, {SABOTAGE[sabotage].needs: 3}
            broken, story = soak(bed, seed, seconds, lanes, sabotage, patience=15)
        else:
            broken, story = soak(bed, seed, seconds, lanes)
    if rule in broken if sabotage else not broken:
        print(f"caught: {broken[rule].splitlines()[0][:150]}" if sabotage else f"passed. {story}")
        shutil.rmtree(folder)
        return True
    print(f"FAILED. {story}\nThe logs are in {folder}. To repeat it, use the same options with --seed {seed}")
    for name, detail in broken.items():
        print(f"  {name}: {detail}")
    return False


parser = argparse.ArgumentParser("make soak")
parser.add_argument("--seed", type=int, nargs="+", default=[random.randrange(10**6)], help="one run for each")
parser.add_argument("--seconds", type=int, default=180, help="of faults, before the cluster must converge")
parser.add_argument(
    "--faults",
    nargs="+",
    choices=[kind for kinds in ALL for kind in kinds],
    metavar="FAULT",
    help="only these, with little quiet time between them: %(choices)s",
)
parser.add_argument(
    "--sabotage",
    nargs="*",
    choices=SABOTAGE,
    help="break these rules in turn, or all, and expect to be caught",
)
options = parser.parse_args()
compileall.compile_dir("labelprop", quiet=1)  # Or each of the many commands might compile it again.
rules = [None] if options.sabotage is None else options.sabotage or SABOTAGE
lanes = {tuple(options.faults): 3} if options.faults else ALL
results = [passes(seed, options.seconds, lanes, rule) for seed in options.seed for rule in rules]
sys.exit(not all(results))
