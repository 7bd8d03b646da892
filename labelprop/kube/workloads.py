"""Puts pods together with the templates and volumes that belong to them, from the API server or from a saved file."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, takewhile

from labelprop.kube.admission import with_priority_class, with_runtime_class
from labelprop.kube.api import Api, Resource
from labelprop.kube.pod_specs import claim_names, parse_choice, parse_pod_spec
from labelprop.model.installation import NAME_LABEL
from labelprop.model.problems import ApiFailure
from labelprop.model.text import printable
from labelprop.model.workloads import DAEMON_SET, Choice, Pods, PodSpec, Workload, WorkloadName, Workloads
from labelprop.shapes import Json, WrongShape, field, inner, shared_strings

KINDS = {
    # Each with its resource and its API group.
    "Pod": ("pods", ""),
    "Deployment": ("deployments", "apps"),
    "StatefulSet": ("statefulsets", "apps"),
    DAEMON_SET: ("daemonsets", "apps"),
    "CronJob": ("cronjobs", "batch"),
    "PersistentVolume": ("persistentvolumes", ""),
    "RuntimeClass": ("runtimeclasses", "node.k8s.io"),
    "Namespace": ("namespaces", ""),
    "PersistentVolumeClaim": ("persistentvolumeclaims", ""),
    "StorageClass": ("storageclasses", "storage.k8s.io"),
    "CSINode": ("csinodes", "storage.k8s.io"),
    "PriorityClass": ("priorityclasses", "scheduling.k8s.io"),
}
OPTIONAL_KINDS = ("PersistentVolumeClaim", "StorageClass", "CSINode", "PriorityClass")
"""If one of these cannot be read, the plan says so and goes on without it."""
WITH_TEMPLATE = ("Deployment", "StatefulSet", DAEMON_SET, "CronJob")
_FINISHED = ("Succeeded", "Failed")
_HAS_ENABLELB_SELECTOR = "svccontroller.k3s.cattle.io/nodeselector"
_PAGE_SIZE = 50
"""A page is parsed whole, and a pod with many variables then takes about 1 MiB. So this sets the peak memory."""
_MOST_REPLICAS = 10_000
"""Replicas past this many are not judged."""

ListKind = Callable[[str], Iterable[Json]]
"""Gives every object of one of the `KINDS`."""


def list_objects(api: Api, kind: str, namespace: str = "", **selectors: str) -> Iterator[Json]:
    """The objects of one of the `KINDS`. The API server leaves out the pods that have finished."""
    if kind == "Pod":
        selectors["fieldSelector"] = ",".join(f"status.phase!={phase}" for phase in _FINISHED)
    return api.items(Resource(*KINDS[kind]), {"limit": _PAGE_SIZE, **selectors}, namespace)


def read_workloads(list_kind: ListKind, templates: Mapping[WorkloadName, Json] | None = None) -> Workloads:
    """Pods are counted as they are read, so that a large cluster's are never in memory at once."""
    return _Reader(list_kind).read(templates or {})


@dataclass(slots=True)
class _Owner:
    """A Deployment, StatefulSet, DaemonSet or CronJob."""

    template: PodSpec
    """The pod template as it is written."""
    spec: PodSpec
    """The spec of its next pod: the template, with what we know that admission will add."""
    replicas: int
    is_rolled_out: bool
    """Its pods were made from this template, so they show what admission adds."""
    claims: list[str]
    claim_templates: list[str]
    first_ordinal: int
    homes: dict[str, str]
    """For a StatefulSet, the Node of each pod, by the pod's name."""
    surges: bool
    awaits_enablelb: bool


