"""The tiny cluster of every scene, which can be put back quickly for the next trial.

Only `a` and `b` have `disk=ssd`, which a workload needs, and `team=db`, which a load balancer needs.
The commands work on `a` and `spare`. Nothing needs `spare`, so it can be deleted.
"""

import threading

from tests.testbed.hccm import UID, is_eligible, server_id
from tests.testbed.kube import LEASES, NODES, SERVICES, TARGETS, taints_of
from tests.testbed.proxy import KubeProxy
from tests.testbed.workloads import Workloads

LEASE = f"{LEASES}/labelprop-state"
SERVICE = f"{SERVICES}/web"


class Cluster:
    def __init__(self, bed, arrange):
        self.bed = bed
        self.kube = bed.kube
        self.one_write = threading.Lock()
        """Held from the checks before a write until those after it."""
        self.upstream = bed.enter_context(KubeProxy(bed.plane, tls=False))
        self.upstream.sign_in = lambda _: f"Bearer {bed.plane.tokens['admin']}"

        needed = {"owner": "ops", "lp.disk": "ssd", "lp.team": "db"}
        bed.add("a", needed | {"batch": "1"}, labels={"batch": "1"})
        bed.add("b", needed)
        bed.add("spare", {"batch": "1", "lp.team": "ci", "lp.disk": "none"}, labels={"batch": "1"})
        bed.sync()
        service = self.kube.add_service("web", "team=db")
        self.kube.set_address("web", "192.0.2.10")
        self._balancer = bed.hetzner.add_balancer(
            "web", labels={UID: service["metadata"]["uid"]}, ports=(80,)
        )
        self._hccm_saw = None
        self.let_hccm_act()
        Workloads(bed).deployment("db", ["b"], selector={"disk": "ssd"})
        arrange(bed)

        self._nodes = self.kube.items(NODES)
        self._servers = {name: dict(server.labels) for name, server in bed.servers.items()}
        self._prompt = self._annotations().get(TARGETS)

    def restore(self):
        self.bed.plane.erase("minions", "leases", "events")
        for node in self._nodes:
            metadata = {part: node["metadata"].get(part) for part in ("name", "labels", "annotations")}
            self.kube.call("POST", NODES, node | {"metadata": metadata})
        for name, labels in self._servers.items():
            self.bed.servers[name].labels = dict(labels)
        self.kube.annotate_service("web", {TARGETS: self._prompt})
        self.bed.hetzner.set_limit(3600)
        self._hccm_saw = None
        self.let_hccm_act()

    def let_hccm_act(self):
        """As the real one, it misses a change of other labels until it is prompted. But it takes no time."""
        nodes = self.kube.items(NODES)
        now = ([node["metadata"]["name"] for node in nodes if is_eligible(node)], self._annotations())
        if now != self._hccm_saw:
            self._balancer.targets = _expected_targets(nodes)
        self._hccm_saw = now
        return nodes

    def harm_after_a_write(self):
        nodes = self.let_hccm_act()
        if not _expected_targets(nodes):
            yield "the load balancer has no Node"
        if not any(_labels(node).get("disk") == "ssd" for node in nodes):
            yield "the workload has no Node"

    def holder(self):
        return self.kube.send("GET", LEASE).json().get("spec", {}).get("holderIdentity")

    def expire_the_lease(self):
        """Stands for the wait until it runs out."""
        if self.holder():
            self.kube.call("PATCH", LEASE, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})

    def facts(self):
        """Such as "node a disk=ssd", "server a lp.disk=ssd" and "target a"."""
        facts = {f"service {key}" for key in self._annotations()}
        nodes = self.kube.items(NODES)
        for node in nodes:
            keys = [*_pairs(_labels(node)), *taints_of(node), *node["metadata"].get("annotations", ())]
            facts |= {f"node {node['metadata']['name']} {key}" for key in [*keys, "exists"]}
        for name, server in self.bed.servers.items():
            facts |= {f"server {name} {pair}" for pair in _pairs(server.labels)}
            if server.id in self._balancer.targets:
                facts.add(f"target {name}")
        if self._balancer.targets == _expected_targets(nodes):
            facts.add("targets are right")
        if self.kube.send("GET", LEASE).ok:
            facts.add("lease exists")
        return facts

    def _annotations(self):
        return self.kube.call("GET", SERVICE)["metadata"]["annotations"]


def _expected_targets(nodes):
    return {server_id(node) for node in nodes if is_eligible(node) and _labels(node).get("team") == "db"}


def _labels(node):
    return node["metadata"].get("labels", {})


def _pairs(labels):
    return [f"{key}={value}" for key, value in labels.items()]
