"""Nodes, Services and Events, and the Lease and ConfigMap of our installation."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial

from labelprop.kube.api import Api, Resource, checked_shapes
from labelprop.kube.evidence import read_evidence
from labelprop.kube.installation import find_installation, read_installed_config
from labelprop.kube.lease import Leases
from labelprop.kube.parsing import node_patch, object_name, object_version, parse_node, parse_service
from labelprop.kube.watch import Watch
from labelprop.kube.workloads import KINDS, read_workloads
from labelprop.logs import Progress, no_progress
from labelprop.model.installation import Installation
from labelprop.model.objects import TARGETS_ANNOTATION, Event, Evidence, Node, Service
from labelprop.model.problems import ApiFailure
from labelprop.model.workloads import Workloads
from labelprop.transport.retry import unless_missing
from labelprop.transport.shapes import Json, field

NODES = Resource("nodes")
SERVICES = Resource("services")
EVENTS = Resource("events")


class Cluster:
    def __init__(self, api: Api, installation: Callable[[], Installation] | None = None) -> None:
        self._api = api
        self._installation = cache(installation or partial(find_installation, api))
        self.annotation_keys: Collection[str] = ()
        """The annotations that the config names. A Node shows only these, and those that are ours."""

    def now(self) -> float:
        """On the API server's clock."""
        return time.time() + self._api.clock_offset

    def leases(self, name: str) -> Leases:
        return Leases(self._api, self.installation().namespace, name)

    def installation(self) -> Installation:
        return self._installation()

    def installed_config(self) -> tuple[str, str] | None:
        """Where it is, and its text."""
        return read_installed_config(self._api, self.installation())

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

    def patch_node(self, before: Node, after: Node, fence: Callable[[], None]) -> Node:
        """The Node as the reply shows it. Raises with status 409 when it is no longer `before`."""
        # The reply must show an annotation that we remove, should a webhook have kept it.
        keys = {*self.annotation_keys, *before.annotations}
        with checked_shapes():
            reply = self._api.request("patch", NODES, before.name, node_patch(before, after), fence=fence)
            return parse_node(reply, keys)

    def annotate_service(
        self, service: Service, annotation: str | None, fence: Callable[[], None] = lambda: None
    ) -> Service:
        """Raises with status 409 when the Service has changed, unless it is given with no version."""
        metadata = {"resourceVersion": service.version, "annotations": {TARGETS_ANNOTATION: annotation}}
        with checked_shapes():
            reply = self._api.request("patch", SERVICES, service.name, {"metadata": metadata}, fence=fence)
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

    def workloads(self) -> Workloads:
        def list_kind(kind: str) -> Iterator[Json]:
            for page in self._api.pages(Resource(*KINDS[kind])):
                yield from field(page, "items", list)
                page.clear()

        with checked_shapes():
            return read_workloads(list_kind)

    def evidence(self) -> tuple[dict[str, Evidence], str]:
        return read_evidence(self._api)

    def publish(self, event: Event) -> None:
        """An Event lives for an hour, so one that is there already is renewed."""
        body = _format_event(event)
        namespace = body["metadata"]["namespace"]
        try:
            self._api.request("create", EVENTS, f"{namespace}/", body, attempts=1)
        except ApiFailure as failure:
            if failure.status != 409:
                raise
            renewal = {name: body[name] for name in ("lastTimestamp", "message")}
            self._api.request("patch", EVENTS, f"{namespace}/{event.name}", renewal, attempts=1)

    def _parse_node(self, raw: object) -> Node:
        return parse_node(raw, self.annotation_keys)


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
