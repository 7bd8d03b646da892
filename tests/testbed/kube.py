"""The tests' own hands on the cluster. It shares no code with the product."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import requests

from tests.testbed.tools import tool
from tests.testbed.waiting import until

NODES = "/api/v1/nodes"
SERVICES = "/api/v1/namespaces/default/services"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
GATE = "labelprop/uninitialized:NoSchedule"
OWNED = "labelprop/owned"
CHANGES = "labelprop/changes"
MEMORY = "labelprop/state"
SERVED_BY = "example.com/served-by"
TARGETS = "labelprop/targets"
SELECTOR = "load-balancer.hetzner.cloud/node-selector"


def leases(namespace):
    return LEASES.replace("kube-system", namespace)


def taint(text):
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def taints_of(node):
    taints = node["spec"].get("taints", [])
    return sorted(f"{t['key']}{'=' + t['value'] if t.get('value') else ''}:{t['effect']}" for t in taints)


def node_json(
    name, provider_id, labels=None, taints=(), annotations=None, ready=True, images=0, addresses=()
):
    """With `images`, it is as large as a real kubelet's. `addresses` is a dict or pairs: type, then address."""
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    if images:
        times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), "2026-01-01T00:00:00Z")
        status["conditions"] += [
            {
                "type": kind,
                "status": "False",
                "reason": f"KubeletHasNo{kind}",
                "message": "all is well",
                **times,
            }
            for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
        ]
        status["capacity"] = status["allocatable"] = {"cpu": "4", "memory": "8Gi", "pods": "110"}
        status["addresses"] = [{"type": "Hostname", "address": name}]
        status["images"] = [
            {
                "names": [f"example.com/team/app-{i}@sha256:{i:064x}", f"example.com/team/app-{i}:1.2.3"],
                "sizeBytes": 10**8,
            }
            for i in range(images)
        ]
    for kind, address in addresses.items() if isinstance(addresses, dict) else addresses:
        status.setdefault("addresses", []).append({"type": kind, "address": address})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {"providerID": provider_id, "taints": [taint(text) for text in taints]},
        "status": status,
    }