class _Reader:
    def __init__(self, list_kind: ListKind) -> None:
        self._list = list_kind
        self._owners: dict[WorkloadName, _Owner] = {}
        self._pods: dict[WorkloadName, Counter[tuple[PodSpec, str, bool]]] = defaultdict(Counter)
        self._static: list[Pods] = []
        self._shared: dict[PodSpec, PodSpec] = {}
        self._unreadable: dict[str, str] = {}

    def read(self, templates: Mapping[WorkloadName, Json]) -> Workloads:
        for name, template in templates.items():
            try:
                self._add_owner(name, {"metadata": {}, "spec": {"replicas": 0, "template": template}})
            except WrongShape as error:
                self._unreadable[str(name)] = str(error)
        for kind in WITH_TEMPLATE:
            self._each(kind, self._add_owner)
        self._each("Pod", self._add_pod)
        workloads = tuple(map(self._workload, sorted(self._owners.keys() | self._pods.keys())))
        return Workloads(workloads, tuple(self._static), self._unreadable)

    def _each(self, kind: str, add: Callable[[WorkloadName, Json], None]) -> None:
        """An object that cannot be parsed is reported, and the others are still judged."""
        for raw in self._list(kind):
            metadata = field(raw, "metadata", dict)
            name = workload_name(
                kind, field(metadata, "namespace", str, "default"), field(metadata, "name", str)
            )
            try:
                add(name, raw)
            except WrongShape as error:
                title = f"{kind} {name.name}" if kind == "PersistentVolume" else str(name)
                self._unreadable[title] = str(error)

    def _add_owner(self, name: WorkloadName, raw: Json) -> None:
        if raw["metadata"].get("deletionTimestamp"):
            return
        spec = field(raw, "spec", dict)
        pod = pod_template(raw)
        template = parse_pod_spec(pod, name.namespace, lambda: self._namespaces)
        template = template._replace(node_name=field(pod["spec"], "nodeName", str, ""))
        runtime_class = field(pod["spec"], "runtimeClassName", str, "")
        priority_class = field(pod["spec"], "priorityClassName", str, "")
        admitted = with_priority_class(template, priority_class, self._priority_classes)
        if runtime_class:
            admitted = with_runtime_class(admitted, self._runtime_classes.get(runtime_class, {}))
        claim_templates = field(spec, "volumeClaimTemplates", list, [])
        self._owners[name] = _Owner(
            template,
            admitted,
            0 if name.kind == "CronJob" else min(field(spec, "replicas", int, 1), _MOST_REPLICAS),
            _is_rolled_out(raw),
            claim_names(pod["spec"]),
            [field(field(claim, "metadata", dict), "name", str) for claim in claim_templates],
            field(inner(spec, "ordinals"), "start", int, 0),
            homes={},
            surges=name.kind == "Deployment" and _surges(spec),
            awaits_enablelb=inner(raw, "metadata", "labels").get(_HAS_ENABLELB_SELECTOR) == "false",
        )

    def _add_pod(self, name: WorkloadName, raw: Json) -> None:
        if inner(raw, "status").get("phase") in _FINISHED:
            return
        metadata = raw["metadata"]
        spec = parse_pod_spec(raw, name.namespace, lambda: self._namespaces)
        node = sys.intern(field(raw["spec"], "nodeName", str, ""))
        is_terminating = bool(metadata.get("deletionTimestamp"))
        workload = _owner_of(name, metadata)
        owner = self._owners.get(workload)
        # A DaemonSet's pod is tied to its Node by name, in place of the template's affinity.
        if workload.kind == DAEMON_SET:
            spec = spec._replace(selection=())
        elif owner is None:
            spec = self._with_volumes(spec, claim_names(raw["spec"]))
        spec = self._shared.setdefault(spec, spec)
        is_static = "kubernetes.io/config.mirror" in inner(metadata, "annotations")
        if is_static:
            self._static.append(Pods(spec, node))
            return
        self._pods[workload][spec, node, is_terminating] += 1
        if owner and not is_terminating:
            if workload.kind == "StatefulSet":
                owner.homes[name.name] = node
            if owner.is_rolled_out:
                owner.spec = spec._replace(node_name=owner.template.node_name)
                owner.is_rolled_out = False  # One pod is enough.

    def _workload(self, name: WorkloadName) -> Workload:
        counts = self._pods[name].items()
        pods = tuple(
            Pods(spec, node, number, is_terminating) for (spec, node, is_terminating), number in counts
        )
        if (owner := self._owners.get(name)) is None:
            if name.kind == DAEMON_SET:  # It has been deleted, and its pods are about to follow.
                terminating = tuple(p._replace(is_terminating=True) for p in pods)
                return Workload(name, terminating, template=PodSpec())
            # A Job's pod that has started is left to finish.
            remade = tuple(p for p in pods if not p.node) if name.kind == "Job" else pods
            return Workload(name, pods, remade, is_ours=_is_ours(pods[0].spec))
        spec = self._with_volumes(owner.spec, owner.claims)
        if name.kind == DAEMON_SET:
            written = owner.template
            by_controller = PodSpec(written.selection, written.tolerations, node_name=spec.node_name)
            return Workload(
                name, pods, (Pods(spec, ""),), template=by_controller, awaits_enablelb=owner.awaits_enablelb
            )
        if name.kind == "StatefulSet":
            remade = tuple(self._ordinals(name, owner, spec))
        else:
            remade = tuple(_replicas(spec, pods, owner.replicas or 1))
        return Workload(
            name, pods, remade, is_idle=not owner.replicas, is_ours=_is_ours(spec), surges=owner.surges
        )

    def _ordinals(self, name: WorkloadName, owner: _Owner, spec: PodSpec) -> Iterator[Pods]:
        """Each pod of a StatefulSet has its own volumes. At zero replicas, those of its former pods still count."""

        def pod(ordinal: int) -> Pods:
            pod_name = f"{name.name}-{owner.first_ordinal + ordinal}"
            claims = [f"{claim}-{pod_name}" for claim in owner.claim_templates]
            return Pods(self._with_volumes(spec, claims), owner.homes.get(pod_name, ""))

        if owner.replicas:
            return map(pod, range(owner.replicas))
        return chain([pod(0)], takewhile(lambda pods: pods.spec != spec, map(pod, count(1))))

    def _with_volumes(self, spec: PodSpec, claims: Iterable[str]) -> PodSpec:
        for claim in claims:
            if found := self._volumes.get((spec.namespace, claim)):
                choice, unknown = found
                spec = spec._replace(volumes=(*spec.volumes, choice), unknown=spec.unknown or unknown)
        return spec

    @cached_property
    def _volumes(self) -> dict[tuple[str, str], tuple[Choice, str]]:
        """Each volume's node affinity, and any part that we cannot interpret, by its claim."""
        volumes = {}

        def add(_: WorkloadName, raw: Json) -> None:
            spec = field(raw, "spec", dict)
            claim = inner(spec, "claimRef")
            required = inner(spec, "nodeAffinity", "required")
            # A released volume keeps its claimRef, and a new claim may have the same name.
            is_released = inner(raw, "status").get("phase") in ("Released", "Failed")
            if is_released or not (claim and required):
                return
            unknown: list[str] = []
            # The scheduler ignores matchFields in a volume's affinity.
            choice = tuple(term._replace(name=()) for term in parse_choice(required, unknown))
            key = (field(claim, "namespace", str, ""), field(claim, "name", str, ""))
            volumes[key] = (choice, next(iter(unknown), ""))

        self._each("PersistentVolume", add)
        return volumes

    @cached_property
    def _priority_classes(self) -> dict[str, Json]:
        try:
            return {raw["metadata"]["name"]: raw for raw in self._list("PriorityClass")}
        except ApiFailure as failure:
            self._unreadable["priorityclasses"] = str(failure)
            return {}

    @cached_property
    def _runtime_classes(self) -> dict[str, Json]:
        return {raw["metadata"]["name"]: raw for raw in self._list("RuntimeClass")}

    @cached_property
    def _namespaces(self) -> dict[str, dict[str, str]]:
        found = (raw["metadata"] for raw in self._list("Namespace"))
        return {metadata["name"]: shared_strings(inner(metadata, "labels")) for metadata in found}


