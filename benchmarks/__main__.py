"""`make bench`."""

import argparse
import os
import platform
import re
from pathlib import Path

from benchmarks.balancers import balancers
from benchmarks.controller import memory, run
from benchmarks.offline import encode
from benchmarks.one_pass import sync

PARTS = {part.__name__: part for part in (encode, sync, run, balancers, memory)}

parser = argparse.ArgumentParser("make bench", description="All parts take about 13 minutes on two cores.")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--sizes", nargs="+", type=int, default=[100, 500, 5000], metavar="NODES")
options = parser.parse_args()

model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(
    f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"
)
for name in options.only:
    PARTS[name](options.sizes)