class Kube:
    def __init__(self, plane, token=None):
        self.plane, token = plane, token or plane.tokens["admin"]
        self.kubeconfig = plane.kubeconfig(token)
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, plane.ca
        self.http.headers["User-Agent"] = "kubectl/tests"  # It plays a person, and managedFields says so.
        self.http.headers["Authorization"] = f"Bearer {token}"

    def send(self, method, path, body=None, **params):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {**self.http.headers, "Content-Type": kind}
        request = requests.Request(method, self.plane.url + path, headers, params=params, json=body).prepare()
        # Straight to the adapter, since the session's cookies and redirects would make each request much dearer.
        reply = self.http.get_adapter(request.url).send(request, timeout=300, verify=self.plane.ca)
        reply.content  # noqa: B018 (reading it frees the connection)
        return reply

    def call(self, method, path, body=None, **params):
        reply = self.send(method, path, body, **params)
        if not reply.ok:
            raise requests.HTTPError(f"{method} {path}: {reply.status_code} {reply.text}", response=reply)
        return reply.json()

    def items(self, path, **params):
        return self.call("GET", path, **params)["items"]

    def watch(self, path, version, seconds=1, **params):
        """Events for that long."""
        params |= {"watch": "true", "resourceVersion": version, "timeoutSeconds": seconds}
        with self.http.get(self.plane.url + path, params=params, stream=True, timeout=seconds + 10) as reply:
            reply.raise_for_status()
            yield from map(json.loads, reply.iter_lines(chunk_size=None))

    def kubectl(self, *args, stdin=None):
        command = [
            tool("kubectl"),
            "--kubeconfig",
            self.kubeconfig,
            f"--cache-dir={self.plane.folder}/cache",
            *args,
        ]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def add_node(self, name, provider_id, **details):
        return self.call("POST", NODES, node_json(name, provider_id, **details))

    def delete_node(self, name):
        self.call("DELETE", f"{NODES}/{name}")

    def node(self, name):
        return self.call("GET", f"{NODES}/{name}")

    def labels(self, name):
        return self.node(name)["metadata"].get("labels", {})

    def all_labels(self):
        return {node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in self.items(NODES)}

    def having(self, selector):
        return sorted(node["metadata"]["name"] for node in self.items(NODES, labelSelector=selector))

    def taints(self, name):
        return taints_of(self.node(name))

    def annotations(self, name):
        return self.node(name)["metadata"].get("annotations", {})

    def owned(self, name):
        """Each owned key with its sources."""
        keys = json.loads(self.annotations(name).get(OWNED, '{"keys": {}}'))["keys"]
        return {key: entry["from"] for key, entry in keys.items()}

    def patch(self, name, **patch):
        return self.call("PATCH", f"{NODES}/{name}", patch)

    def label(self, name, labels):
        return self.patch(name, metadata={"labels": labels})

    def annotate(self, name, annotations):
        return self.patch(name, metadata={"annotations": annotations})

    def add_taint(self, name, text):
        while True:
            node = self.node(name)
            patch = {
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "spec": {"taints": [*node["spec"].get("taints", []), taint(text)]},
            }
            if (reply := self.send("PATCH", f"{NODES}/{name}", patch)).status_code != 409:
                return reply.raise_for_status()

    def set_ready(self, name, ready, message=""):
        conditions = [{"type": "Ready", "status": str(ready), "message": message}]
        self.call("PATCH", f"{NODES}/{name}/status", {"status": {"conditions": conditions}})

    def add_service(self, name, selector=None, annotations=None, **spec):
        annotations = (annotations or {}) | ({} if selector is None else {SELECTOR: selector})
        spec = {"type": "LoadBalancer", "ports": [{"port": 80}], **spec}
        return self.call(
            "POST", SERVICES, {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        )

    def add_foreign_service(self, name, selector=None):
        """One that MetalLB serves: it has an address, no class, and no load balancer at Hetzner."""
        self.add_service(name, selector, {SERVED_BY: "metallb"})
        self.set_address(name, "192.0.2.200")

    def set_address(self, service, ip):
        self.call(
            "PATCH", f"{SERVICES}/{service}/status", {"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}
        )

    def annotate_service(self, name, annotations):
        self.call("PATCH", f"{SERVICES}/{name}", {"metadata": {"annotations": annotations}})

    def prompt(self, name):
        """The Service's targets annotation, parsed."""
        annotations = self.call("GET", f"{SERVICES}/{name}")["metadata"].get("annotations", {})
        return json.loads(annotations.get(TARGETS, "null"))

    def add_namespace(self, name):
        """It stays: with no controller manager, a deleted namespace would never finish terminating."""
        reply = self.send("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        assert reply.status_code in (201, 409), reply.text

    def memory(self, namespace="kube-system"):
        """The installation's memory, parsed, or None when there is no such Lease."""
        reply = self.send("GET", f"{leases(namespace)}/labelprop-state")
        if reply.status_code == 404:
            return None
        return json.loads(reply.json()["metadata"].get("annotations", {}).get(MEMORY, "{}"))

    def set_memory(self, text, namespace="kube-system"):
        lease = {"metadata": {"name": "labelprop-state", "annotations": {MEMORY: text}}}
        if self.send("POST", leases(namespace), lease).status_code != 201:
            self.call("PATCH", f"{leases(namespace)}/labelprop-state", lease)

    def add_lock(self):
        """As after any earlier edit. A command that has to create the Lease reads everything twice."""
        self.set_memory('{"version":2}')

    def age_the_lock(self, dead):
        """Leaves two seconds of the 27 for which a dead holder keeps the others waiting."""
        dead.wait()
        renewed = (datetime.now(UTC) - timedelta(seconds=25)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self.call("PATCH", f"{LEASES}/labelprop-state", {"spec": {"renewTime": renewed}})

    def events(self, reason=None):
        return [event for event in self.items("/api/v1/events") if reason in (None, event["reason"])]

    def grant(self, **verbs_by_resource):
        """Gives the user "limited" these rights, and returns its kubeconfig.

        Unless told otherwise, it may also read the installed config and use the Lease.
        """
        granted = {"configmaps": "get", "leases": "get create update"} | verbs_by_resource
        rules = [{"apiGroups": ["*"], "resources": [r], "verbs": v.split()} for r, v in granted.items() if v]
        role = {"kind": "ClusterRole", "name": "limited"}
        subjects = [{"kind": "User", "name": "limited"}]
        self.send(
            "POST",
            f"{RBAC}/clusterrolebindings",
            {"metadata": {"name": "limited"}, "roleRef": role, "subjects": subjects},
        )
        marker = f"marker{self.call('GET', NODES, limit=1)['metadata']['resourceVersion']}-{id(rules)}"
        rules.append(
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [marker], "verbs": ["get"]}
        )
        self.call("PUT", f"{RBAC}/clusterroles/limited", {"metadata": {"name": "limited"}, "rules": rules})
        limited = Kube(self.plane, self.plane.tokens["limited"])
        until(lambda: limited.send("GET", f"/api/v1/namespaces/default/secrets/{marker}").status_code == 404)
        return limited.kubeconfig

    def clear(self):
        self.plane.erase("minions", "leases", "events")  # etcd knows Nodes as minions.
        for service in self.items(SERVICES):
            if service["metadata"]["name"] != "kubernetes":
                self.call("DELETE", f"{SERVICES}/{service['metadata']['name']}")
