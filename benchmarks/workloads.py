"""What it costs to know what a change does to pods."""

import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.clusters import TEAMS
from benchmarks.measuring import MOST_MIB, measure, ratios, report, seconds
from tests.testbed.replica import LABELPROP
from tests.testbed.workloads import HASH, REQUIRED, Workloads, pod_spec

PODS_PER_NODE = 30
KINDS = 300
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


def app_spec(name, team, *, one_to_a_node=False, **placement):
    """It selects a team, and asks for so little that 30 such pods leave a Node half empty."""
    tolerations = [{"key": key, "operator": "Exists"} for key in ("dedicated", name)]
    spec = pod_spec({"team": f"team-{team}"}, **{"tolerations": tolerations} | placement)
    spec["containers"][0]["resources"] = {"requests": {"cpu": "60m", "memory": "128Mi"}}
    if one_to_a_node:
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": name}}}
        spec.setdefault("affinity", {})["podAntiAffinity"] = {REQUIRED: [term]}
    return spec


def add_pods(bed, kinds, replicas):
    """Each Deployment has a toleration of its own, so no two can be judged as one. A fifth have anti-affinity."""
    names = list(bed.servers)
    shop = Workloads(bed, "shop", clear=False)

    def add_deployment(number):
        name = f"app-{number}"
        team = number % TEAMS
        nodes = names[team::TEAMS]
        first = number // TEAMS * replicas
        spec = app_spec(name, team, one_to_a_node=number % 5 == 0)
        shop.owner("Deployment", name, spec, replicas=replicas)
        labels = {"app": name, "pod-template-hash": HASH}
        for place in range(first, first + replicas):
            node = nodes[place % len(nodes)]
            shop.pod(f"{name}-{place}", node, spec, ("ReplicaSet", f"{name}-{HASH}"), labels=labels)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_deployment, range(kinds)))


def plan(clusters):
    """A plan that changes 1,000 Nodes with 30,000 pods of 300 kinds, against a bare list of the pods."""
    size = clusters.scaled(1000)
    kinds = clusters.scaled(KINDS)
    replicas = size * PODS_PER_NODE // kinds
    print(f"a plan that changes all of {size} Nodes, with {kinds * replicas} pods of {kinds} kinds")
    with clusters.labelled(size) as bed:
        add_pods(bed, kinds, replicas)
        for server in bed.servers.values():
            server.labels |= {"lp.team": "renamed", "lp-noschedule.gpu": "true"}
        lists, plans = [], []
        for _ in range(clusters.rounds):
            lists.append(measure(bed, [sys.executable, "-c", LIST_PODS]))
            plans.append(measure(bed, [*LABELPROP, "plan"], code=1))
    assert int(lists[-1].last) == kinds * replicas
    report("listing the pods, and parsing their JSON", seconds(lists), "s")
    report("the plan", seconds(plans), "s", note=plans[-1].last.rpartition("\n")[2])
    report("  times that list", ratios(plans, lists), under=2)
    report("peak memory", max(run.mib for run in plans), "MiB", under=MOST_MIB)
