"""Pods, DaemonSets and PersistentVolumes as core types. Of a pod, only its owner and its scheduling fields are read."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from labelprop.model.selector import Requirement
from labelprop.model.text import printable, quote
from labelprop.model.workloads import DAEMON_SET, Choice, Placement, Pods, Term, Toleration, Workload
from labelprop.transport.shapes import Json, WrongShape, field, shared_strings

Volumes = Mapping[tuple[str, str], Placement]
"""Where each claim's volume can be used, by the claim's namespace and name."""

_OPERATORS = {
    "In": "in",
    "NotIn": "notin",
    "Exists": "exists",
    "DoesNotExist": "absent",
    "Gt": ">",
    "Lt": "<",
}
_FINISHED = ("Succeeded", "Failed")


class PodCounter:
    """Counts pods as they are read, so that a large cluster's are never in memory at once."""

    def __init__(
        self,
        daemon_sets: Mapping[Workload, Placement],
        volumes: Callable[[], Volumes],
    ) -> None:
        self._daemon_sets = daemon_sets
        self._volumes = volumes
        self._shared: dict[Placement, Placement] = {}
        self.pods: Counter[Pods] = Counter()
        self.orphans = 0
        """Pods of a DaemonSet that is not known."""

    def add(self, raw: object) -> None:
        metadata = field(raw, "metadata", dict)
        spec = field(raw, "spec", dict)
        is_static = "kubernetes.io/config.mirror" in field(metadata, "annotations", dict, {})
        is_finished = field(raw, "status", dict, {}).get("phase") in _FINISHED
        if (
            is_static or is_finished
        ):  # A terminating pod counts: its replacement may not exist until it is gone.
            return
        workload = _owner(metadata)
        if workload.kind != DAEMON_SET:
            placement = parse_placement(spec, workload.namespace, self._volumes, field(metadata, "name", str))
        elif workload in self._daemon_sets:
            # Its pods are tied to their Node by name, in place of the template's affinity.
            placement = self._daemon_sets[workload]
        else:
            self.orphans += 1
            return
        placement = self._shared.setdefault(placement, placement)
        self.pods[Pods(workload, sys.intern(field(spec, "nodeName", str, "")), placement)] += 1


def parse_template(
    raw: object, kind: str, volumes: Callable[[], Volumes] = dict
) -> tuple[Workload, Placement]:
    """A DaemonSet, a Deployment or a CronJob, by the pods that it would make."""
    metadata = field(raw, "metadata", dict)
    workload = _workload(kind, metadata, field(metadata, "name", str))
    spec = field(raw, "spec", dict)
    if kind == "CronJob":
        spec = field(field(spec, "jobTemplate", dict), "spec", dict)
    pod = field(field(spec, "template", dict), "spec", dict)
    placement = parse_placement(pod, workload.namespace, volumes)
    if node := field(pod, "nodeName", str, ""):
        on_that_node = (Term(name=(Requirement("metadata.name", "in", (node,)),)),)
        placement = placement._replace(selection=(*placement.selection, on_that_node))
    return workload, placement


def parse_volume(raw: object) -> Iterator[tuple[tuple[str, str], Placement]]:
    """Nothing for a volume that is not claimed, or that any Node can use."""
    spec = field(raw, "spec", dict)
    claim = field(spec, "claimRef", dict, {})
    required = field(field(spec, "nodeAffinity", dict, {}), "required", dict, {})
    if claim and required:
        unknown: list[str] = []
        choice = _choice(required, unknown)
        key = (field(claim, "namespace", str), field(claim, "name", str))
        yield key, Placement(volumes=(choice,), unknown=next(iter(unknown), ""))


