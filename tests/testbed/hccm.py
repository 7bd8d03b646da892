"""A model of HCCM and the service controller that reacts only to what the real ones react to.

It reconciles a Service when one of its annotations changes, and every Service when a Node comes, goes, or has
its exclude label or providerID changed. It ignores other labels, cordons, taints, and the targets themselves.
It has a worker for each kind of event. Each takes one Service at a time, and removes old targets before it adds new
ones. The one for Services looks at the Nodes, updates the ports, and only then sets the targets, while the other
works on. The one for Nodes can act late too, and skips a Service if the same Nodes are eligible as at its last look.
Every update deletes the ports, server targets and IP targets that were added by hand. It also sets the type back to
the one in the Service's annotation, if there is one.
The model also stands in for the health checks: a NotReady Node stays a target, but is unhealthy.
"""

import queue
import re
import threading
from collections import Counter, defaultdict
from contextlib import nullcontext

import requests

from tests.testbed.kube import EXCLUDE, NODES, SELECTOR, SERVED_BY, SERVICES, Kube
from tests.testbed.waiting import until

FALSE = ("0", "f", "F", "false", "FALSE", "False")
ANNOTATION = "load-balancer.hetzner.cloud/"
UID = "hcloud-ccm/service-uid"


def is_excluded(node):
    return node["metadata"].get("labels", {}).get(EXCLUDE, "false") not in FALSE


def is_eligible(node):
    """The service controller's filter, which comes before any node-selector."""
    taints = [taint["key"] for taint in node["spec"].get("taints", [])]
    is_leaving = "deletionTimestamp" in node["metadata"] or "ToBeDeletedByClusterAutoscaler" in taints
    return not (is_excluded(node) or is_leaving)


def server_id(node):
    found = re.fullmatch(r"hcloud://(\d+)", node["spec"].get("providerID", ""))
    return int(found[1]) if found else None


def is_ready(node):
    return any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"].get("conditions", []))


def target_of(node, private=False):
    """A cloud server's ID, a Robot server's IP address, or None."""
    if not re.fullmatch(r"hrobot://\d+|hcloud://bm-\d+", node["spec"].get("providerID", "")):
        return server_id(node)
    kind = "InternalIP" if private else "ExternalIP"
    return next((a["address"] for a in node["status"].get("addresses", []) if a["type"] == kind), None)


