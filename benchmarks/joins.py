"""A wave of gated Nodes, under `run` with the default config and the real request limit."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.clusters import add_node, server_labels
from benchmarks.measuring import report
from tests.testbed.kube import GATE, NODES, Kube, taints_of

A_MINUTE = 1000
PATIENCE = 30
SEED = 1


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
    """1,000 Nodes join a cluster of 100 in a minute. Each server is made just before its Node."""
    _report_wave(clusters, "each just after its server is made", _made_one_by_one)


def shuffled_wave(clusters):
    """The same wave, but all the servers exist beforehand, and their Nodes join in random order."""
    _report_wave(clusters, "in random order, on servers that exist already", _made_beforehand)


def _made_one_by_one(bed, count):
    """No earlier list can have shown the server."""
    for number in range(count):
        yield bed.hetzner.add_server(f"joins-{number}", server_labels(number))


def _made_beforehand(bed, count):
    """The servers of Nodes that join together are spread over all the pages."""
    servers = list(_made_one_by_one(bed, count))
    random.Random(SEED).shuffle(servers)
    return iter(servers)


def _report_wave(clusters, order, make_servers):
    count = clusters.scaled(A_MINUTE)
    size = clusters.scaled(100)
    pause = 60 / A_MINUTE
    print(f"{count} gated Nodes join a cluster of {size}, at {A_MINUTE} a minute, {order}")
    with clusters.labelled(size) as bed, ThreadPoolExecutor(1) as pool:
        servers = make_servers(bed, count)
        bed.controller("--leader-elect").started()
        version = bed.kube.call("GET", NODES, limit=1)["metadata"]["resourceVersion"]
        bed.forget_requests()
        started, joined = time.perf_counter(), {}
        watcher = pool.submit(ungated_at, Kube(bed.plane), version, count, started + count * pause + PATIENCE)
        for number in range(count):
            time.sleep(max(0, started + number * pause - time.perf_counter()))
            server = next(servers)
            joined[server.name] = time.perf_counter()
            add_node(bed, server, taints=[GATE])
        took, ungated = time.perf_counter() - started, watcher.result()
        delays = sorted(at - joined[name] for name, at in ungated.items())
        report("left gated", count - len(delays), under=0, note=f"they joined in {took:.0f} s")
        if delays:
            report("the slowest is ungated", delays[-1], "s", note=f"median {delays[len(delays) // 2]:.2g}")
        report("Hetzner requests, passes included", len(bed.hetzner.requests), under=149)
