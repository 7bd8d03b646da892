"""Reads a Deployment, StatefulSet, DaemonSet or CronJob: what its next pod would be, and how many it wants."""

import re
from typing import NamedTuple

from labelprop.kube.admission import Admission
from labelprop.kube.pod_specs import parse_pod_spec
from labelprop.kube.volumes import Claim, claims_of, class_of
from labelprop.model.workloads import DAEMON_SET, PodSpec, WorkloadName
from labelprop.shapes import Json, WrongShape, field, inner

_MOST_REPLICAS = 10_000
"""Replicas past this many are not judged."""
_HAS_ENABLELB_SELECTOR = "svccontroller.k3s.cattle.io/nodeselector"

Revision = tuple[tuple[str, str], ...]
"""The labels that mark a pod as made from the current template. With none, every pod is."""


class Owner(NamedTuple):
    template: PodSpec
    """The pod template as it is written."""
    spec: PodSpec
    """The template, with what its RuntimeClass and its PriorityClass add."""
    replicas: int
    revision: Revision | None
    """None if we cannot tell."""
    claims: tuple[Claim, ...]
    claim_templates: tuple[Claim, ...]
    first_ordinal: int
    surges: bool
    awaits_enablelb: bool

    def is_current(self, pod: PodSpec) -> bool:
        return self.revision is not None and all(label in pod.labels for label in self.revision)


def parse_owner(name: WorkloadName, raw: Json, admission: Admission) -> Owner:
    spec = field(raw, "spec", dict)
    pod = pod_template(raw)
    template = parse_pod_spec(pod, name.namespace, admission.namespace_labels)
    template = template._replace(node_name=field(pod["spec"], "nodeName", str, ""))
    admitted = admission.with_runtime_class(template, field(pod["spec"], "runtimeClassName", str, ""))
    admitted = admission.with_priority_class(admitted, field(pod["spec"], "priorityClassName", str, ""))
    claim_templates = field(spec, "volumeClaimTemplates", list, [])
    return Owner(
        template,
        admitted,
        0 if name.kind == "CronJob" else min(field(spec, "replicas", int, 1), _MOST_REPLICAS),
        _current_revision(name, raw),
        claims_of(pod["spec"]),
        tuple(Claim(field(field(c, "metadata", dict), "name", str), class_of(c)) for c in claim_templates),
        field(inner(spec, "ordinals"), "start", int, 0),
        surges=name.kind == "Deployment" and _surges(spec),
        awaits_enablelb=inner(raw, "metadata", "labels").get(_HAS_ENABLELB_SELECTOR) == "false",
    )


def pod_template(raw: Json) -> Json:
    spec = field(raw, "spec", dict)
    if job := inner(spec, "jobTemplate"):
        spec = field(job, "spec", dict)
    return field(spec, "template", dict)


def _current_revision(name: WorkloadName, raw: Json) -> Revision | None:
    if name.kind == DAEMON_SET:
        generation = inner(raw, "metadata", "annotations").get("deprecated.daemonset.template.generation")
        return (("pod-template-generation", generation),) if generation else None
    if field(raw["spec"], "paused", bool, False):  # Such a Deployment makes its pods from the old template.
        return ()
    status = inner(raw, "status")
    if status.get("observedGeneration") != raw["metadata"].get("generation"):
        return None
    if "updatedReplicas" in status and status["updatedReplicas"] == status.get("replicas"):
        return ()
    if revision := field(status, "updateRevision", str, ""):
        return (("controller-revision-hash", revision),)
    # Only this condition's message names a Deployment's newest ReplicaSet, and we do not read the ReplicaSets.
    for condition in field(status, "conditions", list, []):
        named = re.search(r'"[^"]+-(\w+)"', field(condition, "message", str, ""))
        if named and condition.get("type") == "Progressing":
            return (("pod-template-hash", named[1]),)
    return None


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
