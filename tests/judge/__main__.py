"""`make judge`."""

import argparse
import sys
import tempfile
import time
from collections import Counter

from tests.judge.cases import seeds_from
from tests.judge.verdicts import Verdict, judge

BATCH = 125
MOST_NEEDLESS = 0.02

parser = argparse.ArgumentParser("make judge")
parser.add_argument("--cases", type=int, default=1000)
parser.add_argument("--first-seed", type=int, default=1000)
options = parser.parse_args()

seeds = seeds_from(options.first_seed, options.cases)
totals = Counter()
started = time.monotonic()
for start in range(0, len(seeds), BATCH):
    with tempfile.TemporaryDirectory() as folder:
        for seed, (verdict, play) in judge(seeds[start : start + BATCH], folder).items():
            totals[verdict] += 1
            if verdict not in (Verdict.HELD, Verdict.PASSED):
                print(f"seed {seed}: {verdict}: {play}")
    print(f"{totals.total()} cases in {time.monotonic() - started:.0f} s")
    for verdict in Verdict:
        print(f"  {totals[verdict]:5} {verdict}", flush=True)

harmless = totals[Verdict.PASSED] + totals[Verdict.NEEDLESS]
is_wrong = totals[Verdict.MISSED] or totals[Verdict.MISCOUNTED]
sys.exit(bool(is_wrong or totals[Verdict.NEEDLESS] > MOST_NEEDLESS * harmless))
