"""Clusters to measure on. Each has a control plane and a Hetzner simulator of its own."""

import json
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.kube import NODES, OWNED

LATENCY = 0.05
LIFTED_LIMIT = 36_000_000
POOL_SIZE = 25
TEAMS = 7
SMALLEST = 2 * TEAMS
KUBELET_LABELS = {
    "kubernetes.io/os": "linux",
    "kubernetes.io/arch": "amd64",
    "beta.kubernetes.io/os": "linux",
    "beta.kubernetes.io/arch": "amd64",
    "node.kubernetes.io/instance-type": "cx23",
    "topology.kubernetes.io/region": "fsn1",
    "topology.kubernetes.io/zone": "fsn1-dc14",
}


class Clusters(ExitStack):
    """Those of one run of the benchmark, at its scale."""

    def __init__(self, scale, rounds):
        super().__init__()
        self.rounds = rounds
        self._scale = scale
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="labelprop-bench-")))
        self._saved = {}

    def scaled(self, size):
        return max(SMALLEST, round(size * self._scale))

    @cached_property
    def large(self):
        """The cluster that all 5,000-Node cases share. Its request limit is lifted, or its passes would be rare."""
        return self.enter_context(self.unlabelled(self.scaled(5000), limit=LIFTED_LIMIT))

    @contextmanager
    def labelled(self, size):
        """As a `sync` would have left it."""
        with self._started(size) as bed:
            _add_nodes(bed, _add_labelled_node)
            yield bed

    @contextmanager
    def unlabelled(self, size, **project):
        """Started from a copy of etcd, so that the Nodes are made once, and things that are compared begin alike."""
        if size not in self._saved:
            with self._started(size) as bed:
                _add_nodes(bed, _add_unlabelled_node)
                time.sleep(0.5)  # etcd commits to its file ten times a second.
                self._saved[size] = bed.plane.backup().rename(self._folder / f"etcd-{size}")
        with self._started(size, self._saved[size], **project) as bed:
            bed.kube.send("GET", NODES).raise_for_status()  # So that nobody pays for a cold API server.
            yield bed

    @contextmanager
    def _started(self, size, etcd=None, **project):
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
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


def server_labels(number):
    labels = {
        "team": f"team-{number % TEAMS}",
        "env": "prod",
        "example.com/disk": "nvme",
        "example.com/rack": f"r{number % 40}",
    }
    labels["pool"] = f"p{number // POOL_SIZE}"
    return {f"lp.{key}": value for key, value in labels.items()} | {"lp-noschedule.dedicated": "batch"}


def add_node(bed, server, labels=None, **details):
    labels = KUBELET_LABELS | {"kubernetes.io/hostname": server.name} | (labels or {})
    return bed.kube.add_node(server.name, f"hcloud://{server.id}", labels=labels, images=20, **details)


def _add_nodes(bed, add):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda server: add(bed, server), bed.servers.values()))


def _add_unlabelled_node(bed, server):
    """A new Node with no record is spared the workload rules. This one is judged, however long the benchmark takes."""
    add_node(bed, server, annotations={OWNED: '{"version":1,"keys":{}}'})


def _add_labelled_node(bed, server):
    add_node(bed, server, **as_synced(server))


def as_synced(server):
    """The labels, taints and annotations of its Node."""
    labels = {key.removeprefix("lp."): value for key, value in server.labels.items() if key.startswith("lp.")}
    keys = {key: {"value": value, "from": [f"lp.{key}"]} for key, value in labels.items()}
    keys["dedicated:NoSchedule"] = {"value": "batch", "from": ["lp-noschedule.dedicated"]}
    owned = json.dumps({"version": 1, "keys": keys}, separators=(",", ":"))
    return {"labels": labels, "taints": ["dedicated=batch:NoSchedule"], "annotations": {OWNED: owned}}
