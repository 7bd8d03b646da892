"""`make judge`."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.judge.cases import make_case
from tests.judge.trial import Trial, worth_listing
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane

BATCH = 100

parser = argparse.ArgumentParser("make judge")
parser.add_argument("--cases", type=int, default=1000)
parser.add_argument("--first-seed", type=int, default=1000)
options = parser.parse_args()

seeds = range(options.first_seed, options.first_seed + options.cases)
totals = Counter()
for start in range(0, len(seeds), BATCH):
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder) as plane:
        plane.start_controllers()
        with Bed(plane, Path(folder)) as bed:
            planned, happened = Trial(bed, [make_case(seed) for seed in seeds[start : start + BATCH]]).run(
                "warn"
            )
    listed = worth_listing(happened)
    for name in sorted(name for name in {*planned, *listed} if planned.get(name) != listed.get(name)):
        print(f"{name}: the plan said {planned.get(name)}, and Kubernetes did {happened[name]}")
        totals["disagreements"] += 1
    totals["workloads"] += len(happened)
    for figure in ("harmed", "podsStopped", "podsAtRisk"):
        totals[figure] += sum(figures[figure] for figures in happened.values())
    print(
        f"{min(start + BATCH, len(seeds))} cases, {totals['disagreements']} disagreements: {dict(totals)}",
        flush=True,
    )
sys.exit(bool(totals["disagreements"]))
