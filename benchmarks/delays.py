"""How long a server's label takes to reach its Node, with the default config and the real request limit.

These mostly wait, so they share their minutes, each on a cluster of its own.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from benchmarks.measuring import LATENCY, cluster, cpu_seconds, report
from labelprop.core.budget import HOUR, pages
from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until

EXCLUDE_ALIAS = "lp/exclude-lb"
CARRIERS = 50
LONGEST_WAIT = 100
"""A pass that is further off than this is not waited for."""
RELEASED_PASS_REQUESTS = 576
"""What 0.1.0 spent on passes in an hour. A whole number of them had to fit."""


def first_pages(bed):
    """The reads that can show the first servers: the first page of each list, and of each poll."""
    return [r for r in list(bed.hetzner.requests) if r.path == "/servers" and r.page == 1]


def change(bed, name, key, value):
    """Returns when Hetzner last answered without it. A change made just then has the longest wait."""
    until(lambda: time.monotonic() > first_pages(bed)[-1].time + 4 * LATENCY, every=0.02)
    server = bed.servers[name]
    server.labels = {k: v for k, v in (server.labels | {key: value}).items() if v is not None}
    return first_pages(bed)[-1].time + LATENCY


def arrival(bed, name, key, value):
    until(lambda: bed.kube.labels(name).get(key) == value, timeout=2 * LONGEST_WAIT, every=0.05)
    return time.monotonic()


def delay(bed, name, server_key, node_key, value):
    since = change(bed, name, server_key, value)
    return arrival(bed, name, node_key, value) - since


def unstretched(bed, replica):
    worst = max(delay(bed, "node-0000", "lp.team", "team", value) for value in "ab")
    cpu, started = cpu_seconds(replica), time.perf_counter()
    time.sleep(60)
    idle = 100 * (cpu_seconds(replica) - cpu) / (time.perf_counter() - started)
    return [
        partial(report, "a server label change reaches its Node", worst, "s", under=16, note="worst of 2"),
        partial(report, "idle, over 60 s", idle, "% CPU", under=1),
    ]


def stretched(bed, replica):
    interval = replica.metric("pass_interval_seconds")
    with ThreadPoolExecutor(1) as pool:
        waits = interval < LONGEST_WAIT
        other = pool.submit(delay, bed, "node-0001", "lp.team", "team", "other") if waits else None
        excluded, lifted = (
            delay(bed, "node-0000", EXCLUDE_ALIAS, EXCLUDE, value) for value in ("true", None)
        )
        later = other.result() if other else interval
    polls = [request.time for request in first_pages(bed) if "label_selector" in request.query]
    released = HOUR / (RELEASED_PASS_REQUESTS // pages(len(bed.servers)))
    how = "measured" if waits else "the interval that it reports"
    return [
        partial(report, "an exclusion is set", excluded, "s", under=31, note=f"{CARRIERS} servers carry it"),
        partial(report, "an exclusion is lifted", lifted, "s", under=31),
        partial(report, "polls for it, an hour", round(HOUR / (polls[1] - polls[0])), under=120),
        partial(
            report,
            "any other label",
            later,
            "s",
            under=1.3 * released,
            note=f"{how}; 0.1.0: {released:.0f} s",
        ),
    ]


def delays(options):
    sizes = [100, *(size for size in options.sizes if size >= 500)]
    with ExitStack() as stack, ThreadPoolExecutor(len(sizes)) as pool:
        beds = [stack.enter_context(cluster(size, labelled=True)) for size in sizes]
        for bed in beds[1:]:
            bed.hccm(web="pool=p0")  # So that the exclusion has to pass the last-target rule.
            for server in list(bed.servers.values())[1 - CARRIERS :]:
                server.labels[EXCLUDE_ALIAS] = "true"
        results = []
        for bed in reversed(beds):  # The largest first, so that its start disturbs no other.
            replica = bed.controller("--leader-elect").started(timeout=120)
            results.insert(0, pool.submit(unstretched if bed is beds[0] else stretched, bed, replica))
        for size, result in zip(sizes, results, strict=True):
            print(f"run at {size} Nodes, default config, each change at the worst moment")
            for line in result.result():
                line()
