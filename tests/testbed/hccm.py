"""A model of HCCM and the service controller that reacts only to what the real ones react to.

It reconciles a Service when one of its annotations changes, and every Service when a Node comes, goes, or has
its exclude label or providerID changed. It ignores other labels, cordons, taints, and the targets themselves.
"""

import queue
import re
import threading
from collections import Counter, defaultdict

import requests

from tests.testbed.kube import EXCLUDE, NODES, SELECTOR, SERVICES, Kube
from tests.testbed.waiting import until

FALSE = ("0", "f", "F", "false", "FALSE", "False")


def is_excluded(node):
    return node["metadata"].get("labels", {}).get(EXCLUDE, "false") not in FALSE


def server_id(node):
    found = re.fullmatch(r"hcloud://(\d+)", node["spec"].get("providerID", ""))
    return int(found[1]) if found else None


class Hccm:
    def __init__(self, plane, hetzner):
        self.kube, self.hetzner = Kube(plane), hetzner
        self.deaf, self.ignored = False, 0  # While deaf it misses every event, as it does while it starts.
        self.balancers, self.history, self.reconciles = {}, defaultdict(list), Counter()
        self._work, self._stop, self._listed = queue.SimpleQueue(), threading.Event(), set()

    def __enter__(self):
        followers = [
            (NODES, lambda node: (is_excluded(node), node["spec"].get("providerID")), lambda _: None),
            (SERVICES, lambda service: service["metadata"].get("annotations"), lambda name: name),
        ]
        for arguments in followers:
            threading.Thread(target=self._follow, args=arguments, daemon=True).start()
        until(lambda: len(self._listed) == 2, timeout=120)  # So that what was there already is one reconcile.
        self._worker = threading.Thread(target=self._reconcile_forever, daemon=True)
        self._worker.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._work.put(None)
        self._worker.join()

    def targets(self, service):
        """Server names, or None before the load balancer exists."""
        with self.hetzner.lock:
            balancer, servers = self.balancers.get(service), self.hetzner.servers
            return balancer and sorted(servers[i].name for i in balancer.targets if i in servers)

    def was_emptied(self, service):
        """Even for the moment between removing old targets and adding new ones."""
        sizes = "".join("x" if targets else "0" for targets in self.history[service])
        return "x0" in sizes

    def _follow(self, path, relevant, work_for):
        known, version = {}, None
        while not self._stop.is_set():
            try:
                if version is None:
                    listing = self.kube.call("GET", path)
                    current = {item["metadata"]["name"]: item for item in listing["items"]}
                    events = [
                        {"type": "DELETED", "object": {"metadata": {"name": n}}}
                        for n in known.keys() - current
                    ]
                    events += [{"type": "ADDED", "object": item} for item in current.values()]
                else:
                    listing, events = None, self.kube.watch(path, version)
                for event in events:
                    if event["type"] == "ERROR":
                        raise requests.HTTPError(event)
                    metadata = event["object"]["metadata"]
                    name, version = metadata["name"], metadata.get("resourceVersion")
                    old = known.pop(name, "absent")
                    if event["type"] != "DELETED":
                        known[name] = relevant(event["object"])
                    if known.get(name, "absent") != old and self.deaf:
                        self.ignored += 1
                    elif known.get(name, "absent") != old:
                        self._work.put(work_for(name))
                version = listing["metadata"]["resourceVersion"] if listing else version
                self._listed.add(path)
            except (OSError, ValueError):
                version = None
                self._stop.wait(0.2)

    def _reconcile_forever(self):
        while True:
            names = {self._work.get()}
            if self._stop.wait(0.1):  # About what the real one takes.
                return
            while not self._work.empty():
                names.add(self._work.get())
            try:
                for service in self.kube.items(SERVICES):
                    if None in names or service["metadata"]["name"] in names:
                        self._reconcile(service)
            except OSError:
                for name in names:
                    self._work.put(name)

    def _reconcile(self, service):
        metadata, spec = service["metadata"], service["spec"]
        name, annotations = metadata["name"], metadata.get("annotations", {})
        if spec["type"] != "LoadBalancer" or spec.get("loadBalancerClass"):
            return
        # The API server evaluates the selector, so the model shares no parser with the product.
        reply = self.kube.send("GET", NODES, labelSelector=annotations.get(SELECTOR, ""))
        if reply.status_code == 400:
            return
        reply.raise_for_status()
        wanted = [
            server_id(node)
            for node in reply.json()["items"]
            if not is_excluded(node)
            and "deletionTimestamp" not in node["metadata"]
            and all(
                taint["key"] != "ToBeDeletedByClusterAutoscaler" for taint in node["spec"].get("taints", [])
            )
        ]
        with self.hetzner.lock:
            self.hetzner.spend(4)
            balancer = self._balancer(metadata)
            wanted = [i for i in wanted if i in self.hetzner.servers]
            balancer.targets &= set(wanted)
            self.history[name].append(frozenset(balancer.targets))
            room = balancer.max_targets - len(balancer.targets)
            balancer.targets |= set([i for i in wanted if i not in balancer.targets][:room])
            self.history[name].append(frozenset(balancer.targets))
        if not service["status"]["loadBalancer"]:
            status = {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.10"}]}}}
            self.kube.call("PATCH", f"{SERVICES}/{name}/status", status)
        self.balancers[name] = balancer
        self.reconciles[name] += 1

    def _balancer(self, metadata):
        label = {"hcloud-ccm/service-uid": metadata["uid"]}
        default = ("a" + metadata["uid"].replace("-", ""))[:32]
        name = metadata.get("annotations", {}).get("load-balancer.hetzner.cloud/name", default)
        existing = list(self.hetzner.balancers.values())
        found = [b for b in existing if b.labels == label] or [b for b in existing if b.name == name]
        return found[0] if found else self.hetzner.add_balancer(name, labels=label)
