"""Plans and applies many cases at once, and counts the pods that the controllers and the scheduler then start."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import zip_longest

from tests.judge.stage import RESIDENT, Stage, resident_of


@dataclass
class Outcome:
    """Of one case. The counters are by workload."""

    held: bool = False
    said: list = field(default_factory=list)
    """The plan's impact."""
    places: list = field(default_factory=list)
    """Each pod's workload and Node, before the change."""
    removed: Counter = field(default_factory=Counter)
    """The pods that were evicted, or deleted by their DaemonSet."""
    preempted: Counter = field(default_factory=Counter)
    before: Counter = field(default_factory=Counter)
    at_once: Counter = field(default_factory=Counter)
    """The pods that run once the change is made, before any restart."""
    midway: Counter = field(default_factory=Counter)
    """The pods that run once the DaemonSets' pods are made again. A later restart can give one its place back."""
    after: Counter = field(default_factory=Counter)
    """The pods that start when all are made again."""
    daemon_sets: set = field(default_factory=set)
    spare: set = field(default_factory=set)
    """The workloads whose priority is below zero."""
    has_arrival: bool = False
    """A DaemonSet made a pod for a Node where it had none."""
    arrival_gave_way: bool = False
    """Such a pod took a place during the restart, and was then preempted."""


def each(call, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, items))


