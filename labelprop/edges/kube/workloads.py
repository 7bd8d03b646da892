"""Reads the pods that a plan could affect, with the DaemonSets and the volumes."""

from collections.abc import Callable, Collection, Iterator
from functools import cache

from labelprop.core.errors import ApiFailure
from labelprop.core.installation import Installation
from labelprop.core.pods import DAEMON_SET, Placement, Pods, Workload, Workloads
from labelprop.edges.kube.api import Api, Query, Resource, checked_shapes
from labelprop.edges.shapes import Json, field
from labelprop.edges.workloads_json import PodCounter, Volumes, parse_template, parse_volume

PODS = Resource("pods")
DAEMON_SETS = Resource("daemonsets", "apps")
VOLUMES = Resource("persistentvolumes")
CRON_JOBS = Resource("cronjobs", "batch")
DEPLOYMENTS = Resource("deployments", "apps")

_MOST_LISTS = 20
"""For more Nodes or namespaces than this, one list of all pods takes the place of a list for each."""


def read_workloads(
    api: Api,
    installation: Installation,
    matters: Callable[[Placement], bool],
    nodes: Collection[str] | None,
    namespaces: Collection[str] | None,
) -> Workloads:
    """The pods in these namespaces, on these Nodes or on none. None stands for all."""

    @cache
    def volumes() -> Volumes:
        return dict(found for raw in _items(api, VOLUMES) for found in parse_volume(raw))

    with checked_shapes():
        templates = (raw for raw in _items(api, DAEMON_SETS) if not raw["metadata"].get("deletionTimestamp"))
        daemon_sets = dict(parse_template(raw, DAEMON_SET, volumes) for raw in templates)
        counter = PodCounter(daemon_sets, volumes, matters)
        for namespace, query in _pod_lists(nodes, namespaces):
            for raw in _items(api, PODS, namespace, query):
                counter.add(raw)
        # Between its runs our CronJob has no pod, and yet it must be able to start, or nothing could undo a change.
        for workload, placement in own_templates(api, installation, [CRON_JOBS]):
            counter.pods[Pods(workload, "", placement)] = 1

    def is_wanted(pods: Pods) -> bool:
        is_on_node = nodes is None or not pods.node or pods.node in nodes
        return is_on_node and (namespaces is None or pods.workload.namespace in namespaces)

    return Workloads({pods: count for pods, count in counter.pods.items() if is_wanted(pods)}, daemon_sets)


def own_templates(
    api: Api, installation: Installation, resources: Collection[Resource] = (DEPLOYMENTS, CRON_JOBS)
) -> Iterator[tuple[Workload, Placement]]:
    """labelprop's own Deployment or CronJob, as far as we may read it."""
    for name in installation.names:
        for resource in resources:
            try:
                raw = api.request("get", resource, f"{installation.namespace}/{name}")
            except ApiFailure as failure:
                if failure.status not in (403, 404):
                    raise
            else:
                yield parse_template(raw, field(raw, "kind", str))


def _pod_lists(nodes: Collection[str] | None, namespaces: Collection[str] | None) -> list[tuple[str, Query]]:
    """Each list's namespace, if it has one, and its query."""
    if namespaces is not None and len(namespaces) <= _MOST_LISTS:
        return [(f"{namespace}/", {}) for namespace in sorted(namespaces)]
    if nodes is not None and len(nodes) <= _MOST_LISTS:
        # The unscheduled ones come first, so that a pod which is scheduled in between is not missed.
        return [("", {"fieldSelector": f"spec.nodeName={name}"}) for name in ("", *sorted(nodes))]
    return [("", {})]


def _items(api: Api, resource: Resource, namespace: str = "", query: Query | None = None) -> Iterator[Json]:
    for page in api.pages(resource, namespace, query):
        yield from field(page, "items", list)
        page.clear()
