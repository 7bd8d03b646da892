"""Makes the objects of one case in the cluster."""

from itertools import count

from tests.judge.cases import HOST
from tests.testbed.kube import NODES, node_json
from tests.testbed.workloads import RUNTIME_CLASSES, Workloads, pod_spec

STORAGE = "/apis/storage.k8s.io/v1"
LIMITED = "csi.example.com"
UNLIMITED = "unlimited.example.com"
"""Two CSI drivers. Only the first has a limit on each Node."""
RESIDENT = "resident-"
ANY_ROOM = "any-room-"
"""How the judge's names begin for the bare pod of a Node, and for a guest that needs no room."""
TROUBLE = {
    "": [],
    "cordoned": ["node.kubernetes.io/unschedulable:NoSchedule"],
    "dead": ["node.kubernetes.io/unreachable:NoSchedule", "node.kubernetes.io/unreachable:NoExecute"],
}


def add_node(bed, name, server_labels=None, room=None, trouble=""):
    """With room for pods, which the scheduler wants to see."""
    server = bed.servers[name] = bed.hetzner.add_server(name, server_labels)
    node = node_json(name, f"hcloud://{server.id}", {HOST: name}, TROUBLE[trouble], ready=trouble != "dead")
    node["spec"]["unschedulable"] = trouble == "cordoned"
    node["status"]["allocatable"] = room or {"pods": "110", "cpu": "4", "memory": "8Gi"}
    bed.kube.call("POST", NODES, node)


def resident_of(node):
    """The same in each copy of a case."""
    return RESIDENT + node.partition("-")[2]


