"""The judge's cluster: what its pods are doing, and when the scheduler and the controllers have finished."""

from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import requests

from tests.judge.cases import HOST, PRIORITIES
from tests.judge.mirror import Mirror
from tests.judge.stage import add_node
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.kube import RBAC
from tests.testbed.waiting import free_port, until
from tests.testbed.workloads import APPS, Workloads, pod_spec, template

CONTROLLERS = "daemonset,deployment,replicaset,statefulset,taint-eviction-controller"
APISERVER_FLAGS = (
    "--enable-admission-plugins=PodNodeSelector",
    # These only save time.
    "--disable-admission-plugins=LimitRanger,ResourceQuota",
    "--enable-priority-and-fairness=false",
    "--audit-log-path=",
)
PATIENCE = 120
LOWEST = {"last": {"value": -1000}}
"""The PriorityClass of a pod that the scheduler takes after all others."""


class Pod(NamedTuple):
    uid: str
    case: str
    workload: str
    node: str | None
    is_judged: bool
    """The scheduler has placed it, or has found no place and is not preempting for it."""
    spec: dict


@contextmanager
def start_cluster(folder):
    with ControlPlane(folder, {"GOGC": "400"}, APISERVER_FLAGS).with_quick_tls() as plane:
        (plane.folder / "audit.log").touch()
        with Bed(plane, Path(folder)) as bed:
            yield Cluster(bed)


