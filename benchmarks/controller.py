"""`run`: how fast it answers events, and its memory."""

import itertools
import time

from benchmarks.measuring import (
    LATENCY,
    LIFTED_LIMIT,
    MOST_MIB,
    add_node,
    cluster,
    memory_mib,
    report,
    seconds_until,
    server_labels,
)
from tests.testbed.waiting import until

PAUSE = 0.25
"""Between samples, so that they are single events and not a burst."""
NUMBERS = itertools.count()


def join_and_repair(bed, samples, going_on=lambda: True):
    joins, repairs = [], []
    while len(joins) < samples and going_on():
        server = bed.hetzner.add_server(f"joins-{next(NUMBERS)}", server_labels(0))
        name = server.name
        join = seconds_until(bed, name, lambda: add_node(bed, server), lambda labels: "env" in labels)
        time.sleep(PAUSE / 2)
        repair = seconds_until(
            bed, name, lambda: bed.kube.label(name, {"env": None}), lambda labels: "env" in labels
        )
        if going_on():
            joins.append(join)
            repairs.append(repair)
        time.sleep(PAUSE / 2)
    return joins, repairs


def run(options):
    small()
    large(max(options.sizes))


def small():
    print("run at 100 Nodes")
    with cluster(100, labelled=True) as bed:
        server = bed.servers["node-0000"]
        # So that every request counted is one that an event caused.
        bed.configure("schedule: {interval: 1h}")
        bed.controller().started()
        bed.forget_requests()
        for beat in range(1000):
            bed.kube.set_ready(f"node-{beat % 100:04}", True, str(beat))
        seconds_until(
            bed,
            server.name,
            lambda: bed.kube.label(server.name, {"env": None}),
            lambda labels: "env" in labels,
        )
        report("1,000 status updates: Hetzner requests", bed.hetzner.count(), under=0)
        report(
            "1,000 status updates: writes",
            len(bed.writes("nodes")) - 1,
            under=0,
            note="less one repair, as a marker",
        )

        joins, repairs = join_and_repair(bed, 30)
        report("a joining Node is labelled", joins, "s", under=0.1 + LATENCY)
        report("drift is repaired", repairs, "s", under=0.1)


def large(size):
    print(f"run at {size} Nodes")
    with cluster(size) as bed:
        replica, last = bed.controller(), f"node-{size - 1:04}"
        until(lambda: "env" in bed.kube.labels("node-0000"), timeout=120)
        joins, repairs = join_and_repair(bed, 30, lambda: "env" not in bed.kube.labels(last))
        if joins:
            report("a join while the first pass is applying", joins, "s", under=0.2)
            report("a repair while the first pass is applying", repairs, "s", under=0.2)
        replica.started(timeout=600)
        report("the first pass", replica.metric("pass_duration_seconds_sum"), "s")
        peak = memory_mib(replica)
        replica.terminate()

        bed.hetzner.set_limit(LIFTED_LIMIT)
        bed.configure("schedule: {interval: 100ms}")
        replica = bed.controller().started(timeout=120)
        joins, repairs = join_and_repair(bed, 30)
        report(
            "a join while passes are reading", joins, "s", under=0.2, note="limit lifted, passes back to back"
        )
        report("a repair while passes are reading", repairs, "s", under=0.2)
        report("peak memory", max(peak, memory_mib(replica)), "MiB", under=MOST_MIB)


def memory(_):
    print("run at 500 Nodes for 200 passes, two Nodes replaced in each; limit lifted")
    with cluster(500, labelled=True, limit=LIFTED_LIMIT) as bed:
        bed.configure("schedule: {interval: 100ms}")
        replica, resident = bed.controller().started(timeout=120), {}
        for number in range(1, 201):
            for _ in range(2):
                with bed.hetzner.lock:
                    oldest = bed.hetzner.servers.pop(next(iter(bed.hetzner.servers)))
                bed.kube.delete_node(oldest.name)
                add_node(bed, bed.hetzner.add_server(f"joins-{next(NUMBERS)}", server_labels(number)))
            until(lambda: replica.metric("passes_total") > number, every=0.1)
            resident[number] = memory_mib(replica, "VmRSS")
        for number in (20, 100, 200):
            report(f"resident after pass {number}", resident[number], "MiB", under=MOST_MIB)
        report("growth from pass 100 to 200", resident[200] - resident[100], "MiB", under=1)
