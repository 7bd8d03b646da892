"""Plans and applies many cases at once, and counts the pods that the controllers and the scheduler then start."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count

from tests.judge.cases import HOST
from tests.testbed.kube import NODES, node_json
from tests.testbed.waiting import until
from tests.testbed.workloads import APPS, RUNTIME_CLASSES, Workloads, pod_spec, template

CONTROLLERS = "daemonset,deployment,replicaset,statefulset,taint-eviction-controller"
PATIENCE = 120
TROUBLE = {
    "": [],
    "cordoned": ["node.kubernetes.io/unschedulable:NoSchedule"],
    "dead": ["node.kubernetes.io/unreachable:NoSchedule", "node.kubernetes.io/unreachable:NoExecute"],
}


@dataclass
class Outcome:
    """Of one case. The counters are by workload."""

    held: bool = False
    said: list = field(default_factory=list)
    """The plan's impact."""
    stopped: Counter = field(default_factory=Counter)
    before: Counter = field(default_factory=Counter)
    after: Counter = field(default_factory=Counter)
    """The pods that start when all are made again."""

    @property
    def harmed(self):
        """A DaemonSet may lose pods, if it gains as many."""
        return bool(self.before - self.after or self.stopped.keys() - {"agent"})

    @property
    def miscounted(self):
        return Counter({entry["name"]: entry["podsStopped"] for entry in self.said}) != self.stopped


def each(call, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, items))


def add_node(bed, name, server_labels=None, room=None, trouble=""):
    """With room for pods, which the scheduler wants to see."""
    server = bed.servers[name] = bed.hetzner.add_server(name, server_labels)
    node = node_json(name, f"hcloud://{server.id}", {HOST: name}, TROUBLE[trouble], ready=trouble != "dead")
    node["spec"]["unschedulable"] = trouble == "cordoned"
    node["status"]["allocatable"] = room or {"pods": "110", "cpu": "4", "memory": "8Gi"}
    bed.kube.call("POST", NODES, node)


