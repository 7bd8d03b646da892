"""A first `sync`, which patches every Node."""

import sys

from benchmarks.measuring import MOST_MIB, measure, ratios, report, seconds, sync_once
from labelprop.hetzner.api import PAGE_THREADS
from labelprop.kube.api import PAGE_SIZE
from labelprop.reconcile.write import THREADS
from tests.testbed.kube import NODES, OWNED


def small_sync(clusters):
    """A first sync of 100 Nodes."""
    size = clusters.scaled(100)
    print(f"a first sync of {size} Nodes, start-up included")
    runs = []
    for _ in range(clusters.rounds):
        with clusters.unlabelled(size) as bed:
            runs.append(first_pass(bed, sync_once))
    report("sync", seconds(runs), "s", note=f"{runs[0].requests} Hetzner requests, {runs[0].mib:.0f} MiB")


def large_sync(clusters):
    """A first sync of 5,000 Nodes against a bare script, and its peak memory."""
    size = clusters.scaled(5000)
    print(f"a first sync of {size} Nodes, start-up included")
    floors, syncs = [], []
    for rounds_left in reversed(range(clusters.rounds)):
        with clusters.unlabelled(size) as bed:
            floors.append(first_pass(bed, floor_once))
        if rounds_left:
            with clusters.unlabelled(size) as bed:
                syncs.append(first_pass(bed, sync_once))
    syncs.append(first_pass(clusters.large, sync_once))  # The later cases go on from this one.
    assert floors[0].written == syncs[0].written, "the floor no longer sends the patches that sync sends"
    report("the bare script", seconds(floors), "s")
    report("sync", seconds(syncs), "s", note=f"{syncs[0].requests} Hetzner requests")
    report("  times the bare script", ratios(syncs, floors), under=1.3)
    report("peak memory", max(run.mib for run in syncs), "MiB", under=MOST_MIB)


def floor_once(bed):
    return measure(bed, [sys.executable, "-m", "benchmarks.floor", PAGE_SIZE, PAGE_THREADS, THREADS])


def first_pass(bed, run):
    result = run(bed)
    assert result.patches == len(bed.servers), result
    result.written = [
        (node["metadata"]["labels"], node["metadata"]["annotations"][OWNED], node["spec"])
        for node in bed.kube.items(NODES, limit=100)
    ]
    return result
