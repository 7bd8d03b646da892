"""Plans and applies many cases at once, and compares the plan with what the controllers and the scheduler then do."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from tests.testbed.kube import NODES, node_json
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads, pod_spec, template

HOST = "kubernetes.io/hostname"
FIGURES = ("nodesBefore", "nodesAfter", "podsStopped", "podsAtRisk", "harmed")
PATIENCE = 120


def each(call, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, items))


def add_node(bed, name, server_labels=None):
    """With room for pods, which the scheduler wants to see."""
    server = bed.servers[name] = bed.hetzner.add_server(name, server_labels)
    node = node_json(name, f"hcloud://{server.id}", {HOST: name})
    node["status"]["allocatable"] = {"pods": "110", "cpu": "4", "memory": "8Gi"}
    bed.kube.call("POST", NODES, node)


class Trial:
    def __init__(self, bed, cases):
        self.bed = bed
        self.kube = bed.kube
        self.cases = cases
        self.workloads = Workloads(bed, f"trial-{cases[0].name}")
        self._numbers = count()

    def run(self, mode):
        """The plan's impact, and what Kubernetes did to every workload, each by the workload's name."""
        bed = self.bed
        bed.configure(f"policy: {{noExecute: true, maxDisrupted: 100%, workloads: {mode}}}")
        each(lambda node: add_node(bed, *node), [node for case in self.cases for node in case.before.items()])
        bed.sync()
        self._catch_up()
        each(self._create, self.cases)
        pods = until(self._settled_pods, PATIENCE, every=0.3)
        before = self._fitting()

        for case in self.cases:
            for node, labels in case.after.items():
                bed.servers[node].labels = labels
        impact = bed.run("plan", "-o", "json").json["impact"]
        applied = bed.run("sync", "-o", "json").json["impact"]
        differences = [
            [each for each in a if each not in b] for a, b in ((impact, applied), (applied, impact))
        ]
        assert applied == impact, f"only in the plan, and only in sync: {differences}"
        self._catch_up()
        after = self._fitting()
        self._catch_up()
        left = {pod["metadata"]["uid"] for pod in self._pods("app")}
        happened = {name: _figures(name, pods[name], left, before[name], after[name]) for name in before}
        return {entry["name"]: {figure: entry[figure] for figure in FIGURES} for entry in impact}, happened

    def _create(self, case):
        for claim, affinity in case.volumes.items():
            spec = {
                "accessModes": ["ReadWriteMany"],
                "resources": {"requests": {"storage": "1Gi"}},
                "volumeName": self.workloads.volume(claim, affinity),
            }
            body = {"metadata": {"name": claim}, "spec": spec}
            self.kube.call("POST", f"{self.workloads.core}/persistentvolumeclaims", body)
            until(lambda: self._is_bound(claim), PATIENCE, every=0.1)
        for name, spec in case.daemon_sets.items():
            self.kube.call("POST", f"{self.workloads.apps}/daemonsets", template(name, spec))
        for name, spec in case.deployments.items():
            self.kube.call("POST", f"{self.workloads.apps}/deployments", template(name, spec, replicas=2))

    def _is_bound(self, claim):
        path = f"{self.workloads.core}/persistentvolumeclaims/{claim}"
        return self.kube.call("GET", path)["status"]["phase"] == "Bound"

    def _pods(self, selector):
        return self.kube.items(f"{self.workloads.core}/pods", labelSelector=selector)

    def _daemon_sets(self):
        found = self.kube.items(f"{self.workloads.apps}/daemonsets", labelSelector="!sentinel")
        return {d["metadata"]["name"]: d["status"] for d in found}

    def _settled_pods(self):
        """Each workload's pods, once all are there and the scheduler has judged them."""
        statuses = self._daemon_sets()
        wanted = Counter({name: status["desiredNumberScheduled"] for name, status in statuses.items()})
        wanted.update({name: 2 for case in self.cases for name in case.deployments})
        pods = defaultdict(list)
        for pod in filter(_is_judged, self._pods("app")):
            pods[pod["metadata"]["labels"]["app"]].append(pod)
        is_seen = all(status.get("observedGeneration") for status in statuses.values())
        return is_seen and all(len(pods[name]) == number for name, number in wanted.items()) and pods

    def _fitting(self):
        """Where a new pod of each workload can start. The scheduler is asked with one pod for each Node."""
        probes = [
            (name, node, spec | {"nodeSelector": spec["nodeSelector"] | {HOST: node}})
            for case in self.cases
            for name, spec in (case.daemon_sets | case.deployments).items()
            for node in case.before
        ]

        def create(probe):
            name, node, spec = probe
            # So that it stays for as long as it takes us to look.
            lasting = [{k: v for k, v in t.items() if k != "tolerationSeconds"} for t in spec["tolerations"]]
            self.workloads.pod(
                f"probe-{name}-{node}", None, spec | {"tolerations": lasting}, labels={"probe": name}
            )

        each(create, probes)
        until(lambda: all(map(_is_judged, self._pods("probe"))), PATIENCE, every=0.3)
        fitting = {name: set() for name, _, _ in probes}
        for pod in self._pods("probe"):
            if node := pod["spec"].get("nodeName"):
                fitting[pod["metadata"]["labels"]["probe"]].add(node)
        self.workloads.delete_pods(labelSelector="probe")

        # The controller does not count its Nodes again for a change that makes it start and stop no pod.
        poke = {"metadata": {"annotations": {"poked": str(next(self._numbers))}}}
        each(
            lambda name: self.kube.call("PATCH", f"{self.workloads.apps}/daemonsets/{name}", poke),
            self._daemon_sets(),
        )

        def controller_agrees():
            return all(
                s["desiredNumberScheduled"] == len(fitting[name]) for name, s in self._daemon_sets().items()
            )

        until(controller_agrees, PATIENCE, every=0.3)
        return fitting

    def _catch_up(self):
        """Returns once the scheduler and both controllers have acted on a Node event later than all others."""
        name = f"sentinel-{next(self._numbers)}"
        add_node(self.bed, name)
        # A little longer than any pod of a case tolerates a taint.
        brief = {"key": "sentinel", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}
        agent = template(name, pod_spec({HOST: name}))
        agent["metadata"]["labels"] = {"sentinel": ""}
        self.kube.call("POST", f"{self.workloads.apps}/daemonsets", agent)
        self.workloads.pod(name, name, pod_spec(tolerations=[brief]), labels={"app": f"{name}-guest"})
        both = f"app in ({name},{name}-guest)"
        until(
            lambda: sum("nodeName" in pod["spec"] for pod in self._pods(both)) == 2,
            PATIENCE,
            every=0.1,
        )
        self.kube.add_taint(name, "sentinel:NoExecute")
        until(lambda: not self._pods(both), PATIENCE, every=0.1)
        self.kube.delete_node(name)


def _is_judged(pod):
    return "nodeName" in pod["spec"] or any(
        c["type"] == "PodScheduled" for c in pod["status"].get("conditions", [])
    )


def _figures(name, pods, left, before, after):
    placed = [pod for pod in pods if "nodeName" in pod["spec"]]
    running = [pod for pod in placed if pod["metadata"]["uid"] in left]
    return {
        "nodesBefore": len(before),
        "nodesAfter": len(after),
        "podsStopped": len(placed) - len(running),
        "podsAtRisk": sum(pod["spec"]["nodeName"] not in after for pod in running),
        "harmed": len(after) < len(before) / 2 if name.endswith("agent") else bool(before and not after),
    }


def worth_listing(happened):
    return {name: f for name, f in happened.items() if f["harmed"] or f["podsStopped"] or f["podsAtRisk"]}
