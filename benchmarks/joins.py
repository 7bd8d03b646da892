"""A wave of gated Nodes, under `run` with the default config and the real request limit."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.clusters import add_node, server_labels
from benchmarks.measuring import report
from tests.testbed.kube import GATE, NODES, Kube, taints_of

A_MINUTE = 1000
PATIENCE = 30


def ungated_at(kube, version, count, deadline):
    times = {}
    while len(times) < count and time.perf_counter() < deadline:
        for event in kube.watch(NODES, version):
            node = event["object"]
            version = node["metadata"]["resourceVersion"]
            if GATE not in taints_of(node):
                assert "env" in node["metadata"]["labels"]
                times.setdefault(node["metadata"]["name"], time.perf_counter())
    return times


def wave(clusters):
    """1,000 Nodes join a cluster of 100 in a minute: their delay, and the requests."""
    count = clusters.scaled(A_MINUTE)
    size = clusters.scaled(100)
    pause = 60 / A_MINUTE
    print(f"{count} gated Nodes join a cluster of {size}, at {A_MINUTE} a minute")
    with clusters.labelled(size) as bed, ThreadPoolExecutor(1) as pool:
        bed.controller("--leader-elect").started()
        version = bed.kube.call("GET", NODES, limit=1)["metadata"]["resourceVersion"]
        bed.forget_requests()
        started, joined = time.perf_counter(), {}
        watcher = pool.submit(ungated_at, Kube(bed.plane), version, count, started + count * pause + PATIENCE)
        for number in range(count):
            time.sleep(max(0, started + number * pause - time.perf_counter()))
            # The worst case: no earlier list can have shown the server.
            server = bed.hetzner.add_server(f"joins-{number}", server_labels(number))
            joined[server.name] = time.perf_counter()
            add_node(bed, server, taints=[GATE])
        took, ungated = time.perf_counter() - started, watcher.result()
        delays = sorted(at - joined[name] for name, at in ungated.items())
        report("left gated", count - len(delays), under=0, note=f"they joined in {took:.0f} s")
        report("the slowest is ungated", delays[-1], "s", note=f"median {delays[len(delays) // 2]:.2g}")
        report("Hetzner requests, passes included", len(bed.hetzner.requests), under=149)
