"""`sync`, beside its two baselines."""

import sys
from statistics import median

from benchmarks.measuring import MOST_MIB, cluster, measure_on, ratios, report, seconds, sync_once
from labelprop.core.budget import pages
from labelprop.edges.hetzner.api import PAGE_THREADS
from labelprop.edges.kube.api import PAGE_SIZE
from labelprop.usecases.engine.apply import THREADS
from tests.testbed.kube import NODES, OWNED

KOPS_CONTROLLER_AT_100 = 11.5
"""Seconds. Measured apart from this benchmark, with the same latency and as many cores."""


def first_pass(size, run):
    with cluster(size) as bed:
        result = run(bed)
        nodes = bed.kube.items(NODES, limit=100)
        result.written = [
            (node["metadata"]["labels"], node["metadata"]["annotations"][OWNED], node["spec"])
            for node in nodes
        ]
        result.idle = sync_once(bed)
        assert result.patches == size, result
        return result


def floor_pass(size, client):
    command = [sys.executable, "-m", "benchmarks.floor", client, PAGE_SIZE, PAGE_THREADS, THREADS]
    return first_pass(size, lambda bed: measure_on(bed, command))


def costs(run):
    return f"{run.requests} Hetzner and {run.kube_requests} Kubernetes requests, {run.mib:.0f} MiB"


def sync(options):
    times = {}
    for size in options.sizes:
        print(f"sync at {size} Nodes, start-up included")
        floor, first, bare = [], [], []
        for _ in range(options.rounds):
            floor.append(floor_pass(size, "urllib3"))
            first.append(first_pass(size, sync_once))
            bare += [floor_pass(size, "http.client")] if size == max(options.sizes) else []
        assert floor[0].written == first[0].written, "the floor no longer sends the patches that sync sends"
        idle = [run.idle for run in (*floor, *first)]
        report("floor", seconds(floor), "s", note=costs(floor[0]))
        if size in (min(options.sizes), max(options.sizes)):
            with cluster(size) as bed:
                run = measure_on(bed, [sys.executable, "-m", "benchmarks.per_node"])
            report("per-Node reconciler", run.seconds, "s", note=f"{run.patches} Nodes, {costs(run)}")
        target = KOPS_CONTROLLER_AT_100 / 3 if size == 100 else None
        report("first sync", seconds(first), "s", under=target, note=costs(first[0]))
        report("  times the floor", ratios(first, floor), under=1.3 if size == 5000 else None)
        if bare:
            report(
                "  times the floor on http.client", ratios(first, bare), note=f"{median(seconds(bare)):.3g} s"
            )
        report("  Hetzner requests", max(run.requests for run in first), under=pages(size))
        report("  Node patches", max(run.patches for run in first), under=size)
        report("a pass with nothing to do", seconds(idle), "s", under=5)
        report("  writes", sum(run.writes for run in idle), under=0)
        report("peak memory", max(run.mib for run in (*first, *idle)), "MiB", under=MOST_MIB)
        times[size] = {"first sync": median(seconds(first)), "nothing to do": median(seconds(idle))}
        for what, before in times.get(size // 10, {}).items():
            report(f"{what}: times that at {size // 10} Nodes", times[size][what] / before, under=11)
