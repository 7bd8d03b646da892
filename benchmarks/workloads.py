"""What it costs to know what a change does to pods."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import (
    MOST_MIB,
    add_node,
    cluster,
    measure_on,
    memory_mib,
    ratios,
    report,
    seconds,
    sync_once,
)
from tests.testbed.kube import GATE
from tests.testbed.replica import LABELPROP
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

PODS_PER_NODE = 30
DAEMON_SETS = 3
REPLICAS = 9
STANDING_FOR = 60
LIST_PODS = """
import json
from kubernetes import config
client, token, total = config.new_client_from_config(), "", 0
while True:
    request = client.param_serialize(
        "GET", "/api/v1/pods", query_params=[("limit", 250), ("continue", token)], auth_settings=["BearerToken"]
    )
    page = json.loads(client.call_api(*request).response.data)
    total, token = total + len(page["items"]), page["metadata"].get("continue")
    if not token:
        break
print(total)
"""


def fill(bed):
    """On each Node, three DaemonSets' pods and 27 of Deployments. Two in three of those select a team."""
    names = list(bed.servers)
    system, shop = Workloads(bed, "system", clear=False), Workloads(bed, "shop", clear=False)
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    jobs = [
        lambda n=n: system.daemon_set(f"agent-{n}", names, tolerations=tolerations, selector={"env": "prod"})
        for n in range(DAEMON_SETS)
    ]
    for team in range(7):
        places = names[team::7] * (PODS_PER_NODE - DAEMON_SETS)
        for n in range(0, len(places), REPLICAS):
            selector = {"team": f"team-{team}"} if n % (3 * REPLICAS) else {}
            nodes = places[n : n + REPLICAS]
            jobs.append(
                lambda a=(f"app-{team}-{n}", nodes), s=selector: shop.deployment(
                    *a, selector=s, tolerations=tolerations
                )
            )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: job(), jobs))


def pod_lists(bed):
    return sum(resource == "pods" for _, resource, _ in bed.requests())


def workloads(options):
    for size in (100, 1000):
        print(f"workloads at {size} Nodes with {size * PODS_PER_NODE} pods, under policy.workloads: hold")
        with cluster(size, labelled=True) as bed:
            fill(bed)
            bed.configure("policy: {workloads: hold}")
            bed.environment["HCLOUD_TOKEN"] = bed.hetzner.token
            sync_once(bed)
            report("pod lists of an idle sync", pod_lists(bed), under=0)
            joining = add_node(bed, bed.hetzner.add_server("joining", {"lp.team": "team-0"}), taints=[GATE])
            assert sync_once(bed).patches == 1
            report("pod lists of a join", pod_lists(bed), under=0)
            bed.kube.delete_node(joining["metadata"]["name"])
            runs = [measure_on(bed, [*LABELPROP, "label", f"node-000{n}", "team=other"]) for n in range(5)]
            report("label on one Node", seconds(runs), "s", under=2, note=f"{pod_lists(bed)} pod lists")
            if size == 1000:
                change_all(bed, options.rounds)


def change_all(bed, rounds):
    for server in bed.servers.values():
        server.labels |= {"lp.team": "renamed", "lp-noschedule.gpu": "true"}
    lists, plans = [], []
    for _ in range(rounds):
        lists.append(measure_on(bed, [sys.executable, "-c", LIST_PODS]))
        plans.append(measure_on(bed, [*LABELPROP, "plan"], code=1))
    assert int(lists[-1].last) == len(bed.servers) * PODS_PER_NODE
    report("listing the pods, and parsing their JSON", seconds(lists), "s")
    report("a plan that changes every Node", seconds(plans), "s", note=plans[-1].last.rpartition("\n")[2])
    report("  times that list", ratios(plans, lists), under=2)
    report("  peak memory", max(plan.mib for plan in plans), "MiB", under=MOST_MIB)

    bed.hetzner.set_limit(3_600_000)
    bed.configure("policy: {workloads: hold}\nschedule: {interval: 5s}")
    replica = bed.controller().started(timeout=120)
    until(lambda: replica.metric("held_changes", reason="HarmsWorkload"))
    passes = replica.metric("passes_total")
    bed.forget_requests()
    time.sleep(STANDING_FOR)
    rechecks = sum(resource == "daemonsets" for _, resource, _ in bed.requests())
    report(
        "run: looks at a standing hold in a minute",
        rechecks,
        note=f"{replica.metric('passes_total') - passes:.0f} passes",
    )
    report("  peak memory", memory_mib(replica), "MiB", under=MOST_MIB)