class Stage:
    def __init__(self, bed, case, residents):
        """`residents` is the namespace of the bare pods, where admission adds no selector."""
        self.case = case
        self._bed = bed
        self._kube = bed.kube
        self._residents = residents
        self._numbers = count()
        self._classes = set()
        annotations = {"scheduler.alpha.kubernetes.io/node-selector": case.namespace_selector}
        metadata = {"name": case.name, "annotations": annotations if case.namespace_selector else {}}
        self._kube.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        self.space = Workloads(bed, case.name, clear=False)

    def add_nodes_and_volumes(self):
        case = self.case
        for node in case.nodes:
            add_node(self._bed, node.name, node.before, node.room, node.trouble)
            if node.volume_limit:
                driver = {"name": LIMITED, "nodeID": node.name, "allocatable": {"count": node.volume_limit}}
                body = {"metadata": {"name": node.name}, "spec": {"drivers": [driver]}}
                self._kube.call("POST", f"{STORAGE}/csinodes", body)
            if node.resident:
                self.add_resident(node, node.name)
        if any("runtimeClassName" in workload.spec for workload in case.workloads):
            scheduling = {"nodeSelector": case.runtime_class}
            body = {"metadata": {"name": case.name}, "handler": "runsc", "scheduling": scheduling}
            self._kube.call("POST", RUNTIME_CLASSES, body)
        for workload in case.workloads:
            for ordinal, affinity in enumerate(workload.volumes):
                self._add_claim(_claim(workload, ordinal), LIMITED, affinity)
                if case.stale_volumes:
                    self._add_stale_volumes(_claim(workload, ordinal))
            if workload.is_unbound and workload.kind != "StatefulSet":
                self._add_claim(_claim(workload), LIMITED)

    def add_resident(self, node, bound_to=None):
        labels = {"case": self.case.name, "app": resident_of(node.name)}
        self._residents.pod(node.name, bound_to, node.resident, labels=labels)

    def add_workload(self, workload):
        spec = workload.spec
        more = {} if workload.kind in ("DaemonSet", "CronJob") else {"replicas": workload.replicas}
        if workload.kind == "StatefulSet":
            more |= {"podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}}
            if workload.volumes or workload.is_unbound:
                claim = {"metadata": {"name": "data"}, "spec": self._claim_spec(LIMITED)}
                more["volumeClaimTemplates"] = [claim]
        elif workload.volumes or workload.is_unbound:
            spec = spec | _mounting(_claim(workload))
        self.space.owner(workload.kind, workload.name, spec, **more)

    def update_templates(self):
        for workload in self.case.workloads:
            if workload.new_tolerations is not None:
                patch = {"spec": {"template": {"spec": {"tolerations": workload.new_tolerations}}}}
                self._kube.call("PATCH", f"{self.space.apps}/statefulsets/{workload.name}", patch)

    def add_guests(self, workload):
        """Pods that stand in for a workload that has none: one as it is if it sleeps, and some that need no room."""
        if workload.sleeps:
            volumes = _mounting(_claim(workload)) if workload.volumes else {}
            if workload.is_unbound:
                volumes = self._new_volume(LIMITED)
            self._add_guest(workload.name, workload.spec | volumes)
        if "nodeName" not in workload.spec:
            spec = _needing_no_room(workload.spec)
            if workload.kind == "DaemonSet":  # Its controller adds this to each pod.
                cordon = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
                spec["tolerations"] = [*spec["tolerations"], cordon]
            for ordinal, affinity in enumerate(workload.volumes or [None]):
                volumes = self._new_volume(UNLIMITED, affinity) if affinity or workload.is_unbound else {}
                self._add_guest(f"{ANY_ROOM}{workload.name}-{ordinal}", spec | volumes)

    def _add_guest(self, name, spec):
        """It preempts nobody, so that counting changes nothing."""
        self.space.pod(name, None, spec | {"priorityClassName": "polite"}, labels={"app": name, "guest": ""})

    def _new_volume(self, driver, affinity=None):
        claim = f"guest-{next(self._numbers)}"
        self._add_claim(claim, driver, affinity)
        return _mounting(claim)

    def _add_claim(self, name, driver, affinity=None):
        """With an affinity, it is bound to a volume that has it."""
        metadata = {"name": name}
        spec = self._claim_spec(driver)
        if affinity:
            source = {"hostPath": None, "csi": {"driver": driver, "volumeHandle": f"{self.case.name}-{name}"}}
            spec["volumeName"] = self.space.volume(name, affinity, **source)
            metadata["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        self._kube.call(
            "POST", f"{self.space.core}/persistentvolumeclaims", {"metadata": metadata, "spec": spec}
        )

    def _add_stale_volumes(self, claim):
        anywhere = [[(HOST, "Exists")]]
        self.space.volume(claim, anywhere, suffix="-old", phase="Released")
        self.space.volume(claim, anywhere, suffix="-odd", claimRef={"name": claim})

    def _claim_spec(self, driver):
        """Its StorageClass is made on first use."""
        name = f"{self.case.name}.{driver}"
        if name not in self._classes:
            self._classes.add(name)
            storage_class = {
                "metadata": {"name": name},
                "provisioner": driver,
                "volumeBindingMode": "WaitForFirstConsumer",
                "allowedTopologies": self.case.allowed_topologies,
            }
            self._kube.call("POST", f"{STORAGE}/storageclasses", storage_class)
        resources = {"requests": {"storage": "1Gi"}}
        return {"accessModes": ["ReadWriteMany"], "resources": resources, "storageClassName": name}


def _claim(workload, ordinal=0):
    return f"data-{workload.name}-{ordinal}"


def _mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def _needing_no_room(spec):
    """It asks nothing of other pods, and still needs each topology key on its Node."""
    affinity = spec.get("affinity", {})
    terms = [term for terms in affinity.get("podAffinity", {}).values() for term in terms]
    keys = {term["topologyKey"] for term in (*terms, *spec["topologySpreadConstraints"])}
    plain = pod_spec(spread=sorted(keys))
    return spec | {
        "containers": plain["containers"],
        "topologySpreadConstraints": plain["topologySpreadConstraints"],
        "affinity": {"nodeAffinity": affinity.get("nodeAffinity")},
    }