def pod_template(raw: Json) -> Json:
    spec = field(raw, "spec", dict)
    if job := inner(spec, "jobTemplate"):
        spec = field(job, "spec", dict)
    return field(spec, "template", dict)


def _is_rolled_out(raw: Json) -> bool:
    """A paused Deployment makes its pods from the old template, so it counts too."""
    status = inner(raw, "status")
    is_seen = status.get("observedGeneration") == raw["metadata"].get("generation")
    is_updated = "updatedReplicas" in status and status["updatedReplicas"] == status.get("replicas")
    return (is_seen and is_updated) or field(raw["spec"], "paused", bool, False)


def _surges(deployment: Json) -> bool:
    """Kubernetes rounds `maxUnavailable` down and `maxSurge` up. If both come to 0, it lets one pod go first."""
    replicas = field(deployment, "replicas", int, 1)
    strategy = inner(deployment, "strategy")

    def pods(name: str) -> float:
        amount = re.fullmatch("([0-9]{1,10})(%?)", str(inner(strategy, "rollingUpdate").get(name, "25%")))
        if not amount:
            raise WrongShape(f'"{name}" must be a whole number or a percentage')
        return int(amount[1]) * replicas / 100 if amount[2] else int(amount[1])

    is_rolling = replicas > 0 and strategy.get("type") != "Recreate"
    return is_rolling and pods("maxUnavailable") < 1 and pods("maxSurge") > 0


def _replicas(spec: PodSpec, pods: Iterable[Pods], wanted: int) -> Iterator[Pods]:
    for _, node, number, is_terminating in pods:
        if wanted and not is_terminating:
            yield Pods(spec, node, min(number, wanted))
            wanted -= min(number, wanted)
    if wanted > 0:
        yield Pods(spec, "", wanted)


def _is_ours(spec: PodSpec) -> bool:
    return (NAME_LABEL, "labelprop") in spec.labels


def _owner_of(pod: WorkloadName, metadata: Json) -> WorkloadName:
    owners = field(metadata, "ownerReferences", list, [])
    owner = next((owner for owner in owners if field(owner, "controller", bool, False)), None)
    if owner is None:
        return pod
    kind = field(owner, "kind", str)
    name = field(owner, "name", str)
    group = field(owner, "apiVersion", str, "apps/v1").partition("/")[0]
    # A Deployment names each ReplicaSet after itself and this hash, which saves reading the ReplicaSets.
    suffix = f"-{inner(metadata, 'labels').get('pod-template-hash')}"
    if kind == "ReplicaSet" and name.endswith(suffix):
        return workload_name("Deployment", pod.namespace, name.removesuffix(suffix))
    # Some operators have kinds of their own with these names, which follow other rules.
    is_imitation = kind in WITH_TEMPLATE and group != KINDS[kind][1]
    return workload_name(f"{kind}.{group}" if is_imitation else kind, pod.namespace, name)


def workload_name(*words: str) -> WorkloadName:
    """An owner's kind and name are whatever the pod's author wrote, so they are escaped and cut here, once."""
    return WorkloadName(*(sys.intern(printable(word[:253])) for word in words))
