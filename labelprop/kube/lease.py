"""The Lease object."""

from datetime import UTC, datetime
from functools import partial

from labelprop.kube.api import Api, Resource, checked_shapes
from labelprop.kube.parsing import parse_time
from labelprop.model.installation import NAME_LABEL
from labelprop.model.objects import Lease
from labelprop.model.problems import ApiFailure
from labelprop.transport.retry import unless_missing
from labelprop.transport.shapes import field

LEASES = Resource("leases", "coordination.k8s.io")
MEMORY_ANNOTATION = "labelprop/state"


class Leases:
    """One Lease of ours."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name

    def read(self) -> Lease:
        get = partial(self._api.request, "get", LEASES, f"{self._namespace}/{self._name}")
        return unless_missing(lambda: parse_lease(get())) or Lease()

    def write(self, lease: Lease) -> Lease:
        """Raises with status 409 when someone else wrote first."""
        body = {
            "metadata": {
                "name": self._name,
                "resourceVersion": lease.version,
                "uid": lease.uid,  # Or the API server would make a deleted Lease anew.
                "labels": {NAME_LABEL: "labelprop"},
                "annotations": {} if lease.memory is None else {MEMORY_ANNOTATION: lease.memory},
            },
            "spec": {
                "holderIdentity": lease.holder,
                "leaseDurationSeconds": lease.seconds or None,
                "acquireTime": _micro_time(lease.acquired),
                "renewTime": _micro_time(lease.renewed),
                "leaseTransitions": lease.transitions,
            },
        }
        verb, name = ("update", self._name) if lease.version else ("create", "")
        written = parse_lease(self._api.request(verb, LEASES, f"{self._namespace}/{name}", body))
        if written.memory != lease.memory:
            raise ApiFailure(f"an admission webhook or policy changes its annotation {MEMORY_ANNOTATION}.")
        return written

    def delete(self) -> None:
        unless_missing(lambda: self._api.request("delete", LEASES, f"{self._namespace}/{self._name}"))


def parse_lease(raw: object) -> Lease:
    with checked_shapes():
        metadata = field(raw, "metadata", dict)
        spec = field(raw, "spec", dict, {})
        return Lease(
            field(spec, "holderIdentity", str, ""),
            field(spec, "leaseDurationSeconds", int, 0),
            parse_time(field(spec, "acquireTime", str, "")),
            parse_time(field(spec, "renewTime", str, "")),
            field(spec, "leaseTransitions", int, 0),
            field(metadata, "resourceVersion", str),
            field(metadata, "uid", str, ""),
            field(metadata, "annotations", dict, {}).get(MEMORY_ANNOTATION),
        )


def _micro_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
