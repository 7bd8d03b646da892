"""Nodes, Services and Events, and the Lease and ConfigMap of our installation."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Self

from labelprop.core.editing.exportable import Evidence
from labelprop.core.errors import ApiFailure
from labelprop.core.installation import MEMORY_LEASE, Installation
from labelprop.core.model import TARGETS_ANNOTATION, Node, Service
from labelprop.core.pods import Placement, Workloads
from labelprop.core.reports.events import Event
from labelprop.core.watching import Progress, no_progress
from labelprop.edges.kube.api import Api, Resource, checked_shapes
from labelprop.edges.kube.evidence import read_evidence
from labelprop.edges.kube.installation import NAME_LABEL, find_installation, read_installed_config
from labelprop.edges.kube.lease import LEASES
from labelprop.edges.kube.watch import Watch
from labelprop.edges.kube.workloads import read_workloads
from labelprop.edges.kube_json import node_patch, object_name, object_version, parse_node, parse_service
from labelprop.edges.retry import unless_missing
from labelprop.edges.shapes import Json, field

MEMORY_ANNOTATION = "labelprop/state"

NODES = Resource("nodes")
SERVICES = Resource("services")
EVENTS = Resource("events")


@dataclass
class _Kept:
    keys: frozenset[str] = frozenset()


class Cluster:
    def __init__(self, api: Api, installation: Callable[[], Installation] | None = None) -> None:
        self._api = api
        self._installation = cache(installation or partial(find_installation, api))
        self._fences: tuple[Callable[[], None], ...] = ()
        self._kept = _Kept()

    @property
    def clock_offset(self) -> float:
        return self._api.clock_offset

    def installation(self) -> Installation:
        return self._installation()

    def installed_config(self) -> tuple[str, str] | None:
        """Where it is, and its text."""
        return read_installed_config(self._api, self.installation())

    def fenced(self, fence: Callable[[], None]) -> Self:
        """A view that also calls `fence` before each write to a Node or Service, retries included."""
        view = copy.copy(self)
        view._fences = (*self._fences, fence)
        return view

    def keeping(self, annotation_keys: frozenset[str]) -> Self:
        """A view whose Nodes show these annotations."""
        view = copy.copy(self)
        view._kept = _Kept(annotation_keys)
        return view

    def keep(self, annotation_keys: frozenset[str]) -> None:
        """Changes those annotations, for this view's watches and fenced views too."""
        self._kept.keys = annotation_keys

    def watch_nodes(self) -> Watch[Node]:
        return Watch(self._api, NODES, self._parse_node)

    def watch_services(self) -> Watch[Service]:
        return Watch(self._api, SERVICES, parse_service)

    def nodes(self, progress: Progress = no_progress) -> dict[str, Node]:
        return self.watch_nodes().read(progress)

    def services(self) -> dict[str, Service]:
        return self.watch_services().read()

    def node(self, name: str) -> Node | None:
        with checked_shapes():
            return unless_missing(lambda: self._parse_node(self._api.request("get", NODES, name)))

    def patch_node(self, before: Node, after: Node) -> Node:
        """The Node as the reply shows it. Raises with status 409 when it is no longer `before`."""
        # The reply must show an annotation that we remove, should a webhook have kept it.
        keys = self._kept.keys.union(before.annotations.keys() - after.annotations.keys())
        with checked_shapes():
            return parse_node(self._patch(NODES, before.name, node_patch(before, after)), keys)

    def annotate_service(self, service: Service, annotation: str | None) -> Service:
        """Raises with status 409 when the Service has changed, unless it is given with no version."""
        metadata = {"resourceVersion": service.version, "annotations": {TARGETS_ANNOTATION: annotation}}
        with checked_shapes():
            reply = self._patch(SERVICES, service.name, {"metadata": metadata})
            if _annotations(reply).get(TARGETS_ANNOTATION) != annotation:
                raise ApiFailure(
                    f"Kubernetes accepted the patch, but its reply lacks our change to {TARGETS_ANNOTATION}. "
                    "A mutating admission webhook or policy undoes it."
                )
            return replace(service, prompted=annotation, version=object_version(reply))

    def annotated_services(self) -> list[Service]:
        """Every Service with our annotation, even one that is no longer a `LoadBalancer`."""
        with checked_shapes():
            return [
                Service(object_name(raw), version=object_version(raw))
                for page in self._api.pages(SERVICES)
                for raw in field(page, "items", list)
                if TARGETS_ANNOTATION in _annotations(raw)
            ]

    def workloads(
        self,
        matters: Callable[[Placement], bool],
        nodes: Collection[str] | None,
        namespaces: Collection[str] | None,
    ) -> Workloads:
        return read_workloads(self._api, self.installation(), matters, nodes, namespaces)

    def evidence(self) -> tuple[dict[str, Evidence], str]:
        return read_evidence(self._api)

    def publish(self, event: Event) -> None:
        body = _format_event(event)
        try:
            self._api.request("create", EVENTS, f"{body['metadata']['namespace']}/", body, attempts=1)
        except ApiFailure as failure:
            if failure.status != 409:
                raise

    def read_memory(self) -> tuple[str | None, str]:
        """Its text, and the version to write it back with. That names the Lease too, so as to tell a new one."""
        return self._read_memory(self.installation().namespace)

    def write_memory(self, text: str, version: str) -> str:
        """Returns the new version. Raises with status 409 when someone else wrote first."""
        metadata = {
            "name": MEMORY_LEASE,
            "resourceVersion": version.rpartition("/")[2],
            "labels": {NAME_LABEL: "labelprop"},
            "annotations": {MEMORY_ANNOTATION: text},
        }
        verb, name = ("update", MEMORY_LEASE) if version else ("create", "")
        with checked_shapes():
            lease = self._api.request(
                verb, LEASES, f"{self.installation().namespace}/{name}", {"metadata": metadata}
            )
            if _annotations(lease).get(MEMORY_ANNOTATION) != text:
                raise ApiFailure(
                    f"an admission webhook or policy changes its annotation {MEMORY_ANNOTATION}."
                )
            return _memory_version(lease)

    def delete_memory(self) -> None:
        if self.read_memory()[1]:
            unless_missing(lambda: self._api.request("delete", LEASES, self.installation().memory))

    def _read_memory(self, namespace: str) -> tuple[str | None, str]:
        with checked_shapes():
            lease = unless_missing(lambda: self._api.request("get", LEASES, f"{namespace}/{MEMORY_LEASE}"))
            return (
                (_annotations(lease).get(MEMORY_ANNOTATION), _memory_version(lease)) if lease else (None, "")
            )

    def _parse_node(self, raw: object) -> Node:
        return parse_node(raw, self._kept.keys)

    def _patch(self, resource: Resource, name: str, patch: Json) -> Json:
        def fence() -> None:
            for check in self._fences:
                check()

        return self._api.request("patch", resource, name, patch, fence=fence)


def _memory_version(lease: Json) -> str:
    return f"{field(field(lease, 'metadata', dict), 'uid', str)}/{object_version(lease)}"


def _annotations(raw: object) -> Json:
    return field(field(raw, "metadata", dict), "annotations", dict, {})


def _format_event(event: Event) -> Json:
    # Events of cluster-wide objects live in "default". A summary is about no one object, so it names that.
    involved = {"kind": "Namespace", "name": "default"}
    if event.about:
        namespace, _, name = event.about.name.rpartition("/")
        involved = {"kind": "Service" if namespace else "Node", "name": name, "uid": event.about.uid}
        if namespace:
            involved["namespace"] = namespace
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": {"name": event.name, "namespace": involved.get("namespace", "default")},
        "involvedObject": {"apiVersion": "v1", **involved},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "labelprop"},
        "reportingComponent": "labelprop",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