class Hccm:
    def __init__(self, plane, hetzner):
        self.kube, self.hetzner = Kube(plane), hetzner
        self.deaf, self.ignored = False, 0  # While deaf it misses every event, as it does while it starts.
        self.balancers, self.history, self.reconciles = {}, defaultdict(list), Counter()
        self.action_seconds = 0  # How long Hetzner takes to add or remove one target.
        # After a Service has changed: from its look at the Nodes until it sets the targets.
        self.port_seconds = 0
        self.slow_services = {}  # The same, for single Services.
        self.updating_ports = set()
        # After a Node event: from its look at the Nodes until it sets one Service's targets.
        self.node_seconds = 0
        self.acting_late = set()  # The Services for which that time is running.
        self.skips = Counter()  # By Service: the Node events that left its eligible Nodes as they were.
        self.losses = defaultdict(
            list
        )  # By Service: its last healthy targets, each time that we removed those.
        self.refused, self.refusals = set(), 0  # Server IDs and IP addresses that Hetzner will not add.
        self.requests = 0
        self.outages = set()  # (Service, Node), for each Node that was down while it was a target.
        self._node_names, self._last_eligible = {}, {}
        self._work = {NODES: queue.SimpleQueue(), SERVICES: queue.SimpleQueue()}
        self._stop, self._listed, self._turn = threading.Event(), set(), threading.Lock()

    def __enter__(self):
        followers = [
            (NODES, lambda node: (is_excluded(node), node["spec"].get("providerID")), lambda _: None),
            (SERVICES, lambda service: service["metadata"].get("annotations"), lambda name: name),
        ]
        for arguments in followers:
            threading.Thread(target=self._follow, args=arguments, daemon=True).start()
        until(lambda: len(self._listed) == 2, timeout=120)  # So that what was there already is one reconcile.
        while not self._work[NODES].empty():
            self._work[NODES].get()
        self._workers = [
            threading.Thread(target=self._reconcile_forever, args=[work], daemon=True)
            for work in self._work.values()
        ]
        for worker in self._workers:
            worker.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for work, worker in zip(self._work.values(), self._workers, strict=True):
            work.put(None)
            worker.join()

    def targets(self, service):
        """The names behind its server and IP targets, or None before the load balancer exists."""
        with self.hetzner.lock:
            if not (balancer := self.balancers.get(service)):
                return None
            names = [self.hetzner.servers[i].name for i in balancer.targets if i in self.hetzner.servers]
            return sorted(names + [self._node_names.get(ip, ip) for ip in balancer.ips])

    def set_ready(self, name, ready):
        """Returns once the health checks have noticed."""
        self.kube.set_ready(name, ready)
        target = target_of(self.kube.node(name))
        until(lambda: (target not in self.hetzner.down) == ready)

    def resync(self):
        """Reconciles every Service, as after a restart, and waits for that."""
        done = threading.Event()
        self._work[SERVICES].put(done)
        assert done.wait(300)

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
                    listing, events = None, self.kube.watch(path, version, seconds=5)
                for event in events:
                    if event["type"] == "ERROR":
                        raise requests.HTTPError(event)
                    metadata = event["object"]["metadata"]
                    name, version = metadata["name"], metadata.get("resourceVersion")
                    old = known.pop(name, "absent")
                    if event["type"] != "DELETED":
                        known[name] = relevant(event["object"])
                        if path == NODES:
                            self._check_health(event["object"])
                    if known.get(name, "absent") != old and self.deaf:
                        self.ignored += 1
                    elif known.get(name, "absent") != old:
                        self._work[path].put(work_for(name))
                version = listing["metadata"]["resourceVersion"] if listing else version
                self._listed.add(path)
            except (OSError, ValueError):
                version = None
                self._stop.wait(0.2)

    def _check_health(self, node):
        targets = {target_of(node), target_of(node, private=True)} - {None}
        with self.hetzner.lock:
            self._node_names |= dict.fromkeys(targets, node["metadata"]["name"])
            if is_ready(node):
                self.hetzner.down -= targets
            else:
                self.hetzner.down |= targets
                for service, balancer in list(self.balancers.items()):
                    self._note_outages(service, self.hetzner.reached_by(balancer))

    def _note_outages(self, service, reached):
        self.outages |= {(service, self._node_names.get(target)) for target in reached & self.hetzner.down}

    def _reconcile_forever(self, work):
        while not self._stop.is_set():
            names = {work.get()}
            if self._stop.wait(0.1):  # About what the real one takes.
                return
            while not work.empty():
                names.add(work.get())
            waiting = [name for name in names if isinstance(name, threading.Event)]
            try:
                for service in self.kube.items(SERVICES):
                    is_prompted = service["metadata"]["name"] in names
                    if waiting or None in names or is_prompted:
                        with self._turn:
                            self._reconcile(service, is_prompted, for_nodes=not (waiting or is_prompted))
                for done in waiting:
                    done.set()
            except OSError:
                self._last_eligible.clear()  # So that the retry skips nothing.
                for name in names:
                    work.put(name)

    def _reconcile(self, service, is_prompted, for_nodes):
        metadata, spec = service["metadata"], service["spec"]
        name, annotations = metadata["name"], metadata.get("annotations", {})
        if spec["type"] != "LoadBalancer" or spec.get("loadBalancerClass") or SERVED_BY in annotations:
            return
        eligible = {node["metadata"]["name"]: node for node in self.kube.items(NODES) if is_eligible(node)}
        look = {(node_name, node["spec"].get("providerID")) for node_name, node in eligible.items()}
        if for_nodes and self._last_eligible.get(metadata["uid"]) == look:
            self.skips[name] += 1
            return
        self._last_eligible[metadata["uid"]] = look
        if (selected := self._selected(eligible, annotations.get(SELECTOR))) is None:
            return
        private = annotations.get(f"{ANNOTATION}use-private-ip") == "true"
        wanted = [target_of(node, private) for node in selected]
        if is_prompted and (seconds := self.slow_services.get(name, self.port_seconds)):
            self._take_time(self.updating_ports, name, seconds)
        elif for_nodes and self.node_seconds:
            self._take_time(self.acting_late, name, self.node_seconds)
        # Instant actions are one step, so that no client sees a state in between.
        with nullcontext() if self.action_seconds else self.hetzner.lock:
            balancer = self._balancer(metadata)
            balancer.type = annotations.get(f"{ANNOTATION}type", balancer.type)
            balancer.ports = tuple(port["port"] for port in spec["ports"])
            changes = self._remove(name, balancer, wanted) + self._add(name, balancer, wanted)
            cost = 2 + 3 * (len(balancer.ports) + changes)  # As measured, with actions that take a while.
            self.hetzner.spend(cost)
            self.requests += cost
        if not service["status"]["loadBalancer"]:
            self.kube.set_address(name, "192.0.2.10")
        self.balancers[name] = balancer
        self.reconciles[name] += 1

    def _selected(self, nodes, selector):
        """None if it does not parse. The API server evaluates it, so the model shares no parser with the product."""
        if not selector:
            return list(nodes.values())
        reply = self.kube.send("GET", NODES, labelSelector=selector)
        if reply.status_code == 400:
            return None
        reply.raise_for_status()
        names = {node["metadata"]["name"] for node in reply.json()["items"]}
        return [node for name, node in nodes.items() if name in names]

    def _take_time(self, busy, service, seconds):
        """The other worker goes on meanwhile."""
        busy.add(service)
        self._turn.release()
        self._stop.wait(seconds)
        self._turn.acquire()
        busy.discard(service)

    def _healthy(self, balancer):
        return self.hetzner.reached_by(balancer) - self.hetzner.down - balancer.unhealthy - balancer.unchecked

    def _remove(self, service, balancer, wanted):
        """IP targets that were added by hand go too. Label-selector targets stay."""
        with self.hetzner.lock:
            balancer.targets &= self.hetzner.servers.keys()
            unwanted = sorted(balancer.targets - set(wanted)) + [
                ip for ip in balancer.ips if ip not in wanted
            ]
        for target in unwanted:
            with self._action():
                was_healthy = self._healthy(balancer)
                balancer.targets.discard(target)
                balancer.ips = tuple(ip for ip in balancer.ips if ip != target)
                if was_healthy and not self._healthy(balancer):
                    self.losses[service].append(was_healthy)
        self._record(service, balancer)
        return len(unwanted)

    def _add(self, service, balancer, wanted):
        with self.hetzner.lock:
            present = {*balancer.targets, *balancer.ips}
            room = balancer.max_targets - len(present) - len(balancer.selectors)
            missing = [
                t for t in wanted if t not in present and (isinstance(t, str) or t in self.hetzner.servers)
            ]
        added = 0
        for target in missing[: max(room, 0)]:
            if target in self.refused:  # The reconcile ends here, and nothing undoes its removals.
                self.refusals += 1
                break
            with self._action():
                if isinstance(target, str):
                    balancer.ips = (*balancer.ips, target)
                else:
                    balancer.targets.add(target)
            added += 1
        self._record(service, balancer)
        return added

    def _action(self):
        """Takes as long as one of Hetzner's actions, and gives the lock to make its change under."""
        self._stop.wait(self.action_seconds)
        return self.hetzner.lock

    def _record(self, service, balancer):
        with self.hetzner.lock:
            self.history[service].append(reached := self.hetzner.reached_by(balancer))
            self._note_outages(service, reached)

    def _balancer(self, metadata):
        default = ("a" + metadata["uid"].replace("-", ""))[:32]
        name = metadata.get("annotations", {}).get(f"{ANNOTATION}name", default)
        existing = list(self.hetzner.balancers.values())
        found = [b for b in existing if b.labels.get(UID) == metadata["uid"]]
        found = found or [b for b in existing if b.name == name]
        return found[0] if found else self.hetzner.add_balancer(name, labels={UID: metadata["uid"]})
