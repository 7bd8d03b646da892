"""Puts pods together with the templates and volumes that belong to them, from the API server or from a saved file."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple

from labelprop.kube.admission import Admission
from labelprop.kube.api import Api, Resource
from labelprop.kube.listing import Listing
from labelprop.kube.owners import Owner, parse_owner
from labelprop.kube.pod_specs import ONE_POD_ONLY, POD_INDEX, POD_NAME, parse_pod_spec, selecting
from labelprop.kube.volumes import Claim, Volumes, claims_of
from labelprop.model.installation import NAME_LABEL
from labelprop.model.text import printable
from labelprop.model.workloads import DAEMON_SET, Pods, PodSpec, Workload, WorkloadName, Workloads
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
_PAGE_SIZE = 50
"""A page is parsed whole, and a pod with many variables then takes about 1 MiB. So this sets the peak memory."""

ListKind = Callable[[str], Iterable[Json]]
"""Gives every object of one of the `KINDS`."""


def list_objects(api: Api, kind: str, namespace: str = "", **selectors: str) -> Iterator[Json]:
    """The objects of one of the `KINDS`. The API server leaves out the pods that have finished."""
    if kind == "Pod":
        selectors["fieldSelector"] = ",".join(f"status.phase!={phase}" for phase in _FINISHED)
    return api.items(Resource(*KINDS[kind]), {"limit": _PAGE_SIZE, **selectors}, namespace)


def read_workloads(list_kind: ListKind, templates: Mapping[WorkloadName, Json] | None = None) -> Workloads:
    """Pods are counted as they are read, so that a large cluster's are never in memory at once.

    `templates` are the pod templates in other programs' objects. Each is judged like a CronJob's.
    """
    return _Reader(list_kind).read(templates or {})


class _Found(NamedTuple):
    """A pod, as it is counted. What sets it apart from its workload's other pods is kept out of its spec."""

    spec: PodSpec
    claims: tuple[Claim, ...]
    own_labels: tuple[tuple[str, str], ...]
    node: str
    is_terminating: bool


