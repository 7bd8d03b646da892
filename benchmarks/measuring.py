"""The instruments."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from tests.testbed.kube import NODES
from tests.testbed.replica import LABELPROP, process_environment

MOST_MIB = 160

# A child's peak memory starts from its parent's, so a small process in between starts the command.
LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
figures = {"seconds": seconds, "cpu": usage.ru_utime + usage.ru_stime, "mib": usage.ru_maxrss / 1024}
print(json.dumps(figures | {"last": done.stdout.strip()[-200:]}))
sys.exit(done.returncode)
"""


def launch(command, environment, code=0):
    """A command's time, CPU time and peak memory."""
    launched = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(launched, env=process_environment(environment), capture_output=True)
    assert done.returncode == code, f"exit code {done.returncode}: {done.stderr.decode()[-2000:]}"
    return SimpleNamespace(**json.loads(done.stdout))


def measure(bed, command, code=0):
    """The same, with its requests."""
    bed.forget_requests()
    figures = vars(launch(command, bed.environment, code))
    return SimpleNamespace(**figures, requests=len(bed.hetzner.requests), patches=len(bed.writes("nodes")))


def sync_once(bed):
    return measure(bed, [*LABELPROP, "sync"])


def seconds(runs):
    return [run.seconds for run in runs]


def ratios(runs, others):
    """Round by round, since a shared machine's speed drifts by more than the two differ."""
    return [run.seconds / other.seconds for run, other in zip(runs, others, strict=True)]


def seconds_until(bed, name, action, condition):
    """From just before `action`, which returns the Node, until a watch shows the condition."""
    started = time.perf_counter()
    version = action()["metadata"]["resourceVersion"]
    for event in bed.kube.watch(NODES, version, 60, fieldSelector=f"metadata.name={name}"):
        if condition(event["object"]["metadata"].get("labels", {})):
            return time.perf_counter() - started
    raise TimeoutError(name)


def peak_mib(replica):
    status = Path(f"/proc/{replica.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def report(what, figure, unit="", *, under=None, note=""):
    """One line. `under` is the target: the figure may not pass it."""
    if isinstance(figure, list) and len(figure) == 1:
        [figure] = figure
    if isinstance(figure, list):
        figure, note = (
            statistics.median(figure),
            f"median of {len(figure)}, worst {max(figure):.3g}; {note}".rstrip("; "),
        )
    target = "" if under is None else f"{'met' if figure <= under else 'MISSED'}: {under:.4g} {unit}".rstrip()
    shown = f"{figure:.3g}" if isinstance(figure, float) and figure < 100 else f"{figure:.0f}"
    print(f"  {what:52} {f'{shown} {unit}':12} {target:18} {note}".rstrip(), flush=True)
