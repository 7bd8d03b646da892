"""Clusters to measure on, and the instruments."""

import atexit
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.kube import NODES, OWNED
from tests.testbed.replica import LABELPROP, process_environment

LATENCY = 0.05
MOST_MIB = 128
LIFTED_LIMIT = 36_000_000
POOL_SIZE = 25
KUBELET_LABELS = {
    "kubernetes.io/os": "linux",
    "kubernetes.io/arch": "amd64",
    "beta.kubernetes.io/os": "linux",
    "beta.kubernetes.io/arch": "amd64",
    "node.kubernetes.io/instance-type": "cx23",
    "topology.kubernetes.io/region": "fsn1",
    "topology.kubernetes.io/zone": "fsn1-dc14",
}

# A child's peak memory starts from its parent's, so a small process in between starts the command.
LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({"seconds": seconds, "mib": usage.ru_maxrss / 1024, "last": done.stdout.strip()[-200:]}))
sys.exit(done.returncode)
"""
_SAVED = tempfile.TemporaryDirectory(prefix="labelprop-bench-")
atexit.register(_SAVED.cleanup)


def server_labels(number):
    labels = {
        "team": f"team-{number % 7}",
        "env": "prod",
        "example.com/disk": "nvme",
        "example.com/rack": f"r{number % 40}",
    }
    labels["pool"] = f"p{number // POOL_SIZE}"
    return {f"lp.{key}": value for key, value in labels.items()} | {"lp-noschedule.dedicated": "batch"}


def add_node(bed, server, **details):
    labels = KUBELET_LABELS | {"kubernetes.io/hostname": server.name}
    return bed.kube.add_node(server.name, f"hcloud://{server.id}", labels=labels, images=20, **details)


def add_old_node(bed, server):
    """A new Node with no record is spared the workload rules. This one is judged, however long the benchmark takes."""
    add_node(bed, server, annotations={OWNED: '{"version":1,"keys":{}}'})


@contextmanager
def cluster(size, labelled=False, **project):
    """A control plane of its own, started from a copy of etcd, so that all measurements begin alike."""
    saved = _saved_etcd(size, labelled)
    with _started(saved, size, **project) as bed:
        bed.kube.send("GET", NODES).raise_for_status()  # So that nobody pays for a cold API server.
        yield bed


def _saved_etcd(size, labelled):
    if not (path := Path(_SAVED.name, f"{size}-{labelled}")).exists():
        with _started(_saved_etcd(size, False) if labelled else None, size) as bed:
            if labelled:
                sync_once(bed)
            else:
                with ThreadPoolExecutor(4) as pool:
                    list(pool.map(lambda server: add_old_node(bed, server), bed.servers.values()))
            time.sleep(0.5)  # etcd commits to its file ten times a second.
            bed.plane.backup().rename(path)
    return path


@contextmanager
def _started(etcd, size, **project):
    with tempfile.TemporaryDirectory(dir=_SAVED.name) as folder:
        if etcd:
            shutil.copytree(etcd, Path(folder, "etcd"))
        with (
            ControlPlane(folder) as plane,
            Bed(plane, Path(folder), clear=False, latency=LATENCY, **project) as bed,
        ):
            for number in range(size):
                name = f"node-{number:04}"
                bed.servers[name] = bed.hetzner.add_server(name, server_labels(number))
            yield bed
            bed.kube.http.close()


def measure(command, environment, code=0, folder=None):
    launched = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(launched, env=process_environment(environment), cwd=folder, capture_output=True)
    assert done.returncode == code, f"exit code {done.returncode}: {done.stderr.decode()[-2000:]}"
    return SimpleNamespace(**json.loads(done.stdout))


def measure_on(bed, command, **options):
    """With the requests that it made."""
    bed.forget_requests()
    result = measure(command, bed.environment, **options)
    result.requests, result.kube_requests = len(bed.hetzner.requests), len(bed.requests())
    result.patches, result.writes = len(bed.writes("nodes")), len(bed.writes())
    return result


def sync_once(bed, code=0):
    return measure_on(bed, [*LABELPROP, "sync"], code=code)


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


def cpu_seconds(replica):
    fields = Path(f"/proc/{replica.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(replica, kind="VmHWM"):
    return (
        int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{replica.process.pid}/status").read_text())[1]) / 1024
    )


def report(what, figure, unit="", *, under=None, note=""):
    """One line. `under` is the target: the figure may not pass it."""
    if isinstance(figure, list):
        figure, note = (
            statistics.median(figure),
            f"median of {len(figure)}, worst {max(figure):.3g}; {note}".rstrip("; "),
        )
    target = "" if under is None else f"{'met' if figure <= under else 'MISSED'}: {under:.4g} {unit}".rstrip()
    shown = f"{figure:.3g}" if isinstance(figure, float) and figure < 100 else f"{figure:.0f}"
    print(f"  {what:52} {f'{shown} {unit}':12} {target:18} {note}".rstrip(), flush=True)
