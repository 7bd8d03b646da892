"""What the API server adds to a pod as it admits it. A template has none of this."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from labelprop.kube.listing import Listing
from labelprop.kube.parsing import parse_resources
from labelprop.kube.pod_specs import node_selector, parse_tolerations, selecting
from labelprop.model.workloads import PodSpec
from labelprop.shapes import Json, WrongShape, field, inner, shared_strings

_NAMESPACE_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"


class _PriorityClass(NamedTuple):
    priority: int = 0
    preempts: bool = True
    is_default: bool = False


_SYSTEM_CLASSES = {
    "system-cluster-critical": _PriorityClass(2_000_000_000),
    "system-node-critical": _PriorityClass(2_000_001_000),
}
"""Every cluster has these, so they are known even where the classes cannot be read."""


class _Namespace(NamedTuple):
    labels: dict[str, str]
    node_selector: dict[str, str]


class Admission:
    """Each kind is read only once something calls for it."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._on_every_pod: dict[str, set[tuple[str, str]]] = {}
        """For each namespace with pods, what their node selectors have in common."""

    def note_pod(self, namespace: str, selector: Mapping[str, str]) -> None:
        self._on_every_pod.setdefault(namespace, set(selector.items())).intersection_update(selector.items())

    def namespace_labels(self) -> dict[str, dict[str, str]]:
        self._listing.need("Namespace")
        return {name: namespace.labels for name, namespace in self._namespaces.items()}

    def with_namespace_selector(self, spec: PodSpec) -> PodSpec:
        """The annotation needs the plugin PodNodeSelector, and a pod without the selector shows that it is off."""
        common = self._on_every_pod.get(spec.namespace)
        if common == set() or spec.namespace not in self._namespaces:
            return spec
        selector = self._namespaces[spec.namespace].node_selector
        if common and not common.issuperset(selector.items()):
            return spec
        return spec._replace(selection=spec.selection + selecting(selector))

    def with_runtime_class(self, spec: PodSpec, name: str) -> PodSpec:
        if not name:
            return spec
        self._listing.need("RuntimeClass")
        added = self._runtime_classes.get(name, PodSpec())
        requests = Counter(dict(spec.requests)) + Counter(dict(added.requests))
        return spec._replace(
            selection=spec.selection + added.selection,
            tolerations=spec.tolerations + added.tolerations,
            requests=tuple(sorted(requests.items())),
        )

    def with_priority_class(self, spec: PodSpec, name: str) -> PodSpec:
        """A pod that names no class gets the default one, or the lowest of several defaults."""
        if name in _SYSTEM_CLASSES:
            found = _SYSTEM_CLASSES[name]
        elif name:
            self._listing.need("PriorityClass")
            found = self._priority_classes.get(name, _PriorityClass())
        else:
            found = min(
                (c for c in self._priority_classes.values() if c.is_default), default=_PriorityClass()
            )
        return spec._replace(priority=found.priority, preempts=found.preempts)

    @cached_property
    def _namespaces(self) -> dict[str, _Namespace]:
        return self._listing.by_name("Namespace", _parse_namespace)

    @cached_property
    def _runtime_classes(self) -> dict[str, PodSpec]:
        return self._listing.by_name("RuntimeClass", _parse_runtime_class)

    @cached_property
    def _priority_classes(self) -> dict[str, _PriorityClass]:
        return self._listing.by_name("PriorityClass", _parse_priority_class)


def _parse_namespace(raw: Json) -> _Namespace:
    written = field(inner(raw, "metadata", "annotations"), _NAMESPACE_SELECTOR, str, "")
    pairs = (pair.partition("=") for pair in written.split(","))
    selector = {key.strip(): value.strip() for key, equals, value in pairs if equals}
    return _Namespace(shared_strings(inner(raw, "metadata", "labels")), selector)


def _parse_runtime_class(raw: Json) -> PodSpec:
    scheduling = inner(raw, "scheduling")
    overhead = parse_resources(inner(raw, "overhead", "podFixed"))
    return PodSpec(
        node_selector(scheduling), parse_tolerations(scheduling, []), requests=tuple(overhead.items())
    )


def _parse_priority_class(raw: Json) -> _PriorityClass:
    try:
        priority = int(str(raw.get("value", 0)))  # A saved YAML file gives it as text.
    except ValueError:
        raise WrongShape('"value" must be a whole number') from None
    return _PriorityClass(
        priority, raw.get("preemptionPolicy") != "Never", field(raw, "globalDefault", bool, False)
    )
