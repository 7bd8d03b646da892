"""Clusters to measure on, and the instruments."""

import json
import os
import re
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
from tests.testbed.kube import NODES
from tests.testbed.replica import process_environment

LATENCY = 0.05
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


def server_labels(number):
    labels = {
        "team": f"team-{number % 7}",
        "env": "prod",
        "example.com/disk": "nvme",
        "example.com/rack": f"r{number % 40}",
    }
    labels["pool"] = f"p{number // POOL_SIZE}"
    return {f"lp.{key}": value for key, value in labels.items()} | {"lp-noschedule.dedicated": "batch"}


def add_node(bed, server):
    labels = KUBELET_LABELS | {"kubernetes.io/hostname": server.name}
    return bed.kube.add_node(server.name, f"hcloud://{server.id}", labels=labels, images=20)


@contextmanager
def cluster(size, **project):
    """Unlabelled Nodes on a control plane of their own, so that no measurement inherits another's etcd."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(folder) as plane,
        Bed(plane, Path(folder), latency=LATENCY, **project) as bed,
        ThreadPoolExecutor(4) as pool,
    ):
        servers = [bed.hetzner.add_server(f"node-{n:04}", server_labels(n)) for n in range(size)]
        for _ in pool.map(lambda server: add_node(bed, server), servers):
            pass
        yield bed
        bed.kube.http.close()


def measure(command, environment):
    launched = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    return SimpleNamespace(
        **json.loads(subprocess.check_output(launched, env=process_environment(environment)))
    )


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
