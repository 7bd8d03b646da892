"""How an offline plan grows with the cluster, when no two workloads can be judged as one."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.clusters import KUBELET_LABELS, TEAMS, as_synced, server_labels
from benchmarks.measuring import MOST_MIB, launch, report
from benchmarks.workloads import app_spec
from tests.testbed.bed import OFFLINE
from tests.testbed.hetzner import Hetzner
from tests.testbed.hetzner_objects import server_json
from tests.testbed.kube import node_json
from tests.testbed.workloads import HASH, REQUIRED, template

WORKLOADS_PER_NODE = 3
REPLICAS = 2
MOST_GROWTH = 20
# Start-up varies by more than a small plan takes, so it is left out within the process and not subtracted.
TIMED = """
import atexit, time, labelprop.cli.application, labelprop.commands.plan
started = time.process_time()
atexit.register(lambda: print(time.process_time() - started, flush=True))
labelprop.cli.main()
"""


def with_own_toleration(number):
    name = f"app-{number}"
    return "shop", name, app_spec(name, number % TEAMS, one_to_a_node=number % 5 == 0)


def with_own_not_in(number):
    name = f"app-{number}"
    affinity = [[("team", "NotIn", name, "renamed")]]
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    spec = app_spec(name, 0, one_to_a_node=number % 5 == 0, affinity=affinity, tolerations=tolerations)
    return "shop", name, spec | {"nodeSelector": {}}


def apart_from_its_canary(number):
    name = f"app-{number}"
    return "shop", name, _apart_from(app_spec(name, number % TEAMS), name, f"{name}-canary")


def in_its_own_namespace(number):
    return f"tenant-{number}", "web", _apart_from(app_spec("web", number % TEAMS), "web")


def _apart_from(spec, *apps):
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}
    return spec | {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


SHAPES = {
    # Each gives a Deployment's namespace, its name and its pods' spec.
    "each with its own tolerations": with_own_toleration,
    "each with its own NotIn affinity": with_own_not_in,
    "anti-affinity on two values": apart_from_its_canary,
    "one chart in many namespaces": in_its_own_namespace,
}


def offline(clusters):
    """An offline plan at 100 and 1,000 Nodes, with three workloads to a Node, in each of the `SHAPES`."""
    small = clusters.scaled(100)
    large = 10 * small
    print(f"an offline plan that takes two thirds of {small} and of {large} Nodes from their workloads")
    print("  CPU time, start-up aside:")
    for what, make_spec in SHAPES.items():
        few, many = (_plans(size, make_spec, clusters.rounds) for size in (small, large))
        report(f"{what}, at {small} Nodes", list(map(_cpu, few)), "s")
        report(f"  at {large} Nodes", list(map(_cpu, many)), "s")
        growth = [_cpu(big) / _cpu(little) for big, little in zip(many, few, strict=True)]
        report("  times as much", growth, under=MOST_GROWTH)
        report("  peak memory", max(run.mib for run in many), "MiB", under=MOST_MIB)


def _cpu(run):
    return float(run.last.split()[-1])


def _plans(size, make_spec, rounds):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", TIMED, "plan", *_save(Path(folder), size, make_spec)]
        return [launch(command, OFFLINE, code=1) for _ in range(rounds)]


def _save(folder, size, make_spec):
    """The Nodes that are left have room for most of the pods, so the plan has to look for it."""
    with Hetzner() as hetzner:
        servers = [hetzner.add_server(f"node-{number:04}", server_labels(number)) for number in range(size)]
    items = list(map(_node, servers))
    for number in range(size * WORKLOADS_PER_NODE):
        team = servers[number % TEAMS :: TEAMS]
        first = number // TEAMS * REPLICAS
        homes = [team[place % len(team)].name for place in range(first, first + REPLICAS)]
        items += _deployment(*make_spec(number), homes)
    for number, server in enumerate(servers):
        if number % 3:
            server.labels |= {"lp.team": "renamed", "lp-noschedule.gpu": "true"}
    (folder / "servers.json").write_text(json.dumps(list(map(server_json, servers))))
    (folder / "nodes.json").write_text(json.dumps({"kind": "List", "items": items}))
    return ["--servers", folder / "servers.json", "--nodes", folder / "nodes.json"]


def _node(server):
    details = as_synced(server)
    details["labels"] |= KUBELET_LABELS | {"kubernetes.io/hostname": server.name}
    node = node_json(server.name, f"hcloud://{server.id}", images=20, **details)
    node["status"]["allocatable"] = {"cpu": "1", "memory": "8Gi", "pods": "110"}
    return node


def _deployment(namespace, name, spec, homes):
    body = template(name, spec, replicas=len(homes))
    yield body | {"kind": "Deployment", "metadata": {"name": name, "namespace": namespace}}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-{HASH}", "controller": True}
    labels = {"app": name, "pod-template-hash": HASH}
    for number, home in enumerate(homes):
        metadata = {
            "name": f"{name}-{number}",
            "namespace": namespace,
            "labels": labels,
            "ownerReferences": [owner],
        }
        yield {"kind": "Pod", "metadata": metadata, "spec": spec | {"nodeName": home}}