def _allow_all_but_events(kube, user):
    """Events would be a third of all writes."""
    core = [resource["name"] for resource in kube.call("GET", "/api/v1")["resources"]]
    groups = [group["name"] for group in kube.call("GET", "/apis")["groups"]]
    rules = [
        {"apiGroups": [""], "resources": [name for name in core if name != "events"], "verbs": ["*"]},
        {
            "apiGroups": [name for name in groups if name != "events.k8s.io"],
            "resources": ["*"],
            "verbs": ["*"],
        },
    ]
    metadata = {"name": user}
    binding = {"roleRef": {"kind": "ClusterRole", "name": user}, "subjects": [{"kind": "User", "name": user}]}
    kube.call("POST", f"{RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
    kube.call("POST", f"{RBAC}/clusterrolebindings", {"metadata": metadata, **binding})


class Cluster:
    def __init__(self, bed):
        self.bed = bed
        self._kube = bed.kube
        self._scheduler_port = free_port()
        self._start_controllers()
        for name, fields in (PRIORITIES | LOWEST).items():
            body = {"metadata": {"name": name}, **fields}
            self._kube.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
        self.residents = Workloads(bed, "residents", clear=False)
        self._sentinels = Workloads(bed, "sentinels", clear=False)
        self._numbers = count()
        self._pods = Mirror(bed.plane, "/api/v1/pods")
        self._claims = Mirror(bed.plane, "/api/v1/persistentvolumeclaims")
        self._daemon_sets = Mirror(bed.plane, f"{APPS}/daemonsets")

    def pods(self):
        """Nothing provisions volumes here. So a pod is placed once the scheduler has chosen a Node for its claim."""
        chosen = {
            (metadata["namespace"], metadata["name"]): node
            for metadata in (claim["metadata"] for claim in self._claims.items())
            if (node := metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node"))
        }
        return [_parse(pod, chosen) for pod in self._pods.items()]

    def preempted(self):
        """All that the scheduler has deleted so far, by UID."""
        return {
            uid: _parse(pod, {})
            for uid, pod in self._pods.deleted.copy().items()
            if any(c.get("reason") == "PreemptionByScheduler" for c in pod["status"].get("conditions", []))
        }

    def settled(self, replicas):
        """The pods, once all are made and judged, and the scheduler has judged a later pod without placing another.

        `replicas` is how many pods to wait for, by case and workload. None means that the controllers are paused.
        """
        places = None
        while True:
            self._pass_through_scheduler()
            try:
                until(lambda: not self._unfinished(replicas), PATIENCE, every=0.25)
            except AssertionError as error:
                error.add_note(f"unfinished: {self._unfinished(replicas)}")
                raise
            pods = self.pods()
            latest = {pod.uid: pod.node for pod in pods if pod.case != "sentinels"}
            if latest == places:
                return [pod for pod in pods if pod.uid in places]
            places = latest

    def catch_up(self):
        """Returns once the scheduler and both controllers have acted on a Node event later than all others."""
        name = f"sentinel-{next(self._numbers)}"
        sentinels = self._sentinels
        add_node(self.bed, name)
        self._kube.call("POST", f"{sentinels.apps}/daemonsets", template(name, pod_spec({HOST: name})))
        sentinels.pod(name, name, pod_spec())

        def placed():
            return [pod for pod in self.pods() if pod.node == name]

        until(lambda: len(placed()) == 2, PATIENCE)
        self._kube.add_taint(name, "sentinel:NoExecute")
        until(lambda: not placed(), PATIENCE)
        self._kube.call("DELETE", f"{sentinels.apps}/daemonsets/{name}")
        self._kube.delete_node(name)

    def _start_controllers(self):
        plane = self.bed.plane
        serving_metrics = (
            "--bind-address=127.0.0.1",
            f"--secure-port={self._scheduler_port}",
            f"--tls-cert-file={plane.ca}",
            f"--tls-private-key-file={plane.folder}/apiserver.key",
            "--authorization-always-allow-paths=/metrics",
        )
        # Otherwise a pod whose victims are gone at once can be forgotten for five minutes.
        preempting_in_line = "--feature-gates=SchedulerAsyncPreemption=false"
        _allow_all_but_events(self._kube, "limited")
        plane.start_controllers(CONTROLLERS, "limited", (*serving_metrics, preempting_in_line))

    def _is_scheduler_idle(self):
        """A pod that is tried again waits in the backoff queue, where any new pod overtakes it."""
        url = f"https://127.0.0.1:{self._scheduler_port}/metrics"
        metrics = requests.get(url, verify=self.bed.plane.ca, timeout=PATIENCE).text
        return all(
            f'scheduler_pending_pods{{queue="{name}"}} 0\n' in metrics for name in ("active", "backoff")
        )

    def _unfinished(self, replicas):
        """The workloads with a pod that is not yet made, or not yet judged."""
        wanted = Counter(replicas)
        for daemon_set in [] if replicas is None else self._daemon_sets.items():
            name = daemon_set["metadata"]["namespace"], daemon_set["metadata"]["name"]
            if not daemon_set["status"].get("observedGeneration"):
                return [name]
            wanted[name] = daemon_set["status"]["desiredNumberScheduled"]
        pods = self.pods()
        made = Counter((pod.case, pod.workload) for pod in pods)
        return [*(wanted - made), *(pod for pod in pods if not pod.is_judged)]

    def _pass_through_scheduler(self):
        name = f"pass-{next(self._numbers)}"
        made = self._sentinels.pod(name, None, pod_spec({HOST: "none"}, priorityClassName="last"))
        uid = made["metadata"]["uid"]
        until(lambda: any(pod.uid == uid and pod.is_judged for pod in self.pods()), PATIENCE)
        until(self._is_scheduler_idle, PATIENCE, every=0.5)
        self._kube.call("DELETE", f"{self._sentinels.core}/pods/{name}")


def _parse(pod, chosen_nodes):
    metadata = pod["metadata"]
    labels = metadata.get("labels", {})
    spec = pod["spec"]
    node = spec.get("nodeName")
    for volume in spec.get("volumes", []):
        node = node or chosen_nodes.get((metadata["namespace"], volume["persistentVolumeClaim"]["claimName"]))
    status = pod["status"]
    was_tried = any(condition["type"] == "PodScheduled" for condition in status.get("conditions", []))
    is_judged = bool(node) or (was_tried and not status.get("nominatedNodeName"))
    case = labels.get("case", metadata["namespace"])
    return Pod(metadata["uid"], case, labels.get("app", ""), node, is_judged, spec)
