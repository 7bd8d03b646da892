"""What the API server adds to a pod as it admits it. A template has none of this."""

from collections import Counter
from collections.abc import Mapping

from labelprop.kube.parsing import parse_resources
from labelprop.kube.pod_specs import node_selector, parse_tolerations
from labelprop.model.workloads import PodSpec
from labelprop.shapes import Json, WrongShape, field, inner

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
"""Every cluster has these classes, so they are known even where the classes cannot be read."""


def with_runtime_class(spec: PodSpec, raw: Json) -> PodSpec:
    scheduling = inner(raw, "scheduling")
    overhead = parse_resources(inner(raw, "overhead", "podFixed"))
    return spec._replace(
        selection=spec.selection + node_selector(scheduling),
        tolerations=spec.tolerations + parse_tolerations(scheduling, []),
        requests=tuple(sorted((Counter(dict(spec.requests)) + Counter(overhead)).items())),
    )


def with_priority_class(spec: PodSpec, name: str, classes: Mapping[str, Json]) -> PodSpec:
    """A pod that names no class gets the default one, or the lowest of several defaults."""
    if name in SYSTEM_PRIORITIES:
        return spec._replace(priority=SYSTEM_PRIORITIES[name])
    defaults = (raw for raw in classes.values() if field(raw, "globalDefault", bool, False))
    found = classes.get(name) if name else min(defaults, key=_priority, default=None)
    if found is None:
        return spec
    return spec._replace(priority=_priority(found), preempts=found.get("preemptionPolicy") != "Never")


def _priority(priority_class: Json) -> int:
    try:
        return int(str(priority_class.get("value", 0)))  # A saved YAML file gives it as text.
    except ValueError:
        raise WrongShape('the "value" of its PriorityClass must be a whole number') from None
