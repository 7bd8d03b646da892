"""Reads the pods, with the DaemonSets and the volumes."""

from collections.abc import Collection, Iterator
from functools import cache

from labelprop.kube.api import Api, Resource, checked_shapes
from labelprop.kube.pod_specs import PodCounter, Volumes, parse_template, parse_volume
from labelprop.model.installation import Installation
from labelprop.model.problems import ApiFailure
from labelprop.model.workloads import DAEMON_SET, Placement, Pods, Workload, Workloads
from labelprop.transport.shapes import Json, field

PODS = Resource("pods")
DAEMON_SETS = Resource("daemonsets", "apps")
VOLUMES = Resource("persistentvolumes")
CRON_JOBS = Resource("cronjobs", "batch")
DEPLOYMENTS = Resource("deployments", "apps")


def read_workloads(api: Api, installation: Installation) -> Workloads:
    @cache
    def volumes() -> Volumes:
        return dict(found for raw in _items(api, VOLUMES) for found in parse_volume(raw))

    with checked_shapes():
        templates = (raw for raw in _items(api, DAEMON_SETS) if not raw["metadata"].get("deletionTimestamp"))
        daemon_sets = dict(parse_template(raw, DAEMON_SET, volumes) for raw in templates)
        counter = PodCounter(daemon_sets, volumes)
        for raw in _items(api, PODS):
            counter.add(raw)
        # Between its runs our CronJob has no pod, and yet it must be able to start, or nothing could undo a change.
        for workload, placement in own_templates(api, installation, [CRON_JOBS]):
            counter.pods[Pods(workload, "", placement)] = 1

    return Workloads(counter.pods, daemon_sets)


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


def _items(api: Api, resource: Resource) -> Iterator[Json]:
    for page in api.pages(resource):
        yield from field(page, "items", list)
        page.clear()
