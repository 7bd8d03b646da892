"""`run`: how soon it labels a joining Node, repairs a key and excludes a Node, and its memory meanwhile."""

import itertools
import json
import time
from functools import partial

from benchmarks.clusters import LATENCY, SMALLEST, add_node, server_labels
from benchmarks.measuring import MOST_MIB, peak_mib, report, seconds_until, sync_once
from benchmarks.workloads import KINDS, add_pods
from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads, pod_spec

SAMPLES = 9
APART = 1.2
"""Seconds between joins, and between repairs. After a burst, each kind gets about one request a second."""
PATIENCE = 300
NUMBERS = itertools.count()


def small_run(clusters):
    """A join and a repair at 100 Nodes."""
    size = clusters.scaled(100)
    print(f"run at {size} Nodes")
    with clusters.labelled(size) as bed:
        replica = bed.controller().started()
        report_joins_and_repairs(bed, replica, under=0.25)


def during_pass(clusters):
    """A join and a repair while a pass changes all of 5,000 Nodes, and the peak memory."""
    bed = labelled_large(clusters)
    print(f"run while a pass changes all of {len(bed.servers)} Nodes")
    for server in bed.servers.values():
        server.labels["lp.example.com/disk"] = "ssd"
    bed.configure("{}")
    replica = bed.controller()
    until(lambda: replica.metric("leader"), PATIENCE, every=0.2)
    report_joins_and_repairs(
        bed, replica, under=1, most=3 * SAMPLES, is_over=lambda: replica.metric("passes_total")
    )
    replica.started(PATIENCE)
    assert len(bed.kube.having("example.com/disk=ssd")) == len(bed.servers)
    report("peak memory", peak_mib(replica), "MiB", under=MOST_MIB)
    replica.terminate()


def during_hold(clusters):
    """A join and a repair while changes to 5,000 Nodes are held for 300 kinds of pod, and the peak memory."""
    bed = labelled_large(clusters)
    kinds = clusters.scaled(KINDS)
    print(
        f"run while changes to {len(bed.servers)} Nodes are held for {kinds} kinds of pod, passes back to back"
    )
    add_pods(bed, kinds, replicas=3)
    for server in bed.servers.values():
        server.labels["lp.team"] = "misspelt"
    bed.configure("schedule: {interval: 1s}")
    replica = bed.controller().started(PATIENCE)
    assert replica.metric("held_changes", reason="HarmsWorkload") == len(bed.servers)
    report_joins_and_repairs(bed, replica, under=1)
    report("peak memory", peak_mib(replica), "MiB", under=MOST_MIB)
    replica.terminate()


def large_pods(clusters):
    """The peak memory while one change is due, beside 260 pods of 118 KiB each."""
    number = clusters.scaled(260)
    with clusters.labelled(SMALLEST) as bed:
        shop = Workloads(bed, clear=False)
        spec = pod_spec()
        # Many small values take the most memory once they are parsed. Kubernetes repeats each name in managedFields.
        spec["containers"][0]["env"] = [{"name": f"V{n:04}", "value": "1"} for n in range(1350)]
        for n in range(number):
            pod = shop.pod(f"large-{n}", "node-0001", spec)
        print(f"run with {number} pods of {len(json.dumps(pod, separators=(',', ':'))) / 1024:.0f} KiB each")
        bed.servers["node-0000"].labels["lp.team"] = "renamed"
        replica = bed.controller().started(PATIENCE)
        assert bed.kube.having("team=renamed") == ["node-0000"]
        report("peak memory", peak_mib(replica), "MiB", under=200)


def exclusion(clusters):
    """The longest wait for a server's exclusion among 3,000 servers."""
    size = clusters.scaled(3000)
    print(f"run at {size} Nodes, with the default config and the real request limit")
    with clusters.labelled(size) as bed:
        bed.hccm(web="pool=p0")  # So that the exclusion has to pass the last-target rule.
        bed.controller("--leader-elect").started(PATIENCE)
        with bed.hetzner.lock:
            bed.servers["node-0000"].labels["lp/exclude-lb"] = "true"
            reads = [r.time for r in bed.hetzner.requests if r.path == "/servers" and r.page == 1]
        # A change that comes just after Hetzner's last answer about that server waits longest, so count from then.
        since = reads[-1] + LATENCY
        until(lambda: EXCLUDE in bed.kube.labels("node-0000"), PATIENCE, every=0.1)
        report("an exclusion reaches its Node, at worst", time.monotonic() - since, "s", under=35)


def labelled_large(clusters):
    bed = clusters.large
    if "env" not in bed.kube.labels("node-0000"):  # The case `large-sync` was left out.
        sync_once(bed)
    return bed


def report_joins_and_repairs(bed, replica, under, most=SAMPLES, is_over=lambda: False):
    """Each sample is a gated Node that joins, and then loses a label. Those Nodes leave again at the end."""
    joins, repairs, servers = [], [], []
    join_requests, repair_requests = [], []

    def is_labelled(labels):
        return "env" in labels

    def sample(name, action, seconds, requests):
        before = requests_beside_passes(replica)
        seconds.append(seconds_until(bed, name, action, is_labelled))
        time.sleep(APART / 2)
        requests.append(requests_beside_passes(replica) - before)

    while not joins or (len(joins) < most and not is_over()):
        server = bed.hetzner.add_server(f"joins-{next(NUMBERS)}", server_labels(0) | {"lp.team": "joiners"})
        servers.append(server)
        name = server.name
        sample(name, partial(add_node, bed, server, taints=[GATE]), joins, join_requests)
        sample(name, partial(bed.kube.label, name, {"env": None}), repairs, repair_requests)
    for server in servers:
        bed.kube.delete_node(server.name)
        with bed.hetzner.lock:
            del bed.hetzner.servers[server.id]
    report("a joining Node is labelled", joins, "s", under=under)
    report("Hetzner requests for a join", join_requests)
    report("a key is repaired", repairs, "s", under=under)
    report("Hetzner requests for a repair", repair_requests)


def requests_beside_passes(replica):
    samples = replica.samples("labelprop_hetzner_requests_total")
    assert samples, "labelprop_hetzner_requests_total is not served"
    return round(sum(sample.value for sample in samples if sample.labels["purpose"] != "pass"))