class Trial:
    def __init__(self, bed, cases):
        self.bed = bed
        self.kube = bed.kube
        self.cases = cases
        self._name = f"trial-{cases[0].name}"
        self._sentinels = Workloads(bed, self._name, clear=False)
        self._numbers = count()
        self._spaces = {}

    def run(self):
        """Each case's outcome, by its name."""
        outcomes = {case.name: Outcome() for case in self.cases}
        each(self._add_nodes, self.cases)
        self._labelprop("sync", "ignore")
        self._catch_up()
        each(self._create, self.cases)
        running = self._settled()
        # These have no pod at all. They are still harmed if they lose their last Node, whatever the room.
        has_pod = {_workload_of(pod) for pod in running if _node_of(pod)}
        podless = [(case, w) for case, w in self._workloads() if (case.name, w.name) not in has_pod]
        for (name, workload), number in self._started(podless).items():
            outcomes[name].before[workload] = number
        each(self._update_template, self._workloads())

        for node in (node for case in self.cases for node in case.nodes):
            self.bed.servers[node.name].labels = node.after
        plan = self._labelprop("plan", "hold")
        for change in plan["changes"]:
            outcomes[change["node"].partition("-")[0]].held |= bool(change["held"])
        for entry in plan["impact"]:
            outcomes[entry["namespace"]].said.append(entry)
        applied = self._labelprop("sync", "ignore")
        assert not any(change["held"] for change in applied["changes"]), applied["problems"]
        self._catch_up()
        left = {pod["metadata"]["uid"] for pod in self._settled()}
        for pod in running:
            if _node_of(pod) and pod["metadata"]["uid"] not in left:
                name, workload = _workload_of(pod)
                outcomes[name].stopped[workload] += 1

        with self.bed.plane.controllers_paused():
            each(lambda space: space.delete_pods(labelSelector="app"), self._spaces.values())
        self._catch_up()
        self._settled()
        for (name, workload), number in self._started(podless).items():
            outcomes[name].after[workload] = number
        return outcomes

    def _labelprop(self, command, mode):
        self.bed.configure(f"policy: {{noExecute: true, maxDisrupted: 100%, workloads: {mode}}}")
        return self.bed.run(command, "-o", "json").json

    def _workloads(self):
        return [(case, workload) for case in self.cases for workload in case.workloads]

    def _add_nodes(self, case):
        space = self._spaces[case.name] = Workloads(self.bed, case.name, clear=False)
        for node in case.nodes:
            add_node(self.bed, node.name, node.before, node.room, node.trouble)
            if node.used_cpu:
                spec = pod_spec({HOST: node.name}, tolerations=[{"operator": "Exists"}])
                spec["containers"][0]["resources"] = {"requests": {"cpu": str(node.used_cpu)}}
                space.pod(node.name, node.name, spec)
        if any("runtimeClassName" in workload.spec for workload in case.workloads):
            scheduling = {"nodeSelector": case.runtime_class}
            body = {"metadata": {"name": case.name}, "handler": "runsc", "scheduling": scheduling}
            self.kube.call("POST", RUNTIME_CLASSES, body)
        for workload in case.workloads:
            for ordinal, affinity in enumerate(workload.volumes):
                self._add_volume(case, _claim(workload, ordinal), affinity)

    def _add_volume(self, case, claim, affinity):
        space = self._spaces[case.name]
        spec = _CLAIM | {"volumeName": space.volume(claim, affinity)}
        metadata = {"name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        self.kube.call("POST", f"{space.core}/persistentvolumeclaims", {"metadata": metadata, "spec": spec})
        if case.stale_volumes:
            anywhere = [[(HOST, "Exists")]]
            space.volume(claim, anywhere, suffix="-old", phase="Released")
            space.volume(claim, anywhere, suffix="-odd", claimRef={"name": claim})

    def _create(self, case):
        space = self._spaces[case.name]
        for workload in case.workloads:
            spec = _with_volume(workload)
            more = {} if workload.kind in ("DaemonSet", "CronJob") else {"replicas": workload.replicas}
            if workload.kind == "StatefulSet":
                spec = workload.spec
                more |= {"podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}}
                if workload.volumes:
                    more["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": _CLAIM}]
            space.owner(workload.kind, workload.name, spec, **more)

    def _update_template(self, entry):
        case, workload = entry
        if workload.new_tolerations is not None:
            patch = {"spec": {"template": {"spec": {"tolerations": workload.new_tolerations}}}}
            self.kube.call("PATCH", f"{self._spaces[case.name].apps}/statefulsets/{workload.name}", patch)

    def _started(self, podless):
        """The pods with a Node, by case and workload. Each sleeper gets one pod for as long as we take to count."""

        def add_guests(entry):
            case, workload = entry
            space = self._spaces[case.name]
            if workload.sleeps:
                space.pod("guest", None, _with_volume(workload), labels={"app": workload.name, "guest": ""})
            if workload.kind != "DaemonSet" and "nodeName" not in workload.spec:
                for ordinal in range(len(workload.volumes) or 1):
                    name = f"any-room-{workload.name}-{ordinal}"
                    spec = _whatever_the_room(_with_volume(workload, ordinal))
                    space.pod(name, None, spec, labels={"app": name, "guest": ""})

        each(add_guests, podless)
        pods = self._settled()
        labels = self.kube.all_labels()
        for_cases = {case.name for case, _ in podless}
        each(lambda name: self._spaces[name].delete_pods(labelSelector="guest"), for_cases)

        def starts(pod):
            """There is no kubelet to refuse a pod with `nodeName` whose selector its Node fails."""
            return _node_of(pod) and pod["spec"]["nodeSelector"].items() <= labels[_node_of(pod)].items()

        return Counter(_workload_of(pod) for pod in pods if starts(pod))

    def _settled(self):
        """The pods, once all are made and judged, and the scheduler has placed a later pod without placing another."""
        places = None
        while True:
            pods = until(self._judged_pods, PATIENCE, every=0.5)
            latest = {pod["metadata"]["uid"]: _node_of(pod) for pod in pods}
            if latest == places:
                return pods
            places = latest
            self._pass_through_scheduler()

    def _judged_pods(self):
        wanted = Counter(
            {(case.name, workload.name): workload.replicas for case, workload in self._workloads()}
        )
        for agent in self.kube.items(f"{APPS}/daemonsets"):
            if agent["metadata"]["namespace"] in self._spaces:
                if not agent["status"].get("observedGeneration"):
                    return None
                wanted[agent["metadata"]["namespace"], "agent"] = agent["status"]["desiredNumberScheduled"]
        found = self.kube.items("/api/v1/pods", labelSelector="app")
        pods = [pod for pod in found if pod["metadata"]["namespace"] in self._spaces]
        is_complete = not wanted - Counter(map(_workload_of, pods))
        return is_complete and all(map(_is_judged, pods)) and pods

    def _pass_through_scheduler(self):
        name = f"pass-{next(self._numbers)}"
        self._sentinels.pod(name, None, pod_spec({HOST: "none"}))
        path = f"{self._sentinels.core}/pods/{name}"
        until(lambda: _is_judged(self.kube.call("GET", path)), PATIENCE)
        self.kube.call("DELETE", path)

    def _catch_up(self):
        """Returns once the scheduler and both controllers have acted on a Node event later than all others."""
        name = f"{self._name}-{next(self._numbers)}"
        sentinels = self._sentinels
        add_node(self.bed, name)
        self.kube.call("POST", f"{sentinels.apps}/daemonsets", template(name, pod_spec({HOST: name})))
        sentinels.pod(name, name, pod_spec())

        def placed():
            return [pod for pod in self.kube.items(f"{sentinels.core}/pods") if _node_of(pod)]

        until(lambda: len(placed()) == 2, PATIENCE)
        self.kube.add_taint(name, "sentinel:NoExecute")
        until(lambda: not placed(), PATIENCE)
        self.kube.call("DELETE", f"{sentinels.apps}/daemonsets/{name}")
        self.kube.delete_node(name)


_CLAIM = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}


def _claim(workload, ordinal):
    return f"data-{workload.name}-{ordinal}"


def _with_volume(workload, ordinal=0):
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": _claim(workload, ordinal)}}
    return workload.spec | {"volumes": [volume] if workload.volumes else []}


def _whatever_the_room(spec):
    """It asks nothing of other pods, and still needs each topology key on its Node."""
    affinity = spec["affinity"]
    terms = [term for terms in affinity.get("podAffinity", {}).values() for term in terms]
    keys = {term["topologyKey"] for term in (*terms, *spec["topologySpreadConstraints"])}
    plain = pod_spec(spread=sorted(keys))
    return spec | {
        "containers": plain["containers"],
        "topologySpreadConstraints": plain["topologySpreadConstraints"],
        "affinity": {"nodeAffinity": affinity.get("nodeAffinity")},
    }


def _workload_of(pod):
    return pod["metadata"]["namespace"], pod["metadata"]["labels"]["app"]


def _node_of(pod):
    return pod["spec"].get("nodeName")


def _is_judged(pod):
    return _node_of(pod) or any(c["type"] == "PodScheduled" for c in pod["status"].get("conditions", []))
