"""`make judge`. It prints each case's verdict as its batch ends, with the play if plan and cluster disagreed."""

import argparse
import sys
import tempfile
import time
from collections import Counter

from tests.judge.cases import seeds_from
from tests.judge.verdicts import Verdict, judge

MOST_NEEDLESS = 0.01

parser = argparse.ArgumentParser("make judge")
parser.add_argument("--cases", type=int, default=1000)
parser.add_argument("--first-seed", type=int, default=1000)
parser.add_argument("--seeds", type=int, nargs="+", help="play only these")
parser.add_argument("--batch", type=int, default=60, help="how many cases share a cluster")
options = parser.parse_args()

seeds = options.seeds or seeds_from(options.first_seed, options.cases)
totals = Counter()
started = time.monotonic()
for start in range(0, len(seeds), options.batch):
    with tempfile.TemporaryDirectory() as folder:
        for seed, (verdict, play) in judge(seeds[start : start + options.batch], folder).items():
            totals[verdict] += 1
            details = "" if verdict in (Verdict.HELD, Verdict.PASSED) else f": {play}"
            print(f"seed {seed}: {verdict}{details}")
    print(f"{totals.total()} cases in {time.monotonic() - started:.0f} s")
    for verdict in Verdict:
        print(f"  {totals[verdict]:5} {verdict}", flush=True)

harmless = totals[Verdict.PASSED] + totals[Verdict.NEEDLESS]
is_wrong = totals[Verdict.MISSED] or totals[Verdict.MISCOUNTED]
sys.exit(bool(is_wrong or totals[Verdict.NEEDLESS] > MOST_NEEDLESS * harmless))