class _Reader:
    def __init__(self, list_kind: ListKind) -> None:
        self._listing = Listing(list_kind, OPTIONAL_KINDS)
        self._admission = Admission(self._listing)
        self._volumes = Volumes(self._listing)
        self._owners: dict[WorkloadName, Owner] = {}
        self._next_pods: dict[WorkloadName, PodSpec] = {}
        """For each owner with a pod of its current revision: its next pod, with all that admission adds."""
        self._homes: dict[tuple[WorkloadName, str], str] = {}
        """The Node of each StatefulSet's pod, by its owner and its name."""
        self._pods: dict[WorkloadName, Counter[_Found]] = defaultdict(Counter)
        self._static: list[Pods] = []
        self._shared: dict[PodSpec, PodSpec] = {}

    def read(self, templates: Mapping[WorkloadName, Json]) -> Workloads:
        listing = self._listing
        for name, template in templates.items():
            raw = {"metadata": {}, "spec": {"replicas": 0, "template": template}}
            try:
                self._owners[name] = parse_owner(name, raw, self._admission)
            except WrongShape as error:
                listing.unreadable[str(name)] = str(error)
        for kind in WITH_TEMPLATE:
            listing.each(kind, partial(self._add_owner, kind))
        listing.need("Pod")
        listing.each("Pod", self._add_pod)
        return Workloads(
            tuple(map(self._workload, sorted(self._owners.keys() | self._pods.keys()))),
            tuple(self._static),
            listing.unreadable,
            lacking=listing.lacking,
            volume_limits=self._volumes.limits,
        )

    def _add_owner(self, kind: str, raw: Json) -> None:
        if not raw["metadata"].get("deletionTimestamp"):
            name = _name_of(kind, raw)
            self._owners[name] = parse_owner(name, raw, self._admission)

    def _add_pod(self, raw: Json) -> None:
        if inner(raw, "status").get("phase") in _FINISHED:
            return
        name = _name_of("Pod", raw)
        metadata = raw["metadata"]
        spec = parse_pod_spec(raw, name.namespace, self._admission.namespace_labels)
        node = sys.intern(field(raw["spec"], "nodeName", str, ""))
        is_terminating = bool(metadata.get("deletionTimestamp"))
        workload = _owner_of(name, metadata)
        # A DaemonSet's pod is tied to its Node by name, in place of the template's affinity.
        if workload.kind == DAEMON_SET:
            spec = spec._replace(selection=())
        spec = self._shared.setdefault(spec, spec)
        if "kubernetes.io/config.mirror" in inner(metadata, "annotations"):
            self._static.append(Pods(spec, node))
            return
        own_labels = tuple(label for label in inner(metadata, "labels").items() if label[0] in ONE_POD_ONLY)
        selector = shared_strings(inner(raw["spec"], "nodeSelector"))
        found = _Found(spec, claims_of(raw["spec"]), own_labels, node, is_terminating)
        self._pods[workload][found] += 1
        self._admission.note_pod(name.namespace, selector)
        if workload.kind in WITH_TEMPLATE:
            self._listing.need(workload.kind)
        if (owner := self._owners.get(workload)) and not is_terminating:
            if workload.kind == "StatefulSet":
                self._homes[workload, name.name] = node
            if workload not in self._next_pods and owner.is_current(spec):
                self._next_pods[workload] = _next_pod(workload, owner, spec, selector)

    def _workload(self, name: WorkloadName) -> Workload:
        counts: Counter[tuple[PodSpec, str, bool]] = Counter()
        for found, number in self._pods.pop(name, Counter()).items():
            spec = self._one_pod(found.spec, found.claims, dict(found.own_labels))
            counts[spec, found.node, found.is_terminating] += number
        pods = tuple(
            Pods(spec, node, number, is_terminating)
            for (spec, node, is_terminating), number in counts.items()
        )
        if (owner := self._owners.get(name)) is None:
            if name.kind == DAEMON_SET:  # It has been deleted, and its pods are about to follow.
                terminating = tuple(p._replace(is_terminating=True) for p in pods)
                return Workload(name, terminating, template=PodSpec())
            # A Job's pod that has started is left to finish.
            remade = tuple(p for p in pods if not p.node) if name.kind == "Job" else pods
            return Workload(name, pods, remade, is_ours=_is_ours(pods[0].spec))
        spec = self._next_pods.get(name) or self._admission.with_namespace_selector(owner.spec)
        spec = self._volumes.added_to(spec, owner.claims)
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

    def _ordinals(self, name: WorkloadName, owner: Owner, spec: PodSpec) -> Iterator[Pods]:
        """Each pod of a StatefulSet has its own volumes. At zero replicas, those of its former pods still count."""
        for number, ordinal in enumerate(count(owner.first_ordinal)):
            pod_name = f"{name.name}-{ordinal}"
            claims = [claim._replace(name=f"{claim.name}-{pod_name}") for claim in owner.claim_templates]
            is_tied = any(self._volumes.is_tied_to_nodes(name.namespace, claim) for claim in claims)
            if number >= max(owner.replicas, 1) and (owner.replicas or not is_tied):
                return
            own_labels = {POD_NAME: pod_name, POD_INDEX: str(ordinal)}
            yield Pods(self._one_pod(spec, claims, own_labels), self._homes.get((name, pod_name), ""))

    def _one_pod(self, spec: PodSpec, claims: Iterable[Claim], own_labels: Mapping[str, str]) -> PodSpec:
        """Adds one pod's own labels and volumes to the spec.

        A label such as the pod's name keeps its value only if some pod selects that value, so that most pods of a
        workload stay alike.
        """
        if own_labels:
            kept = {
                key: value if (key, value) in self._asked_for else "" for key, value in own_labels.items()
            }
            spec = spec._replace(labels=tuple(sorted((dict(spec.labels) | kept).items())))
            spec = self._shared.setdefault(spec, spec)
        return self._volumes.added_to(spec, claims)

    @cached_property
    def _asked_for(self) -> set[tuple[str, str]]:
        """The pod labels that any affinity, anti-affinity or spread constraint names."""
        specs = (*self._shared, *(owner.template for owner in self._owners.values()))
        requirements = (r for spec in specs for term in spec.pod_terms for r in term.selector or ())
        return {(key, value) for key, _, values in requirements for value in values}


def _next_pod(name: WorkloadName, owner: Owner, current: PodSpec, selector: Mapping[str, str]) -> PodSpec:
    """A DaemonSet's controller rewrites its pods' affinity and tolerations, so those come from the template."""
    if name.kind != DAEMON_SET:
        return current._replace(node_name=owner.template.node_name)
    selection = tuple(dict.fromkeys(owner.spec.selection + selecting(selector)))
    return owner.spec._replace(selection=selection, priority=current.priority, preempts=current.preempts)


def _name_of(kind: str, raw: Json) -> WorkloadName:
    return workload_name(kind, field(raw["metadata"], "namespace", str, "default"), raw["metadata"]["name"])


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
