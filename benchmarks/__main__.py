"""`make bench`."""

import argparse
import compileall
import os
import platform
import re
import time
from pathlib import Path

from benchmarks.clusters import Clusters
from benchmarks.controller import during_hold, during_pass, exclusion, large_pods, small_run
from benchmarks.joins import shuffled_wave, wave
from benchmarks.offline import offline
from benchmarks.sync import large_sync, small_sync
from benchmarks.workloads import plan

CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        small_sync,
        small_run,
        wave,
        shuffled_wave,
        exclusion,
        large_pods,
        plan,
        offline,
        large_sync,
        during_pass,
        during_hold,
    )
}
"""Those that share the large cluster come last, so that it does not run beside the others."""

parser = argparse.ArgumentParser(
    "make bench",
    epilog="cases:\n" + "\n".join(f"  {name:14} {case.__doc__}" for name, case in CASES.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("cases", nargs="*", metavar="CASE", help="the default is all of them")
parser.add_argument(
    "--scale", type=float, default=1, help="multiplies every size: 0.02 only shows that a case runs"
)
parser.add_argument("--rounds", type=int, default=1, help="of each comparison with a baseline")
options = parser.parse_args()
if unknown := [name for name in options.cases if name not in CASES]:
    parser.error(f"no such case: {', '.join(unknown)}. Choose from {', '.join(CASES)}.")
if options.scale <= 0 or options.rounds < 1:
    parser.error("--scale and --rounds must be above zero.")

for package in ("labelprop", "benchmarks"):  # As an installed package is.
    compileall.compile_dir(package, quiet=1)

model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(
    f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"
)
if options.scale != 1:
    print(f"Sizes are scaled by {options.scale}, and the targets are for the full sizes.")
with Clusters(options.scale, options.rounds) as clusters:
    for name, case in CASES.items():
        if name in (options.cases or CASES):
            started = time.monotonic()
            case(clusters)
            print(f"  ({name} took {time.monotonic() - started:.0f} s)", flush=True)
