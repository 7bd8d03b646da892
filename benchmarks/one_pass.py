"""`sync`, beside its two baselines."""

import sys
from statistics import median

from benchmarks.measuring import cluster, measure, report
from labelprop.core.budget import pages
from tests.testbed.replica import LABELPROP

ROUNDS = 3
"""The floor and `sync` take turns, since a shared machine's speed drifts by more than they differ."""
KOPS_CONTROLLER_AT_100 = 11.5
"""Seconds. Measured apart from this benchmark, with the same latency and as many cores."""


def baseline(name, size):
    with cluster(size) as bed:
        result = measure([sys.executable, "-m", "benchmarks.baselines", name], bed.environment)
        result.note = f"{result.last} Nodes, {bed.hetzner.count()} Hetzner requests, {result.mib:.0f} MiB"
        return result


def two_passes(size):
    with cluster(size) as bed:
        passes = []
        for _ in range(2):
            bed.forget_requests()
            result = measure([*LABELPROP, "sync"], bed.environment)
            result.requests, result.patches, result.writes = (
                bed.hetzner.count(),
                bed.writes("nodes"),
                bed.writes(),
            )
            passes.append(result)
        assert len(bed.kube.having("env=prod")) == size
        return passes


def seconds(runs):
    return [run.seconds for run in runs]


def sync(sizes):
    times = {}
    for size in sizes:
        print(f"sync at {size} Nodes, start-up included")
        floor, first, idle = zip(
            *[(baseline("floor", size), *two_passes(size)) for _ in range(ROUNDS)], strict=True
        )
        per_node = baseline("per_node", size)
        ratios = [ours.seconds / bare.seconds for ours, bare in zip(first, floor, strict=True)]
        report("floor", seconds(floor), "s", note=floor[0].note)
        report("per-Node reconciler", per_node.seconds, "s", note=per_node.note)
        report("first sync", seconds(first), "s", under=KOPS_CONTROLLER_AT_100 / 3 if size == 100 else None)
        report("  times the floor", ratios, under=1.25 if size == 5000 else None)
        report("  Hetzner requests", max(run.requests for run in first), under=pages(size))
        report("  Node patches", max(len(run.patches) for run in first), under=size)
        report("a pass with nothing to do", seconds(idle), "s", under=5)
        report("  writes", sum(len(run.writes) for run in idle), under=0)
        report("peak memory", max(run.mib for run in (*first, *idle)), "MiB", under=120)
        times[size] = {"first sync": median(seconds(first)), "nothing to do": median(seconds(idle))}
        for what, before in times.get(size // 10, {}).items():
            report(f"{what}: times that at {size // 10} Nodes", times[size][what] / before, under=11)
