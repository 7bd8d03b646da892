"""Reads labelprop's own Deployment or CronJob, with its pods, its last run and its Secrets."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import product

from labelprop.kube.api import Api, Resource, checked_shapes
from labelprop.kube.installation import unless_forbidden
from labelprop.kube.owners import pod_template
from labelprop.kube.parsing import object_name
from labelprop.kube.pod_specs import parse_pod_spec
from labelprop.kube.workloads import list_objects
from labelprop.model.installation import DEFAULT_NAME, NAME_LABEL, Installation
from labelprop.model.runners import OwnPod, Run, Runner, SecretUse
from labelprop.model.workloads import WorkloadName
from labelprop.shapes import Json, field, inner

_SECRETS = Resource("secrets")
_JOBS = Resource("jobs", "batch")
_INSTANCE_LABEL = "app.kubernetes.io/instance"


@checked_shapes()
def read_runners(api: Api, installation: Installation) -> list[Runner] | None:
    """None if we found no Deployment or CronJob, and lack the right to list one of those kinds."""
    names = installation.names or [installation.config_map or DEFAULT_NAME]
    found = [
        unless_forbidden(partial(_named, api, WorkloadName(kind, installation.namespace, name)))
        for name, kind in product(names, ("Deployment", "CronJob"))
    ]
    runners = [runner for some in found for runner in some or ()]
    return None if None in found and not runners else runners


def _named(api: Api, name: WorkloadName) -> list[Runner]:
    """Uses `list`, since neither the chart's pods nor the people who run commands need the right to `get`."""
    found = list_objects(api, name.kind, name.namespace, fieldSelector=f"metadata.name={name.name}")
    return [_runner(api, name, raw) for raw in found]


def _runner(api: Api, name: WorkloadName, raw: Json) -> Runner:
    spec = field(raw, "spec", dict)
    template = pod_template(raw)
    labels = inner(template, "metadata", "labels")
    selector = ",".join(f"{key}={labels[key]}" for key in (NAME_LABEL, _INSTANCE_LABEL) if key in labels)
    pods = list_objects(api, "Pod", name.namespace, labelSelector=selector or f"{NAME_LABEL}=labelprop")
    is_cron_job = name.kind == "CronJob"
    return Runner(
        name,
        parse_pod_spec(template, name.namespace, dict),
        replicas=0 if spec.get("suspend") else field(spec, "replicas", int, 1),
        schedule=field(spec, "schedule", str, ""),
        refusal=_words(_condition(raw, "ReplicaFailure")),
        secrets=tuple(_secrets(api, name.namespace, field(template, "spec", dict))),
        pods=unless_forbidden(lambda: [_pod(p) for p in pods if not p["metadata"].get("deletionTimestamp")]),
        runs=unless_forbidden(lambda: _finished_runs(api, name)) if is_cron_job else [],
    )


def _secrets(api: Api, namespace: str, pod: Json) -> Iterator[SecretUse]:
    """The Secrets that the pod cannot start without. Their values never leave this function."""
    mounted = (inner(volume, "secret") for volume in field(pod, "volumes", list, []))
    needed = [
        (field(secret, "secretName", str), [field(item, "key", str) for item in secret.get("items", [])])
        for secret in mounted
        if secret and not secret.get("optional")
    ]
    for container in field(pod, "containers", list):
        references = (
            inner(entry, "valueFrom", "secretKeyRef") for entry in field(container, "env", list, [])
        )
        needed += [(r["name"], [r["key"]]) for r in references if r and not r.get("optional")]
    for name, keys in needed:
        place = f"{namespace}/{name}"
        secret = unless_forbidden(partial(api.get, _SECRETS, place))
        data = (secret or {}).get("data") or {}
        lacking = tuple(key for key in keys if not data.get(key))
        yield SecretUse(place, None if secret is None else bool(secret), lacking)


def _pod(raw: Json) -> OwnPod:
    statuses = field(inner(raw, "status"), "containerStatuses", list, [])
    waiting = next(filter(None, (inner(status, "state", "waiting") for status in statuses)), {})
    obstacle = _condition(raw, "PodScheduled", "False") or waiting
    return OwnPod(
        field(raw["metadata"], "name", str),
        _created(raw),
        is_pending=inner(raw, "status").get("phase") == "Pending",
        is_ready=bool(_condition(raw, "Ready")),
        obstacle="" if obstacle.get("reason") == "ContainerCreating" else field(obstacle, "reason", str, ""),
    )


def _finished_runs(api: Api, cron_job: WorkloadName) -> list[Run]:
    runs = []
    for job in api.items(_JOBS, namespace=cron_job.namespace):
        owners = field(field(job, "metadata", dict), "ownerReferences", list, [])
        is_ours = any((owner["kind"], owner["name"]) == (cron_job.kind, cron_job.name) for owner in owners)
        failed = _condition(job, "Failed")
        if is_ours and (failed or _condition(job, "Complete")):
            runs.append(Run(_created(job), object_name(job), bool(failed), _words(failed)))
    return runs


def _condition(raw: Json, kind: str, status: str = "True") -> Json:
    conditions = field(inner(raw, "status"), "conditions", list, [])
    return next((c for c in conditions if (c.get("type"), c.get("status")) == (kind, status)), {})


def _words(condition: Json) -> str:
    return ": ".join(filter(None, (field(condition, key, str, "") for key in ("reason", "message"))))


def _created(raw: Json) -> float:
    return datetime.fromisoformat(field(raw["metadata"], "creationTimestamp", str)).timestamp()
