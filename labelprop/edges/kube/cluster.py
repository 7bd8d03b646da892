"""Nodes, Services and Events."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Generic, Self

from labelprop.core.errors import ApiFailure
from labelprop.core.model import TARGETS_ANNOTATION, Node, Service
from labelprop.core.reports.events import Event
from labelprop.core.watching import Changed, Connected, Listed, Object, Progress, no_progress
from labelprop.edges.kube.api import Api, Resource, checked_shapes
from labelprop.edges.kube_json import node_patch, object_name, parse_node, parse_service
from labelprop.edges.retry import ATTEMPTS, unless_missing
from labelprop.edges.shapes import Json, field

NODES = Resource("nodes")
SERVICES = Resource("services")
EVENTS = Resource("events")


class Watch(Generic[Object]):
    """Lists a resource, and then follows it from where it left off."""

    def __init__(self, api: Api, resource: Resource, parse: Callable[[object], Object | None]) -> None:
        self._api, self._resource, self._version = api, resource, ""
        self._parse: Callable[[object], Object | None] = parse

    def read(self, progress: Progress = no_progress) -> dict[str, Object]:
        for _ in range(ATTEMPTS - 1):
            try:
                return self._read_once(progress)
            except ApiFailure as failure:
                if failure.status != 410:
                    raise
        return self._read_once(progress)

    def events(self) -> Iterator[Listed[Object] | Changed[Object] | Connected]:
        """One watch request's worth. Call it again to go on."""
        if not self._version:
            yield Listed(self.read())
        try:
            with checked_shapes():
                for event in self._api.watch(self._resource, self._version):
                    if event is None:
                        yield Connected()
                        continue
                    raw = field(event, "object", dict)
                    self._version = _version(raw)
                    if event["type"] != "BOOKMARK":
                        current = None if event["type"] == "DELETED" else self._parse(raw)
                        yield Changed(object_name(raw), self._version, current)
        except ApiFailure as failure:
            if failure.status in (403, 410, 504):  # 504: our version is ahead, as after an etcd restore.
                self._version = ""
            raise

    def _read_once(self, progress: Progress) -> dict[str, Object]:
        objects: dict[str, Object] = {}
        with checked_shapes():
            for page in self._api.pages(self._resource):
                objects.update((o.name, o) for o in map(self._parse, field(page, "items", list)) if o)
                version, left = _version(page), page["metadata"].get("remainingItemCount", 0)
                progress(f"Reading {self._resource.plural.title()}", len(objects), len(objects) + left)
                page.clear()
        self._version = version
        return objects


class Cluster:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._fence: Callable[[], None] = lambda: None

    def fenced(self, fence: Callable[[], None]) -> Self:
        """A view that calls `fence` before each write, retries included."""
        view = copy.copy(self)
        view._fence = fence
        return view

    def watch_nodes(self) -> Watch[Node]:
        return Watch(self._api, NODES, parse_node)

    def watch_services(self) -> Watch[Service]:
        return Watch(self._api, SERVICES, parse_service)

    def nodes(self, progress: Progress = no_progress) -> dict[str, Node]:
        return self.watch_nodes().read(progress)

    def services(self) -> dict[str, Service]:
        return self.watch_services().read()

    def node(self, name: str) -> Node | None:
        with checked_shapes():
            return unless_missing(lambda: parse_node(self._api.request("get", NODES, name)))

    def patch_node(self, before: Node, after: Node) -> Node:
        """Raises with status 409 when the Node is no longer `before`."""
        return replace(after, version=self._patch(NODES, before.name, node_patch(before, after)))

    def annotate_service(self, service: Service, annotation: str | None) -> Service:
        """Raises with status 409 when the Service has changed, unless it is given with no version."""
        metadata = {"resourceVersion": service.version, "annotations": {TARGETS_ANNOTATION: annotation}}
        return replace(
            service, prompted=annotation, version=self._patch(SERVICES, service.name, {"metadata": metadata})
        )

    def annotated_services(self) -> list[Service]:
        """Every Service with our annotation, even one that is no longer a `LoadBalancer`."""
        with checked_shapes():
            return [
                Service(object_name(raw), version=_version(raw))
                for page in self._api.pages(SERVICES)
                for raw in field(page, "items", list)
                if TARGETS_ANNOTATION in field(field(raw, "metadata", dict), "annotations", dict, {})
            ]

    def publish(self, event: Event) -> None:
        body = _format_event(event)
        try:
            self._api.request(
                "create", EVENTS, f"{body['metadata']['namespace']}/", body, attempts=1, fence=self._fence
            )
        except ApiFailure as failure:
            if failure.status != 409:
                raise

    def _patch(self, resource: Resource, name: str, patch: Json) -> str:
        with checked_shapes():
            return _version(self._api.request("patch", resource, name, patch, fence=self._fence))


def _version(raw: object) -> str:
    return field(field(raw, "metadata", dict), "resourceVersion", str)


def _format_event(event: Event) -> Json:
    # Events of cluster-wide objects live in "default". A summary is about no one object, so it names that.
    involved = {"kind": "Namespace", "name": "default"}
    if event.about:
        namespace, _, name = event.about.name.rpartition("/")
        involved = {"kind": "Service" if namespace else "Node", "name": name, "uid": event.about.uid}
        involved |= {"namespace": namespace} if namespace else {}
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
