"""What a pass reads and writes in the cluster: Nodes, Services, workloads, our Leases, and Events."""

import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial

from labelprop.kube.api import LEASES, Api, Resource, checked_shapes
from labelprop.kube.other_kinds import Served, read_with_others
from labelprop.kube.parsing import (
    format_lease,
    node_patch,
    object_name,
    object_version,
    parse_lease,
    parse_node,
    parse_service,
)
from labelprop.kube.watch import OnChange, Watched, list_all
from labelprop.kube.workloads import list_objects
from labelprop.logs import Progress, no_progress
from labelprop.model.errors import ApiFailure
from labelprop.model.installation import Installation
from labelprop.model.objects import MEMORY_ANNOTATION, TARGETS_ANNOTATION, Event, Lease, Node, Service
from labelprop.model.text import format_time
from labelprop.model.workloads import Workloads
from labelprop.shapes import Json, WrongShape, field, inner
from labelprop.transport import unless_missing

NODES = Resource("nodes")
SERVICES = Resource("services")
EVENTS = Resource("events")
SELF_REVIEWS = Resource("selfsubjectreviews", "authentication.k8s.io")


class Cluster:
    def __init__(self, api: Api, installation: Callable[[], Installation]) -> None:
        self._api = api
        self.now = api.now
        self.installation = cache(installation)
        self._annotation_keys: frozenset[str] = frozenset()
        self._mutex = threading.Lock()

    def keep_annotations(self, keys: Collection[str]) -> None:
        """We keep a Node's annotation only if a config has named its key, or if we manage it.

        A key is never dropped from that set, since a pass under the earlier config may still be reading Nodes.
        """
        with self._mutex:
            self._annotation_keys = self._annotation_keys.union(keys)

    def nodes(self, progress: Progress = no_progress) -> dict[str, Node]:
        return list_all(self._api, NODES, self._parse_node, progress)[0]

    def services(self) -> dict[str, Service]:
        return list_all(self._api, SERVICES, parse_service)[0]

    def watch_nodes(self, on_change: OnChange[Node]) -> Watched[Node]:
        return Watched(self._api, NODES, self._parse_node, on_change)

    def watch_services(self, on_change: OnChange[Service]) -> Watched[Service]:
        return Watched(self._api, SERVICES, parse_service, on_change)

    @checked_shapes()
    def node(self, name: str) -> Node | None:
        raw = self._api.get(NODES, name)
        return self._parse_node(raw) if raw else None

    @checked_shapes()
    def patch_node(self, before: Node, after: Node, fence: Callable[[], None]) -> Node:
        """The Node as the reply shows it. Raises with status 409 when it is no longer `before`."""
        reply = self._api.request("patch", NODES, before.name, node_patch(before, after), fence=fence)
        # The reply must show an annotation that we remove, in case a webhook has kept it.
        return parse_node(reply, {*self._annotation_keys, *before.annotations})

    @checked_shapes()
    def annotate_service(
        self, service: Service, annotation: str | None, fence: Callable[[], None] = lambda: None
    ) -> Service:
        """Raises with status 409 when the Service has changed, unless it is given with no version."""
        metadata = {"resourceVersion": service.version, "annotations": {TARGETS_ANNOTATION: annotation}}
        reply = self._api.request("patch", SERVICES, service.name, {"metadata": metadata}, fence=fence)
        if inner(reply, "metadata", "annotations").get(TARGETS_ANNOTATION) != annotation:
            raise ApiFailure(
                f"Kubernetes accepted the patch, but its reply lacks our change to {TARGETS_ANNOTATION}. "
                "A mutating admission webhook or policy undoes it."
            )
        return replace(service, prompted=annotation, version=object_version(reply))

    @checked_shapes()
    def annotated_services(self) -> list[Service]:
        """Every Service with our annotation, even one that is no longer a `LoadBalancer`."""
        found = self._api.items(SERVICES)
        ours = (raw for raw in found if TARGETS_ANNOTATION in inner(raw, "metadata", "annotations"))
        return [Service(object_name(raw)) for raw in ours]

    @checked_shapes()
    def workloads(self) -> Workloads:
        served = Served(self._api)
        workloads = read_with_others(partial(list_objects, self._api), served.objects())
        return replace(workloads, unreadable={**served.unreadable, **workloads.unreadable})

    @checked_shapes()
    def read_lease(self, name: str) -> Lease:
        raw = self._api.get(LEASES, f"{self.installation().namespace}/{name}")
        return parse_lease(raw) if raw else Lease()

    @checked_shapes()
    def write_lease(self, name: str, lease: Lease) -> Lease:
        """Raises with status 409 when someone else wrote first."""
        namespace = self.installation().namespace
        verb, path = ("update", f"{namespace}/{name}") if lease.version else ("create", f"{namespace}/")
        written = parse_lease(self._api.request(verb, LEASES, path, format_lease(name, lease)))
        if written.memory != lease.memory:
            raise ApiFailure(f"an admission webhook or policy changes its annotation {MEMORY_ANNOTATION}.")
        return written

    def delete_lease(self, name: str, version: str) -> None:
        """Raises with status 409 when the Lease no longer has that version."""
        path = f"{self.installation().namespace}/{name}"
        options = {"preconditions": {"resourceVersion": version}}
        unless_missing(lambda: self._api.request("delete", LEASES, path, options))

    def user(self) -> str:
        """Our own user name, which anyone may ask for. Empty if the API server does not say."""
        try:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            reply = self._api.request("create", SELF_REVIEWS, body=review)
            return field(inner(reply, "status", "userInfo"), "username", str, "")
        except (ApiFailure, WrongShape):
            return ""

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
        return parse_node(raw, self._annotation_keys)


def _format_event(event: Event) -> Json:
    # Events of cluster-wide objects live in "default". A summary is about no one object, so it names that.
    involved = {"kind": "Namespace", "name": "default"}
    if event.about:
        namespace, _, name = event.about.name.rpartition("/")
        involved = {"kind": "Service" if namespace else "Node", "name": name, "uid": event.about.uid}
        if namespace:
            involved["namespace"] = namespace
    now = format_time(time.time())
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