class Trial:
    def __init__(self, cluster, cases):
        self._cluster = cluster
        self._bed = cluster.bed
        self._cases = cases
        stages = each(lambda case: Stage(self._bed, case, cluster.residents), cases)
        self._stages = {stage.case.name: stage for stage in stages}
        self._nodes = {node.name: node for case in cases for node in case.nodes}
        self._workloads = [(case.name, workload) for case in cases for workload in case.workloads]
        self._daemon_sets = {(case.name, name) for case in cases for name in case.daemon_sets}
        self._replicas = {}
        self._outcomes = {case.name: Outcome() for case in cases}

    def run(self):
        """Each case's outcome, by its name."""
        running = self._start()
        # These have no pod at all. They are still harmed if they lose their last Node, whatever the room.
        has_pod = {(pod.case, pod.workload) for pod in running if pod.node}
        podless = [(name, w) for name, w in self._workloads if (name, w.name) not in has_pod]
        for pod in self._started(podless):
            self._outcomes[pod.case].before[pod.workload] += 1
        each(Stage.update_templates, self._stages.values())

        self._plan_and_apply()
        changed = self._settled()
        arrivals = self._daemon_pods(changed).keys() - self._daemon_pods(running).keys()
        self._note(running, changed, arrivals)

        earlier = self._cluster.preempted()
        self._restart_all(running)
        victims = (pod for uid, pod in self._cluster.preempted().items() if uid not in earlier)
        for _, node in self._daemon_pods(victims).keys() & arrivals:
            self._outcomes[_case_of(node)].arrival_gave_way = True
        for pod in self._started(podless):
            self._outcomes[pod.case].after[pod.workload] += 1
        return self._outcomes

    def _start(self):
        """DaemonSets come first, as on a real Node."""
        each(Stage.add_nodes_and_volumes, self._stages.values())
        self._labelprop("sync", "ignore")
        self._add_workloads(daemon_sets=True)
        self._add_workloads(daemon_sets=False)
        return self._settled()

    def _add_workloads(self, daemon_sets):
        def add(stage):
            for workload in stage.case.workloads:
                if (workload.kind == "DaemonSet") == daemon_sets:
                    stage.add_workload(workload)
                    self._replicas[stage.case.name, workload.name] = workload.replicas

        self._cluster.catch_up()
        each(add, self._stages.values())

    def _plan_and_apply(self):
        for node in self._nodes.values():
            self._bed.servers[node.name].labels = node.after
        plan = self._labelprop("plan", "hold")
        for change in plan["changes"]:
            self._outcomes[_case_of(change["node"])].held |= bool(change["held"])
        for entry in plan["impact"]:
            if entry["namespace"] == self._cluster.residents.namespace:
                entry |= {"namespace": _case_of(entry["name"]), "name": resident_of(entry["name"])}
            self._outcomes[entry["namespace"]].said.append(entry)
        applied = self._labelprop("sync", "ignore")
        assert not any(change["held"] for change in applied["changes"]), applied["problems"]
        self._cluster.catch_up()

    def _labelprop(self, command, mode):
        self._bed.configure(f"policy: {{noExecute: true, maxDisrupted: 100%, workloads: {mode}}}")
        return self._bed.run(command, "-o", "json").json

    def _note(self, running, changed, arrivals):
        left = {pod.uid for pod in changed}
        preempted = self._cluster.preempted()
        for pod in running:
            outcome = self._outcomes[pod.case]
            outcome.places.append((pod.workload, pod.node))
            if pod.spec["priority"] < 0:
                outcome.spare.add(pod.workload)
            if pod.node and pod.uid not in left:
                stopped = outcome.preempted if pod.uid in preempted else outcome.removed
                stopped[pod.workload] += 1
        for pod in self._running(changed):
            self._outcomes[pod.case].at_once[pod.workload] += 1
        for name, workload in self._daemon_sets:
            self._outcomes[name].daemon_sets.add(workload)
        for _, node in arrivals:
            self._outcomes[_case_of(node)].has_arrival = True

    def _daemon_pods(self, pods):
        """By DaemonSet, and by the Node that each pod is made for."""
        ours = (pod for pod in pods if (pod.case, pod.workload) in self._daemon_sets)
        return {(pod.workload, _meant_for(pod)): pod for pod in ours}

    def _awaited(self, pods):
        """The Nodes for which a DaemonSet's pod waits."""
        return {node for (_, node), pod in self._daemon_pods(pods).items() if not pod.node}

    def _restart_all(self, running):
        """A bare pod is a fixed part of its Node, and is restarted only where the change leaves a DaemonSet waiting."""
        self._restart([case.daemon_sets for case in self._cases], daemon_sets=True)
        pods = self._settled()
        for pod in self._running(pods):
            self._outcomes[pod.case].midway[pod.workload] += 1
        awaited = self._awaited(pods) - self._awaited(running)
        occupied = {pod.node for pod in pods if pod.workload.startswith(RESIDENT)}
        first, *others = zip_longest(*(case.turns for case in self._cases), fillvalue=[])
        self._restart(first, residents=occupied & awaited)
        for turn in others:
            self._restart(turn)

    def _restart(self, workloads_of_each_case, residents=(), daemon_sets=False):
        """A DaemonSet's pod that is already waiting stays, and gets the freed room before any replacement does."""

        def delete_pods(entry):
            stage, names = entry
            if names:
                stage.space.delete_pods(labelSelector=f"app in ({','.join(names)})", fieldSelector=placed)

        placed = "spec.nodeName!=" if daemon_sets else ""
        with self._bed.plane.controllers_paused():
            each(delete_pods, zip(self._stages.values(), workloads_of_each_case, strict=True))
            for node in residents:
                self._cluster.residents.delete_pods(fieldSelector=f"metadata.name={node}")
            self._cluster.settled(None)
            for node in residents:
                self._stages[_case_of(node)].add_resident(self._nodes[node])
        self._settled()

    def _started(self, podless):
        """The pods that would run. Each podless workload has guests for as long as we take to count."""
        hosts = {name: [w for other, w in podless if other == name] for name, _ in podless}
        each(lambda name: [self._stages[name].add_guests(workload) for workload in hosts[name]], hosts)
        pods = self._settled()
        each(lambda name: self._stages[name].space.delete_pods(labelSelector="guest"), hosts)
        return self._running(pods)

    def _running(self, pods):
        labels = self._bed.kube.all_labels()

        def starts(pod):
            """There is no kubelet to be dead, or to refuse a pod with `nodeName` whose selector its Node fails."""
            is_selected = pod.spec["nodeSelector"].items() <= labels[pod.node].items()
            return is_selected and self._nodes[pod.node].trouble != "dead"

        return [pod for pod in pods if pod.node and starts(pod)]

    def _settled(self):
        return [pod for pod in self._cluster.settled(self._replicas) if pod.case in self._stages]


def _case_of(node):
    return node.partition("-")[0]


def _meant_for(daemon_pod):
    (required,) = daemon_pod.spec["affinity"]["nodeAffinity"].values()
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
