"""Pods, DaemonSets and volumes on the real API server. Without `Controllers`, the test places the pods itself."""

import itertools

HASH = "5d8f7c9b4"
APPS = "/apis/apps/v1"
VOLUMES = "/api/v1/persistentvolumes"
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

WORKLOAD_READS = (
    "pods",
    "deployments",
    "statefulsets",
    "daemonsets",
    "cronjobs",
    "persistentvolumes",
    "runtimeclasses",
    "namespaces",
    "persistentvolumeclaims",
    "storageclasses",
    "csinodes",
    "priorityclasses",
)
"""The resources that the workload rule lists."""


def pod_spec(selector=None, affinity=None, tolerations=(), spread=(), claim=None, **more):
    """`affinity` is a list of terms, each a list of (key, operator, *values)."""
    spec = {
        "containers": [{"name": "app", "image": "app", "env": [{"name": "PASSWORD", "value": "hunter2"}]}],
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "nodeSelector": selector or {},
        "tolerations": list(tolerations),
        "topologySpreadConstraints": [
            {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} for key in spread
        ],
        **more,
    }
    if affinity:
        spec["affinity"] = {"nodeAffinity": {REQUIRED: terms(affinity)}}
    if claim:
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    return spec


def terms(affinity):
    def expressions(term):
        return [{"key": key, "operator": operator, "values": values} for key, operator, *values in term]

    return {"nodeSelectorTerms": [{"matchExpressions": expressions(term)} for term in affinity]}


def template(name, spec, **more):
    labels = {"app": name}
    pods = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": pods, **more},
    }


class Workloads:
    """Those of one namespace. They are deleted when the test ends, unless its control plane ends with it."""

    def __init__(self, bed, namespace="shop", clear=True):
        self.kube = bed.kube
        self.namespace = namespace
        self.core = f"/api/v1/namespaces/{namespace}"
        self.apps = f"{APPS}/namespaces/{namespace}"
        self.batch = f"/apis/batch/v1/namespaces/{namespace}"
        self._numbers = itertools.count()
        self._volumes = []
        self.kube.add_namespace(namespace)
        self.kube.send("POST", f"{self.core}/serviceaccounts", {"metadata": {"name": "default"}})
        if clear:
            bed.callback(self.clear)

    def pod(self, name, node, spec, owner=None, **metadata):
        """`owner` is a kind and a name."""
        if owner:
            kind, owner_name = owner
            reference = {
                "apiVersion": "apps/v1",
                "kind": kind,
                "name": owner_name,
                "uid": "1",
                "controller": True,
            }
            metadata["ownerReferences"] = [reference]
        body = {"metadata": {"name": name, **metadata}, "spec": spec | ({"nodeName": node} if node else {})}
        return self.kube.call("POST", f"{self.core}/pods", body)

    def owner(self, kind, name, spec, **more):
        """A Deployment, StatefulSet, DaemonSet or CronJob, with no pods."""
        body = template(name, spec, **more)
        if kind != "CronJob":
            return self.kube.call("POST", f"{self.apps}/{kind.lower()}s", body)
        pods = body["spec"]["template"] | {"spec": spec | {"restartPolicy": "Never"}}
        body["spec"] = {"schedule": "@daily", "jobTemplate": {"spec": {"template": pods}}, **more}
        return self.kube.call("POST", f"{self.batch}/cronjobs", body)

    def daemon_set(self, name, nodes, **placement):
        self.kube.call("POST", f"{self.apps}/daemonsets", template(name, pod_spec(**placement)))
        for node in nodes:
            self.pod(f"{name}-{node}", node, pod_spec(), ("DaemonSet", name))

    def deployment(self, name, nodes, **placement):
        """Only its pods. None among the Nodes gives an unscheduled one."""
        for node in nodes:
            labels = {"app": name, "pod-template-hash": HASH}
            owner = ("ReplicaSet", f"{name}-{HASH}")
            self.pod(f"{name}-{next(self._numbers)}", node, pod_spec(**placement), owner, labels=labels)

    def volume(self, claim, affinity, suffix="", phase=None, **more):
        name = f"{self.namespace}-{claim}{suffix}"
        spec = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteMany"],
            "hostPath": {"path": "/data"},
            "claimRef": {"namespace": self.namespace, "name": claim},
            "nodeAffinity": {"required": terms(affinity)},
            **more,
        }
        self.kube.call("POST", VOLUMES, {"metadata": {"name": name}, "spec": spec})
        if phase:
            self.kube.call("PATCH", f"{VOLUMES}/{name}/status", {"status": {"phase": phase}})
        self._volumes.append(name)
        return name

    def move_daemon_set(self, name, selector):
        patch = {"spec": {"template": {"spec": {"nodeSelector": selector}}}}
        self.kube.call("PATCH", f"{self.apps}/daemonsets/{name}", patch)

    def delete_pods(self, **params):
        self.kube.call("DELETE", f"{self.core}/pods", gracePeriodSeconds=0, **params)

    def clear(self):
        for kind in ("daemonsets", "deployments", "replicasets", "statefulsets"):
            self.kube.call("DELETE", f"{self.apps}/{kind}", labelSelector="app.kubernetes.io/name!=labelprop")
        self.kube.call("DELETE", f"{self.batch}/cronjobs", labelSelector="app.kubernetes.io/name!=labelprop")
        self.kube.plane.erase(f"pods/{self.namespace}")
        while self._volumes:
            path = f"{VOLUMES}/{self._volumes.pop()}"
            self.kube.call("PATCH", path, {"metadata": {"finalizers": None}})
            self.kube.send("DELETE", path)
