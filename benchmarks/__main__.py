"""`make bench`."""

import argparse
import compileall
import os
import platform
import re
import time
from pathlib import Path

from benchmarks.balancers import balancers
from benchmarks.commands import label, tick
from benchmarks.config_edit import config_edit
from benchmarks.controller import memory, run
from benchmarks.delays import delays
from benchmarks.features import features, groups
from benchmarks.joins import joins
from benchmarks.offline import encode
from benchmarks.one_pass import sync
from benchmarks.workloads import workloads

PARTS = {
    part.__name__: part
    for part in (
        encode,
        tick,
        label,
        sync,
        groups,
        features,
        joins,
        delays,
        run,
        balancers,
        memory,
        workloads,
        config_edit,
    )
}

parser = argparse.ArgumentParser("make bench", description="All parts take about 45 minutes on two cores.")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--sizes", nargs="+", type=int, default=[100, 500, 5000], metavar="NODES")
parser.add_argument("--rounds", type=int, default=3, help="of each comparison; quick ones get more")
options = parser.parse_args()

for package in ("labelprop", "benchmarks"):  # As an installed package is.
    compileall.compile_dir(package, quiet=1)

model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(
    f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"
)
for name in options.only:
    started = time.monotonic()
    PARTS[name](options)
    print(f"  ({name} took {time.monotonic() - started:.0f} s)", flush=True)