def parse_placement(
    spec: Json, namespace: str, volumes: Callable[[], Volumes], pod_name: str = ""
) -> Placement:
    unknown: list[str] = []
    selection: list[Choice] = []
    if selector := shared_strings(field(spec, "nodeSelector", dict, {})):
        selection.append((Term(tuple(Requirement(k, "in", (v,)) for k, v in sorted(selector.items()))),))
    affinity = field(field(spec, "affinity", dict, {}), "nodeAffinity", dict, {})
    if required := field(affinity, "requiredDuringSchedulingIgnoredDuringExecution", dict, {}):
        selection.append(_choice(required, unknown))
    tolerations = (_toleration(raw, unknown) for raw in field(spec, "tolerations", list, []))
    spread = field(spec, "topologySpreadConstraints", list, [])
    hard = (c for c in spread if field(c, "whenUnsatisfiable", str, "DoNotSchedule") == "DoNotSchedule")
    bound = [found for name in _claims(spec, pod_name) if (found := volumes().get((namespace, name)))]
    unknown += [volume.unknown for volume in bound if volume.unknown]
    return Placement(
        tuple(selection),
        tuple(toleration for toleration in tolerations if toleration is not None),
        tuple(field(constraint, "topologyKey", str) for constraint in hard),
        tuple(choice for volume in bound for choice in volume.volumes),
        next(iter(unknown), ""),
    )


def _owner(metadata: Json) -> Workload:
    owners = field(metadata, "ownerReferences", list, [])
    owner = next((owner for owner in owners if field(owner, "controller", bool, False)), None)
    if owner is None:
        return _workload("Pod", metadata, field(metadata, "name", str))
    kind = field(owner, "kind", str)
    name = field(owner, "name", str)
    group = field(owner, "apiVersion", str, "apps/v1").partition("/")[0]
    # A Deployment names each ReplicaSet after itself and this hash, which saves reading the ReplicaSets.
    suffix = f"-{field(metadata, 'labels', dict, {}).get('pod-template-hash')}"
    if kind == "ReplicaSet" and name.endswith(suffix):
        return _workload("Deployment", metadata, name.removesuffix(suffix))
    is_imitation = kind == DAEMON_SET and group != "apps"
    return _workload(f"{kind}.{group}" if is_imitation else kind, metadata, name)


def _workload(kind: str, metadata: Json, name: str) -> Workload:
    """An owner's kind and name are whatever the pod's author wrote, so they are escaped and cut here, once."""
    words = (kind, field(metadata, "namespace", str, "default"), name)
    return Workload(*(sys.intern(printable(word[:253])) for word in words))


def _claims(spec: Json, pod_name: str) -> Iterator[str]:
    for volume in field(spec, "volumes", list, []):
        if claim := field(volume, "persistentVolumeClaim", dict, {}):
            yield field(claim, "claimName", str)
        elif "ephemeral" in volume:
            yield f"{pod_name}-{field(volume, 'name', str)}"


def _choice(required: Json, unknown: list[str]) -> Choice:
    terms = []
    for raw in field(required, "nodeSelectorTerms", list, []):
        labels = tuple(_requirement(r, unknown) for r in field(raw, "matchExpressions", list, []))
        name = tuple(_requirement(r, unknown) for r in field(raw, "matchFields", list, []))
        unknown += [f"the field {quote(r.key)} in its affinity" for r in name if r.key != "metadata.name"]
        if labels or name:  # An empty term matches no Node.
            terms.append(Term(labels, name))
    return tuple(terms)


def _requirement(raw: object, unknown: list[str]) -> Requirement:
    key = field(raw, "key", str)
    written = field(raw, "operator", str)
    values = tuple(field(raw, "values", list, []))
    if not all(isinstance(value, str) for value in values):
        raise WrongShape('each of "values" must be a string, in quotes')
    operator = _OPERATORS.get(written)
    is_number = len(values) == 1 and values[0].isascii() and values[0].isdigit() and len(values[0]) <= 18
    if operator is None or (operator in "<>" and not is_number):
        unknown.append(f"{quote(' '.join([key, written, *values]))} in its affinity")
        return Requirement(key, "in")
    return Requirement(key, operator, values)


def _toleration(raw: object, unknown: list[str]) -> Toleration | None:
    key = field(raw, "key", str, "")
    operator = field(raw, "operator", str, "") or "Equal"
    if operator not in ("Equal", "Exists"):
        unknown.append(f"the operator {quote(operator)} in its toleration of {quote(key)}")
        return None
    assert isinstance(raw, dict)
    value = field(raw, "value", str, "") if operator == "Equal" else None
    return Toleration(key, value, field(raw, "effect", str, ""), raw.get("tolerationSeconds") is not None)
